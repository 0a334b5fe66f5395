"""The catalogue of flags: when each can act, how it is written, and that XLA accepts it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import hlosim
from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.compilers.flags import knobs
from hlosim.scenarios.compilers.installed import compiler_version
from hlosim.scenarios.compilers.spelling import environment, shell_line, spelled
from hlosim.scenarios.compilers.traits import Traits
from hlosim.schedules.gpu.flags import CSE_THRESHOLD, PROFILE
from hlosim.schedules.scheduling import BACKENDS
from hlosim.sim.hardware.files import load_hardware
from support import SAMPLES, looped, module_of

TWO_GATHERS = hlosim.load(SAMPLES / "two-gathers.hlo")
SUM = "all-reduce(x), to_apply=sum, replica_groups={}"
LOOP_KNOBS = {"pipeline all-reduces", "pipeline gathers", "double buffering"}
PIPELINE = "xla_gpu_enable_pipelined_all_gather"


def acting(module, preset="h100", kind="gpu"):
    traits = Traits.of(module, preset)
    return {each.name for each in knobs(kind, traits) if not each.obstacle(traits)}


def test_loop_flags_need_their_collective_in_a_loop():
    assert not acting(TWO_GATHERS) & LOOP_KNOBS
    assert not acting(looped("y = f32[8] negate(x)", "f32[8]", 4)) & LOOP_KNOBS
    reducing = looped(f"y = f32[8] {SUM}", "f32[8]", 4, header="replica_count=2")
    assert acting(reducing) & LOOP_KNOBS == {"pipeline all-reduces", "double buffering"}


def test_merging_and_combining_need_two_collectives():
    single = module_of(f"x = f32[8] parameter(0)\ny = f32[8] {SUM}", replicas=2)
    assert not acting(single) & {"gather CSE", "combiners"}
    assert acting(TWO_GATHERS) >= {"gather CSE", "combiners"}


def test_the_chip_decides_too():
    assert "latency hiding" in acting(TWO_GATHERS, "a100") - acting(TWO_GATHERS, "h100")
    assert "SparseCore" in acting(TWO_GATHERS, "v6e", "tpu") - acting(TWO_GATHERS, "v5e", "tpu")


@pytest.mark.parametrize("version", [None, "0.8.0", "jax 0.10.2", "0.11.0"])
def test_older_versions_keep_the_old_names(version):
    assert spelled({PIPELINE: True}, version) == {PIPELINE: True}


@pytest.mark.parametrize("version", ["0.11.1", "jax 0.12.1", "1.0.0.dev2"])
def test_newer_versions_get_the_new_names(version):
    new = {"xla_gpu_pipeline_all_gather": "off", "other": 1}
    assert spelled({PIPELINE: False, "other": 1}, version) == new


@pytest.mark.parametrize("level", ["O1", "o1", "EFFORT_O1", 1, 19])
def test_an_option_of_jax_s_stays_out_of_xla_flags(level):
    assert environment({"optimization_level": level, PIPELINE: True}, "gpu") == {
        "XLA_FLAGS": f"--{PIPELINE}=true",
        "JAX_OPTIMIZATION_LEVEL": "O1",
    }


def test_an_effort_stays_out_of_xla_flags_too():
    assert environment({"exec_time_optimization_effort": 0.5}, "gpu") == {
        "XLA_FLAGS": "",
        "JAX_EXEC_TIME_OPTIMIZATION_EFFORT": "0.5",
    }


@pytest.mark.parametrize(("hardware", "kind"), [("h100:1x4", "gpu"), ("v5e:2x2", "tpu")])
def test_the_estimate_says_that_a_pass_has_made_a_flag_idle(hardware, kind):
    module, flag = hlosim.transform(TWO_GATHERS, ["all-gather-cse"]), BACKENDS[kind].cse_flag
    result = hlosim.simulate(module, hardware, flags={flag: 5})
    (note,) = (each for each in result.assumptions if flag in each)
    assert note.startswith("A pass took the place") and not result.unmodelled_flags


@pytest.mark.parametrize(
    ("preset", "kind", "name", "reason"),
    [
        ("h100", "gpu", "latency hiding", "it is on by default"),
        ("a100", "gpu", "latency hiding", "there is no collective"),
        ("v4", "tpu", "v5p gathers", "the chip is not v5p"),
        ("v5p", "tpu", "v5p gathers", "there is no gather"),
    ],
)
def test_a_knob_names_the_one_reason_why_it_cannot_act(preset, kind, name, reason):
    traits = Traits.of(hlosim.parse("HloModule m\nENTRY e { ROOT x = f32[] parameter(0) }"), preset)
    (knob,) = (each for each in knobs(kind, traits) if each.name == name)
    assert knob.obstacle(traits) == reason


def test_a_shell_reads_the_line_as_text():
    variables = environment({PROFILE: '/a b/it\'s $HOME `pwd`/"p".pbtxt'}, "gpu")
    assert variables["XLA_FLAGS"] == f'--{PROFILE}="/a b/it\'s $HOME `pwd`/\\"p\\".pbtxt"'
    shown = subprocess.run(
        ["sh", "-c", f"{shell_line(variables)} printenv XLA_FLAGS"], capture_output=True, text=True
    )
    assert shown.stdout == variables["XLA_FLAGS"] + "\n"


def test_libtpu_cannot_be_given_a_space():
    assert environment({"xla_a": 1}, "tpu") == {"LIBTPU_INIT_ARGS": "--xla_a=1"}
    with pytest.raises(SettingError, match="cannot hold"):
        environment({"xla_a": "b c"}, "tpu")


STEP = """
import jax, numpy as np
def make(devices):
    whole = jax.sharding.NamedSharding(jax.sharding.Mesh(np.array(devices), ("d",)), jax.P("d"))
    return jax.jit(lambda x: (x * x).sum()).lower(jax.ShapeDtypeStruct((64,), "f4", sharding=whole))
"""


@pytest.mark.slow
@pytest.mark.gpu_compiler
def test_the_real_compiler_accepts_every_gpu_flag_from_a_shell(tmp_path):
    Path(tmp_path, "step.py").write_text(STEP)
    profile = tmp_path / 'it\'s a "profile".pbtxt'
    profile.write_text('costs { name: "x" cost_us: 1 }\n')
    version = compiler_version(load_hardware("h100"))

    def capture(flags):
        line = shell_line(environment(spelled(flags, version), "gpu"))
        command = f'{line} "$0" -m hlosim capture step.py:make --hardware h100:2'
        return subprocess.run(
            ["sh", "-c", command, sys.executable],
            cwd=tmp_path,
            env=os.environ | {"HLOSIM_CACHE": str(tmp_path / "cache")},
            capture_output=True,
            text=True,
        )

    every = {PROFILE: str(profile), "optimization_level": 19}
    for knob in knobs("gpu", Traits.of(TWO_GATHERS, "h100")):
        for flags in knob.choices.values():
            every |= flags
    assert CSE_THRESHOLD in every
    accepted = capture(every)
    assert accepted.returncode == 0, accepted.stderr
    assert "xla_gpu_no_such_flag" in capture({"xla_gpu_no_such_flag": True}).stderr
