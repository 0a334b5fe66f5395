"""Capture from JAX. The quick tests run the real worker against a stand-in for jax."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import hlosim
from hlosim.hlo.support.errors import HlosimError
from hlosim.scenarios.compilers import process
from hlosim.scenarios.compilers.topologies import topology_of
from hlosim.scenarios.workloads.capture import capture
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.network.sizing import device_count

FAKE_JAX = """
from types import SimpleNamespace
devices, config = list, SimpleNamespace(update=lambda name, value: None)
"""

FAKE_TOPOLOGIES = """
from types import SimpleNamespace
class Device:
    def __init__(self, x, y):
        self.coords = [x, y, 0]
def get_topology_desc(name, platform, **options):
    return SimpleNamespace(devices=[Device(x, y) for y in (0, 1) for x in (0, 1)])
"""

LOWERED = """
from types import SimpleNamespace
class Lowered:
    def __init__(self, devices, text="", error=None):
        self._lowering, self.text, self.error = SimpleNamespace(_device_list=devices), text, error
    def compile(self, compiler_options):
        if self.error:
            raise RuntimeError(self.error)
        return self
    def as_text(self):
        return self.text
    def memory_analysis(self):
        return SimpleNamespace(peak_memory_in_bytes=7)
"""

READS_EVERYTHING = """
import os, pathlib, sizes
from lowered import Lowered
def make(devices, n=0):
    pathlib.Path("settings.txt").read_text(), os.environ.get("BATCH"), os.get_exec_path()
    return Lowered(devices[::-1])
"""

FSDP = """
import jax, jax.numpy as jnp
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

def make(devices, d):
    mesh = Mesh(mesh_utils.create_device_mesh((len(devices),), devices), ("fsdp",))
    rows = NamedSharding(mesh, PartitionSpec("fsdp"))

    def loss(weights, x):
        for w in weights:
            x = jax.lax.with_sharding_constraint(jnp.tanh(x @ w), rows)
        return (x.astype(jnp.float32) ** 2).mean()

    def step(weights, x):
        return [w - 0.01 * g for w, g in zip(weights, jax.grad(loss)(weights, x))]

    weights = [jax.ShapeDtypeStruct((d, d), jnp.bfloat16, sharding=rows)] * 3
    x = jax.ShapeDtypeStruct((8 * d, d), jnp.bfloat16, sharding=rows)
    return jax.jit(step, donate_argnums=0, out_shardings=[rows] * 3), (weights, x)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOSIM_CACHE", str(tmp_path / "cache"))

    def run(source=None, target="train.py:make", hardware="v5e:2x2", **arguments):
        if source is not None:
            (tmp_path / "train.py").write_text(source)
        return capture(target, load_hardware(hardware), arguments, tmp_path)

    return run


@pytest.fixture
def fake_jax(tmp_path, monkeypatch):
    (tmp_path / "jax/experimental").mkdir(parents=True)
    (tmp_path / "jax/__init__.py").write_text(FAKE_JAX)
    (tmp_path / "jax/experimental/topologies.py").write_text(FAKE_TOPOLOGIES)
    (tmp_path / "lowered.py").write_text(LOWERED)
    versions = {"jax": "1", "libtpu": "1"}
    monkeypatch.setattr(process, "compiler_versions", lambda platform: versions)
    return versions


def test_importing_capture_does_not_import_jax():
    code = "import sys, hlosim.scenarios.workloads.capture; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("hardware", "name", "options"),
    [
        ("v5e:8", "v5e:2x4", {}),
        ("v5e:1", "v5e:1x1", {"chips_per_host_bounds": (1, 1, 1)}),
        ("v5e:2x4,slices=2", "v5e:2x4", {"num_slices": 2}),
        ("v4:8", "v4:2x2x2", {"chip_config_name": "megacore"}),
        ("7x:4", "tpu7x:2x2x1", {}),
        ("h100:32", "h100", {"topology": "4x1x8"}),
    ],
)
def test_hardware_in_the_compilers_terms(hardware, name, options):
    topology = topology_of(load_hardware(hardware))
    assert (topology.name, topology.devices) == (name, device_count(load_hardware(hardware)))
    assert options.items() <= topology.options.items()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"target": "train.py"}, "like train.py:make_step"),
        ({"target": "trian.py:make"}, "Did you mean `train.py`"),
        ({"hardware": "v5e"}, "such as `v5e:8`"),
        ({"hardware": "v5p:4x4"}, "3 axes"),
        ({"hardware": "mi300x:8"}, "no compiler"),
        ({"size": object()}, "argument `size`"),
    ],
)
def test_wrong_requests(run, given, message):
    with pytest.raises(HlosimError, match=message):
        run("", **given)


