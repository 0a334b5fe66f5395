"""`hlosim run --advise`. Only the slow tests use the real compiler."""

import json
import shlex
from dataclasses import replace

import pytest

import hlosim
from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.compilers import finishing
from hlosim.scenarios.studies.advice import adviser as advice
from hlosim.scenarios.studies.advice.recipes import recipes_for
from hlosim.scenarios.studies.advice.trials import judged
from hlosim.sim.hardware.files import load_hardware
from support import BUNDLED, SAMPLES, module_of, text_of

SMALL = SAMPLES / "two-gathers.hlo"
REGATHER = BUNDLED / "regather_partitions16.hlo.gz"
GPU_CSE = "xla_gpu_experimental_collective_cse_distance_threshold"
TPU_CSE = "xla_tpu_spmd_threshold_for_allgather_cse"
ESTIMATE = "--compiler=estimate"


@pytest.fixture(autouse=True)
def no_flags_in_the_environment(monkeypatch):
    for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def run(cli):
    def run(*arguments):
        outcome = cli("run", *arguments, "--json")
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out)

    return run


@pytest.fixture
def compiles(monkeypatch):
    """Stands in a compiler that refuses every module, and lists what it was given."""
    asked = []

    def finish(module, *_):
        asked.append(module)
        raise SettingError("it knows no such custom-call.")

    monkeypatch.setattr(advice, "compiler_version", lambda _: "jax 0.10.2")
    monkeypatch.setattr(finishing, "finish", finish)
    return asked


def considered(found):
    lists = (found["advice"][key] for key in ("no_gain", "too_close_to_call", "untried"))
    suggested = [each["what_if"] for each in found["advice"]["suggestions"]]
    return [*suggested, *(what_if for each in lists for what_if in each)]


def assert_pasting_repeats(run, source, found, suggestion):
    tried = run(*source, *shlex.split(suggestion["what_if"]))
    assert found["step_seconds"] - tried["step_seconds"] == suggestion["seconds_saved"]
    assert tried["peak_memory_bytes"] - found["peak_memory_bytes"] == suggestion["bytes_added"]


@pytest.mark.parametrize(
    ("hardware", "variable", "flag"),
    [("h100:4x4", "XLA_FLAGS", GPU_CSE), ("v6e:4x4", "LIBTPU_INIT_ARGS", TPU_CSE)],
)
def test_a_suggestion_has_the_figures_of_the_flag_that_it_names(run, hardware, variable, flag):
    source = [REGATHER, "--hardware", hardware, ESTIMATE]
    found = run(*source, "--advise")
    suggestions = found["advice"]["suggestions"]
    saved = [each["seconds_saved"] for each in suggestions]
    assert saved == sorted(saved, reverse=True)
    assert not any(each["verified"] for each in suggestions)
    gains = suggestions + found["advice"]["unsure"]  # on the TPU it is too small to be sure of
    merge = next(each for each in gains if each["what_if"] == f"--flag {flag}=100000")
    assert merge["how"] == f"{variable}=--{flag}=100000"
    assert_pasting_repeats(run, source, found, merge)


@pytest.mark.parametrize(("hardware", "flag"), [("h100:2x8", GPU_CSE), ("v6e:4x4", TPU_CSE)])
def test_no_flag_merges_gathers_that_are_written_as_all_reduces(run, hardware, flag):
    source = [BUNDLED / "regather_dus_partitions16.hlo.gz", "--hardware", hardware, ESTIMATE]
    merged, apart = (run(*source, f"--flag={flag}={distance}") for distance in (100000, 0))
    assert merged["collectives"] == apart["collectives"]


def test_a_flag_that_the_user_has_is_not_offered(run, monkeypatch):
    source, merge = [SMALL, "--hardware=h100", ESTIMATE, "--advise"], f"{GPU_CSE}=100000"
    assert f"--flag {merge}" in considered(run(*source))
    assert f"--flag {merge}" not in considered(run(*source, "--flag", merge))
    monkeypatch.setenv("XLA_FLAGS", f"--{merge}")
    assert f"--flag {merge}" not in considered(run(*source))


@pytest.mark.parametrize(("hardware", "is_offered"), [("a100", True), ("h100", False)])
def test_the_scheduler_is_offered_only_where_it_is_off_by_default(run, hardware, is_offered):
    found = run(SMALL, "--hardware", hardware, ESTIMATE, "--advise")
    flag = "--flag xla_gpu_enable_latency_hiding_scheduler=true"
    assert (flag in considered(found)) == is_offered


def test_gains_are_from_the_compiler_s_order_whatever_the_run_s_schedule(run):
    source = [SMALL, "--hardware=h100", ESTIMATE]
    found = run(*source, "--schedule=memory", "--advise")
    assert found["schedule"] == "memory"
    assert found["advice"]["baseline_step_seconds"] == run(*source)["step_seconds"]
    assert {each.partition(" --flag")[0] for each in considered(found)} == {"--schedule compiler"}


