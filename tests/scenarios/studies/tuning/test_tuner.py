"""`tune` from end to end. The quick tests put a stand-in in the place of the real compiler."""

import csv
import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from shown_output import assert_on_one_screen

import hlosim
from hlosim.hlo.support.assumptions import Assumption
from hlosim.hlo.support.errors import HlosimError, SettingError
from hlosim.scenarios.compilers import finishing
from hlosim.scenarios.compilers.finishing import Finished
from hlosim.scenarios.running import jobs, workers
from hlosim.scenarios.studies.tuning.checks import objection
from hlosim.schedules.gpu.flags import CSE_THRESHOLD, OVERLAP_LIMIT, PROFILE
from hlosim.sim.analysis.cost_uncertainty import Uncosted
from hlosim.sim.costs.overrides import GivenCost, Overrides
from support import SAMPLES

MODULE = SAMPLES / "two-gathers.hlo"
CSE, COMBINE = CSE_THRESHOLD, "xla_gpu_all_gather_combine_threshold_bytes"
ASYNC = "xla_enable_async_all_gather"
FINISHED = """HloModule finished, is_scheduled=true, num_partitions=4
ENTRY main {{
  w = bf16[256,1024] parameter(0)
  {gather} = bf16[1024,1024] all-gather(w), dimensions={{0}}, channel_id=1, use_global_device_ids=true, replica_groups={{{{0,1,2,3}}}}
  h = bf16[1024,{width}] slice({gather}), slice={{[0:1024], [0:{width}]}}
  d = bf16[1024,{width}] dot({gather}, h), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
  ROOT work = u8[{size}] custom-call(d), custom_call_target="work"
}}"""


class Compiler:
    """A stand-in, whose step takes 100 ms less what the flags in `saves_ms` save."""

    def __init__(self):
        self.saves_ms = {CSE: 20, COMBINE: 10, PROFILE: 2}
        self.clash_ms = {}
        self.needs_gb, self.refuses, self.loses_work = {}, set(), set()
        self.calls, self.stops_after = [], None

    def __call__(self, module, hardware, options, local):
        flags = local.flags("cuda") | dict(options.flags)
        if len(self.calls) == self.stops_after:
            raise KeyboardInterrupt
        self.calls.append(flags)
        if unknown := self.refuses & set(flags):
            raise SettingError(f"no such flag: {min(unknown)}.")
        size = 10**9 * (1 + sum(self.needs_gb.get(name, 0) for name in flags))
        width = 512 if self.loses_work & set(flags) else 1024
        ms = 100 - sum(self.saves_ms.get(name, 0) for name, value in flags.items() if value)
        ms += sum(lost for pair, lost in self.clash_ms.items() if set(pair) <= set(flags))
        costs = Overrides(costs={"work": GivenCost(time=ms / 1e3)})
        gather = f"g{sum(name in self.saves_ms for name in flags)}"
        finished = hlosim.parse(FINISHED.format(size=size, width=width, gather=gather))
        options = replace(options, overrides=costs, flags=flags)
        return Finished(finished, hardware, options, "jax 0.10.2", {}, False)


@pytest.fixture
def compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("HLOSIM_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    monkeypatch.setattr(finishing, "finish", stand_in := Compiler())
    return stand_in


def tuned(hardware="h100:1x4", **options):
    return hlosim.tune(MODULE, hardware=hardware, **{"jobs": 1} | options)


def command(cli, *more):
    return cli("tune", MODULE, "--hardware", "h100:1x4", "--jobs", 1, *more)


def printed_flags(found):
    (text,) = found.environment.values()
    return dict(word[2:].split("=") for word in shlex.split(text))


def test_the_function_reports_what_the_command_prints(cli, compiler):
    found = tuned()
    names = {file.name for file in hlosim.report(found, "out")}
    assert {"report.html", "points.csv"} <= names
    assert found.to_dict() == json.loads(command(cli, "--json").out)
    assert "<img" in found._repr_html_()


@pytest.fixture
def killed(compiler, monkeypatch, tmp_path):
    """Gives workers the stand-in, and kills the first of them to try `COMBINE`."""
    cloudpickle = pytest.importorskip("cloudpickle")
    mark, parent = tmp_path / "killed", os.getpid()

    def run_point(module, job, *cache):
        if os.getpid() != parent:
            finishing.finish = compiler
            if COMBINE in job.options.flags:
                with suppress(FileExistsError):
                    mark.touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)
        return jobs.run_point(module, job, *cache)

    monkeypatch.setattr(workers, "run_point", run_point)
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


