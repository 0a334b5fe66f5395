"""Each XLA flag that the docs, the messages or advice name is one that the real compiler has."""

import os
import re
import subprocess
import sys

import pytest

import hlosim
import xla
from hlosim.scenarios.compilers.flags import knobs
from hlosim.scenarios.compilers.installed import compiler_version
from hlosim.scenarios.compilers.spelling import environment, spelled
from hlosim.scenarios.compilers.traits import Traits
from hlosim.sim.hardware.files import load_hardware
from installed_flags import has_flag
from support import ROOT, SAMPLES

pytestmark = pytest.mark.slow

LAYERS = ("hlo", "schedules", "sim", "scenarios", "reports", "api")
# Braces list alternatives. A value counts if it is no placeholder, and may be empty.
FLAG = re.compile(
    r"--(?:flag[ =])?(xla_\w+)(?:\{(\w+(?:,\w+)+)\}(\w*))?(=(?:true|false|\d+\b|[A-Z]+_\w+|(?=`|'')))?"
)


def printed_flags():
    sources = (path for layer in LAYERS for path in (ROOT / layer).rglob("*.py"))
    return {
        start + each + end: value[1:] if value else 1
        for path in (ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *sources)
        for start, listed, end, value in FLAG.findall(path.read_text())
        for each in listed.split(",")
    }


def advised_flags(kind):
    traits = Traits.of(hlosim.load(SAMPLES / "two-gathers.hlo"), None)
    choices = (flags for knob in knobs(kind, traits) for flags in knob.choices.values())
    return {name: value for flags in choices for name, value in flags.items()}


def is_libtpu_s(name):
    return name.startswith(("xla_tpu_", "xla_jf_", "xla_sc_")) or name in advised_flags("tpu")


def start_jax(flags, folder):
    """XLA reads XLA_FLAGS as it starts, and ends the process at a name or value that it lacks."""
    return subprocess.run(
        [sys.executable, "-c", "import jax; jax.devices()"],
        env=os.environ | environment(flags, "gpu") | {"JAX_PLATFORMS": "cpu"},
        cwd=folder,
        capture_output=True,
        text=True,
    )


@xla.needed
def test_jax_starts_with_each_printed_flag_that_is_not_libtpu_s(tmp_path):
    printed = {name: value for name, value in printed_flags().items() if not is_libtpu_s(name)}
    assert "xla_gpu_enable_pipelined_all_gather" in printed
    started = start_jax(printed, tmp_path)
    assert started.returncode == 0, started.stderr[:1000]


@xla.needed
def test_jax_starts_with_each_flag_that_advice_offers_for_gpus(tmp_path):
    started = start_jax(spelled(advised_flags("gpu"), xla.jax.__version__), tmp_path)
    assert started.returncode == 0, started.stderr[:1000]


@xla.needed
def test_jax_does_not_start_with_a_flag_that_it_lacks(tmp_path):
    assert "xla_gpu_no_such_flag" in start_jax({"xla_gpu_no_such_flag": 1}, tmp_path).stderr


@pytest.mark.skipif(not compiler_version(load_hardware("v6e")), reason="needs the tpu extra")
def test_libtpu_has_each_of_its_own():
    flags = {name: value for name, value in printed_flags().items() if is_libtpu_s(name)}
    hardware, flags = load_hardware("v6e"), flags | advised_flags("tpu")
    assert [name for name, value in flags.items() if not has_flag(hardware, name, value)] == []