@pytest.mark.parametrize(("hardware", "extra"), [("v5e:4", "tpu"), ("h100:8", "gpu")])
def test_a_missing_compiler_names_the_extra(run, monkeypatch, hardware, extra):
    monkeypatch.setattr(process.metadata, "distributions", list)
    with pytest.raises(HlosimError, match=rf"hlosim\[{extra}\]"):
        run("", hardware=hardware)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def maek(d): pass", "Did you mean `maek`"),
        ("def make(d:", "train.py, line 2"),
        ("import no_such_module", "Install it"),
        ("raise SystemExit(2)", "__main__"),
        ("def make(d, layers): pass", "'layers'.*--arg"),
        ("def make(d):\n  1 / 0", "ZeroDivisionError.*\n.*train.py, line 3: 1 / 0"),
        ("def make(d): pass", "returned nothing.*\n.*train.py, line 2"),
        ("def make(d):\n  if d: return 3\n  return 4", "type int.*\n.*line 3: if d: return 3"),
        ("def make(d): return len, ()", "not jitted.*\n.*train.py, line 2"),
        ("def make(d):\n  raise KeyboardInterrupt", "KeyboardInterrupt.*\n.*train.py, line 3"),
        ("import sys\ndef make(d): sys.exit()", "line 3: .*\nReturn "),
        ("import os\ndef make(d): os._exit(0)", "SystemExit: 0.*\n.*train.py, line 3"),
        ("import os\ndef make(d): os.abort()", "died in your code.*\n.*train.py, line 3"),
        ("def make(d): return Lowered([object()])", "not placed on the devices"),
        ("def make(d): return Lowered(d, error='RESOURCE_EXHAUSTED: hbm')", "does not fit v5e:2x2"),
        ("def make(d): return Lowered(d, error='INTERNAL: no')", "refused.*INTERNAL: no"),
        ("import os; os.write(2, b'F0101 bad flag\\n@ 0x1'); os.abort()", "died.*bad flag"),
        ("import os; os.kill(os.getpid(), 9)", "out of memory"),
    ],
)
def test_failures_in_the_worker(run, fake_jax, tmp_path, source, message):
    with pytest.raises(HlosimError, match=message) as caught:
        run(f"from lowered import Lowered\n{source}")
    assert str(caught.value).startswith("train.py:make: ")
    assert "Traceback" not in str(caught.value)
    assert list(tmp_path.glob("cache/*/*")) == []


def test_a_function_that_never_returns_is_stopped_at_its_line(run, fake_jax, monkeypatch):
    monkeypatch.setenv("HLOSIM_TRACE_SECONDS", "2")
    message = r"had not returned.*\n.*train.py, line 3: +threading.*\n.*set HLOSIM_TRACE_SECONDS"
    with pytest.raises(HlosimError, match=message):
        run("import threading\ndef make(d):\n  threading.Event().wait()")


def test_the_compiler_may_take_longer_than_the_function(run, fake_jax, monkeypatch):
    monkeypatch.setenv("HLOSIM_TRACE_SECONDS", "2")
    source = """import time
from lowered import Lowered
class make(Lowered):
    def compile(self, **options):
        time.sleep(4)
        return super().compile(**options)
"""
    assert run(source).scheduled.is_file()


def test_the_cache_hits_with_a_flag_that_the_code_reads(run, fake_jax, tmp_path):
    source = "import os\nfrom lowered import Lowered\nos.environ.get('LIBTPU_INIT_ARGS')\n"
    (tmp_path / "train.py").write_text(source + "make = Lowered")
    hardware = load_hardware("v5e:2x2")
    found = [capture("train.py:make", hardware, {}, tmp_path, {"mine": n}) for n in (1, 1, 2)]
    assert [each.was_cached for each in found] == [False, True, False]


