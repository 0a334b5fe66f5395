"""XLA's GPU runtime queues all collectives on one stream, unless multi-streaming is on."""

import pytest

import hlosim
from support import module_of

MULTI_STREAMING = "xla_gpu_experimental_enable_collective_multi_streaming"

BOTH_IN_FLIGHT = """
  x = f32[8] parameter(0)
  g = (f32[8], f32[16]) all-gather-start(x), dimensions={0}, replica_groups={{0,1}}
  r = f32[8] all-reduce-start(x), replica_groups={{0,1}}, to_apply=sum
  gathered = f32[16] all-gather-done(g)
  reduced = f32[8] all-reduce-done(r)
  ROOT both = (f32[16], f32[8]) tuple(gathered, reduced)"""


@pytest.mark.parametrize(
    ("hardware", "flags", "seconds"),
    [("h100", {}, 3), ("mi300x", {}, 3), ("h100", {MULTI_STREAMING: True}, 2), ("v5e", {}, 2)],
)
def test_transfers_of_one_and_two_seconds(hardware, flags, seconds):
    module = module_of(BOTH_IN_FLIGHT, header="is_scheduled=true")
    result = hlosim.simulate(module, hardware, costs={"g": "1s", "r": "2s"}, flags=flags)
    assert result.step_seconds == pytest.approx(seconds)
    assert not any("changes nothing" in each for each in result.assumptions)