def test_a_killed_process_costs_one_compile(killed):
    found = tuned(jobs=2).to_dict()
    (failure,) = found["failures"]
    assert COMBINE in failure["settings"]["flags"] and "worker died" in failure["error"]
    assert CSE in found["points"][found["recommended"]]["settings"]["flags"]


def test_a_killed_dask_worker_costs_nothing(killed, dask_cluster):
    address, (_, *processes) = dask_cluster
    found = tuned(jobs=None, dask=address)
    assert sorted(each.poll() or 0 for each in processes) == [-signal.SIGKILL, 0]
    assert found.to_dict() == tuned().to_dict()


def test_the_json_is_a_sweep_s_with_the_environment(cli, compiler):
    found = json.loads(command(cli, "--flag", "xla_mine=3", "--json", "--out", "my out").out)
    points, best = found["points"], found["points"][found["recommended"]]
    assert set(found) >= set(json.loads(cli("sweep", MODULE, "--json").out))
    assert (points[0]["settings"], points[0]["compiler"]) == ({"flags": {"xla_mine": 3}}, "xla")
    assert points[0]["step_seconds"] - best["step_seconds"] == pytest.approx(0.032)
    assert set(best["settings"]["flags"]) == {"xla_mine", CSE, COMBINE, PROFILE}
    words = [f"--{name}={value}" for name, value in best["settings"]["flags"].items()]
    assert shlex.split(found["environment"]["XLA_FLAGS"]) == words
    assert found["how_parts"][0]["environment"] == found["environment"]
    profile = Path(best["settings"]["flags"][PROFILE])
    assert profile.parent == Path("my out").resolve()
    assert any("your job's own compile" in note for note in found["notes"])
    gather_us = best["collectives"]["all-gather"]["seconds"] * 1e6
    # Of a compile under the same other flags, and with no kernel in it.
    assert profile.read_text() == f'costs {{ name: "g2" cost_us: {gather_us:.3f} }}\n'
    stored = json.loads(Path("my out/result.json").read_text())
    assert (stored | found, profile.name in stored["files"]) == (stored, True)
    rows = list(csv.DictReader(Path("my out/points.csv").read_text().splitlines()))
    assert rows[found["recommended"]][f"flags.{CSE}"] == "100000"
    assert "export XLA_FLAGS=" in Path("my out/report.html").read_text()
    assert Path("my out/search.png").is_file()


def test_the_answer_fits_one_screen_and_ends_with_the_flags(screen, compiler):
    outcome = command(screen)
    assert_on_one_screen(outcome.out + outcome.err)
    pasted = outcome.out.partition("To paste\n")[2] + "printenv XLA_FLAGS"
    flags = subprocess.check_output(["sh", "-c", pasted], text=True)
    assert flags == tuned().environment["XLA_FLAGS"] + "\n"


def test_the_summary_ends_with_one_line_to_paste(cli, compiler, monkeypatch, tmp_path):
    monkeypatch.setenv("COLUMNS", "60")
    outcome = command(cli, "--full")
    export, assignment = shlex.split(outcome.out.splitlines()[-1])
    assert (export, assignment) == ("export", f"XLA_FLAGS={tuned().environment['XLA_FLAGS']}")
    assert str(tmp_path / "cache") in assignment
    assert "Compiling 1 of at most 24." in outcome.err
    assert "double buffering" in " ".join(outcome.out.partition("Not searched")[2].split())


