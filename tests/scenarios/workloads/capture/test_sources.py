"""A capture's folder, a `Lowered` and a `Compiled` as sources, and studies of a `jax` workload."""

import gzip
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import hlosim
from hlosim.scenarios.workloads import capture
from support import FAULTS, SAMPLES

EARLY, SCHEDULED = SAMPLES / "two-gathers.hlo", FAULTS / "scan_scheduled.hlo"
FLAG = "xla_gpu_enable_pipelined_all_gather"

SCANNED = """
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

def make(devices, d=4096):
    mesh = Mesh(np.array(devices), ("d",))
    rows, stacked = NamedSharding(mesh, P("d")), NamedSharding(mesh, P(None, "d"))
    layer = lambda x, w: (jax.lax.with_sharding_constraint(jnp.tanh(x @ w), rows), None)
    loss = lambda w, x: jax.lax.scan(layer, x, w)[0].astype("float32").mean()
    w = jax.ShapeDtypeStruct((8, d, d), "bfloat16", sharding=stacked)
    x = jax.ShapeDtypeStruct((len(devices) * 2 * d, d), "bfloat16", sharding=rows)
    return jax.jit(jax.grad(loss, (0, 1)), out_shardings=(stacked, rows)), (w, x)
"""


@pytest.fixture
def folder(cli, monkeypatch):
    """Write a folder with the command, as if the compiler had made two of the sample modules."""

    def write(hardware, placement=None):
        paths = [Path("scheduled.hlo.gz"), Path("before-cse.hlo.gz")]
        for path, module in zip(paths, (SCHEDULED, EARLY), strict=True):
            path.write_bytes(gzip.compress(module.read_bytes()))
        more = {"flags": {FLAG: True}, "compiler_version": "jax 0.10.2"}
        found = capture.Capture(*paths, placement, {}, False, ["A note."], **more)
        monkeypatch.setattr(capture, "capture", lambda *_: found)
        assert cli("capture", "f.py:make", "--hardware", hardware, "--out", "step").status == 0
        return "step"

    return write


def test_a_folder_remembers_its_cluster_flags_and_notes(folder):
    run, plain = hlosim.run(folder("a100:4x2")), hlosim.run(SCHEDULED, "a100:4x2")
    assert (run.hardware, run.step_seconds) == (plain.hardware, plain.step_seconds)
    assert (run.flags, run.compiler_version) == ({FLAG: True}, "jax 0.10.2")
    assert "A note." in run.assumptions
    assert hlosim.run("step", "h100").step_seconds == hlosim.run(SCHEDULED, "h100").step_seconds
    assert hlosim.run({"workload": {"hlo": "step"}}).hardware == plain.hardware
    assert hlosim.load("step").is_scheduled


def test_a_folder_outlives_its_hardware_file(folder):
    Path("slow.yaml").write_text("extends: h100\nsize: 1x8\nchip: {memory_bandwidth: 1e11}")
    expected = hlosim.run(SCHEDULED, "slow.yaml").step_seconds
    folder("slow.yaml")
    Path("slow.yaml").unlink()
    assert hlosim.run("step").step_seconds == expected


def test_a_folders_placement_holds_only_on_its_own_cluster(folder):
    folder("h100:8x8", [(n, 0) for n in range(8)])
    assert hlosim.run("step").step_seconds == hlosim.run("step", "h100:8x8").step_seconds
    assert hlosim.run("step").step_seconds > hlosim.run(SCHEDULED, "h100:8x8").step_seconds
    assert hlosim.run("step", "h100:8").step_seconds == hlosim.run(SCHEDULED, "h100:8").step_seconds


def test_what_acts_before_the_backend_gets_a_folders_early_module(folder):
    step, merging = folder("h100:1x8"), "all-gather-cse:distance_threshold=100"
    change = hlosim.diff(step, step, passes=[merging])
    before, after = (side.collectives["all-gather"].bytes for side in (change.before, change.after))
    assert before == 2 * after
    for options in ({"flags": {FLAG: False}}, {"compiler": "estimate"}):
        assert hlosim.run(step, **options).program.name == hlosim.load(EARLY).name
    assert hlosim.sweep(step, jobs=1)["all-gather.bytes"].tolist() == [before, after]


