import pytest

import hlosim
import xla
from hlosim.hlo.ops.verifier import verify
from hlosim.hlo.passes import PASSES
from support import DATA, EVERY_MODULE, loaded

# Unrolling 126 layers in full takes longer than a test should.
PASS_LIST = [*(set(PASSES) - {"unroll"}), "unroll:factor=2", "all-gather-cse:through_barriers=true"]
UNMERGED = {
    "xla_tpu_spmd_threshold_for_allgather_cse": 0,
    "xla_gpu_all_gather_combine_threshold_bytes": 0,
}


def gathered(module, chip):
    """Without the compiler's own CSE, which merges other gathers once a loop is unrolled."""
    schedule = "dumped" if module.is_scheduled else "memory"
    result = hlosim.run(module, chip, schedule=schedule, flags=UNMERGED)
    totals = result.collectives.get("all-gather")
    return totals and (totals.count, totals.bytes)


@pytest.mark.slow
@pytest.mark.parametrize("path", EVERY_MODULE)
@xla.needed
def test_every_pass_gives_a_module_that_verifies_and_that_xla_reads(path):
    module = loaded(path)
    original = str(module)
    # A finished TPU module may suit several chips, and then has to be told which.
    chip = next((chip for chip in ("v5p", "v6e") if chip in path.name), None)
    for name in sorted(PASS_LIST):
        result = hlosim.transform(module, [name])
        if (text := str(result)) != original:
            verify(result)
            xla.parse(text)
            if name.startswith("unroll") and "not_partitioned" not in path.name:
                assert gathered(result, chip) == gathered(module, chip)


@pytest.mark.parametrize(
    "name", [pytest.param("llama_8b_fsdp16_unrolled", marks=pytest.mark.slow), "regather_fsdp16"]
)
def test_with_nothing_to_merge_a_sweep_regathers(name):
    points = hlosim.sweep(DATA / f"corpus/cpu/{name}.spmd.hlo.gz", schedule="latency-hiding")
    assert "sweeps regather.distance" in points.attrs["notes"][0]
    assert points["all-gather.count"].is_monotonic_decreasing
    assert points["peak_memory_bytes"].nunique() > 10
    assert points["peak_memory_bytes"].iloc[-1] > 1.5 * points["peak_memory_bytes"].iloc[0]


def test_a_scanned_model_gets_the_loop_what_ifs():
    points = hlosim.sweep(DATA / "corpus/gpu/llama_8b_fsdp8.hlo.gz")
    swept = {each.partition(":")[0] for passes in points["passes"] for each in passes}
    assert swept == {"unroll", "prefetch-gathers", "hoist-gathers"}


def test_sparse_accumulation_saves_a_whole_stack_of_memory():
    plain, simplified = hlosim.sweep("sparse-gradient")["peak_memory_bytes"]
    assert plain - simplified == pytest.approx(32 * 4096 * 4096 * 2, rel=0.05)


def test_a_loop_capped_at_its_own_count_is_the_whole_and_two_short_runs_predict_it():
    points = hlosim.sweep("flatten-loops")
    whole = hlosim.sweep(
        "flatten-loops",
        over={
            "flatten-control-flow": [False],
            "flatten-control-flow.remove_comm": [False],
            "flatten-control-flow.max_loop_count": [1],
        },
    )
    one, two, *_, sixteen = points["step_seconds"][:5]
    assert sixteen == pytest.approx(whole["step_seconds"][0], rel=0.01)
    assert one + 15 * (two - one) == pytest.approx(sixteen, rel=0.01)
    assert "A line through caps 1 and 2" in points.attrs["notes"][0]


@pytest.mark.parametrize("stage", ["before_cse", "threshold_0"])
def test_unrolling_changes_neither_the_default_hardware_nor_the_gathers(stage):
    module = loaded(DATA / f"corpus/threshold/chain_fsdp8_v5e.{stage}.hlo.gz")
    # The compiler's own CSE would merge some of the unrolled gathers.
    schedule = "dumped" if module.is_scheduled else "latency-hiding"
    result = hlosim.run(module, passes=["unroll"], schedule=schedule, flags=UNMERGED)
    assert (result.hardware, result.collectives["all-gather"].count) == ("v5e:2x4", 22)