def test_an_unusable_cache(run, fake_jax, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(HlosimError, match="Set HLOSIM_CACHE"):
        run("")


def test_the_worker_keeps_flags_and_is_kept_off_the_network(run, fake_jax, monkeypatch):
    monkeypatch.setenv("LIBTPU_INIT_ARGS", "--mine")
    monkeypatch.setenv("JAX_PLATFORMS", "tpu")
    source = """
import os, socket
from lowered import Lowered
def make(devices):
    names = "LIBTPU_INIT_ARGS", "JAX_PLATFORMS", "TPU_SKIP_MDS_QUERY", "TPU_WORKER_HOSTNAMES"
    assert [os.environ[name] for name in names] == ["--mine", "cpu", "true", "localhost"]
    assert not os.environ.get("ISOLATED") or os.readlink("/proc/self/ns/net") != os.environ["ISOLATED"]
    return Lowered(devices)
"""
    if process._without_network():
        monkeypatch.setenv("ISOLATED", str(Path("/proc/self/ns/net").readlink()))
    run(source)


def test_the_cache_follows_every_input(run, fake_jax, tmp_path, monkeypatch):
    (tmp_path / "sizes.py").write_text("D = 1")
    (tmp_path / "settings.txt").write_text("a")
    first = run(READS_EVERYTHING)
    assert (first.was_cached, first.before_cse) == (False, None)
    assert first.placement == ((1, 1, 0), (0, 1, 0), (1, 0, 0), (0, 0, 0))
    monkeypatch.setenv("UNREAD", "1")
    assert vars(run()) == vars(first) | {"was_cached": True}
    changes = {
        "the file": lambda: (tmp_path / "train.py").write_text(READS_EVERYTHING + "#"),
        "an import": lambda: (tmp_path / "sizes.py").write_text("D = 2"),
        "a data file": lambda: (tmp_path / "settings.txt").write_text("b"),
        "a variable": lambda: monkeypatch.setenv("BATCH", "2"),
        "a flag": lambda: monkeypatch.setenv("XLA_FLAGS", os.environ.get("XLA_FLAGS", "") + " "),
        "a version": lambda: fake_jax.update(libtpu="2"),
        "a damaged module": lambda: run().scheduled.write_bytes(b""),
        "a damaged manifest": lambda: (run().scheduled.parent / "capture.json").write_text("[]"),
    }
    for name, change in changes.items():
        change()
        assert [run().was_cached, run().was_cached] == [False, True], name
    assert not run(n=1).was_cached
    assert not run(hardware="v6e:2x2").was_cached


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("libtpu"), reason="needs libtpu: pip install 'hlosim[tpu]'")
def test_a_real_tpu_capture(run):
    # Large enough for HBM to dominate, since XLA's peak counts VMEM too.
    first = run(FSDP, hardware="v5e:8", d=8192)
    assert not first.was_cached
    assert sorted(first.placement) == [(x, y, 0) for x in range(2) for y in range(4)]
    result = hlosim.simulate(hlosim.load(first.scheduled), "v5e:8")
    peak = first.xla_memory["peak_memory_in_bytes"]
    assert result.peak_memory_bytes == pytest.approx(peak, rel=0.02)
    before = hlosim.load(first.before_cse)
    merged = hlosim.transform(before, ["all-gather-cse:distance_threshold=100000"])
    assert 0 < str(merged).count(" all-gather(") < str(before).count(" all-gather(")
    assert vars(run(hardware="v5e:8", d=8192)) == vars(first) | {"was_cached": True}


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("libtpu"), reason="needs libtpu: pip install 'hlosim[tpu]'")
def test_capture_and_a_plan_from_the_command_line(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HLOSIM_CACHE", str(tmp_path / "cache"))
    Path("train.py").write_text(FSDP)
    assert (
        cli(
            "capture", "train.py:make", "--hardware", "v5e:4", "--arg", "d=1024", "--out", "step"
        ).status
        == 0
    )
    assert hlosim.load("step/scheduled.hlo.gz").is_scheduled
    Path("s.yaml").write_text(
        "workload: {jax: train.py:make, arguments: {d: 1024}}\nplan: {hardware: [v5e, mi300x], chips: 4}"
    )
    frame = hlosim.plan("s.yaml", allow_code=True, jobs=1)
    assert frame.devices.tolist() == [4]
    assert "no compiler" in frame.attrs["failures"][0]["error"]
