"""A sweep ends with what to do in a real job, and doing that gives what it predicted."""

import json
import shlex
from pathlib import Path

import pytest

import hlosim
from hlosim.schedules.gpu.flags import CSE_THRESHOLD
from support import BUNDLED, ROOT, SAMPLES

CHECKPOINTED = BUNDLED / "fsdp.before-cse.hlo.gz"
REPEATING = BUNDLED / "regather_partitions16.hlo.gz"
TWO_GATHERS = SAMPLES / "two-gathers.hlo"
EXAMPLE = ROOT / "examples" / "fsdp.py"
THRESHOLD = "all-gather-cse.distance_threshold"


def swept(cli, source, *options, hardware="h100:2x8"):
    outcome = cli("sweep", source, "--hardware", hardware, "--jobs", "1", "--json", *options)
    return json.loads(outcome.out)


def gathers(result):
    return result["collectives"].get("all-gather", {"count": 0})["count"]


def example_line(text):
    (number,) = (n for n, line in enumerate(EXAMPLE.read_text().splitlines(), 1) if text in line)
    return f"fsdp.py:{number}"


@pytest.mark.parametrize("source", [CHECKPOINTED, BUNDLED / "fsdp.keep0.hlo.gz"])
def test_with_no_option_it_keeps_layers_and_names_the_edit(cli, source):
    sweep = swept(cli, source, "--set", "budget.peak_memory=3GiB")
    assert list(map(gathers, sweep["points"])) == list(range(48, 23, -2))
    (edit,) = sweep["how_parts"]
    assert (edit["name"], edit["layers"]["count"], edit["layers"]["total"]) == ("keep", 10, 12)
    assert set(edit["arguments"]) == {f"weights[{n}][{k}]" for n in range(2, 12) for k in (0, 1)}
    assert edit["source_lines"] == [example_line("jax.lax.all_gather")]
    assert edit["source_lines"][0] in sweep["how"]


def test_inspect_and_advice_see_the_same_layers(cli):
    found = hlosim.inspect(CHECKPOINTED)
    assert (found.regathering_layers, found.regathered_bytes) == (12, 24 * 4096 * 16384 * 2)
    options = ("--hardware", "h100:2x8", "--advise", "--compiler", "estimate")
    advice = json.loads(cli("run", CHECKPOINTED, *options, "--json").out)["advice"]
    (keeping,) = (each for each in advice["suggestions"] if "keep-gathers" in each["what_if"])
    assert example_line("checkpoint(gathering_mlp)") in keeping["how"]


def test_the_flag_is_not_named_where_a_barrier_stops_it(cli):
    through = ("--pass", "all-gather-cse:through_barriers=true", "--over", f"{THRESHOLD}=0,100000")
    sweep = swept(cli, CHECKPOINTED, *through)
    assert list(map(gathers, sweep["points"])) == [48, 24]
    assert [(x["kind"], x["layers"]["count"]) for x in sweep["how_parts"]] == [("edit", 12)]
    assert swept(cli, CHECKPOINTED, "--over", f"flags.{CSE_THRESHOLD}=394")["how_parts"] == []


def test_the_flag_is_named_where_it_acts(cli):
    sweep = swept(cli, TWO_GATHERS, "--over", f"{THRESHOLD}=100", hardware="h100:1x4")
    flag, why_not_100 = sweep["how"].splitlines()
    assert flag == f"XLA_FLAGS=--{CSE_THRESHOLD}=100000"
    assert "the same gathers" in why_not_100
    # The TPU compiler's default merges them already.
    assert (
        swept(cli, TWO_GATHERS, "--over", f"{THRESHOLD}=100", hardware="v5e:4")["how_parts"] == []
    )


def test_gathers_on_one_channel_need_no_flag(cli):
    Path("same.hlo").write_text(TWO_GATHERS.read_text().replace("channel_id=2", "channel_id=1"))
    sweep = swept(cli, "same.hlo", "--over", f"{THRESHOLD}=100", hardware="h100:1x4")
    assert sweep["how_parts"] == []


def test_other_settings_and_flags_are_named_as_they_are(cli):
    flag = "xla_gpu_enable_latency_hiding_scheduler"
    over = ("--over", "hardware=a100:1x4,h100:1x4", "--over", f"flags.{flag}=true", "--jobs", "1")
    setting, flags = json.loads(cli("sweep", TWO_GATHERS, *over, "--json").out)["how_parts"]
    assert (setting["key"], setting["value"]) == ("hardware", "h100:1x4")
    assert flags["environment"] == {"XLA_FLAGS": f"--{flag}=true"}


def test_the_page_has_it_and_no_recommendation_has_none(cli):
    options = ("--over", f"{THRESHOLD}=100", "--out", "out")
    how = swept(cli, TWO_GATHERS, *options, hardware="h100:1x4")["how"]
    assert how in Path("out/report.html").read_text()
    over_budget = ("--set", "budget.peak_memory=1KiB")
    assert swept(cli, TWO_GATHERS, *over_budget, hardware="h100:1x4")["how"] is None


def assert_as_predicted(sweep, before, after):
    first, best = sweep["points"][0], sweep["points"][sweep["recommended"]]
    predicted = 1 - best["step_seconds"] / first["step_seconds"]
    recompiled = 1 - after["step_seconds"] / before["step_seconds"]
    assert recompiled > 0.05
    assert recompiled == pytest.approx(predicted, abs=0.08)
    assert after["peak_memory_bytes"] == pytest.approx(best["peak_memory_bytes"], rel=0.1)
    assert gathers(after) == pytest.approx(gathers(best), abs=1)


@pytest.mark.slow
@pytest.mark.gpu_compiler
@pytest.mark.parametrize(
    ("zero_filled", "budget", "edits"),
    [(False, {}, ["keep"]), (True, {"peak_memory": "1.2 GiB"}, ["true-gather", "keep"])],
)
def test_the_edit_recompiles_as_predicted(cli, zero_filled, budget, edits):
    def answer(command, budget, **arguments):
        workload = {"jax": f"{EXAMPLE}:make_step", "arguments": {"layers": 4, **arguments}}
        scenario = {"workload": workload, "hardware": "h100:2x8", "budget": budget}
        Path("s.yaml").write_text(json.dumps(scenario))
        return json.loads(cli(command, "s.yaml", "--allow-code", "--json").out)

    sweep = answer("sweep", budget, zero_filled=zero_filled)
    assert [part["name"] for part in sweep["how_parts"]] == edits
    written = example_line("jax.lax.psum" if zero_filled else "jax.lax.all_gather")
    assert sweep["how_parts"][0]["source_lines"] == [str(EXAMPLE.parent / written)]
    kept = sweep["how_parts"][-1]["layers"]["count"]
    assert (kept < 4) == bool(budget)
    before, after = answer("run", {}, zero_filled=zero_filled), answer("run", {}, keep=kept)
    assert_as_predicted(sweep, before, after)


@pytest.mark.slow
@pytest.mark.gpu_compiler
@pytest.mark.parametrize("threshold", [47, 100000])
def test_the_flag_recompiles_as_predicted(cli, threshold):
    sweep = swept(cli, REPEATING, "--over", f"{THRESHOLD}=0,{threshold}", hardware="h100:4x4")
    (flag,) = shlex.split(sweep["how_parts"][0]["environment"]["XLA_FLAGS"])
    run = ("run", REPEATING, "--hardware", "h100:4x4", "--compiler", "xla", "--json")
    before, after = (json.loads(cli(*run, *more).out) for more in ([], ["--flag", flag[2:]]))
    assert_as_predicted(sweep, before, after)
