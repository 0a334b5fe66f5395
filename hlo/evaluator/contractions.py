"""Dots, convolutions, Fourier transforms and the two matrix solvers."""

from collections.abc import Callable

import numpy as np

from hlosim.hlo.evaluator.movement import pad
from hlosim.hlo.evaluator.values import Array, dtype_of, widened
from hlosim.hlo.ir import Instruction, attributes
from hlosim.hlo.ir.attributes import flag, integer, integers
from hlosim.hlo.ops.shape_inference import free_dimensions


def _factors(instruction: Instruction, *operands: Array) -> list[Array]:
    """Convert the operands to the type in which products are summed, at least the result's."""
    result = np.empty(0, dtype_of(instruction.shape.element_type))
    wide = np.result_type(*map(widened, (result, *operands)))
    return [each.astype(result.dtype if result.dtype.kind in "iu" else wide) for each in operands]


def _dot(instruction: Instruction, *operands: Array) -> Array:
    def as_matrices(operand: Array, side: str) -> Array:
        batch = integers(instruction, f"{side}_batch_dims")
        contracting = integers(instruction, f"{side}_contracting_dims")
        parts = (batch, free_dimensions(operand.ndim, batch, contracting), contracting)
        sizes = [np.prod([operand.shape[d] for d in part], dtype=int) for part in parts]
        return operand.transpose([d for part in parts for d in part]).reshape(sizes)

    lhs, rhs = map(as_matrices, _factors(instruction, *operands), ("lhs", "rhs"))
    return np.asarray(lhs @ rhs.swapaxes(1, 2)).reshape(instruction.shape.dims)


def _convolution(instruction: Instruction, *operands: Array) -> Array:
    window, labels = attributes.window(instruction), attributes.dim_labels(instruction)
    spatial = "".join(map(str, range(len(window))))
    image, kernel = (
        operand.transpose([given.index(label) for label in wanted])
        for operand, given, wanted in zip(
            _factors(instruction, *operands), labels, (f"{spatial}bf", f"{spatial}io"), strict=False
        )
    )
    places = [w.positions(size) for w, size in zip(window, image.shape, strict=False)]
    image = pad(image, np.zeros(()), [(w.pad_low, w.pad_high, w.base_dilation - 1) for w in window])
    kernel = np.flip(kernel, tuple(d for d, w in enumerate(window) if w.reversed))

    batch_groups = integer(instruction, "batch_group_count", 1)
    groups = batch_groups * integer(instruction, "feature_group_count", 1)
    images = np.split(image, groups, axis=-2 if batch_groups > 1 else -1)
    results = []
    for part, weights in zip(images, np.split(kernel, groups, axis=-1), strict=True):
        total = np.zeros((*places, part.shape[-2], weights.shape[-1]), image.dtype)
        for tap in np.ndindex(*kernel.shape[:-2]):
            under_tap = tuple(map(attributes.WindowDimension.under, window, tap, places))
            total += part[under_tap] @ weights[tap]
        results.append(total)
    return np.concatenate(results, -1).transpose([f"{spatial}bf".index(each) for each in labels[2]])


def _fft(instruction: Instruction, operand: Array) -> Array:
    transforms: dict[str, Callable[..., Array]] = {
        "FFT": np.fft.fftn,
        "IFFT": np.fft.ifftn,
        "RFFT": np.fft.rfftn,
        "IRFFT": np.fft.irfftn,
    }
    lengths = integers(instruction, "fft_length")
    transform = transforms[attributes.required(instruction, "fft_type")]
    return transform(operand, lengths, range(-len(lengths), 0))


def _cholesky(instruction: Instruction, matrices: Array) -> Array:
    result = np.full_like(matrices := widened(matrices), np.nan)
    for index in np.ndindex(*matrices.shape[:-2]):
        try:
            is_upper = not flag(instruction, "lower")
            result[index] = np.linalg.cholesky(matrices[index], upper=is_upper)
        except np.linalg.LinAlgError:
            continue  # not positive definite, for which XLA gives NaNs too
    return result


def _triangular_solve(instruction: Instruction, a: Array, b: Array) -> Array:
    a, b = _factors(instruction, a, b)
    a = np.tril(a) if flag(instruction, "lower") else np.triu(a)
    if flag(instruction, "unit_diagonal"):
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    form = instruction.attributes.get("transpose_a", "NO_TRANSPOSE")
    a = {"NO_TRANSPOSE": a, "TRANSPOSE": a.mT, "ADJOINT": a.mT.conj()}[form]
    is_left = flag(instruction, "left_side")
    return np.asarray(np.linalg.solve(a, b) if is_left else np.linalg.solve(a.mT, b.mT).mT)


CONTRACTIONS: dict[str, Callable[..., Array]] = {
    "cholesky": _cholesky,
    "convolution": _convolution,
    "dot": _dot,
    "fft": _fft,
    "triangular-solve": _triangular_solve,
}