@pytest.mark.parametrize(
    ("compiler", "is_distrusted", "fit", "time", "memory", "reason"),
    [
        ("xla", False, "fits", 0.98, 1, "too_close_to_call"),
        ("xla", False, "fits", 0.7, 1, None),
        ("xla", True, "fits", 0.7, 1, None),
        ("xla", False, "fits", 0.995, 1, "no_gain"),
        ("xla", False, "fits", 1, 0.9, None),
        ("xla", False, "fits", 1.1, 0.9, "no_gain"),
        ("xla", False, "does not fit", 1.1, 0.9, None),
        ("estimate", True, "fits", 0.5, 1, "too_close_to_call"),
        ("estimate", False, "fits", 0.94, 1, "too_close_to_call"),
        ("estimate", False, "fits", 0.7, 1, None),
        ("estimate", False, "fits", 1, 0.5, "too_close_to_call"),
        ("estimate", False, "does not fit", 1.1, 0.8, "too_close_to_call"),
        ("estimate", False, "does not fit", 1.1, 0.5, None),
    ],
)
def test_a_gain_must_be_worth_having_and_beyond_doubt(
    compiler, is_distrusted, fit, time, memory, reason
):
    result = hlosim.simulate(module_of("ROOT x = f32[] parameter(0)"))
    baseline = replace(result, compiler=compiler, fit=fit, step_seconds=1, peak_memory_bytes=1000)
    changed = replace(baseline, step_seconds=time, peak_memory_bytes=round(1000 * memory))
    assert judged(changed, baseline, is_distrusted).reason == reason


def test_the_estimate_that_was_asked_for_compiles_nothing(run, compiles):
    run(SMALL, "--hardware=h100", ESTIMATE, "--advise")
    assert compiles == []


def test_advice_falls_back_on_the_estimate_if_the_compiler_refuses(run, compiles):
    found = run(SMALL, "--hardware=h100", "--advise")
    assert len(compiles) == 1
    assert found["compiler"] == "estimate"
    assert "it knows no such custom-call" in found["advice"]["notes"][0]
    assert {each["verified"] for each in found["advice"]["suggestions"]} == {False}


def test_a_finished_dump_is_offered_no_flag(run, compiles, tmp_path):
    body = """w = f32[8] parameter(0)
        ROOT g = f32[16] all-gather(w), dimensions={0}, replica_groups={{0,1}}"""
    (tmp_path / "done.hlo").write_text(text_of(body, header="is_scheduled=true"))
    found = run("done.hlo", "--hardware=h100", "--advise")
    assert (considered(found), compiles) == ([], [])
    assert "--xla_dump_hlo_pass_re=spmd" in found["advice"]["notes"][0]


def test_advice_outlives_a_given_cost(run):
    costs = ["--cost=first=5ms", "--cost=second=5ms"]
    found = run(SMALL, "--hardware=h100", ESTIMATE, "--advise", *costs)
    merge = next(each for each in found["advice"]["suggestions"] if "cse" in each["what_if"])
    assert merge["seconds_saved"] == pytest.approx(5e-3, 0.05)


def test_the_report_says_that_a_gain_is_an_estimate(cli):
    lines = cli("run", SMALL, "--hardware=h100", ESTIMATE, "--advise").out.splitlines()
    assert any("1. merge all gathers" in each and "estimate" in each for each in lines)


@pytest.mark.parametrize(
    ("version", "word"),
    [
        ("jax 0.10.2", "--xla_gpu_enable_pipelined_all_gather=true"),
        (None, "--xla_gpu_enable_pipelined_all_gather=true"),
        ("jax 0.12.1", "--xla_gpu_pipeline_all_gather=on"),
    ],
)
def test_a_flag_is_spelled_for_the_user_s_jax(version, word):
    module = hlosim.load(BUNDLED / "llama_1b_fsdp4_tp2.spmd.hlo.gz")
    recipes = recipes_for(module, load_hardware("h100"), hlosim.simulate(module, "h100"))
    assert f"XLA_FLAGS={word}" in [each.spelled_for(version).how("gpu") for each in recipes]


@pytest.mark.slow
@pytest.mark.gpu_compiler
def test_an_installed_compiler_verifies_each_suggestion(run, monkeypatch):
    source = [REGATHER, "--hardware=h100:4x4"]
    found = run(*source, "--advise")
    suggestions = found["advice"]["suggestions"]
    assert found["compiler"] == "xla"
    assert {each["verified"] for each in suggestions} == {True}
    for each in suggestions:
        assert_pasting_repeats(run, source, found, each)

    # A job that sets the variable, and names no flag, gets the same.
    best = suggestions[0]
    monkeypatch.setenv(*shlex.split(best["how"])[0].split("=", 1))
    pasted = run(*source, "--compiler=xla")
    assert found["step_seconds"] - pasted["step_seconds"] == best["seconds_saved"]


@pytest.mark.slow
@pytest.mark.gpu_compiler
def test_each_estimated_suggestion_gains_after_a_recompile(run):
    source = [REGATHER, "--hardware=h100:4x4"]
    suggestions = run(*source, ESTIMATE, "--advise")["advice"]["suggestions"]
    before = run(*source, "--compiler=xla")["step_seconds"]
    assert suggestions
    for each in suggestions:
        assert run(*source, "--compiler=xla", *each["what_if"].split())["step_seconds"] < before
