"""Reads hardware from a name such as `h100:2x8`, a preset or a user's file."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from hlosim.hlo.support.documents import Document, merged, plain, read_document
from hlosim.hlo.support.errors import SettingError, suggest
from hlosim.hlo.support.option_checks import OptionError, validated
from hlosim.hlo.support.units import FLOP_RATE
from hlosim.sim.hardware.schema import HARDWARE_FORMAT, Hardware

PRESETS = Path(__file__).parent / "presets"
YAML_SUFFIXES = (".yaml", ".yml")
INLINE_OPTIONS = ("slices=", "algorithm=", "protocol=")

_WRITTEN = re.compile(r"(.*?\.ya?ml|[^:,]*)(?::([^,]*))?((?:,.*)?)", re.IGNORECASE)
_CLOUD_NAME = re.compile(r"(?:tpu[ -]?)?(v3|v4|v5e|v5litepod|v5p|v6e|7x)(?:-(\d{1,7}))?")
_TIMES = re.compile(r"\s*[xX\u00d7]\s*")
_COUNTED_IN_CORES = ("v3", "v4", "v5p", "7x")


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load_hardware(text: str, folder: Path = Path()) -> Hardware:
    """Read hardware written like `h100:2x8` or `v5e:2x4,slices=2`, or from a file in `folder`."""
    name, given = _name_and_options(text)
    try:
        return validated(Hardware, _content(name, folder, ()) | given)
    except OptionError as error:
        raise SettingError(f"hardware `{text}`: {error}") from None


def _name_and_options(text: str) -> tuple[str, dict[str, Any]]:
    parts = _WRITTEN.fullmatch(text.strip())
    options = ["".join(each.split()) for each in parts[3].split(",")[1:]] if parts else []
    if not parts or not all(option.startswith(INLINE_OPTIONS) for option in options):
        raise SettingError(
            f"cannot read the hardware `{text}`. Write it like v5e:2x4,slices=2 or "
            "h100:2x8,algorithm=tree,protocol=bulk."
        )
    given = dict(option.split("=", 1) for option in options)
    given |= {"size": _TIMES.sub("x", parts[2].strip())} if parts[2] else {}
    return parts[1].strip(), given


def own_figures(text: str, folder: Path) -> dict[str, Any]:
    """Give what hardware says of itself, without the figures of the preset or file it extends."""
    name, given = _name_and_options(text)
    if name.lower().endswith(YAML_SUFFIXES):
        return _written_in(read_document(folder / name, HARDWARE_FORMAT), folder / name) | given
    size = _content(name, folder, ()).get("size")  # a Cloud name has one
    return ({"size": size} if size else {}) | given


def hardware_from_mapping(given: dict[str, Any], folder: Path) -> Hardware:
    """Read the content of a hardware file that is written out in a scenario."""
    base = _content(str(given["extends"]), folder, ()) if "extends" in given else {"name": "custom"}
    return validated(Hardware, extended(base, given))


def _content(name: str, folder: Path, extended_by: tuple[Path, ...]) -> dict[str, Any]:
    if name.lower().endswith(YAML_SUFFIXES):
        return _read(folder / name, extended_by)
    if cloud := _CLOUD_NAME.fullmatch(name.lower()):
        generation = cloud[1].replace("v5litepod", "v5e")
        chips = int(cloud[2] or 0) // (2 if generation in _COUNTED_IN_CORES else 1)
        return _preset(generation) | ({"size": chips} if cloud[2] else {})
    if name.lower() not in preset_names():
        raise SettingError(
            f"`{name}` is neither a hardware preset nor a .yaml file. "
            f"{suggest(name, preset_names())}"
        )
    return _preset(name.lower())


@cache
def _preset(name: str) -> dict[str, Any]:
    return _read(PRESETS / f"{name}.yaml", ()) | {"preset": name}


def _written_in(document: Document, path: Path) -> dict[str, Any]:
    return {"name": path.stem, **plain(document.content)}


def _read(path: Path, extended_by: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in extended_by:
        raise SettingError(f"{path} extends itself. Extend a preset instead.")
    document = read_document(path, HARDWARE_FORMAT)
    content = _written_in(document, path)
    if "extends" in content:
        with document.locating("extends"):
            name = str(content.pop("extends"))
            base = _content(name, path.parent, (*extended_by, path.resolve()))
        content = extended(base, content)
    with document.locating():
        validated(Hardware, content)
    return content


def extended(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Apply changes to hardware. A new bf16 peak scales the other peaks that are not given."""
    result = merged(base, changes)
    try:
        old, given = base["chip"]["matmul"], changes["chip"]["matmul"]
        scale = FLOP_RATE.parse(given["bf16"]) / FLOP_RATE.parse(old["bf16"])
        scaled = {key: FLOP_RATE.parse(rate) * scale for key, rate in old.items() if rate}
    except (LookupError, TypeError, ValueError):
        return result  # validation says what is wrong, if anything
    return merged(result, {"chip": {"matmul": scaled | given}})


def with_changes(hardware: Hardware, changes: dict[str, Any]) -> Hardware:
    return validated(Hardware, extended(hardware.model_dump(), changes))
