"""Rewrites each way of printing an asynchronous operation into one, as a module is read.

    dump file:     s = ((T), T) async-start(x), calls=f     where f is only an all-reduce
    as_text():     s = ((T), T) all-reduce-start(x)
    JAX's own:     s = T custom-call(x), custom_call_target="all-reduce-start"
    all become:    s = T all-reduce-start(x)

The last is the form that every version of XLA reads back. An `async-start` stays only where it
wraps more than one operation, which XLA never writes.
"""

import json
from dataclasses import replace
from typing import Any

from hlosim.hlo.ir import Computation, Instruction, Module, Names, attributes
from hlosim.hlo.ir.marks import mark_wrapped_name
from hlosim.hlo.ir.shapes import Shape, tuple_of
from hlosim.hlo.ops.async_forms import async_parts, start_of, start_shape, stem_of
from hlosim.hlo.ops.opcodes import COLLECTIVES

_ALIASING = "output_to_operand_aliasing"
_OWN_SHAPE = ("all-gather-start", "all-reduce-start", "collective-permute-start")
"""XLA has opcodes of these names, whose shapes differ from a generic start's."""
_DIMENSION_KEYS = ("all_gather_dimension", "scatter_dimension", "split_dimension")


def unify_async_spellings(module: Module) -> None:
    steps = [
        (computation, instruction)
        for computation in module.computations
        for instruction in computation.instructions
        if instruction.opcode == "custom-call" or async_parts(instruction.opcode)[1]
    ]
    _unwrap_generic_starts(module, [instruction for _, instruction in steps])
    for computation in dict.fromkeys(c for c, step in steps if _explicit_step(step)):
        _rewrite_explicit_calls(computation, Names.of(module))


def _unwrap_generic_starts(module: Module, steps: list[Instruction]) -> None:
    wrappers: set[Computation] = set()
    stems: dict[Shape, str] = {}
    new_shapes: dict[Shape, Shape] = {}
    for step in steps:
        written = step.shape
        if step.opcode == "async-start" and (wrapped := _sole_operation(step)):
            wrappers.update(step.called)
            _take_place_of(step, wrapped)
            stems[written] = wrapped.opcode
        elif step.opcode in _OWN_SHAPE and _has_generic_shape(step):
            _give_own_shape(step)
        if step.shape is not written:
            new_shapes[written] = step.shape
    is_carried = False
    for step in steps:
        stem, part = async_parts(step.opcode)
        if part not in ("update", "done") or not step.operands:
            continue
        # A start that comes through a loop's state can be told only by its shape.
        start = start_of(step)
        is_carried |= start is None or part == "update"
        if stem == "async":
            stem = stem_of(start) if start else stems.get(step.operands[0].shape, stem)
            step.opcode = f"{stem}-{part}"
            step.callees = step.callees if stem == "async" else {}
    for instruction in module.instructions() if is_carried and new_shapes else ():
        instruction.shape = _with_shapes(instruction.shape, new_shapes)
    if wrappers:
        unused = wrappers.difference(*(computation.called for computation in module.computations))
        module.computations = [kept for kept in module.computations if kept not in unused]


def _sole_operation(start: Instruction) -> Instruction | None:
    """Return the operation that a generic start wraps, if it has all its operands at once."""
    wrapper = start.callee("calls")
    root, parameters = wrapper.root, wrapper.parameters
    is_sole = root.operands == parameters and len(wrapper.instructions) == len(parameters) + 1
    is_bound = len(start.operands) == len(parameters) and len(start.shape.elements) > 1
    return root if is_sole and is_bound and root.opcode not in ("send", "recv") else None


def _take_place_of(start: Instruction, wrapped: Instruction) -> None:
    """Give a generic start the opcode and the attributes of what it wraps."""
    configs = [attributes.backend_config(holder) for holder in (wrapped, start)]
    inner = dict(wrapped.attributes)
    if aliases := attributes.operand_aliases(wrapped):  # the result is element 1 of a start
        pairs = (
            f"{attributes.list_text((1, *output))}: ({operand}, {attributes.list_text(index)})"
            for output, (operand, index) in aliases.items()
        )
        inner[_ALIASING] = "{" + ", ".join(pairs) + "}"
    start.attributes = inner | start.attributes
    if all(configs):
        start.attributes["backend_config"] = json.dumps(
            configs[0] | configs[1], separators=(",", ":")
        )
    start.opcode, start.callees = f"{wrapped.opcode}-start", wrapped.callees
    mark_wrapped_name(start, wrapped.name)
    if start.opcode in _OWN_SHAPE:
        _give_own_shape(start)
    elif wrapped.opcode == "copy":
        start.shape = tuple_of([wrapped.shape, start.operands[0].shape, Shape("u32")])


