"""Real processes and a real Dask cluster, on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

import hlosim
from hlosim.scenarios.running.jobs import Failure, Job
from hlosim.scenarios.running.workers import Workers
from hlosim.scenarios.workloads.programs import SharedProgram
from hlosim.sim.simulation import Options
from support import BUNDLED, SAMPLES

MODULE = BUNDLED / "regather_partitions16.hlo.gz"
SMALL = SAMPLES / "two-gathers.hlo"


class Fatal:
    """Ends the process that unpickles it."""

    def __reduce__(self):
        return os._exit, (9,)


def test_a_process_that_dies_costs_only_its_point():
    shared, job = SharedProgram(hlosim.load(SMALL)), Job((), None, Options())
    tasks = [(shared, each) for each in (job, replace(job, options=Fatal()), job, job, job)]
    outcomes = dict(Workers(jobs=2).run(tasks))
    assert [isinstance(outcomes[n], Failure) for n in range(5)] == [
        False,
        True,
        False,
        False,
        False,
    ]
    assert "worker died" in outcomes[1].message


def test_the_rounds_of_a_search_share_a_process_that_ends_with_it():
    class Located(Job):
        def run(self, module):
            raise hlosim.HlosimError(os.getpid())

    tasks = [(SharedProgram(hlosim.load(SMALL)), Located((), None, Options()))]
    with (workers := Workers(jobs=2)).kept():
        first, second = (int(dict(workers.run(tasks))[0].message) for _ in range(2))
    assert first == second != os.getpid()
    with pytest.raises(ProcessLookupError):
        os.kill(first, 0)


def test_a_point_that_fails_costs_only_itself(cli):
    outcome = cli("sweep", SMALL, "--over", "hardware=h100,h100:1x2,v5e", "--json", "--out", "out")
    printed = json.loads(outcome.out)
    assert (outcome.status, len(printed["points"])) == (0, 2)
    assert [(f["settings"], "runs on 4 devices" in f["error"]) for f in printed["failures"]] == [
        ({"hardware": "h100:1x2"}, True)
    ]
    assert "Failed: hardware=h100:1x2" in Path("out/report.html").read_text()
    assert cli("sweep", SMALL, "--hardware", "h100:1x2").status == 2


def test_a_script_needs_no_main_guard(tmp_path):
    (script := tmp_path / "mine.py").write_text(
        f"import hlosim\nprint(len(hlosim.sweep({str(SMALL)!r}, jobs=2)))"
    )
    assert subprocess.run([sys.executable, script], capture_output=True, text=True).stdout == "2\n"


def journal_lines(folder):
    path = folder / "unfinished.jsonl"
    return len(path.read_text().strip().splitlines()) if path.exists() else 0


def started(folder, *options):
    """A sweep of 75 points, once it has finished two."""
    command = [
        sys.executable,
        "-m",
        "hlosim",
        "sweep",
        MODULE,
        "--over",
        "all-gather-cse.distance_threshold=auto",
    ]
    command += ["--over", "hardware=v5e,v6e,h100", "--json", "--out", folder, *options]
    # A background job ignores Ctrl-C, and its children would inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, previous)
    while journal_lines(folder) < 2 and process.poll() is None:
        time.sleep(0.02)
    return process


@pytest.fixture(scope="module")
def expected():
    over = {"hardware": ["v5e", "v6e", "h100"], "all-gather-cse.distance_threshold": "auto"}
    return hlosim.sweep(MODULE, over=over, jobs=1)["step_seconds"].tolist()


def test_an_interrupted_sweep_resumes(tmp_path, expected):
    process = started(tmp_path, "--jobs", "2")
    process.send_signal(signal.SIGINT)
    assert "same command will resume" in process.communicate()[1]
    finished = journal_lines(tmp_path)
    with (tmp_path / "unfinished.jsonl").open("a") as file:
        file.write('\n{"format": 1, "key": "cut of')
    printed = json.loads(started(tmp_path).communicate()[0])
    assert f"Resumed: {finished} point" in printed["notes"][0]
    assert [point["step_seconds"] for point in printed["points"]] == expected
    assert journal_lines(tmp_path) == 0


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_their_parent(tmp_path, ending):
    psutil = pytest.importorskip("psutil", reason="comes with the extra `dask`")
    process = started(tmp_path, "--jobs", "2")
    children = psutil.Process(process.pid).children(recursive=True)
    try:
        process.send_signal(ending)
        # The workers inherit these pipes, so this returns only once they have all gone.
        process.communicate(timeout=60)
    finally:
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
    assert (process.returncode, len(children) >= 2) == (-ending, True)


def test_only_equal_work_is_resumed(tmp_path):
    first = hlosim.sweep(SMALL, hardware="h100", resume=tmp_path)
    again = hlosim.sweep(SMALL, hardware="h100", resume=tmp_path)
    assert (again.equals(first), len(again.attrs["notes"])) == (True, 1)
    changed = hlosim.parse(SMALL.read_text().replace("tanh", "negate"))
    for source, options in (
        (changed, {"hardware": "h100"}),
        (SMALL, {"hardware": "b200"}),
        (SMALL, {"hardware": "h100", "schedule": "memory"}),
    ):
        assert hlosim.sweep(source, resume=tmp_path, **options).attrs["notes"] == []


def test_a_finished_sweep_removes_only_its_own_points(cli, tmp_path):
    out = tmp_path / "out"
    hlosim.sweep(SMALL, hardware="h100", resume=out)
    before = (out / "unfinished.jsonl").read_bytes()
    assert cli("sweep", SMALL, "--hardware", "b200", "--out", out).status == 0
    assert (out / "unfinished.jsonl").read_bytes() == before
    printed = json.loads(cli("sweep", SMALL, "--hardware", "h100", "--json", "--out", out).out)
    assert "Resumed: 2 point" in printed["notes"][0]
    assert [path for path in out.iterdir() if "unfinished" in path.name] == []


def test_dask_finishes_a_sweep_although_a_worker_is_killed(tmp_path, dask_cluster, expected):
    from distributed import Client

    address, (_, *workers) = dask_cluster
    with Client(address) as client:
        client.wait_for_workers(2, timeout=60)
    process = started(tmp_path, "--dask", address)
    workers[0].kill()
    assert process.poll() is None
    printed = json.loads(process.communicate()[0])
    assert ([point["step_seconds"] for point in printed["points"]], printed["failures"]) == (
        expected,
        [],
    )


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.slow
def test_a_lost_scheduler_is_an_error_and_the_sweep_resumes(
    tmp_path, dask_cluster, expected, ending
):
    address, (scheduler, *_) = dask_cluster
    process = started(tmp_path, "--dask", address)
    scheduler.send_signal(ending)
    out, err = process.communicate()
    assert (process.returncode, out) == (2, ""), err
    assert f"scheduler at {address} was lost" in err and "running again resumes" in err
    assert "Traceback" not in err and "worker died" not in err, err
    finished = journal_lines(tmp_path)
    printed = json.loads(started(tmp_path).communicate()[0])
    assert f"Resumed: {finished} point" in printed["notes"][0]
    assert [point["step_seconds"] for point in printed["points"]] == expected


def test_jobs_limits_the_points_in_flight_on_dask(dask_cluster):
    class Counted(Job):
        """Fails with the number of points that the scheduler has yet to finish."""

        def run(self, module):
            from distributed import get_client

            def unfinished(dask_scheduler):
                return sum(
                    task.prefix.name == "run_point" and task.state not in ("memory", "released")
                    for task in dask_scheduler.tasks.values()
                )

            raise hlosim.HlosimError(get_client().run_on_scheduler(unfinished))

    tasks = [(SharedProgram(hlosim.load(SMALL)), Counted((), None, Options()))] * 6
    outcomes = dict(Workers(jobs=1, dask=dask_cluster[0]).run(tasks))
    assert list(outcomes.values()) == [Failure("1")] * 6


@pytest.mark.parametrize(
    "dask_cluster", [{"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}], indirect=True
)
def test_without_retries_a_fatal_point_costs_one_dask_worker(dask_cluster):
    class Deadly(Job):
        def run(self, module):
            os._exit(9)

    shared, job = SharedProgram(hlosim.load(SMALL)), Job((), None, Options())
    tasks = [(shared, each) for each in (job, Deadly((), None, Options()), job)]
    outcomes = dict(Workers(jobs=1, dask=dask_cluster[0]).run(tasks))
    assert [isinstance(outcomes[n], Failure) for n in range(3)] == [False, True, False]
    assert "worker died" in outcomes[1].message
