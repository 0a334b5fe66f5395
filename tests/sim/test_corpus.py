import re

import pytest

import hlosim
from hlosim.hlo.analysis.backends import backend_of
from support import BUNDLED, DATA, PARTITIONED_MODULES, corpus, loaded

THRESHOLD = "all-gather-cse.distance_threshold"


@pytest.mark.parametrize(
    ("path", "hardware", "gathers"),
    [
        (BUNDLED / "regather_partitions16.hlo.gz", "v5e:4x4", 48),
        (BUNDLED / "regather_partitions16.hlo.gz", "h100:2x8", 48),
        (DATA / "corpus/duplicates/regather_replicas8.hlo.gz", "v5e:2x4", 24),
    ],
)  # fmt: skip
def test_merging_gathers_trades_communication_for_memory(path, hardware, gathers):
    over = {THRESHOLD: [0, 20, 40, 80, 160, 100000]}
    points = hlosim.sweep(path, hardware=hardware, over=over)
    assert points["all-gather.count"].iloc[[0, -1]].tolist() == [gathers, gathers // 2]
    assert points["all-gather.bytes"].is_monotonic_decreasing
    assert points["all-gather.seconds"].iloc[-1] < 0.6 * points["all-gather.seconds"].iloc[0]
    memory, seconds = points["peak_memory_bytes"].tolist(), points["step_seconds"].tolist()
    lowest = memory.index(min(memory))
    assert memory[lowest:] == sorted(memory[lowest:])
    if hardware.startswith("h100"):
        # Merging first shrinks the pile of gathers that the scheduler could not hide.
        assert memory[0] > memory[-1] > 1.25 * memory[lowest]
        assert seconds[-1] < 0.85 * seconds[0]
    else:
        # The gathers were hidden already, so merging only costs memory.
        assert memory[-1] > 1.5 * memory[0]
        assert seconds[-1] == pytest.approx(seconds[0], rel=0.05)


def test_recognising_the_dus_idiom_halves_its_time():
    module = hlosim.load(BUNDLED / "regather_dus_partitions16.hlo.gz")
    # Without overlap, so that each transfer has the links to itself.
    unmerged = {"xla_tpu_spmd_threshold_for_allgather_cse": 0}
    before, after = (
        hlosim.run(module, "v5e:4x4", passes=passes, schedule="memory", flags=unmerged).collectives
        for passes in ([], ["dus-to-all-gather"])
    )
    assert "all-gather" not in before
    assert after["all-gather"].count == 48
    remaining = after.get("all-reduce")
    assert before["all-reduce"].count - (remaining.count if remaining else 0) == 48
    spent = before["all-reduce"].seconds - (remaining.seconds if remaining else 0)
    assert after["all-gather"].seconds / spent == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("path", PARTITIONED_MODULES)
def test_every_module_runs_and_its_times_add_up(path):
    chip = re.search(r"_(v\d[ep]?)\.", path.name)  # a TPU dump does not say
    result = hlosim.simulate(loaded(path), chip and chip[1])
    assert result.compute_seconds > 0
    assert result.step_seconds == pytest.approx(
        result.compute_seconds + result.exposed_communication_seconds
    )
    for split in result.to_dict()["breakdown"].values():
        assert sum(split.values()) == pytest.approx(result.compute_seconds, rel=1e-12)
        assert len(split) <= 51
    assert result.peak_memory_bytes >= result.argument_bytes > 0
    assert sum(result.memory.peak_bytes_by_kind.values()) == pytest.approx(
        result.peak_memory_bytes, 0.001
    )
    assert result.step_seconds_range[0] < result.step_seconds < result.step_seconds_range[1]


@pytest.mark.parametrize("path", corpus("?pu/*.hlo.gz"))
def test_the_compiler_of_a_finished_module_is_recognised(path):
    assert backend_of(loaded(path)) == (None if ".spmd" in path.name else path.parent.name)


def test_a_cpu_dump_comes_with_a_warning():
    result = hlosim.simulate(loaded(DATA / "corpus/cpu/regather_fsdp16.hlo.gz"))
    assert "compiled for a CPU" in " ".join(result.assumptions)
