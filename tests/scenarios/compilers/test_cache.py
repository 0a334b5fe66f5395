import shutil
import sys

import pytest

import hlosim
from hlosim.scenarios.compilers.cache import captures_of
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
