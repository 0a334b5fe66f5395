import pytest

import hlosim
from support import module_of


@pytest.mark.parametrize("kernel", ["frobnicate(x)", "fusion(x), kind=kLoop, calls=fused"])
def test_the_cost_that_is_suggested_for_an_unknown_opcode_applies(kernel):
    fused = "fused {\n a = f32[8] parameter(0)\n ROOT b = f32[8] frobnicate(a)\n}"
    module = module_of(f"x = f32[8] parameter(0)\n y = f32[8] {kernel}", fused, "is_scheduled=true")
    (advice,) = [text for text in hlosim.simulate(module).assumptions if "`frobnicate`" in text]
    key = advice.partition("--cost ")[2].partition("=")[0]
    assert hlosim.simulate(module, costs={key: "2s"}).step_seconds == pytest.approx(2)
