"""What counts as the measured step, and that the commands which are offered close the gap."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest

import hlosim
import xla
from hlosim.sim.profiles.traced_programs import with_start_names
from hlosim.sim.profiles.traces import kernel_events
from support import FAULTS, SHARED, looped, module_of, needs_data, round_hardware

SWITCH = round_hardware("switch")
FINISHED = "is_scheduled=true"
DOT = "dot({0}, {0}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"
# On the round hardware each dot takes 2 ms, and the all-reduce 4 ms beside the last two.
BODY = f"""x = f32[1000,1000] parameter(0)
    a = {DOT.format("x")}
    s = f32[1000,1000] all-reduce-start(a), to_apply=sum
    b = {DOT.format("a")}
    c = {DOT.format("b")}
    d = f32[1000,1000] all-reduce-done(s)
    r = (f32[1000,1000], f32[1000,1000]) tuple(c, d)"""
MODULE = module_of(BODY, header=FINISHED, replicas=2)
STEP = [("a", 0, 2), ("s", 2, 4), ("b", 2, 2), ("c", 4, 2)]


def scaled(step, factor):
    return [(name, start * factor, length * factor) for name, start, length in step]


def events_of(steps, device=0, period=1000, **tags):
    """Kernels given as (instruction, start, length) in ms, with a long pause after each step."""
    return [
        {
            "ph": "X",
            "pid": device,
            "name": "kernel",
            "ts": (number * period + start) * 1e3,
            "dur": length * 1e3,
            "args": {"hlo_op": name, "hlo_module": "test", **tags},
        }
        for number, step in enumerate(steps)
        for name, start, length in step
    ]


def written(events, name="t.json"):
    Path(name).write_text(json.dumps({"traceEvents": events}))
    return name


def validated(events, module=MODULE):
    return hlosim.validate(module, written(events), SWITCH)


def pasted(cli, command, *more):
    outcome = cli(*shlex.split(command)[1:], *more)
    assert outcome.status == 0, outcome.err
    return outcome.out


def error_after_calibration(cli, found):
    pasted(cli, found["commands"]["calibrate"])
    return json.loads(pasted(cli, found["commands"]["check"], "--json"))["error"]


@pytest.fixture(autouse=True)
def _in_empty_folder(cli):
    Path("step.hlo").write_text(str(MODULE))


def test_overlapped_streams_count_once_and_gaps_count():
    found = validated(events_of([[*STEP[:3], ("c", 7, 2)]] * 3))
    assert found.predicted_step_seconds == pytest.approx(6e-3, 1e-3)
    assert found.measured_step_seconds == pytest.approx(9e-3)
    assert found.by_kind["idle"].measured_seconds == pytest.approx(1e-3)
    assert found.by_kind["matmul"].measured_seconds == pytest.approx(6e-3)
    assert found.by_kind["collective"].predicted_seconds == pytest.approx(4e-3, 1e-3)


@pytest.mark.parametrize("first", range(4))
@pytest.mark.parametrize("last", range(1, 5))
@pytest.mark.parametrize("period", [6, 1000])
def test_a_trace_may_start_and_end_anywhere(first, last, period):
    found = validated(events_of([STEP[first:], STEP, STEP[:last]], period=period))
    whole = 1 + (first == 0) + (last == 4)
    assert found.measurement.steps_seconds == pytest.approx([6e-3] * whole)


def test_warm_up_is_left_out_and_the_slowest_device_counts():
    steps = [scaled(STEP, factor) for factor in (50, 1, 1.02, 1.01)]
    slow = [scaled(step, 2) for step in steps]
    found = validated(events_of(steps) + events_of(slow, device=1))
    assert found.measured_step_seconds == pytest.approx(12.12e-3)
    assert found.predicted_step_seconds == hlosim.simulate(MODULE, SWITCH).step_seconds
    assert "first 1 step, of up to 600.0 ms" in " ".join(found.assumptions)


def test_a_step_that_is_all_one_loop_is_found_by_its_pauses():
    module = looped(f"d = {DOT.format('x')}\n y = negate(d)", "f32[1000,1000]", header=FINISHED)
    step = [
        k for n in range(3) for k in (("d", 3 * n, 1), ("d", 3 * n + 1, 1), ("y", 3 * n + 2, 1))
    ]
    found = validated(events_of([step[3:], step, step, step[:4]]), module)
    assert found.measurement.steps_seconds == pytest.approx([9e-3] * 2)
    dot = next(each for each in found.instructions if each.name == "d")
    assert (dot.runs, dot.measured_seconds) == (3, pytest.approx(6e-3))


def test_other_modules_in_the_trace_are_left_out():
    other = events_of([[("a", 100, 50)]] * 3, hlo_module="other")
    namesake = events_of([[("a", 200, 50), ("z", 250, 50)]] * 3, program_id=2)
    found = validated(events_of([STEP] * 3, program_id=1) + other + namesake)
    assert found.measured_step_seconds == pytest.approx(6e-3)


@pytest.mark.parametrize(
    "events",
    [
        events_of([STEP], hlo_module="other"),
        events_of([[*STEP, ("fusion.1", 6, 3)]]),
        events_of([STEP[:1]]),
        events_of([STEP], long_name="%a = f32[8,8]{1,0} dot(x, x)"),
        [],
    ],
    ids=["name", "more instructions", "fewer instructions", "shapes", "empty"],
)
def test_a_profile_of_another_module_is_refused(cli, events):
    outcome = cli("validate", "step.hlo", written(events), "--hardware", SWITCH)
    assert outcome.status == 2
    assert "profile of another module" in outcome.err


def test_pieces_of_steps_are_not_a_step():
    with pytest.raises(hlosim.HlosimError, match="no whole step"):
        validated(events_of([STEP[2:], STEP[:2]]))


@pytest.mark.parametrize(
    "step",
    [
        scaled(STEP, 1.6),
        [("a", 0, 2), ("s", 2, 12), ("b", 2, 2), ("c", 4, 2)],
        [("a", 0, 2), ("s", 2, 0), ("b", 2, 2), ("c", 4, 2), ("d", 6, 8)],
    ],
    ids=["everything", "links", "links, seen as a wait"],
)
def test_the_calibrate_command_closes_the_gap(cli, step):
    name = written(events_of([scaled(step, 9), step, step]), "it's a $(trace).json")
    Path("calibrated.yaml").write_text("mine")
    found = json.loads(cli("validate", "step.hlo", name, "--hardware", SWITCH, "--json").out)
    assert (found["cause"], found["error"] < -0.3) == ("hardware", True)
    assert abs(error_after_calibration(cli, found)) < 0.02
    assert Path("calibrated.yaml").read_text() == "mine"


def test_one_wrong_instruction_gets_a_cost(cli):
    found = validated(events_of([[*STEP[:3], ("c", 4, 30)]] * 2), "step.hlo")
    assert (found.cause, found.instructions[0].name) == ("one instruction", "c")
    assert "--cost c=30000us" in found.commands["rerun"]
    assert abs(json.loads(pasted(cli, found.commands["rerun"], "--json"))["error"]) < 0.01


def test_idle_time_is_not_blamed_on_the_hardware():
    assert validated(events_of([[*STEP[:3], ("c", 20, 2)]] * 2)).cause == "idle time"


@pytest.mark.parametrize(
    ("preset", "width", "factor", "gap"),
    [
        *((preset, 8192, 1.5, 0) for preset in ("h100", "mi300x", "v5e")),
        *((preset, 512, 1, 0.02) for preset in ("h100", "v5e")),
        ("h100", 8192, 0.9, 0),  # on a v5e this would be faster than the peak
    ],
)
def test_calibration_closes_the_gap_on_presets(cli, preset, width, factor, gap):
    body = f"d = {DOT.format('x')}\n y = tanh(d)"
    module = looped(body, f"bf16[{width},{width}]", count=100, header=FINISHED)
    Path("step.hlo").write_text(str(module))
    runs = hlosim.simulate(module, f"{preset}:1").timelines[0].runs
    step, now = [], 0
    for (stream, ref), each in list(runs.items()) * 100:
        if stream == "compute":
            step.append((ref.name, now, factor * each.picoseconds / each.times * 1e-9))
            now += step[-1][2] + gap
    found = hlosim.validate("step.hlo", written(events_of([step] * 2, period=9000)), f"{preset}:1")
    assert abs(error_after_calibration(cli, found.to_dict())) < 0.03 < abs(found.error)


def test_the_page_and_the_plot(cli):
    trace = FAULTS / "with_op_line.trace.json"
    outcome = cli("validate", FAULTS / "smooth.hlo", trace, "--hardware", "h100:1x8", "--out", "o")
    assert "hlosim calibrate" in outcome.out
    names = {"report.html", "result.json", "scatter.png", "scatter.svg"}
    assert names <= {each.name for each in Path("o").iterdir()}
    assert "square_root" in Path("o/report.html").read_text()
    stored = json.loads(Path("o/result.json").read_text())
    assert sum(each["measured_seconds"] for each in stored["instructions"]) == pytest.approx(900e-6)


@xla.needed
def test_a_real_trace_with_another_module_and_a_loop_of_unknown_length():
    jax = xla.jax

    def step(x, trips):
        return jax.lax.fori_loop(0, trips, lambda _, h: jax.numpy.tanh(h @ h), x + 1)

    x = jax.numpy.ones((256, 256))
    compiled = jax.jit(step).lower(x, 5).compile()
    with jax.profiler.trace("trace"):
        for _ in range(4):
            (compiled(x, 5) * 2).block_until_ready()
    found = hlosim.validate(hlosim.parse(compiled.as_text()), "trace", SWITCH)
    assert 1 <= len(found.measurement.steps_seconds) <= 4
    assert "=5 " in found.commands["rerun"]
    other = jax.jit(lambda x: x @ x).lower(x).compile()
    with pytest.raises(hlosim.HlosimError, match="another module"):
        hlosim.validate(hlosim.parse(other.as_text()), "trace", SWITCH)


@needs_data
def test_a_real_tpu_profile(cli):
    folder = SHARED / "timed" / "host_offload_v6e"
    found = hlosim.validate(
        folder / "after_optimizations.hlo.gz", folder / "tpu_inference_2.xplane.pb.gz", "v6e:1"
    )
    steps = pd.read_csv(folder / "instructions.csv.gz").query("line == 'module'")
    expected = steps.groupby("step").seconds.max().median()
    assert found.measured_step_seconds == pytest.approx(expected, 1e-3)
    assert abs(error_after_calibration(cli, found.to_dict())) < 0.05


@needs_data
def test_a_real_gpu_profile():
    folder = SHARED / "timed" / "maxtext_fsdp4_h100"
    module = hlosim.load(folder / "after_optimizations.hlo.gz")
    rows = pd.read_csv(folder / "instructions.csv.gz")
    rows["name"] = rows.traced_as.fillna(rows.instruction)
    kernels = rows.assign(start=rows.start_seconds * 1e3, length=rows.seconds * 1e3)
    events = [
        event
        for device, own in kernels.groupby("device")
        for event in events_of(
            [each[["name", "start", "length"]].to_numpy() for _, each in own.groupby("step")],
            device,
            period=3000,
            hlo_module=module.name,
        )
    ]
    found = hlosim.validate(module, written(events), "h100:1x4")
    steps = pd.read_csv(folder / "steps.csv").query("step > 0").groupby("step").step_seconds.max()
    assert found.measurement.steps_seconds == pytest.approx(list(steps), 1e-3)
    assert (found.cause, found.instructions[0].name) == ("one instruction", "input_scatter_fusion")
    idle = pd.read_csv(folder / "steps.csv").query("step > 0").idle_seconds
    assert idle.min() <= found.measurement.idle_seconds <= idle.max()
    first = rows.query("device == 0 and step == 2").dropna(subset="traced_as")
    named = with_start_names(list(kernel_events(Path("t.json"))), module)
    pairs = zip(kernel_events(Path("t.json")), named, strict=True)
    assert {(a.instruction, b.instruction) for a, b in pairs if a != b} == set(
        zip(first.traced_as, first.instruction, strict=True)
    )