@pytest.mark.parametrize("record", ["{", "[]", '{"format": 2}', '{"format": 1, "flags": 3}'])
def test_a_damaged_record_is_named(folder, record):
    Path(folder("h100:1x8"), "capture.json").write_text(record)
    with pytest.raises(hlosim.HlosimError, match=r"capture\.json"):
        hlosim.run("step")


def test_a_stage_needs_a_capture():
    with pytest.raises(hlosim.HlosimError, match="`stage` goes with"):
        hlosim.run({"workload": {"hlo": EARLY, "stage": "before-cse"}})


@pytest.mark.jax
def test_a_lowered_and_a_compiled_are_sources():
    import jax

    lowered = jax.jit(lambda x: x @ x).lower(jax.ShapeDtypeStruct((512, 512), "float32"))
    change = hlosim.diff(lowered, lowered.compile(), "h100:1")
    assert change.before.flops == change.after.flops == 2 * 512**3
    assert hlosim.simulate(lowered, "h100:1").flops == 2 * 512**3


@pytest.fixture
def scanned(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HLOSIM_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    Path("step.py").write_text(SCANNED)
    Path("s.yaml").write_text("workload: {jax: step.py:make}\nhardware: h100:2x8")
    return "s.yaml"


@pytest.mark.slow
@pytest.mark.gpu_compiler
def test_advice_on_a_function_gains_what_it_says(cli, scanned):
    # A narrow model waits for its gathers, so there is a gain large enough to be sure of.
    Path(scanned).write_text(
        "workload: {jax: step.py:make, arguments: {d: 1024}}\nhardware: h100:2x8"
    )
    run = hlosim.advise(scanned, allow_code=True)
    best = run.suggestions[0]
    changed = cli("run", scanned, "--allow-code", "--json", *shlex.split(best.what_if))
    saved = run.step_seconds - json.loads(changed.out)["step_seconds"]
    assert saved == pytest.approx(best.seconds_saved)


@pytest.mark.slow
@pytest.mark.gpu_compiler
def test_the_gain_that_tune_prints_is_that_of_a_plain_capture(scanned, monkeypatch):
    found = hlosim.tune(scanned, allow_code=True, compiles=6, jobs=1)
    assert found.recommended
    for point, line in ((0, {}), (found.recommended, found.environment)):
        for name, text in line.items():
            monkeypatch.setenv(name, text)
        plain = hlosim.run(hlosim.capture("step.py:make", "h100:2x8").scheduled, "h100:2x8")
        assert found.points[point].result.step_seconds == pytest.approx(plain.step_seconds)


LOWERING = """
import json, jax, hlosim, step
jax.config.update("jax_num_cpu_devices", 16)
jitted, arguments = step.make(jax.devices())
lowered = jitted.lower(*arguments)
runs = [hlosim.run(lowered, "h100:2x8", passes=each) for each in ([], ["hoist-gathers"])]
points = hlosim.sweep(lowered, hardware="h100:2x8", jobs=1)
print(json.dumps([[each.to_dict() for each in runs], len(points)]))
"""


@pytest.mark.slow
@pytest.mark.gpu_compiler
def test_a_sharded_lowered_runs_as_its_capture_does_and_has_gathers_to_move(scanned):
    variables = os.environ | {"JAX_PLATFORMS": "cpu"}
    printed = subprocess.check_output([sys.executable, "-c", LOWERING], env=variables)
    (plain, hoisted), points = json.loads(printed)
    captured = hlosim.run(scanned, allow_code=True)
    assert plain["step_seconds"] == pytest.approx(captured.step_seconds, rel=0.02)
    assert hoisted["peak_memory_bytes"] > plain["peak_memory_bytes"]
    assert points > 1
