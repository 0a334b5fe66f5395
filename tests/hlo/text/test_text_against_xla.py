import pytest

import hlosim
import xla
from support import EVERY_MODULE, loaded, raw_text, text_of

pytestmark = xla.needed

OPERANDS = """
  m = f32[4,6] parameter(0)
  n = f32[6,3] parameter(1)
  i = s32[] parameter(2)
  ids = s32[5] parameter(3)
  image = f32[2,9,4] parameter(4)
  kernel = f32[3,4,7] parameter(5)
  z = f32[] constant(0)
"""


@pytest.mark.parametrize("path", EVERY_MODULE)
def test_xla_reads_our_text_as_it_reads_the_original(path):
    assert xla.reprinted(str(loaded(path))) == xla.reprinted(raw_text(path))


@pytest.mark.parametrize(
    "operation",
    [
        "compare(m, m), direction=LT",
        "complex(m, m)",
        "concatenate(m, m), dimensions={1}",
        "transpose(m), dimensions={1,0}",
        "pad(m, z), padding=1_2_1x-1_0",
        "dot(m, n), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        "dot(image, image), lhs_batch_dims={1}, rhs_batch_dims={1}, lhs_contracting_dims={0}, rhs_contracting_dims={0}",
        "convolution(image, kernel), window={size=3 stride=2 pad=1_2 lhs_dilate=2}, dim_labels=b0f_0io->bf0",
        "reduce(m, z), dimensions={0}, to_apply=sum",
        "reduce-window(m, z), window={size=2x3 stride=1x2}, to_apply=sum",
        "gather(m, ids), offset_dims={0}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,6}",
        "broadcast(ids), dimensions={2,3}",
        "tuple(m, i)",
        "call(z, z), to_apply=sum",
    ],
)
def test_an_omitted_shape_is_the_one_that_xla_infers(operation):
    text = text_of(f"{OPERANDS} ROOT r = {operation}")
    theirs = hlosim.parse(xla.reprinted(text)).entry.root.shape
    assert hlosim.parse(text).entry.root.shape.text_without_layout == theirs.text_without_layout
