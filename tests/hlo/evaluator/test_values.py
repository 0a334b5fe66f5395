"""Rounding to bf16 without `ml_dtypes`, checked against it."""

import ml_dtypes
import numpy as np
import pytest

from hlosim.hlo.evaluator.values import literal_text, rounded


@pytest.mark.parametrize("low_bits", [0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
def test_every_bf16_rounds_as_in_ml_dtypes_on_either_side_of_a_tie(low_bits):
    numbers = (np.arange(2**16, dtype=np.uint32) << 16 | low_bits).view(np.float32)
    numbers = numbers[~np.isnan(numbers)]
    expected = numbers.astype(ml_dtypes.bfloat16).astype(np.float32)
    assert rounded(numbers, "bf16").tobytes() == expected.tobytes()


@pytest.mark.parametrize("value", [0, True, 257, -0.0, 0.1, 1e-6, -np.inf, np.nan, [[1, 1 / 3]]])
def test_a_constant_is_written_as_with_ml_dtypes(value):
    numbers = np.asarray(value)
    expected = literal_text(numbers.astype(ml_dtypes.bfloat16))
    assert literal_text(rounded(numbers, "bf16")) == expected
