"""YAML files that people write, read so that an error can name its line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.option_checks import KeyPath, OptionError
from hlosim.hlo.support.reading import decode_text, read_bytes

MAX_ALIASED_CHARACTERS = 1_000_000

# Web pages and word processors put these in place of spaces, and YAML takes them for letters.
_ODD_SPACES = dict.fromkeys(map(ord, "\u00a0\u2009\u202f"), " ")
_GLUED_VALUE = re.compile(r"\s*([\w.-]+):(\S.*)")


@dataclass(frozen=True)
class Document:
    """The content of a YAML file, which remembers the line of each key."""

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
        """Return the line of the deepest of these nested keys that the file has."""
        node: Any = self.content
        line = node.lc.line
        for key in keys:
            is_item = isinstance(node, CommentedSeq) and isinstance(key, int) and key < len(node)
            if not is_item and not (isinstance(node, CommentedMap) and key in (node.lc.data or ())):
                break
            line, node = node.lc.data[key][0], node[key]
        return int(line) + 1


def read_document(path: Path, newest_format: int) -> Document:
    text = decode_text(read_bytes(path), str(path)).translate(_ODD_SPACES)
    try:
        _check_aliases(text, path)
        content = YAML().load(text)
    except MarkedYAMLError as error:
        line, problem = _explained(error, text.split("\n"))
        raise SettingError(f"{path}, line {line}: {problem}.") from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise SettingError(f"{path}, line {line}: found a control character. Delete it.") from None
    except RecursionError:
        raise SettingError(f"{path}: lists or keys nest too deep. Check the brackets.") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise SettingError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(content, CommentedMap):
        raise SettingError(f"{path}, line 1: expected `key: value` pairs.")
    for key in ("name", "description"):
        if content.get(key, "") is None:  # left blank in a template
            del content[key]
    document = Document(path, content)
    version = content.get("format", 1)
    if str(version) not in map(str, range(1, newest_format + 1)):
        raise SettingError(
            f"{path}, line {document.line(('format',))}: this hlosim reads format {newest_format} "
            f"and older, not `{version}`. Correct the number, or upgrade hlosim."
        )
    return document


def _check_aliases(text: str, path: Path) -> None:
    """Refuse a short file whose aliases multiply into a huge one, before anything expands them."""

    @cache
    def expanded_size(node: Node) -> int:
        if isinstance(node, ScalarNode):
            return len(node.value) + 1
        children = chain(*node.value) if isinstance(node, MappingNode) else node.value
        size = 1 + sum(map(expanded_size, children))
        if size > len(text) + MAX_ALIASED_CHARACTERS:
            raise SettingError(
                f"{path}, line {node.start_mark.line + 1}: aliases (`*name`) add more than the "
                f"limit of {MAX_ALIASED_CHARACTERS:,} characters. Use fewer of them."
            )
        return size

    if "*" in text and (root := YAML().compose(text)):
        expanded_size(root)


def _explained(error: MarkedYAMLError, lines: list[str]) -> tuple[int, str]:
    """Return the line at fault, counted from 1, and what to do about it."""
    index = error.problem_mark.line if error.problem_mark else 0
    problem = str(error.problem).partition(" with value")[0]
    if "'\\t'" in problem:
        return index + 1, "found a tab, which YAML does not allow here. Indent with spaces"
    if "duplicate key" in problem:
        return index + 1, f"{problem}. Keep only one"
    if "'`'" in problem:
        return index + 1, "found a backtick. If it is a Markdown fence, delete the line"
    if "another document" in problem:
        return index + 1, "a second document starts here. Keep one in a file"
    # The parser notices a missing space in `key:value` only on the next line.
    before = error.context_mark.line if error.context_mark else max(index - 1, 0)
    if glued := _GLUED_VALUE.fullmatch(lines[before]):
        return before + 1, f"a colon needs a space after it. Write `{glued[1]}: {glued[2]}`"
    return index + 1, problem


def plain(node: Any) -> Any:
    """Return the value in built-in types. ruamel's types also hold positions and comments."""
    if isinstance(node, dict):
        return {str(key): plain(value) for key, value in node.items()}
    if isinstance(node, list):
        return [plain(item) for item in node]
    return next((kind(node) for kind in (bool, int, float, str) if isinstance(node, kind)), node)


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Merge nested mappings key by key. Any other value in `changes` replaces the old one."""
    return base | {
        key: merged(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in changes.items()
    }


def nested(key: str, value: Any) -> dict[str, Any]:
    """Turn the key `a.b` and a value into `{"a": {"b": value}}`."""
    head, _, rest = key.partition(".")
    return {head: nested(rest, value) if rest else value}
