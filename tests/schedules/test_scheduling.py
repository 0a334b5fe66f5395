import pytest

import hlosim
from support import BUNDLED, looped, module_of, round_hardware

GLOBAL = "channel_id=1, use_global_device_ids=true, replica_groups={{0,1}}"
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
PAIR = round_hardware("switch", "1x2")
MB = 10**6
COMBINING = "xla_gpu_all_gather_combine_threshold_bytes"


def layers(count=5, rows=4000):
    """Each gathers a 1 MB weight, for 0.5 ms, and multiplies by it, for 0.5 us a row.

    With an odd count, every other product lies in the result's memory.
    """
    lines = [f"h0 = f32[{rows},500] parameter(0)"]
    for n in range(1, count + 1):
        lines.append(f"w{n} = f32[250,500] parameter({n})")
        lines.append(f"g{n} = f32[500,500] all-gather(w{n}), dimensions={{0}}, {GLOBAL}")
    lines += [f"h{n} = dot(h{n - 1}, g{n}), {DOT}" for n in range(1, count + 1)]
    return module_of("\n".join(lines))


def uncombined(module, hardware, **options):
    """The compiler would make one gather of all these small ones."""
    return hlosim.run(module, hardware, flags={COMBINING: 0}, **options)


def test_the_memory_schedule_gathers_each_weight_just_before_its_use():
    result = uncombined(layers(), PAIR, schedule="memory")
    assert result.step_seconds == pytest.approx(5 * (0.5e-3 + 2e-3))
    assert result.peak_memory_bytes - result.argument_bytes == 2 * 8 * MB + 1 * MB


def test_latency_hiding_leaves_only_the_first_gather_exposed_for_one_more_weight():
    result = uncombined(layers(), PAIR, schedule="latency-hiding")
    assert result.schedule == "latency-hiding"
    assert result.exposed_communication_seconds == pytest.approx(0.5e-3)
    assert result.peak_memory_bytes - result.argument_bytes == 2 * 8 * MB + 2 * MB


def test_spare_memory_and_prefetches_are_not_used_once_a_gather_is_covered():
    assert uncombined(layers(), PAIR, max_prefetch=5).peak_memory_bytes == (
        uncombined(layers(), PAIR, schedule="latency-hiding").peak_memory_bytes
    )


@pytest.mark.parametrize("hardware", ["h100:2x8", "v5e:4x4"])
def test_the_schedule_chooses_only_the_order(hardware):
    def outcome(**options):
        result = hlosim.run(BUNDLED / "regather_partitions16.hlo.gz", hardware, **options)
        sent = {kind: (totals.count, totals.bytes) for kind, totals in result.collectives.items()}
        return (sent, result.flops), (result.step_seconds, result.peak_memory_bytes)

    work, figures = outcome()
    assert outcome(max_prefetch=1) == (work, figures)
    for schedule in ("memory", "latency-hiding"):
        other_work, other_figures = outcome(schedule=schedule)
        assert other_work == work
        assert other_figures != figures


def test_another_order_follows_the_flags_of_the_kernels_but_not_those_of_the_scheduler():
    scheduling = "xla_gpu_enable_latency_hiding_scheduler"
    for threshold, gathers in ((0, 5), (5 * MB, 1)):
        flags = {COMBINING: threshold, scheduling: True}
        result = hlosim.run(layers(), "h100:1x2", schedule="memory", flags=flags)
        assert result.collectives["all-gather"].count == gathers
        assert result.unmodelled_flags == [scheduling]


def test_no_prefetch_hides_nothing():
    result = uncombined(layers(), PAIR, max_prefetch=0)
    assert result.exposed_communication_seconds == pytest.approx(5 * 0.5e-3)


@pytest.mark.parametrize(("count", "overlapped_mb"), [(5, 28.5), (6, 37)])
def test_the_memory_limit_is_a_cap(tmp_path, count, overlapped_mb):
    (small := tmp_path / "small.yaml").write_text(
        f"extends: {round_hardware('switch')}\nchip: {{memory: {overlapped_mb - 0.5} MB, memory_headroom: 0}}"
    )
    assert (
        uncombined(layers(count), PAIR, schedule="latency-hiding").peak_memory_bytes
        == overlapped_mb * MB
    )
    capped = uncombined(layers(count), small, schedule="latency-hiding")
    assert capped.fit == "fits"
    assert "were not overlapped" in " ".join(capped.assumptions)


def test_dumped_needs_a_scheduled_module():
    with pytest.raises(hlosim.HlosimError, match="no schedule of its own"):
        hlosim.simulate(layers(), PAIR, "dumped")


def test_elementwise_chains_calls_and_copies_become_one_kernel(tmp_path):
    (slow := tmp_path / "slow.yaml").write_text(
        f"extends: {round_hardware('switch')}\nchip: {{memory_bandwidth: 1 GB/s}}"
    )
    module = module_of(
        """x = f32[250000] parameter(0)
        twos = f32[250000] broadcast(f32[] constant(2)), dimensions={}
        y = call(multiply(copy(x), twos)), to_apply=inner
        z = abs(y)""",
        "inner { p = f32[250000] parameter(0)\n n = negate(p) }",
    )
    result = hlosim.simulate(module, slow)
    assert (result.step_seconds, result.peak_memory_bytes) == (pytest.approx(2e-3), 2 * MB)
    assert any("estimate" in line for line in result.assumptions)


@pytest.mark.parametrize(
    ("offset", "kind", "seconds"),
    [
        ("multiply(partition-id(), half)", "reduce-scatter", 0.5e-3),
        ("copy(half)", "all-reduce", 1e-3),
    ],
)
def test_an_all_reduce_is_a_reduce_scatter_if_each_device_keeps_its_own_slice(
    offset, kind, seconds
):
    module = module_of(f"""x = f32[250000] parameter(0)
      half = u32[] constant(125000)
      r = f32[250000] all-reduce(x), {GLOBAL}, to_apply=sum
      s = f32[125000] dynamic-slice(r, {offset}), dynamic_slice_sizes={{125000}}""")
    result = hlosim.simulate(module, PAIR)
    assert (list(result.collectives), result.step_seconds) == ([kind], pytest.approx(seconds))


def test_a_loop_may_not_overwrite_an_argument_that_was_not_donated():
    result = hlosim.simulate(looped("y = negate(x)", "f32[250000]"), PAIR)
    assert result.peak_memory_bytes == pytest.approx(2 * MB, abs=16)
