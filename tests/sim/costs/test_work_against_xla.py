import pytest

import hlosim
import xla
from hlosim.sim.costs.kernel_work import work_of
from support import text_of

pytestmark = xla.needed

OPERANDS = """m = f32[4,6] parameter(0)
  n = f32[6,3] parameter(1)
  image = f32[2,9,4] parameter(2)
  kernel = f32[3,4,7] parameter(3)
"""


@pytest.mark.parametrize(
    "operation",
    [
        "negate(m)",
        "tanh(m)",
        "reverse(m), dimensions={1}",
        "dot(m, n), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        "convolution(image, kernel), window={size=3}, dim_labels=b0f_0io->b0f",
        "convolution(image, kernel), window={size=3 stride=2 pad=2_2 lhs_dilate=3}, dim_labels=b0f_0io->b0f",
    ],
)
def test_flops_and_bytes_are_xla_s(operation):
    text = text_of(f"{OPERANDS} ROOT r = {operation}")
    work, theirs = work_of(hlosim.parse(text).entry.root), xla.cost(text)
    expected = tuple(theirs.get(key, 0) for key in ("flops", "transcendentals", "bytes accessed"))
    assert (work.flops, work.transcendentals, work.moved_bytes[0]) == expected