def _has_generic_shape(start: Instruction) -> bool:
    """Tell `((operands), result)` from the opcode's own shape, which nests no such tuple."""
    elements = start.shape.elements
    return len(elements) > 1 and elements[0].is_tuple and not start.operands[0].shape.is_tuple


def _give_own_shape(start: Instruction) -> None:
    stem, (_, result, *context) = stem_of(start), start.shape.elements
    shape = start_shape(stem, start.operands, result)
    if stem == "all-reduce":  # in place by its opcode
        start.attributes.pop(_ALIASING, None)
    else:
        shape = tuple_of([*shape.elements, *context])
    if shape != start.shape:
        start.shape = shape


def _with_shapes(shape: Shape, new_shapes: dict[Shape, Shape]) -> Shape:
    if not shape.is_tuple:
        return shape
    return new_shapes.get(shape) or tuple_of(_with_shapes(x, new_shapes) for x in shape.elements)


def _explicit_step(call: Instruction) -> tuple[str, str] | None:
    """Split a target such as `all-gather-start`, which JAX writes for an explicit collective."""
    kind, part = async_parts(attributes.custom_call_target(call))
    return (kind, part) if part and kind in COLLECTIVES and call.operands else None


def _rewrite_explicit_calls(computation: Computation, names: Names) -> None:
    users = computation.users()
    order = []
    for call in computation.instructions:
        match _explicit_step(call):
            case (kind, "start"):
                config = _make_collective(call, kind)
                is_paired = [_explicit_step(user) for user in users[call]] == [(kind, "done")]
                if kind == "all-to-all" and not call.shape.has_dims_of(call.operands[0].shape):
                    order += _split_off_all_to_all(call, config, names)
                elif is_paired:
                    call.opcode = f"{kind}-start"
                    call.shape = start_shape(kind, call.operands, call.shape)
            case (kind, _):
                # If its start is elsewhere, that is now a plain collective, which the backend's
                # scheduler overlaps like any other.
                is_paired = call.operands[0].opcode == f"{kind}-start"
                call.opcode = f"{kind}-done" if is_paired else "copy"
                call.attributes = _kept_attributes(call)
        order.append(call)
    computation.instructions = order


def _make_collective(call: Instruction, kind: str) -> dict[str, Any]:
    """Turn the call into the plain collective that its config describes, and return the config."""
    try:
        config = json.loads(attributes.frontend_attributes(call)["async_collective_config"])
        written = {}
        if "channel_id" in config:
            written["channel_id"] = str(int(config["channel_id"]))
        if kind == "collective-permute":
            written["source_target_pairs"] = _rows_text(config["permutation"])
        else:
            written["replica_groups"] = _rows_text(config["replica_groups"])
        if config.get("use_global_device_ids"):
            written["use_global_device_ids"] = "true"
        for key in _DIMENSION_KEYS:
            if key in config:
                written["dimensions"] = f"{{{int(config[key])}}}"
    except (KeyError, TypeError, ValueError):
        raise call.error(
            f"starts an explicit {kind}, but its frontend attribute async_collective_config is "
            "missing or damaged. Dump the module again."
        ) from None
    call.callees = {"to_apply": (call.called[0],)} if call.called else {}
    call.opcode, call.attributes = kind, written | _kept_attributes(call)
    return dict(config)


def _rows_text(rows: list[list[int]]) -> str:
    return attributes.list_text([map(int, row) for row in rows])


def _kept_attributes(call: Instruction) -> dict[str, str]:
    return {key: text for key, text in call.attributes.items() if key in ("metadata", "sharding")}


def _split_off_all_to_all(
    call: Instruction, config: dict[str, Any], names: Names
) -> list[Instruction]:
    """Return the steps before `call`, which becomes the last reshape of what has arrived.

    HLO's all-to-all keeps its shape, so the pieces are moved to the other dimension afterwards.
    """
    given = call.operands[0].shape
    try:
        split, concat, count = (
            int(config[key]) for key in ("split_dimension", "concat_dimension", "split_count")
        )
        dims = [*given.dims[:split], count, given.dims[split] // count, *given.dims[split + 1 :]]
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        raise call.error("has a damaged async_collective_config. Dump the module again.") from None
    axes = [axis for axis in range(len(dims)) if axis != split]
    axes.insert(concat, split)
    exchange = replace(call, shape=given)
    pieces = Instruction(names.fresh("reshape"), given.with_dims(dims), "reshape", [exchange])
    moved = Instruction(
        names.fresh("transpose"),
        given.with_dims(dims[axis] for axis in axes),
        "transpose",
        [pieces],
        {"dimensions": attributes.list_text(axes)},
    )
    call.name, call.opcode = names.fresh("reshape"), "reshape"
    call.operands, call.attributes = [moved], _kept_attributes(call)
    return [exchange, pieces, moved]
