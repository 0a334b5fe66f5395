"""YAML files that people write, read so that an error can name its line."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from hlosim.hlo.errors import SettingError
from hlosim.hlo.text.files import decode_text, read_bytes
from hlosim.hlo.validation import OptionError
from hlosim.hlo.validation import Path as KeyPath


@dataclass(frozen=True)
class Document:
    path: Path
    content: CommentedMap

    @contextmanager
    def locating(self, *prefix: str | int) -> Iterator[None]:
        """Give this file and a line to an error about the key `prefix`, or one below it."""
        try:
            yield
        except SettingError as error:
            below = error.path if isinstance(error, OptionError) else ()
            raise SettingError(
                f"{self.path}, line {self.line((*prefix, *below))}: {error}"
            ) from None

    def line(self, keys: KeyPath) -> int:
        """Of the deepest of these keys that the file has."""
        node: Any = self.content
        line = node.lc.line
        for key in keys:
            is_item = isinstance(node, CommentedSeq) and isinstance(key, int) and key < len(node)
            if not is_item and not (isinstance(node, CommentedMap) and key in (node.lc.data or ())):
                break
            line, node = node.lc.data[key][0], node[key]
        return int(line) + 1


def read_document(path: Path, newest_format: int) -> Document:
    text = decode_text(read_bytes(path), str(path))
    try:
        content = YAML().load(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark
        problem = str(error.problem).partition(" with value")[0]
        if "'\\t'" in problem:
            problem = "found a tab, which YAML does not allow here. Indent with spaces"
        raise SettingError(f"{path}, line {mark.line + 1 if mark else 1}: {problem}.") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise SettingError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(content, CommentedMap):
        raise SettingError(f"{path}, line 1: expected `key: value` pairs.")
    document = Document(path, content)
    version = content.get("format", 1)
    if version not in range(1, newest_format + 1):
        raise SettingError(
            f"{path}, line {document.line(('format',))}: this hlosim reads format {newest_format} "
            f"and older, not `{version}`. Correct the number, or upgrade hlosim."
        )
    return document


def plain(node: Any) -> Any:
    """Without the reader's own types, which carry positions and comments."""
    if isinstance(node, dict):
        return {str(key): plain(value) for key, value in node.items()}
    if isinstance(node, list):
        return [plain(item) for item in node]
    return next((kind(node) for kind in (bool, int, float, str) if isinstance(node, kind)), node)


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: merged(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in changes.items()
    }


def nested(key: str, value: Any) -> dict[str, Any]:
    """From `a.b` and a value, `{"a": {"b": value}}`."""
    head, _, rest = key.partition(".")
    return {head: nested(rest, value) if rest else value}
