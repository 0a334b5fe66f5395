"""Replaces whatever reaches outside one device with a custom-call that does nothing."""

from dataclasses import dataclass, replace

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.evaluator.values import literal_text, zeros
from hlosim.hlo.ir import Instruction, attributes
from hlosim.hlo.ir.marks import STANDS_FOR
from hlosim.hlo.ir.origins import scaled
from hlosim.hlo.ir.printer import instruction_text
from hlosim.hlo.ops.async_forms import async_parts, follows_start, start_of, stem_of
from hlosim.hlo.ops.collectives import wrapped_collectives
from hlosim.hlo.ops.custom_calls import Role, role_of
from hlosim.hlo.ops.opcodes import COLLECTIVES, unfused_computations

_KEPT_ATTRIBUTES = ("backend_config", "metadata", "sharding")


@dataclass(frozen=True)
class Stubbing:
    feeds: bool
    communication: bool
    host_transfers: bool
    ids: bool


def stub_out(builder: Builder, what: Stubbing) -> bool:
    """Turn what is chosen into stubs, in place, so each keeps its name, edges and turn."""
    module, unfused = builder.module, set(unfused_computations(builder.module))
    # Decided first, since a done is judged by its start and a fusion by what it holds.
    chosen = [
        (computation, instruction)
        for computation in module.computations
        for instruction in computation.instructions
        if _is_wanted(instruction, what, computation not in unfused)
    ]
    texts = {each: instruction_text(replace(each, inherited=())) for _, each in chosen}
    for computation, each in chosen:
        if _is_id(each):
            each.opcode, each.operands, each.attributes, each.inherited = "constant", [], {}, ()
            each.payload = literal_text(zeros(each.shape)[0])
        elif each.opcode == "infeed":
            _stub_infeed(builder, each)
            computation.restore_order()
        else:
            _make_stub(each, texts[each])
    return bool(chosen)


def stubbed_opcode(instruction: Instruction) -> str | None:
    """Return the opcode that a stub stands for, or None if this is no stub."""
    is_call = instruction.opcode == "custom-call"
    return attributes.frontend_attributes(instruction).get(STANDS_FOR) if is_call else None


def _is_id(instruction: Instruction) -> bool:
    is_slice_id = role_of(instruction) is Role.SLICE_ID
    return is_slice_id or instruction.opcode in ("partition-id", "replica-id")


def _is_wanted(instruction: Instruction, what: Stubbing, is_wrapped: bool) -> bool:
    stem, step = async_parts(instruction.opcode)
    if _is_id(instruction):
        return what.communication or what.ids
    if stem in ("infeed", "outfeed"):
        return what.feeds
    if stem in ("send", "recv"):
        ends = [instruction, *filter(None, [start_of(instruction)] if step else [])]
        is_to_host = any(attributes.flag(end, "is_host_transfer") for end in ends)
        return what.communication or (what.host_transfers and is_to_host)
    if is_wrapped or not what.communication:
        return False
    opening = start_of(instruction) if follows_start(instruction) else instruction
    if opening is None:
        return stem in COLLECTIVES or stem == "async"
    is_whole = opening.opcode != "fusion" or opening.attributes.get("kind") == "kCustom"
    return stem_of(opening) in COLLECTIVES or (is_whole and bool(wrapped_collectives(opening)))


def _make_stub(instruction: Instruction, text: str) -> None:
    opcode, is_token = instruction.opcode, instruction.opcode in ("outfeed", "send-done")
    kept = {k: v for k, v in instruction.attributes.items() if k in _KEPT_ATTRIBUTES}
    instruction.inherited = scaled(instruction.origins, 0)
    instruction.opcode, instruction.callees = "custom-call", {}
    instruction.attributes = {"custom_call_target": '"AllocateBuffer"'} | kept
    if is_token:  # the side effect keeps its inputs alive
        instruction.attributes["custom_call_target"] = '"NopReturnToken"'
        instruction.attributes["custom_call_has_side_effect"] = "true"
    if opcode == "outfeed":
        instruction.attributes["sharding"] = "{manual}"
    attributes.set_frontend_attribute(instruction, STANDS_FOR, opcode)
    attributes.set_metadata(instruction, "op_type", text.partition(", metadata=")[0])


def _stub_infeed(builder: Builder, infeed: Instruction) -> None:
    data = Instruction(infeed.name, infeed.shape.elements[0], "infeed", line=infeed.line)
    _make_stub(data, instruction_text(infeed))
    infeed.name, infeed.opcode, infeed.attributes = builder.names.fresh("tuple"), "tuple", {}
    infeed.operands, infeed.inherited = [data, infeed.operands[0]], ()
