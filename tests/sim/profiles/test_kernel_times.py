"""Each kernel of a profile counts once, whichever file and line hold it."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import hlosim
import xla
from hlosim.sim.profiles.kernel_times import read_profile
from hlosim.sim.profiles.traces import kernel_events
from support import FAULTS, SHARED, needs_data

SMOOTH = hlosim.load(FAULTS / "smooth.hlo")


@pytest.mark.parametrize(
    ("name", "microseconds"), [("host_launches", [40, 90, 170]), ("with_op_line", [120, 270, 510])]
)
def test_launches_and_derived_lines_are_not_kernels(name, microseconds):
    seconds = read_profile(FAULTS / f"{name}.trace.json", SMOOTH)
    assert list(seconds) == ["square_root", "flip_sign", "squash"]
    assert [each * 1e6 for each in seconds.values()] == pytest.approx(microseconds)


def test_a_directory_gives_its_latest_profile_in_either_form(tmp_path):
    trace, xplane = FAULTS / "host_launches.trace.json", FAULTS / "worker-a.xplane.pb"

    def record(day, file):
        folder = tmp_path / "plugins" / "profile" / f"2026_01_0{day}"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)

    with pytest.raises(hlosim.HlosimError, match=r"holds no \*trace\.json"):
        list(kernel_events(tmp_path))
    for day, file in [(1, trace), (2, xplane), (2, trace), (3, xplane)]:
        record(day, file)
        assert list(kernel_events(tmp_path)) == list(kernel_events(file))


def test_a_tpu_s_untagged_events_belong_to_the_module_that_was_running(tmp_path):
    lines = enumerate(["XLA Modules", "XLA Ops"])
    events = [{"ph": "M", "name": "thread_name", "tid": n, "args": {"name": t}} for n, t in lines]
    spans = [(0, "jit_smooth(1)", 0, 9), (1, "%squash = f32[8] tanh(x)", 1, 5)]
    spans += [(0, "jit_other(2)", 10, 99), (1, "squash", 11, 90)]
    events += [{"ph": "X", "tid": n, "name": name, "ts": t, "dur": d} for n, name, t, d in spans]
    (tmp_path / "t.json").write_text(json.dumps(events))
    assert read_profile(tmp_path / "t.json", SMOOTH) == {"squash": pytest.approx(5e-6)}


def test_an_xplane_of_another_program_and_one_that_is_cut_off(tmp_path):
    with pytest.raises(hlosim.HlosimError, match="times no instruction"):
        read_profile(FAULTS / "worker-a.xplane.pb", SMOOTH)
    (tmp_path / "a.xplane.pb").write_bytes((FAULTS / "worker-a.xplane.pb").read_bytes()[:100])
    with pytest.raises(hlosim.HlosimError, match="damaged or cut off"):
        read_profile(tmp_path / "a.xplane.pb", SMOOTH)


@xla.needed
def test_an_xplane_gives_the_times_of_the_trace_that_jax_makes_from_it(tmp_path):
    jax = xla.jax
    x = jax.numpy.ones((256, 256))
    compiled = jax.jit(lambda x: jax.numpy.tanh(x @ x)).lower(x).compile()
    with jax.profiler.trace(str(tmp_path), create_perfetto_trace=True):
        compiled(x).block_until_ready()
    module = hlosim.parse(compiled.as_text())
    binary, text = (next(Path(tmp_path).rglob(each)) for each in ("*.xplane.pb", "perfetto*.gz"))
    assert read_profile(binary, module) == pytest.approx(read_profile(text, module), abs=1e-8)


@needs_data
def test_a_real_tpu_xplane_adds_up_to_its_measured_step():
    folder = SHARED / "timed" / "host_offload_v6e"
    module = hlosim.load(folder / "after_optimizations.hlo.gz")
    seconds = read_profile(folder / "tpu_inference_2.xplane.pb.gz", module)
    steps = pd.read_csv(folder / "instructions.csv.gz").query("line == 'module'")
    busiest = steps.groupby("device").seconds.mean().max()
    assert sum(seconds.values()) == pytest.approx(busiest, 0.02)


@pytest.mark.parametrize(
    ("trace", "old", "new", "seconds"),
    [
        ("host_launches", "/device:GPU:", "GPU ", 300e-6),
        ("host_launches", "/host:CPU", "/device:CPU:0", 300e-6),
        ("with_op_line", "thread_name", "thread_label", 900e-6),
    ],
)
def test_kernels_count_once_however_the_lines_are_named(tmp_path, trace, old, new, seconds):
    (tmp_path / "t.json").write_text((FAULTS / f"{trace}.trace.json").read_text().replace(old, new))
    module = hlosim.load(FAULTS / "smooth.hlo")
    result = hlosim.simulate(module, "h100:1x8", profile=tmp_path / "t.json")
    assert result.step_seconds == pytest.approx(seconds)
