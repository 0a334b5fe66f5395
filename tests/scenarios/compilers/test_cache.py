import gzip
import json
import shutil
import sys
from dataclasses import asdict

import pytest

import hlosim
from hlosim.scenarios.compilers.cache import captures_of
from hlosim.scenarios.compilers.inputs import Inputs, fingerprint
from hlosim.scenarios.compilers.records import Delivery, Request, Topology
from support import SAMPLES

REQUEST = Request(
    "/project/step.py", "make", {}, "/project", Topology("cuda", "", {}, 2, "h100:1x2")
)


@pytest.mark.skipif(sys.platform != "linux", reason="captures are made only on Linux")
@pytest.mark.parametrize(
    ("variable", "below"),
    [("HOME", ".cache/hlosim"), ("XDG_CACHE_HOME", "hlosim"), ("HLOSIM_CACHE", "")],
)
def test_a_format_1_capture_is_found_where_the_release_kept_it(
    tmp_path, monkeypatch, variable, below
):
    """The release stored this sample, under a made-up request and with no input files listed."""
    shutil.copytree(SAMPLES / "cache-format-1", tmp_path / below, dirs_exist_ok=True)
    for name in ("XDG_CACHE_HOME", "HLOSIM_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    with monkeypatch.context() as python:
        python.setattr(sys, "prefix", "/venv")
        python.setattr(sys, "version", "3.11")
        found = captures_of(REQUEST, Delivery(), {"jax": "0.10.2"}, {"JAX_PLATFORMS": "cpu"}).find()
    assert found.xla_memory["output_size_in_bytes"] == 256 * 128 * 4
    for path in (found.scheduled, found.before_cse):
        gathers = hlosim.simulate(hlosim.load(path), "h100:1x2").collectives["all-gather"]
        assert gathers.bytes == 256 * 128 * 4


GEMM = 'custom-call(x), custom_call_target="__cublas$gemm"'


@pytest.mark.parametrize(
    ("module", "source", "needs_before_cse", "is_served"),
    [
        (f"x = bf16[8] {GEMM}", "", False, True),
        ("x = f8e4m3fn[8] fusion(x)", "", False, True),
        (f"x = f8e4m3fn[8] {GEMM}", "", False, False),
        ("", "memory_kind='pinned_host'", False, False),
        ("", "batch = 4 * jax.device_count()", False, False),
        ("", "def make(devices): len(devices)", False, True),
        ("", "", True, False),
    ],
)
def test_only_what_the_release_got_wrong_is_captured_again_and_only_once(
    tmp_path, monkeypatch, module, source, needs_before_cse, is_served
):
    monkeypatch.setenv("HLOSIM_CACHE", str(tmp_path))
    (file := tmp_path / "step.py").write_text(source)

    def write(folder, **more):
        (scheduled := folder / "scheduled.hlo.gz").write_bytes(gzip.compress(module.encode()))
        manifest = {"format": 1, "placement": None, "xla_memory": {}, "notes": [], **more}
        manifest["modules"] = {scheduled.name: fingerprint(scheduled)}
        manifest["inputs"] = asdict(Inputs({str(file): fingerprint(file)}))
        (folder / "capture.json").write_text(json.dumps(manifest))

    entries = captures_of(REQUEST, Delivery(), {}, {}, needs_before_cse)
    entries.find_or_make(write)
    assert entries.find_or_make(lambda folder: write(folder, revision=1)).was_cached == is_served
    assert entries.find()
