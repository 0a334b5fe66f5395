"""Takes out of StableHLO text what jaxlib cannot translate and a simulation does not need.

Lines keep their numbers, so that errors and reports still point into the user's file.
"""

import re

from hlosim.hlo.ir import Module, attributes
from hlosim.hlo.ir.marks import LEFT_OUT

_TENSOR = r"(?P<type>tensor<[^\n]*?>)(?=\s|\}|$)"
_RESOURCE = r'dense_resource<(?:"[^"\n]*"|[^>\n]*)>'
_RESOURCE_CONSTANTS = (
    re.compile(rf"\b\w+\.constant (?:\{{[^\n{{}}]*\}} )?{_RESOURCE} : {_TENSOR}"),
    re.compile(rf'"\w+\.constant"\(\) <?\{{value = {_RESOURCE} : [^\n]*?: \(\) -> {_TENSOR}'),
)
_RESOURCE_DATA = re.compile(r"^\{-#.*?^#-\}", re.M | re.S)
# Reactant.jl leaves these beside its functions. If a function uses one, jaxlib still refuses.
_FOREIGN_SYMBOL = r"(?:llvm\.(?:module_flags|func|mlir\.global\w*|comdat)|gpu\.module|tt\.func)\b"
_FOREIGN_DECLARATION = re.compile(
    rf"^( *){_FOREIGN_SYMBOL}(?:.*\{{\n(?:\1 .*\n|\1\^.*\n|\n)*\1\}})?.*|^#\w+ = #llvm\..*", re.M
)


def translatable(text: str) -> str:
    """Drop unused declarations of other dialects, and mark the constants that have no data."""
    if "dense_resource" in text:
        text = _RESOURCE_DATA.sub(_blank, text)
        for constant in _RESOURCE_CONSTANTS:
            text = constant.sub(rf"stablehlo.custom_call @{LEFT_OUT}() : () -> \g<type>", text)
    return _FOREIGN_DECLARATION.sub(_blank, text)


def restore_constants(module: Module) -> None:
    """Make each marked constant one whose values are unknown, as an elided one in a dump is."""
    for instruction in module.instructions():
        if attributes.custom_call_target(instruction) == LEFT_OUT:
            instruction.opcode, instruction.payload = "constant", "{...}"
            written = instruction.attributes
            instruction.attributes = {k: v for k, v in written.items() if k == "metadata"}


def _blank(found: re.Match[str]) -> str:
    return "\n" * found[0].count("\n")
