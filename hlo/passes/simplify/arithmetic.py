"""Rules for arithmetic, constants and reductions."""

from functools import reduce

from hlosim.hlo.analysis.known_values import is_zero, uniform_value
from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.attributes import integers
from hlosim.hlo.ops.collectives import reducer_opcode
from hlosim.hlo.passes.simplify.context import Context

_IDENTITIES = {"add": 0, "xor": 0, "multiply": 1}
_IDEMPOTENT = ("and", "maximum", "minimum", "or")


def uniform_constant(constant: Instruction, context: Context) -> Instruction | None:
    value = uniform_value(constant) if constant.shape.element_count > 1 else None
    return None if value is None else context.builder.fill(value, constant.shape)


def integer_times_zero(product: Instruction, _: Context) -> Instruction | None:
    """Replace an integer times zero with zero. For floats, NaN and infinity times zero are NaN."""
    return next(filter(is_zero, product.operands), None) if product.shape.is_integer else None


def product_of_exponentials(product: Instruction, context: Context) -> Instruction | None:
    if any(factor.opcode != "exponential" for factor in product.operands):
        return None
    exponents = [factor.operands[0] for factor in product.operands]
    total = context.builder.make("add", product.shape, exponents)
    return context.builder.make("exponential", product.shape, [total])


def trivial_power(power: Instruction, context: Context) -> Instruction | None:
    """pow(a, 0) is 1, and pow(a, -1) is 1 / a, except for integers, where 1 / 0 is -1."""
    builder, exponent = context.builder, uniform_value(power.operands[1])
    if exponent == 0:
        return builder.fill(1, power.shape)
    if not power.shape.is_integer and exponent == -1:
        return builder.make(
            "divide", power.shape, [builder.fill(1, power.shape), power.operands[0]]
        )
    return None


def empty_product(product: Instruction, context: Context) -> Instruction | None:
    is_empty = any(not operand.shape.element_count for operand in product.operands)
    return context.builder.fill(0, product.shape) if is_empty else None


def reduce_of_concatenate(reduction: Instruction, context: Context) -> Instruction | None:
    """Reduce each piece on its own, so that each gets the initial value again."""
    (joined, initial), builder = reduction.operands, context.builder
    if joined.opcode != "concatenate":
        return None
    if integers(joined, "dimensions")[0] not in integers(reduction, "dimensions"):
        return None
    opcode = reducer_opcode(reduction.callee("to_apply"))
    is_identity = opcode in _IDENTITIES and uniform_value(initial) == _IDENTITIES[opcode]
    if not is_identity and opcode not in _IDEMPOTENT:
        return None
    are_unequal = len({piece.shape.dims for piece in joined.operands}) > 1
    if are_unequal and reduction.shape.rank and not context.splits_unequal_pieces:
        return None

    def combined(x: Instruction, y: Instruction) -> Instruction:
        both = builder.make("map", x.shape, [x, y], dimensions=range(x.shape.rank))
        both.callees = dict(reduction.callees)
        return both

    name = reduction.name
    parts = (reduction.copy(builder.names.fresh(name), [each, initial]) for each in joined.operands)
    return reduce(combined, parts)
