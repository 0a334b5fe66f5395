"""What `calibrate` makes of nccl-tests runs: their forms, their line rate, and what is normal."""

import json
from pathlib import Path

import pytest

import hlosim
from support import FAULTS, SAMPLES

REPORT = json.loads((FAULTS / "report_reduce.json").read_text())
HEADER = "collective,size_bytes,seconds,nodes,gpus\n"


def table_of(path, speed, kind="all-gather", hosts=2):
    """Write the timings of H100s that are `speed` times as fast as the preset."""
    rows = (
        f"{kind},{size},{hlosim.collective_seconds(f'h100:{hosts}x8', kind, size) / speed},"
        f"{hosts},{8 * hosts}\n"
        for size in (2**30, 2**31, 2**32)
    )
    path.write_text(HEADER + "".join(rows))
    return path


@pytest.mark.parametrize("form", ["as written", "in place", "cpu_time"])
def test_a_json_report_gives_its_own_bus_bandwidths(tmp_path, form):
    report = json.loads(json.dumps(REPORT).replace('"time"', '"cpu_time"', -(form == "cpu_time")))
    for row in report["results"] if form == "in place" else ():
        row["out_of_place"] = None
    (tmp_path / "out.json").write_text(json.dumps(report, indent=1))
    found = hlosim.calibrate(tmp_path / "out.json").bandwidths
    assert [row.measured_bytes_per_second / 1e9 for row in found] == pytest.approx(
        [row["in_place"]["bus_bw"] for row in REPORT["results"]], rel=1e-3
    )


@pytest.mark.parametrize("text", [json.dumps(REPORT), f"{HEADER}all-reduce,1e9,5e-3,1,8"])
def test_a_markdown_fence_changes_nothing(cli, text):
    Path("clean").write_text(text)
    Path("fenced").write_text(f"```text\n{text}\n```\n")
    assert hlosim.calibrate("fenced").bandwidths == hlosim.calibrate("clean").bandwidths


def test_a_json_report_that_is_cut_off(cli):
    Path("out.json").write_text(json.dumps(REPORT)[:3000])
    assert "cut off" in cli("calibrate", "out.json").err


def test_the_hosts_clock_is_not_taken_for_the_devices():
    largest = hlosim.calibrate(FAULTS / "host_clock_reduce.log").bandwidths[-1]
    last_row = [line for line in (FAULTS / "host_clock_reduce.log").open() if "float" in line][-1]
    assert largest.measured_bytes_per_second / 1e9 == pytest.approx(
        float(last_row.split()[7]), 1e-3
    )


def test_groups_within_hosts_fit_the_interconnect():
    errors = hlosim.calibrate(FAULTS / "group_a_host.log").errors
    assert {kind: found.timings for kind, found in errors.items()} == {"interconnect": 10}


def test_one_rank_alone_is_refused_or_left_out(cli):
    assert "one rank" in cli("calibrate", FAULTS / "rank_zero_twice.log").err
    Path("t.csv").write_text(f"{HEADER}all-reduce,1e9,5e-6,1,1\nall-reduce,1e9,5e-3,1,8\n")
    assert hlosim.calibrate("t.csv").errors["interconnect"].timings == 1


@pytest.mark.parametrize(
    ("speed", "words"), [(0.7, ["slower", "-30.0%"]), (1.04, ["is normal", "+4.0%"])]
)
def test_the_difference_from_the_expected_bandwidth_has_a_sign(cli, speed, words):
    table = table_of(Path("t.csv"), speed, hosts=1)
    printed = cli("calibrate", table, "--out", "mine.yaml").out
    assert all(word in printed for word in words)
    row = json.loads(cli("calibrate", table, "--json").out)["bandwidths"][0]
    seconds = hlosim.collective_seconds("h100:1x8", "all-gather", 2**30)
    assert row["expected_bytes_per_second"] == pytest.approx(2**30 * 7 / 8 / seconds)
    assert row["difference"] == pytest.approx(speed - 1)


@pytest.mark.parametrize(("section", "hosts"), [("network", 16), ("interconnect", 1)])
def test_a_fit_past_the_line_rate_says_that_it_cannot_be(tmp_path, section, hosts):
    fitted = hlosim.calibrate(table_of(tmp_path / "t.csv", 1.8, "all-to-all", hosts))
    assert fitted.figures[f"{section}.bandwidth"] > getattr(fitted.hardware, section).bandwidth
    assert any("WARNING" in note and "line rate" in note for note in fitted.assumptions)


def test_noise_does_not_take_a_nic_past_its_line_rate(tmp_path):
    fitted = hlosim.calibrate(table_of(tmp_path / "t.csv", 1.015, "all-to-all", 16))
    assert "network.bandwidth" not in fitted.figures
    assert fitted.figures["network.efficiency"] <= 1


@pytest.mark.parametrize(
    ("row", "cell"),
    [
        ("all-reduce,1e9,,1,8", "column 3, `seconds`"),
        (",1e9,5e-3,1,8", "column 1, `collective`"),
        ("all-reduce,1e9,5e-3,2,", "column 5, `gpus`"),
        ("all-reduce,1e9", "column 3, `seconds`"),
    ],
)
def test_an_empty_cell_is_named(cli, row, cell):
    Path("t.csv").write_text(f"{HEADER}all-reduce,1e6,3e-5,1,8\n{row}\n")
    outcome = cli("calibrate", "t.csv", "--hardware", SAMPLES / "round-switch.yaml")
    assert (outcome.status, f"line 3: the cell in {cell}, is empty" in outcome.err) == (2, True)


def test_a_row_with_no_timing_is_passed_over(tmp_path):
    text = f"{HEADER.strip()},remark\n,,,,,\nall-reduce,1e9,5e-3,1,8,\n,,,,,second day\n"
    (tmp_path / "t.csv").write_text(text)
    assert hlosim.calibrate(tmp_path / "t.csv").errors["interconnect"].timings == 1
