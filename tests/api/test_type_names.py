"""A class or a type alias has one meaning in the whole package."""

import ast
import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
LAYERS = ("hlo", "schedules", "sim", "scenarios", "reports", "api")


def type_names(source):
    """Yield a module's classes and aliases, without the underscore of a private one."""
    for statement in ast.parse(source).body:
        match statement:
            case ast.Assign(value=ast.Call(func=ast.Name("TypeVar"))):
                pass
            case ast.ClassDef(name=name):
                yield name.lstrip("_")
            case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
                if re.match("_?[A-Z]+[a-z]", name):
                    yield name.lstrip("_")


def test_classes_and_aliases_are_found_but_not_constants():
    source = "class _Node: ...\nRows = list[int]\nMAX_ROWS = 3\nItem = TypeVar('Item')"
    assert list(type_names(source)) == ["Node", "Rows"]


def test_no_type_name_is_defined_twice():
    files = defaultdict(list)
    for path in (path for layer in LAYERS for path in (ROOT / layer).rglob("*.py")):
        for name in type_names(path.read_text()):
            files[name].append(str(path.relative_to(ROOT)))
    assert "Instruction" in files
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
