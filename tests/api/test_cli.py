import csv
import json
from pathlib import Path

import pytest

import hlosim
from hlosim.scenarios.settings.sources import bundled_names
from support import SAMPLES

MODULE = SAMPLES / "two-gathers.hlo"


def test_run_prints_what_the_api_returns(cli):
    printed = json.loads(cli("run", MODULE, "--hardware", "h100:1x4", "--json").out)
    assert printed == hlosim.simulate(hlosim.load(MODULE), "h100:1x4").to_dict()
    gathers = printed["collectives"]["all-gather"]
    assert (printed["devices"], gathers["count"], gathers["bytes"]) == (4, 1, 2 * 2 * 1024**2)
    assert printed["flops"] == 2 * 2048 * 1024 * (1024 + 2048 + 2048 + 1024)


def test_run_writes_its_files(cli):
    outcome = cli("run", MODULE, "--out", "out")
    assert "A step takes" in outcome.out
    assert "h100 is assumed" in outcome.out
    result = json.loads(Path("out/result.json").read_text())
    events = json.loads(Path("out/trace.json").read_text())["traceEvents"]
    end = max(event["ts"] + event["dur"] for event in events if event["ph"] == "X")
    assert end == pytest.approx(result["step_seconds"] * 1e6)
    assert "A step takes" in Path("out/report.html").read_text()


def test_sweeping_a_bare_module_sweeps_the_threshold(cli):
    printed = json.loads(cli("sweep", MODULE, "--json", "--out", "out").out)
    assert [point["settings"] for point in printed["points"]] == [
        {"all-gather-cse.distance_threshold": threshold} for threshold in (0, 3)
    ]
    assert printed["points"][printed["recommended"]]["pareto"]
    assert Path("out/trade-off.png").read_bytes().startswith(b"\x89PNG")
    assert "HBM limit" in Path("out/trade-off.svg").read_text()
    assert len(Path("out/points.csv").read_text().splitlines()) == 3


def test_transform_pipes_into_inspect(cli):
    merged = cli("transform", MODULE, "--pass", "all-gather-cse:distance_threshold=3").out
    found = json.loads(cli("inspect", "-", "--json", stdin=merged.encode()).out)
    assert (found["stage"], found["partitions"], found["instructions"]) == ("partitioned", 4, 8)
    assert found["collectives"] == {"all-gather": 1}


def test_list(cli):
    listed = cli("list", "--full").out
    assert all(word in listed for word in ("threshold-tpu", "v5e", "distance_threshold (100)"))


@pytest.mark.parametrize(
    "name", [n for n in bundled_names() if not n.startswith(("plan-", "reorder-"))]
)
def test_each_bundled_scenario_shows_a_difference(cli, name):
    points = json.loads(cli("sweep", name, "--json").out)["points"]
    times = [point["step_seconds"] for point in points]
    assert min(times) < 0.9 * max(times)


@pytest.mark.parametrize(("limit", "status"), [("1 GB", 0), ("1 MB", 1)])
def test_a_budget_sets_the_status(cli, limit, status):
    Path("s.yaml").write_text(f"workload: {{hlo: {MODULE}}}\nbudget: {{peak_memory: {limit}}}")
    assert (cli("run", "s.yaml").status, cli("sweep", "s.yaml").status) == (status, status)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "missing.hlo"], "no file missing.hlo"),
        (["run", "treshold-tpu"], "Did you mean `threshold-tpu`"),
        (["run", MODULE, "--hardware", "h100:1x2"], "runs on 4 devices"),
        (["run", MODULE, "--pass", "cse"], "not a pass"),
        (["run", MODULE, "--pass", "all-gather-cse:distance_threshold=far"], "whole number"),
        (["run", MODULE, "--schedule", "fast"], "cannot be `fast`"),
        (["run", MODULE, "--out", MODULE], "cannot write"),
        (["sweep", MODULE, "--over", "hardware"], "KEY=VALUE"),
    ],
)
def test_bad_input_is_one_message_and_status_2(cli, arguments, message):
    outcome = cli(*arguments, "--json")
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_a_user_s_text_stays_text(cli):
    Path("s.yaml").write_text(
        f'name: "<script>[red]$x^$\\e[2J"\nworkload: {{hlo: {MODULE}}}\nhardware: h100\n'
        'sweep: {hardware.name: ["=1+1"]}'
    )
    assert "<script>[red]$x^$\\x1b[2J" in cli("sweep", "s.yaml", "--out", "out").out
    assert "<script>[red]" not in Path("out/report.html").read_text()
    (row,) = csv.DictReader(Path("out/points.csv").read_text().splitlines())
    assert row["hardware.name"] == "'=1+1"


def test_a_pass_that_finds_nothing_says_so(cli):
    assert "found nothing" in cli("run", MODULE, "--pass", "dus-to-all-gather").out
