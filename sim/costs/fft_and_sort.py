"""The passes over memory that an FFT, a sort or a batch norm makes, in cuFFT, CUB and XLA."""

import math
from dataclasses import dataclass

from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.attributes import integers
from hlosim.hlo.ops.custom_calls import Role, role_of

_SORT_TILE = 2048
"""The elements that one block of XLA's bitonic sort holds in shared memory."""
_OPERATIONS_PER_EXCHANGE = 10
"""Two loads, two stores, the comparison and their indices, for each array that is sorted."""
_FFT_ROW_BYTES = 128 * 1024
"""The longest contiguous transform that stays in shared memory."""
_FFT_COLUMN_BYTES = 16 * 1024
"""A strided one is shorter, since a block must take several side by side to read whole lines."""
_LARGEST_RADIX = 127
_BLUESTEIN_PASSES = 4
"""A length with a larger prime factor becomes two transforms of at least twice the length."""
_READ_TWICE = {"batch-norm-training": (0,), "batch-norm-grad": (0, -1)}
"""These operands are read once for the statistics, and again for the result."""


@dataclass(frozen=True)
class MemoryPasses:
    """What a kernel does beyond reading its operands and writing its results once."""

    count: int = 1
    """The kernels that are launched."""
    extra_bytes: int = 0
    operations: float | None = None
    """The instructions that a GPU issues, where its FLOPs are no guide to them."""


def passes_of(instruction: Instruction) -> MemoryPasses:
    if role_of(instruction) is Role.SORT:
        return _radix_sort(instruction)
    if instruction.opcode == "sort":
        return _bitonic_sort(instruction)
    if reread := _READ_TWICE.get(instruction.opcode):
        return MemoryPasses(
            2, sum(instruction.operands[number].shape.data_bytes for number in reread)
        )
    return _fft(instruction) if instruction.opcode == "fft" else MemoryPasses()


def sorted_length(sort: Instruction) -> int:
    return sort.operands[0].shape.dims[(integers(sort, "dimensions") or (-1,))[0]]


def _radix_sort(sort: Instruction) -> MemoryPasses:
    """Count a pass for each byte of the key."""
    count = sort.operands[0].shape.with_dims([1]).data_bytes
    return MemoryPasses(count, (count - 1) * _round_trip_bytes(sort), operations=0)


def _bitonic_sort(sort: Instruction) -> MemoryPasses:
    """Count a pass for each exchange that reaches beyond a tile, and one for each run of others."""
    stages = math.ceil(math.log2(max(sorted_length(sort), 1)))
    wide = max(stages - int(math.log2(_SORT_TILE)), 0)
    count = 1 + wide * (wide + 3) // 2
    exchanges = sum(x.shape.element_count for x in sort.operands) / 2 * stages * (stages + 1) / 2
    return MemoryPasses(
        count, (count - 1) * _round_trip_bytes(sort), exchanges * _OPERATIONS_PER_EXCHANGE
    )


def _round_trip_bytes(sort: Instruction) -> int:
    return 2 * sum(operand.shape.data_bytes for operand in sort.operands)


def _fft(fft: Instruction) -> MemoryPasses:
    """Count a pass for each axis, which cuFFT transforms where it lies, with no transposes.

    cuFFT does not normalise, so XLA scales an inverse's result in a pass of its own. It also
    copies the input of a complex-to-real transform, which cuFFT would overwrite.
    """
    kind, lengths = fft.attributes.get("fft_type"), integers(fft, "fft_length")
    spectrum = fft.operands[0].shape if kind == "IRFFT" else fft.shape
    element_bytes = spectrum.with_dims([1]).data_bytes
    count = sum(_axis_passes(n, _FFT_COLUMN_BYTES // element_bytes) for n in lengths[:-1])
    count += sum(_axis_passes(n, _FFT_ROW_BYTES // element_bytes) for n in lengths[-1:])
    copied = [spectrum] * (max(count - 1, 0) + (kind == "IRFFT"))
    copied += [fft.shape] if kind in ("IFFT", "IRFFT") else []
    # Of the usual 5 n log n FLOPs, high radices and fused multiply-adds leave about half.
    operations = 2.5 * spectrum.element_count * math.log2(max(math.prod(lengths), 1))
    return MemoryPasses(1 + len(copied), 2 * sum(shape.data_bytes for shape in copied), operations)


def _axis_passes(length: int, most_on_chip: int) -> int:
    if length <= 1:
        return 0
    if _is_smooth(length):
        return math.ceil(math.log2(length) / math.log2(most_on_chip))
    if 4 * length <= most_on_chip:
        return 1
    return _BLUESTEIN_PASSES * math.ceil(math.log2(2 * length) / math.log2(most_on_chip))


def _is_smooth(length: int) -> bool:
    for factor in range(2, _LARGEST_RADIX + 1):
        while length % factor == 0:
            length //= factor
    return length == 1
