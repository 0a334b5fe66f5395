"""Reads a stored result, to stand for one side of a diff."""

import json
from os import PathLike

from pydantic import ValidationError

from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.reading import as_path, decode_text, read_bytes
from hlosim.sim.result import RESULT_FORMAT, Result

_CURE = "Store one with hlosim run SOURCE --out DIR, and give DIR/result.json."


def stored_result(source: object) -> Result | None:
    """Read a `.json` file that `run` wrote, or B of one that `diff` did. Others are not results."""
    if not isinstance(source, str | PathLike) or as_path(source).suffix.lower() != ".json":
        return None
    path = as_path(source)
    try:
        content = json.loads(decode_text(read_bytes(path), str(path)))
    except (ValueError, RecursionError) as error:
        raise SettingError(f"{path} is not valid JSON: {error}. {_CURE}") from None
    if isinstance(content, dict):
        content = content.get("after", content)
    if not isinstance(content, dict) or "step_seconds" not in content:
        raise SettingError(f"{path} is not the result of one run. {_CURE}")
    if content.get("format") not in range(1, RESULT_FORMAT + 1):
        raise SettingError(
            f"{path} is of format `{content.get('format')}`, and this hlosim reads results of "
            f"format {RESULT_FORMAT} and older. Upgrade hlosim, or store the result again."
        )
    try:
        result = Result.from_dict(content)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise SettingError(f"{path}: `{key}` is missing or damaged. {_CURE}") from None
    # A figure that is not a number would pass every comparison with a budget.
    if not (0 <= result.step_seconds < float("inf") and result.peak_memory_bytes >= 0):
        raise SettingError(f"{path}: its step time or peak memory is damaged. {_CURE}")
    return result
