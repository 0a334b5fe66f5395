"""Instructions and computations as HLO text that both hlosim and XLA read back."""

from hlosim.hlo.ir.graph import CALLEE_LISTS, Computation, Instruction
from hlosim.hlo.ir.origins import ORIGIN, Origin, origins_text

# The long ones go last, as XLA prints them, so that the start of a line says what it does.
_TRAILING = ("sharding", "frontend_attributes", "metadata", "backend_config")
_NEVER_SET = ("bitcast", "constant", "get-tuple-element", "parameter", "tuple")


def instruction_text(instruction: Instruction) -> str:
    inside = instruction.payload or _references(instruction.operands)
    attributes = {k: v for k, v in instruction.attributes.items() if k not in _TRAILING}
    for key, callees in instruction.callees.items():
        names = ", ".join(f"%{callee.name}" for callee in callees)
        attributes[key] = f"{{{names}}}" if key in CALLEE_LISTS else names
    if instruction.control_predecessors:
        attributes["control-predecessors"] = f"{{{_references(instruction.control_predecessors)}}}"
    attributes.update(instruction.attributes)
    if _has_other_origins(instruction):
        others = attributes.get("frontend_attributes", "{}")[1:-1].strip()
        own = f'{ORIGIN}="{origins_text(instruction.inherited)}"'
        attributes["frontend_attributes"] = f"{{{others},{own}}}" if others else f"{{{own}}}"
    head = f"%{instruction.name} = {instruction.shape} {instruction.opcode}({inside})"
    return head + attribute_text(attributes)


def _has_other_origins(instruction: Instruction) -> bool:
    """Say whether its origins must be printed, for overrides to find it once it is reparsed."""
    if not instruction.inherited or instruction.opcode in _NEVER_SET:
        return False
    return instruction.inherited != (Origin(instruction.name, instruction.opcode),)


def computation_text(computation: Computation, is_entry: bool) -> str:
    parameters = (f"{p.name}: {p.shape.text_without_layout}" for p in computation.parameters)
    signature = f"({', '.join(parameters)}) -> {computation.root.shape.text_without_layout}"
    lines = [f"{'ENTRY ' if is_entry else ''}%{computation.name} {signature} {{"]
    for instruction in computation.instructions:
        mark = "ROOT " if instruction is computation.root else ""
        lines.append(f"  {mark}{instruction_text(instruction)}")
    lines.append("}" + attribute_text(computation.attributes))
    return "\n".join(lines)


def _references(instructions: list[Instruction] | tuple[Instruction, ...]) -> str:
    return ", ".join([f"%{instruction.name}" for instruction in instructions])


def attribute_text(attributes: dict[str, str]) -> str:
    return "".join([f", {key}={value}" for key, value in attributes.items()])
