"""StableHLO as other front ends write it."""

import pytest

import hlosim
import xla

pytestmark = xla.needed

WEIGHT = "tensor<1024x2048xf32>"
RESOURCES = '{-#\n  dialect_resources: {\n    builtin: {\n      w: "0x0400"\n    }\n  }\n#-}\n'
DECLARATIONS = """llvm.module_flags [#llvm.mlir.module_flag<warning, "Dwarf Version", 4>]
  llvm.mlir.global external constant @message("no") {addr_space = 0 : i32}
  llvm.func @declared(i64) -> i64
  llvm.func @defined() {
    llvm.br ^bb1
  ^bb1:
    llvm.return
  }"""


def matmul(weight, beside="", after=""):
    return f"""module @m {{
  {beside}
  func.func public @main(%x: tensor<512x1024xf32>) -> tensor<512x2048xf32> {{
    %w = {weight}
    %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<512x1024xf32>, {WEIGHT}) -> tensor<512x2048xf32>
    return %y : tensor<512x2048xf32>
  }}
}}
{after}"""


@pytest.mark.parametrize(
    "text",
    [
        matmul(f"stablehlo.constant dense_resource<__elided__> : {WEIGHT}"),
        matmul(f"stablehlo.constant dense_resource<w> : {WEIGHT} loc(unknown)", after=RESOURCES),
        matmul(
            f'"stablehlo.constant"() <{{value = dense_resource<w> : {WEIGHT}}}> : () -> {WEIGHT}',
            DECLARATIONS,
        ),
    ],
    ids=["elided", "in a resource", "generic, beside LLVM"],
)
def test_a_weight_without_data_is_a_constant_of_unknown_values(text):
    module = hlosim.parse(text)
    assert [x.payload for x in module.entry.having("constant")] == ["{...}"]
    assert hlosim.run(module, "h100").flops == 2 * 512 * 1024 * 2048


def test_an_operation_of_another_dialect_is_named_with_its_line():
    with pytest.raises(hlosim.HlosimError, match=r"line 4 has `enzymexla\.jit_call`"):
        hlosim.parse(matmul(f"enzymexla.jit_call @kernel () : () -> {WEIGHT}"))
