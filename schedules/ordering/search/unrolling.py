"""Puts two iterations into a loop's body, so that the search can move collectives between them.

    before: 8 times body
    after:  4 times body(body(.))

Unlike the pass `unroll`, it leaves every kernel as it is, so the checker can follow it.
"""

import json
from collections import Counter

from hlosim.hlo.analysis.trip_counts import known_trip_counts
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.inlining import forward_tuple_elements
from hlosim.hlo.editing.loops import note_unrolling, set_trip_count
from hlosim.hlo.ir import Computation, Instruction, Module, attributes
from hlosim.hlo.ir.marks import UNCOUNTED
from hlosim.hlo.ops.async_forms import is_start
from hlosim.hlo.ops.collectives import collectives_in
from hlosim.hlo.ops.opcodes import CONTROL_FLOW, has_side_effect
from hlosim.hlo.passes.dce import removing_what_dies
from hlosim.hlo.passes.unroll import all_inside

_OFFSETS = "dynamic_slice_config"
"""XLA's note of where a slice lies in each iteration. The slice's operands say the same."""


def unrolled_by_two(module: Module) -> Module | None:
    """Return an edited copy, or None if no loop suits."""
    module = module.clone()
    callers = Counter(callee for each in module.instructions() for callee in each.called)
    counts = {
        loop: count
        for loop, count in known_trip_counts(module, None).items()
        if count and count % 2 == 0 and callers[loop.callee("body")] == 1 and _suits(loop)
    }
    if not counts:
        return None
    builder = Builder(module)
    with removing_what_dies(module):
        for loop, count in counts.items():
            body = loop.callee("body")
            _drop_offsets(body)
            copies = builder.copy_all(body.instructions, {body.parameters[0]: body.root})
            second = [copies[x] for x in body.instructions if x.opcode != "parameter"]
            body.instructions, body.root = body.instructions + second, copies[body.root]
            forward_tuple_elements(body)
            set_trip_count(loop, count // 2)
            note_unrolling(loop, 2, 0)
        module.restore_order()
    return module


def _suits(loop: Instruction) -> bool:
    """It must be an innermost loop that overlaps collectives, and whose count XLA knows."""
    body = loop.callee("body")
    return (
        any(is_start(x) and collectives_in(x) for x in body.instructions)
        and not any(map(collectives_in, loop.callee("condition").instructions))
        and not (body.having(*CONTROL_FLOW) or has_side_effect(loop))
        and UNCOUNTED not in attributes.frontend_attributes(loop)
        # Older compilers make a slice a copy from a table of offsets, which cannot be dropped.
        and not any(
            "dynamic_memcpy" in x.attributes.get("backend_config", "") for x in all_inside(body)
        )
    )


def _drop_offsets(body: Computation) -> None:
    for instruction in all_inside(body):
        if _OFFSETS in instruction.attributes.get("backend_config", ""):
            kept = {
                k: v for k, v in attributes.backend_config(instruction).items() if k != _OFFSETS
            }
            instruction.attributes["backend_config"] = json.dumps(kept, separators=(",", ":"))