@pytest.mark.parametrize("compiles", [1, 2, 3, 4, 5, 8, 13])
def test_it_never_passes_its_budget(compiler, compiles):
    assert tuned(compiles=compiles).compiles == len(compiler.calls) <= compiles


@pytest.mark.parametrize(
    ("saves_ms", "said"),
    [({}, "The defaults are as good as anything"), ({CSE: 2}, "within hlosim's error")],
)
def test_it_says_when_there_is_little_to_gain(cli, compiler, saves_ms, said):
    compiler.saves_ms = saves_ms
    shown = command(cli).out
    assert said in shown
    assert ("export" in shown) == bool(saves_ms)


def test_the_user_s_flags_are_not_searched_and_stay_in_the_line(compiler, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", f"--{COMBINE}=5")
    flags = printed_flags(tuned(flags={CSE: 0}))
    assert (flags[CSE], flags[COMBINE]) == ("0", "5")
    assert {(each[CSE], each[COMBINE]) for each in compiler.calls} == {(0, 5)}


def test_a_step_that_a_pass_replaces_is_not_searched(compiler):
    assert tuned(passes=["combine-collectives"]).skipped["combiners"].startswith("a pass")
    assert not any(COMBINE in each for each in compiler.calls)


def test_a_failure_is_listed_and_costs_only_itself(compiler):
    compiler.refuses = {CSE, OVERLAP_LIMIT, PROFILE}
    found = tuned()
    assert [message[14:-1] for _, message in found.failures] == [CSE, OVERLAP_LIMIT, PROFILE]
    assert list(printed_flags(found)) == [COMBINE]


def test_the_user_s_own_flags_must_compile(compiler):
    compiler.refuses = {"xla_typo"}
    with pytest.raises(HlosimError, match="no such flag: xla_typo"):
        tuned(flags={"xla_typo": 1})
    assert len(compiler.calls) == 1


@pytest.mark.parametrize(
    "limit", [{"hardware.chip.memory": "20 GB"}, {"budget.peak_memory": "20 GB"}]
)
def test_it_stays_within_memory(compiler, limit):
    compiler.needs_gb = {CSE: 30}
    assert set(printed_flags(tuned(settings=limit))) == {COMBINE, PROFILE}


def test_nothing_is_recommended_if_nothing_fits(cli, compiler):
    found = json.loads(command(cli, "--set", "hardware.chip.memory=0.5GB", "--json").out)
    assert (found["recommended"], found["environment"]) == (None, {})
    assert "No point fits" in command(cli, "--set", "hardware.chip.memory=0.5GB").out


def test_the_best_without_the_overlap_limit_is_given_too(cli, compiler):
    compiler.saves_ms = {CSE: 20, OVERLAP_LIMIT: 10}
    found = tuned()
    assert found.points[found.trusted].settings == {"flags": {CSE: 100000}}
    assert set(printed_flags(found)) == {CSE, OVERLAP_LIMIT}
    assert f"export XLA_FLAGS=--{CSE}=100000\n" in command(cli).out


def test_the_overlap_limit_must_beat_the_profile(compiler):
    compiler.saves_ms = {CSE: 20, OVERLAP_LIMIT: 5.3, PROFILE: 5}
    compiler.clash_ms = {(OVERLAP_LIMIT, PROFILE): 7}
    found = tuned()
    assert set(printed_flags(found)) == {CSE, PROFILE}
    assert "artefact: overlap limit 2." in " ".join(found.notes)


def test_a_gain_from_work_that_vanished_is_a_failure(compiler):
    compiler.loses_work = {CSE}
    found = tuned()
    assert CSE not in printed_flags(found)
    assert "not believed" in found.failures[0][1]


def test_a_dead_matmul_may_go_unless_its_work_could_be_hidden(compiler):
    first = tuned(compiles=1).points[0].result
    lighter = replace(first, step_seconds=0.09, compute_seconds=0.08, flops=first.flops * 8 / 9)
    assert objection(lighter, first, True) is None
    guess = Assumption("trip count", "It is taken to be 1.")
    kernel = Uncosted("new_gemm", 1, 0, 1, True, "--cost")
    for blind in ({"assumptions": [*first.assumptions, guess]}, {"uncosted": [kernel]}):
        assert "that a step needs" in objection(replace(lighter, **blind), first, True)
        assert objection(replace(lighter, **blind), replace(first, **blind), True) is None


def test_a_step_cannot_be_shorter_than_its_parts(compiler):
    first = tuned(compiles=1).points[0].result
    assert "its compute" in objection(replace(first, step_seconds=0.05), first, True)
    queued = replace(first, step_seconds=1e-6, compute_seconds=1e-6)
    assert "one stream" in objection(queued, first, True)
    assert objection(queued, first, False) is None


def test_tpu_flags_go_by_sets_in_libtpu_s_variable(compiler):
    compiler.saves_ms = {ASYNC: 15}
    found = tuned("v6e:2x2")
    assert list(found.environment) == ["LIBTPU_INIT_ARGS"]
    assert printed_flags(found).keys() > {ASYNC, "xla_tpu_enable_async_collective_fusion"}
    assert found.labels[found.recommended] == "async gathers"
    assert not any(name.startswith("xla_gpu") for each in compiler.calls for name in each)


def test_the_order_in_which_compiles_finish_changes_nothing(compiler, monkeypatch):
    in_order, run = tuned().to_dict(), workers.Workers.run
    monkeypatch.setattr(workers.Workers, "run", lambda *given: reversed(list(run(*given))))
    assert tuned().to_dict() == in_order


def test_it_resumes(cli, compiler):
    whole = json.loads(command(cli, "--json", "--out", "out").out)
    compiler.calls, compiler.stops_after = [], whole["compiles"] - 1
    assert command(cli, "--out", "out").status == 130
    compiler.calls, compiler.stops_after = [], None
    resumed = json.loads(command(cli, "--json", "--out", "out").out)
    assert resumed | {"notes": whole["notes"]} == whole
    assert len(compiler.calls) == 2  # the last, and the one before it again for its profile


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--compiles", 0], "from 1 to 1,000"),
        (["--compiles", "many"], "from 1 to 1,000"),
        (["--compiler", "estimate"], "needs the real compiler"),
        (["--schedule", "memory"], "compiler's own schedule"),
    ],
)
def test_bad_options_are_refused_before_any_compile(cli, compiler, options, said):
    outcome = command(cli, *options)
    assert (outcome.status, compiler.calls) == (2, [])
    assert said in outcome.err


def test_a_sweep_of_both_compilers_ranks_only_the_real_one(cli, compiler):
    over = ["--over", "compiler=estimate,xla", "--over", f"flags.{COMBINE}=0,1e9"]
    arguments = ["sweep", MODULE, "--hardware", "h100:1x4", "--jobs", 1, *over]
    found = json.loads(cli(*arguments, "--json").out)
    assert found["recommended"] == 3
    assert [each["pareto"] for each in found["points"]] == [False, False, False, True]
    shown = cli(*arguments, "--out", "out").out
    assert "compiler  all_gather_combine_threshold_bytes" in shown
    assert "first point: -10.0% step time" in shown
    assert "\nxla,1000000000," in Path("out/points.csv").read_text()


@pytest.mark.slow
@pytest.mark.gpu_compiler
def test_with_the_real_compiler_on_one_process_or_two(monkeypatch, tmp_path):
    monkeypatch.setenv("HLOSIM_CACHE", str(tmp_path))
    found = tuned(compiles=4, jobs=2)
    assert not found.failures
    assert PROFILE in found.points[-1].settings["flags"]
    assert tuned(compiles=4).to_dict() == found.to_dict()
