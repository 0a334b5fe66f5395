"""`hlosim.reordering` in real JAX jobs, each in a process of its own."""

import json
import os
import subprocess
import sys
from importlib.metadata import version

import pytest

import hlosim
from hlosim.scenarios.studies.reordering.gains import SIMULATED_ONLY
from support import ROOT


def keeps_donation():
    return tuple(map(int, version("jax").split(".")[:2])) >= (0, 12)


def job(*arguments, **variables):
    if not keeps_donation():
        pytest.skip("needs jax 0.12 or newer, which `make test-newest` installs")
    command = [sys.executable, ROOT / "tests/reordered_jobs.py", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_delivered(facts):
    (message,) = facts["log"]
    assert message.startswith("hlosim reordered `jit_step`") and SIMULATED_ONLY in message
    assert facts["is_changed"] and facts["is_obeyed"] and facts["has_same_shardings"]
    before, after = facts["donated_bytes"]
    assert after == before > 0


@pytest.mark.slow
@pytest.mark.gpu_compiler
@pytest.mark.parametrize(
    ("program", "share"), [("chain", 1), ("chain", 0.8), ("scanned", 0.97), ("ring", 0.95)]
)
def test_the_gpu_compiler_obeys_the_order_within_the_limit(program, share):
    facts = job("gpu", program, *([share] if share < 1 else []))
    assert_delivered(facts)
    before, after = facts["peak_bytes"]
    assert after <= share * before


@pytest.mark.slow
@pytest.mark.gpu_compiler
def test_the_order_stays_under_the_limit_of_rematerialisation():
    # With this, the compiler's own order is over that limit, though it is within the user's.
    facts = job("gpu", "chain", 0.99, XLA_FLAGS="--xla_gpu_memory_limit_slop_factor=1")
    assert_delivered(facts)


@pytest.mark.jax
@pytest.mark.parametrize(("program", "share"), [("chain", 0.8), ("scanned", 0.95), ("ring", 0.97)])
def test_reordered_steps_on_cpu_devices_give_the_same_bits(program, share):
    facts = job("cpu", program, share)
    assert_delivered(facts)
    assert facts["is_equal"] and facts["is_donated"]


@pytest.mark.jax
def test_an_impossible_limit_leaves_the_module_and_says_why():
    facts = job("cpu", "chain", 0.01)
    assert not facts["is_changed"] and facts["is_equal"]
    assert "as it was: the least peak that was found is" in facts["log"][0]


@pytest.mark.jax
def test_no_cache_serves_a_stale_program_and_every_host_finds_the_same_order(tmp_path):
    plain, hooked = job("cache", tmp_path / "one", "without", "with", PYTHONHASHSEED="1")
    assert hooked["ran"] and hooked["order"] != plain["order"]
    assert job("cache", tmp_path / "other", "with", "without", PYTHONHASHSEED="2") == [
        hooked,
        plain,
    ]
    # A later job gets each kind of program from the disk, and does not search again.
    assert job("cache", tmp_path / "one", "with", "without") == [hooked | {"ran": False}, plain]


@pytest.mark.jax
def test_a_jax_whose_hook_drops_donation_is_refused(monkeypatch):
    monkeypatch.setattr("jax.__version_info__", (0, 10, 2))
    with pytest.raises(hlosim.HlosimError, match="drops donation"), hlosim.reordering("h100:1x8"):
        pass


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [(("v5e:8",), "not offered for TPUs"), (("h100:1x8", "lots"), "needs a size")],
)
def test_bad_arguments_are_refused(arguments, complaint):
    with pytest.raises(hlosim.HlosimError, match=complaint), hlosim.reordering(*arguments):
        pass
