"""On round hardware, a matrix is 4 MB, a product takes 2 ms and a gather between two takes 2 ms."""

import json
from dataclasses import replace

import pytest

import hlosim
from hlosim.reports.exports.trace import trace_events
from hlosim.reports.html.run_charts import slowest_curve
from hlosim.sim.result import Result
from support import SAMPLES, looped, module_of, round_hardware

X, HALF = "f32[1000,1000]", "f32[500,1000]"
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
GATHER = "dimensions={0}, replica_groups={{0,1}}"
OPTIONS = {"header": "is_scheduled=true", "replicas": 2}
MS = 10**9


def run(module):
    return hlosim.simulate(module, round_hardware("switch"))


def curve(result, most=1000):
    """In milliseconds and megabytes."""
    return [
        (
            round(each.start / MS, 2),
            round(each.end / MS, 2),
            round(each.bytes / 1e6),
            each.is_ceiling,
        )
        for each in slowest_curve(result, most)
    ]


def program(gather, middle="", done=""):
    """`g` is used last, after three products whose third is the peak.

    The result is reserved from the start, and `a` lies in its memory.
    """
    return module_of(
        f"""
        x = {X} parameter(0)
        w = {HALF} parameter(1)
        {gather}
        a = {X} dot(x, {middle or "x"}), {DOT}
        b = {X} dot(a, x), {DOT}
        c = {X} dot(a, b), {DOT}
        {done}
        ROOT y = {X} dot(c, g), {DOT}""",
        **OPTIONS,
    )


SYNC = f"g = {X} all-gather(w), {GATHER}"
START = f"s = ({HALF}, {X}) all-gather-start(w), {GATHER}"
DONE = f"g = {X} all-gather-done(s)"


def test_the_curve_follows_the_buffers():
    result = run(program(SYNC))
    assert curve(result) == [
        (0, 4, 14, False),
        (4, 6, 18, False),
        (6, 8, 22, False),
        (8, 10, 18, False),
    ]
    assert result.memory.peak_seconds == pytest.approx(6e-3, rel=1e-3)


def test_lifetimes_run_from_allocation_to_the_last_reader():
    lifetimes = {b.name: b.live_seconds * 1e3 for b in run(program(SYNC)).memory.peak_buffers}
    assert lifetimes == pytest.approx({"x": 10, "w": 10, "g": 10, "y": 10, "b": 4, "c": 4}, 1e-3)


@pytest.mark.parametrize(
    ("module", "name", "idle_ms"),
    [
        (program(SYNC), "g", 6),
        (program(SYNC, middle="g"), "g", 4),
        (program(START, done=DONE), "s", 4),
    ],
    ids=["since it arrived", "since its last use", "arrived long before its done"],
)
def test_idle_gathers(module, name, idle_ms):
    memory = run(module).memory
    (idle,) = memory.idle_gathers
    assert (idle.name, idle.bytes, idle.next_use) == (name, 4_000_000, "y")
    assert idle.idle_seconds == pytest.approx(idle_ms / 1e3, rel=1e-3)
    assert memory.idle_gather_bytes == 4_000_000


def test_a_gather_that_is_read_at_the_peak_is_not_idle():
    body = f"x = {X} parameter(0)\nw = {HALF} parameter(1)\n{SYNC}\nROOT y = {X} dot(x, g), {DOT}"
    memory = run(module_of(body, **OPTIONS)).memory
    assert memory.peak_bytes_by_kind["gathered"] == 4_000_000
    assert memory.idle_gathers == []


def test_a_gather_that_is_still_under_way_is_not_idle():
    slow = hlosim.simulate(program(START, done=DONE), round_hardware("switch", "2x1"))
    assert slow.exposed_communication_seconds > 0
    assert slow.memory.idle_gathers == []


def test_a_wait_has_the_memory_of_its_done_and_not_of_its_start():
    slow = hlosim.simulate(program(START, done=DONE), round_hardware("switch", "2x1"))
    assert [size for _, _, size, _ in curve(slow)] == [14, 18, 22, 18]


