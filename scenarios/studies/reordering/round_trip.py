"""Reads the module that JAX's hook is given, and writes the one that it hands back."""

import importlib
import re

from hlosim.hlo.ir import Computation, Instruction, Module, Names, attributes
from hlosim.hlo.ir.marks import ANY_MARK
from hlosim.hlo.ir.shapes import tuple_of
from hlosim.hlo.ops.async_forms import is_done, stem_of
from hlosim.hlo.ops.opcodes import COLLECTIVES
from hlosim.hlo.text.parser import parse_module

_ON_THE_START = ("backend_config", "frontend_attributes", "metadata")
_ALIASING = "output_to_operand_aliasing"
_STALE_NAME = re.compile(r' ?scheduling_name="[^"]*"')


def read(proto: bytes) -> Module:
    hlo = importlib.import_module("jaxlib._hlo")
    options = hlo.HloPrintOptions()
    options.print_large_constants = True
    return parse_module(hlo.HloModule.from_serialized_hlo_module_proto(proto).to_string(options))


def written(module: Module) -> bytes:
    module = module.clone()
    names = Names.of(module)
    for instruction in list(module.instructions()):
        _drop_labels(instruction)
        if is_done(instruction) and stem_of(instruction) in COLLECTIVES:
            _make_generic(instruction.operands[0], instruction, names)
    module.restore_order()
    parsed = importlib.import_module("jaxlib._hlo").hlo_module_from_text(str(module))
    return bytes(parsed.as_serialized_hlo_module_proto())


def _drop_labels(instruction: Instruction) -> None:
    """Remove hlosim's own, and the name that a copy has from its original, which XLA checks."""
    instruction.inherited, written = (), instruction.attributes
    if "hlosim_" in (marks := written.get("frontend_attributes", "")):
        written["frontend_attributes"] = ANY_MARK.sub("", marks).replace(",}", "}")
    if (
        attributes.metadata(instruction).get("scheduling_name", instruction.name)
        != instruction.name
    ):
        written["metadata"] = _STALE_NAME.sub("", written["metadata"])


def _make_generic(start: Instruction, done: Instruction, names: Names) -> None:
    """Write a collective as an `async-start` around it, the form that later passes expect.

    XLA prints that as `all-gather-start`, but reads that text back as an older opcode.
    """
    parameters = [
        Instruction(names.fresh("operand"), operand.shape, "parameter", payload=str(number))
        for number, operand in enumerate(start.operands)
    ]
    inner = start.copy(names.fresh(stem_of(start)), parameters)
    inner.opcode, inner.shape, inner.inherited = stem_of(start), done.shape, ()
    _drop_labels(inner)
    aliasing = inner.attributes.pop(_ALIASING, None)
    if inner.opcode == "all-reduce":  # in place, which the older opcode did not have to say
        places = [f"1,{n}" for n in range(len(parameters))] if done.shape.is_tuple else ["1"]
        aliasing = "{" + ", ".join(f"{{{x}}}: ({n}, {{}})" for n, x in enumerate(places)) + "}"
    start.attributes = {k: text for k, text in start.attributes.items() if k in _ON_THE_START}
    start.attributes |= {_ALIASING: aliasing} if aliasing else {}
    context = () if inner.opcode == "all-reduce" else start.shape.elements[2:]
    start.shape = tuple_of([tuple_of(x.shape for x in parameters), done.shape, *context])
    start.callees = {"calls": (Computation(names.fresh("async"), [*parameters, inner], inner),)}
    start.opcode, done.opcode = "async-start", "async-done"
