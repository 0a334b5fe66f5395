"""Dense factorisations and triangular solves, whichever opcode or library spells them.

The FLOP counts are the usual leading terms (Golub and Van Loan, "Matrix Computations"). As in a
`dot`, a complex multiplication counts as one, and runs at a quarter of the rate.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from hlosim.hlo.ir import Instruction, attributes
from hlosim.hlo.ops.custom_calls import Routine, describe
from hlosim.sim.costs.matmul_times import peak_rate
from hlosim.sim.costs.matmuls import FULL_PRECISION_PASSES, Matmul
from hlosim.sim.hardware.schema import Chip

_OPCODES = {"cholesky": Routine.CHOLESKY, "triangular-solve": Routine.TRIANGULAR_SOLVE}
_HALF_RATE_ORDER = 256
"""The order of matrix at which the arithmetic reaches half its rate."""
_VALUES_ONLY = re.compile(r"compute_uv = false|mode = 78|left = false, right = false")
"""78 is the letter N, by which LAPACK is asked for no vectors."""


@dataclass(frozen=True)
class Solve:
    """One call of a routine, on a batch of matrices."""

    routine: Routine
    element_type: str
    flops: float
    order: int
    """The columns that it eliminates, each of which waits for the one before."""
    batch: int
    reread_bytes: float
    runs: float = 1
    """How often one kernel makes this call, as in a loop."""


class _MatrixSizes(NamedTuple):
    """One matrix of the first operand, as its longer and its shorter side."""

    long: int
    short: int
    other: int
    """The elements in one matrix of the last operand that is a matrix."""
    reflectors: int
    """The steps that make up a Q. Elsewhere it is the shorter side."""
    has_vectors: bool


class _Method(NamedTuple):
    """How a routine runs. But for the counts, the figures are estimates."""

    flops: Callable[[_MatrixSizes], float]
    column_seconds: float
    """The launches and synchronisations for each column, during which the chip is nearly idle."""
    efficiency: float = 0.6
    rereads: float = 0
    """Matrix-vector products read this many times long * short**2 elements."""
    largest_batched: float = math.inf
    """On a GPU, a batch of larger matrices runs one matrix at a time."""


def _householder(size: _MatrixSizes) -> float:
    return 2 * size.short**2 * (size.long - size.short / 3)


def _form_q(size: _MatrixSizes) -> float:
    long, short, steps = size.long, size.short, size.reflectors
    return 4 * long * short * steps - 2 * (long + short) * steps**2 + 4 / 3 * steps**3


def _svd(size: _MatrixSizes) -> float:
    long, short = size.long, size.short
    if not size.has_vectors:
        return min(2 * _householder(size), 2 * short**2 * (long + short))
    return short**2 * min(14 * long + 8 * short, 6 * long + 20 * short)


_METHODS = {
    Routine.CHOLESKY: _Method(lambda size: size.short**3 / 3, 0.6e-6),
    Routine.TRIANGULAR_SOLVE: _Method(lambda size: size.short * size.other, 0.3e-6),
    Routine.RANK_UPDATE: _Method(lambda size: size.long * size.short * math.isqrt(size.other), 0),
    # An A100 was timed at 44 ms for f32[4096,4096], of which the arithmetic explains 4 ms.
    Routine.LU: _Method(lambda size: _householder(size) / 2, 7e-6),
    Routine.QR: _Method(_householder, 7e-6),
    Routine.FORM_Q: _Method(_form_q, 1e-6, largest_batched=0),
    Routine.APPLY_Q: _Method(
        lambda size: 2 * size.other * size.short * (2 - size.short / size.long),
        1e-6,
        largest_batched=0,
    ),
    Routine.TRIDIAGONALISE: _Method(_householder, 10e-6, rereads=1 / 3, largest_batched=0),
    Routine.HESSENBERG: _Method(lambda size: 10 / 3 * size.short**3, 10e-6, rereads=1 / 2),
    # Reduction to a tridiagonal, divide and conquer, and transforming the vectors back.
    Routine.EIGH: _Method(
        lambda size: (14 if size.has_vectors else 4) / 3 * size.short**3, 15e-6, rereads=1 / 3
    ),
    Routine.SVD: _Method(_svd, 80e-6, 0.1, rereads=2 / 3, largest_batched=32),
    Routine.EIG: _Method(
        lambda size: (25 if size.has_vectors else 10) * size.short**3,
        300e-6,
        0.05,
        rereads=1 / 2,
        largest_batched=0,
    ),
}


def solve_of(instruction: Instruction) -> Solve | None:
    routine = _OPCODES.get(instruction.opcode) or describe(instruction).routine
    shapes = (operand.shape for operand in instruction.operands)
    if not routine or not (matrices := [x for x in shapes if not x.is_tuple and x.rank > 1]):
        return None
    first, method = matrices[0], _METHODS[routine]
    batch, (short, long) = math.prod(first.dims[:-2]), sorted(first.dims[-2:])
    if not first.element_count:
        return Solve(routine, first.element_type, 0, 0, 0, 0)
    last = [shape for shape in matrices if shape.rank >= first.rank][-1]
    is_values_only = _VALUES_ONLY.search(attributes.string(instruction, "backend_config"))
    order = short
    if routine is Routine.FORM_Q:  # its last operand has a factor for each reflector
        order = min(instruction.operands[-1].shape.element_count // batch, short)
    sizes = _MatrixSizes(long, short, last.element_count // batch, order, not is_values_only)
    reread_bytes = method.rereads * short * first.data_bytes
    return Solve(
        routine, first.element_type, batch * method.flops(sizes), order, batch, reread_bytes
    )


def peak_seconds(solve: Solve, chip: Chip) -> float:
    """Time its arithmetic at the chip's peak. Libraries keep full precision, so TF32 is no use."""
    product = Matmul(solve.element_type, solve.flops, precision_passes=FULL_PRECISION_PASSES)
    return solve.runs * solve.flops / peak_rate(product, chip)


def solve_seconds(solve: Solve, chip: Chip) -> float:
    """Return what it takes beyond reading its operands and writing its results once."""
    method = _METHODS[solve.routine]
    in_turn = solve.batch if chip.kind == "gpu" and solve.order > method.largest_batched else 1
    waiting = in_turn * solve.order * method.column_seconds
    reading = solve.reread_bytes / (chip.memory_bandwidth * chip.memory_efficiency)
    efficiency = method.efficiency / (1 + _HALF_RATE_ORDER / max(solve.order, 1))
    return solve.runs * (waiting + reading) + peak_seconds(solve, chip) / efficiency