def test_a_wait_for_a_copy_has_the_memory_of_all_that_are_arriving():
    host = f"{X}{{1,0:S(5)}}"
    body = f"""x = {host} parameter(0)
      w = {host} parameter(1)
      fetch_x = ({X}, {host}, u32[]) copy-start(x)
      fetch_w = ({X}, {host}, u32[]) copy-start(w)
      a = {X} copy-done(fetch_x)
      b = {X} copy-done(fetch_w)
      y = {X} dot(a, b), {DOT}
      store = ({host}, {X}, u32[]) copy-start(y)
      ROOT stored = {host} copy-done(store)"""
    result = hlosim.simulate(module_of(body, header="is_scheduled=true"), "v6e")
    assert [size for _, _, size, _ in curve(result)] == [8, 8, 12, 4]  # two waits come first


def test_skipped_iterations_are_a_ceiling_and_lifetimes_are_of_one():
    body = f"""a = {X} dot(x, x), {DOT}
      b = {X} collective-permute(a), source_target_pairs={{{{0,1}},{{1,0}}}}
      y = {X} dot(b, x), {DOT}"""
    result = run(looped(body, X, 10**6, **OPTIONS))
    levels = curve(result)
    assert len(levels) < 30
    assert levels[-1][1] == pytest.approx(8 * 10**6, rel=1e-3)
    (ceiling,) = [size for _, _, size, is_ceiling in levels if is_ceiling]
    assert ceiling == round(result.peak_memory_bytes / 1e6)
    lifetimes = {b.name: b.live_seconds for b in result.memory.peak_buffers}
    assert lifetimes["b"] == pytest.approx(6e-3, rel=1e-3)


def test_a_loop_that_runs_as_one_kernel_has_no_lifetimes_inside():
    body = f"a = {X} dot(x, x), {DOT}\ny = {X} dot(a, a), {DOT}"
    result = run(looped(body, X, 50, **OPTIONS))
    assert [size for _, _, size, is_ceiling in curve(result) if is_ceiling] == [
        round(result.peak_memory_bytes / 1e6)
    ]
    assert {b.name: b.live_seconds for b in result.memory.peak_buffers}["a"] is None


def test_thinning_keeps_the_peak_and_the_ends():
    levels = curve(run(program(SYNC)), most=2)
    assert levels == [(0, 10, 22, False)]


def test_the_trace_counts_memory():
    events = trace_events(run(program(SYNC)))["traceEvents"]
    counts = [(round(e["ts"] / 1e3), e["args"]["bytes"] / 1e6) for e in events if e["ph"] == "C"]
    assert counts == [(0, 14), (4, 18), (6, 22), (8, 18)]


def test_stored_results_open_with_and_without_the_new_fields():
    result = run(program(SYNC))
    assert Result.from_dict(json.loads(json.dumps(result.to_dict()))).memory == result.memory
    assert curve(replace(result, timelines=[])) == []
    old = (SAMPLES / "unfinished-format-1.jsonl").read_text()
    assert Result.from_dict(json.loads(old)["result"]).memory.idle_gathers == []


def test_a_computation_that_is_called_twice_does_not_cut_lifetimes_short():
    square = f"square {{\n p = {X} parameter(0)\n ROOT q = {X} dot(p, p), {DOT}\n}}"
    body = f"""x = {X} parameter(0)
      a = {X} call(x), to_apply=square
      b = {X} dot(a, x), {DOT}
      c = {X} call(b), to_apply=square
      ROOT y = {X} dot(a, c), {DOT}"""
    buffers = run(module_of(body, square, **OPTIONS)).memory.peak_buffers
    assert {b.name: b.live_seconds for b in buffers}["a"] == pytest.approx(8e-3, rel=1e-3)


def test_the_curve_is_there_when_the_slowest_device_records_no_spans():
    result = run(program(SYNC))
    untraced = replace(result.timelines[0], max_spans=0, spans=[])
    assert curve(replace(result, timelines=[untraced, *result.timelines]))[2] == (6, 8, 22, False)
