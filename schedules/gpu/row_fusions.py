"""A softmax or a norm becomes one kernel, as in the GPU compiler's Triton fusions.

    before: (sums, e) = fusion(x); y = fusion(e, sums)
    after:  y = fusion(x)

Such a kernel keeps a row on the chip, so it can reduce the row and then go over it again.
"""

from hlosim.hlo.ir import Computation, Instruction, Names, Users, attributes
from hlosim.hlo.passes.dce import remove_dead_instructions
from hlosim.schedules.gpu.merged_kernels import merged_body

_LONGEST_ROW = 16_384
"""A longer one would spill registers, so XLA leaves it to several kernels."""
_MOST_MERGED = 3
"""A softmax takes two: its maximum and its sum."""


def fuse_rows(computation: Computation, names: Names) -> None:
    """Move each kernel that reduces rows into the only one that reads its results."""
    users, gone = computation.users(), set[Instruction]()
    for consumer in reversed(computation.instructions):
        group = [consumer] if _is_loop(consumer) and consumer not in gone else []
        while 0 < len(group) <= _MOST_MERGED and (producer := _next_producer(group, users)):
            _absorb(consumer, producer, names)
            group.append(producer)
            gone.add(producer)
    if gone:
        remove_dead_instructions(computation, set())


def _is_loop(instruction: Instruction) -> bool:
    return instruction.opcode == "fusion" and instruction.attributes.get("kind") == "kLoop"


def _source(value: Instruction) -> Instruction:
    return value.operands[0] if value.opcode == "get-tuple-element" else value


def _next_producer(group: list[Instruction], users: Users) -> Instruction | None:
    consumer = group[0]
    for producer in filter(_is_loop, map(_source, consumer.operands)):
        if not any(_feeds_rows(x, consumer) for x in producer.callee("calls").having("reduce")):
            continue
        results = users[producer] if producer.shape.is_tuple else [producer]
        if all(
            _source(result) is producer and users[result] and set(users[result]) <= set(group)
            for result in results
        ):
            return producer
    return None


def reduces_rows(reduction: Instruction) -> bool:
    """Say whether it reduces only the last dimension, and that is short enough for a kernel."""
    dims = reduction.operands[0].shape.dims
    long = [d for d, size in enumerate(dims) if size > 1]
    reduced = [d for d in attributes.integers(reduction, "dimensions") if d in long]
    return bool(long) and reduced == long[-1:] and dims[long[-1]] <= _LONGEST_ROW


def _feeds_rows(reduction: Instruction, consumer: Instruction) -> bool:
    """Say whether it reduces the rows of an array as large as a consumer's result."""
    sizes = [leaf.element_count for leaf in consumer.shape.leaves.values()]
    return reduces_rows(reduction) and reduction.operands[0].shape.element_count in sizes


def _absorb(consumer: Instruction, producer: Instruction, names: Names) -> None:
    kept = [operand for operand in consumer.operands if _source(operand) is not producer]
    operands = list(dict.fromkeys([*kept, *producer.operands]))
    results = [operand for operand in consumer.operands if _source(operand) is producer]
    members = list(dict.fromkeys([producer, *results, consumer]))
    body = merged_body(names.fresh("fused_rows"), members, operands, names)
    consumer.callees = {"calls": (body,)}
    consumer.operands, consumer.inherited = operands, (*consumer.origins, *producer.origins)
