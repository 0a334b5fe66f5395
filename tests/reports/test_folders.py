"""`--out` replaces and removes only what hlosim wrote, and what nobody has changed since."""

import gzip
import hashlib
import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest

import hlosim
from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.studies.captures import Captured
from support import FAULTS, SAMPLES

MODULE, DUMP = SAMPLES / "two-gathers.hlo", FAULTS / "scan_scheduled.hlo"
PROFILE_FLAG = "xla_gpu_pgle_profile_file_or_directory_path"
RUN_FILES = {"result.json", "report.html", "trace.json", "profile.pbtxt", "roofline.svg"}
TIMINGS = "collective,size_bytes,seconds,gpus\nall-reduce,1e6,3e-5,8\nall-reduce,1e9,5e-3,8\n"


def contents(folder="out"):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def released(kind):
    """Unpack a folder that 0.1.0 wrote as `out`. As in any copy, its files are of one age."""
    with tarfile.open(SAMPLES / "reports-format-1.tar.xz") as archive:
        Path("out").mkdir()
        for member in archive:
            if member.name.startswith(f"{kind}/"):
                Path("out", Path(member.name).name).write_bytes(archive.extractfile(member).read())
    for file in Path("out").iterdir():
        os.utime(file, (1e9, 1e9))


def edit(name, old, new):
    file = Path("out", name)
    before, age = file.read_bytes(), file.stat().st_mtime
    file.write_bytes(before.replace(old, new, 1) if old else before + new)
    os.utime(file, (age, age))
    assert file.read_bytes() != before


def test_the_record_has_the_hash_of_every_other_file(cli):
    cli("run", DUMP, "--out", "out")
    written = contents()
    listed = json.loads(written.pop("result.json"))["files"]
    assert listed == {name: hashlib.sha256(data).hexdigest() for name, data in written.items()}
    assert set(listed) <= RUN_FILES


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["run", MODULE], "trace.json"),
        (["run", MODULE], "result.json"),
        (["sweep", MODULE], "trade-off.png"),
        (["sweep", MODULE], "unfinished.jsonl"),
        (["plan", SAMPLES / "plan-format-1.yaml"], "cost.svg"),
        (["tune", MODULE], "search.png"),
        (["diff", MODULE, MODULE], "report.html"),
        (["validate", DUMP, FAULTS / "scan.trace.json"], "scatter.svg"),
        (["capture", "f.py:step", "--hardware", "h100:8"], "scheduled.hlo.gz"),
        (["calibrate", "t.csv"], "hardware.yaml"),
    ],
)
def test_a_file_of_the_users_is_refused_before_the_work(cli, monkeypatch, arguments, name):
    monkeypatch.setattr("hlosim.cli.working", lambda *_: pytest.fail("the work began"))
    Path("out").mkdir()
    Path("out", name).write_text('{"mine": 1}')
    outcome = cli(*arguments, "--out", "out")
    assert (outcome.status, f"out/{name}" in outcome.err) == (2, True)
    assert contents() == {name: b'{"mine": 1}'}


@pytest.mark.parametrize("name", ["result.json", "report.html", "trace.json"])
def test_an_edited_file_is_not_replaced_from_python_either(cli, name):
    hlosim.report(hlosim.run(MODULE), "out")
    edit(name, b"", b"\n")
    before = contents()
    with pytest.raises(SettingError, match=name):
        hlosim.report(hlosim.run(MODULE, "b200"), "out")
    assert contents() == before


def test_a_copied_folder_is_written_again_and_keeps_what_was_edited(cli):
    cli("run", DUMP, "--out", "first")
    shutil.copytree("first", "out", copy_function=shutil.copy)
    edit("profile.pbtxt", b"cost_us: ", b"cost_us: 1")
    os.utime("out/trace.json", (1e9, 1e9))
    assert cli("diff", MODULE, MODULE, "--out", "out").status == 0
    assert set(contents()) == {"result.json", "report.html", "profile.pbtxt"}


def test_a_link_is_the_users(cli):
    cli("run", MODULE, "--out", "out")
    Path("out/trace.json").rename("kept.json")
    Path("out/trace.json").symlink_to("../kept.json")
    assert cli("run", MODULE, "--out", "out").status == 2


@pytest.mark.parametrize("named", ["out/profile.pbtxt", "out"])
@pytest.mark.parametrize("is_in_environment", [False, True])
def test_a_profile_that_a_flag_names_is_an_input(cli, monkeypatch, named, is_in_environment):
    cli("run", DUMP, "--out", "out")
    profile, flag = contents()["profile.pbtxt"], ["--flag", f"{PROFILE_FLAG}={named}"]
    if is_in_environment:
        monkeypatch.setenv("XLA_FLAGS", f"--{flag[1]}")
        flag = []
    assert "which is an input" in cli("run", DUMP, *flag, "--out", "out").err
    assert cli("diff", MODULE, MODULE, *flag, "--out", "out").status == 0
    assert contents()["profile.pbtxt"] == profile


@pytest.mark.parametrize("exchanged", range(6))
def test_a_write_that_is_stopped_does_not_lock_the_folder(cli, monkeypatch, exchanged):
    hlosim.report(hlosim.run(DUMP), "out")
    left, rename = iter(range(exchanged)), Path.replace

    def stopping(draft, file):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return rename(draft, file)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Path, "replace", stopping)
        hlosim.report(hlosim.run(DUMP, "b200"), "out")
    assert cli("run", DUMP, "--hardware", "a100", "--out", "out").status == 0
    assert set(contents()) == RUN_FILES


def test_a_users_line_among_unfinished_points_stays(cli):
    hlosim.sweep(MODULE, resume="out", jobs=1)
    edit("unfinished.jsonl", b"", b"\nmy note")
    assert cli("sweep", MODULE, "--jobs", 1, "--out", "out").status == 0
    assert contents()["unfinished.jsonl"].split() == [b"my", b"note"]
    assert set(contents()) == {
        "result.json",
        "report.html",
        "points.csv",
        "trade-off.png",
        "trade-off.svg",
        "unfinished.jsonl",
    }


def test_a_hardware_file_is_replaced_until_it_is_edited(cli):
    Path("t.csv").write_text(TIMINGS)
    line = ["calibrate", "t.csv", "--out", "out/my file.yaml", "--hardware"]
    assert "--hardware 'out/my file.yaml'" in cli(*line, "h100").out
    assert cli(*line, "h200").status == 0
    edit("my file.yaml", b"h200", b"b200")
    before = contents()
    assert (cli(*line, "h100").status, contents()) == (2, before)


@pytest.mark.parametrize("is_released", [False, True])
def test_a_capture_replaces_only_an_earlier_one(cli, is_released):
    def captured(text, *names):
        for name in names:
            Path(name).write_bytes(gzip.compress(text, mtime=0))
        scheduled, before_cse = [*map(Path, names), None][:2]
        return Captured(scheduled, before_cse, None, {}, False, [], "f.py:step", "h100:1x8")

    first = captured(b"first", "scheduled.hlo.gz", "before-cse.hlo.gz")
    hlosim.report(first, "out")
    if is_released:
        Path("out/capture.json").write_text(json.dumps(first.to_dict()))
    hlosim.report(captured(b"second", "scheduled.hlo.gz"), "out")
    assert set(contents()) == {"capture.json", "scheduled.hlo.gz"}
    edit("scheduled.hlo.gz", b"", b"mine")
    with pytest.raises(SettingError, match=r"scheduled\.hlo\.gz"):
        hlosim.report(captured(b"third", "scheduled.hlo.gz"), "out")


@pytest.mark.parametrize("kind", ["run", "sweep", "plan", "tune"])
def test_a_folder_of_the_last_release_is_written_again(cli, kind):
    released(kind)
    for name in ("notes.txt", "scatter.png"):
        Path("out", name).write_text("mine")
    assert cli("diff", MODULE, MODULE, "--out", "out").status == 0
    assert set(contents()) == {"result.json", "report.html", "notes.txt", "scatter.png"}


@pytest.mark.parametrize(
    ("kind", "name", "old", "new"),
    [
        ("sweep", "points.csv", b"", b"my,own,row\n"),
        ("sweep", "points.csv", b"19398656", b"19398657"),
        ("sweep", "points.csv", b"4194304", b"4194305"),
        ("sweep", "points.csv", b"fits", b"tight"),
        ("sweep", "points.csv", b"pareto", b"best"),
        ("sweep", "points.csv", b"\n", b"\r\n"),
        ("sweep", "trade-off.svg", b"#ffffff", b"#eeeeee"),
        ("sweep", "trade-off.png", b"Matplotlib", b"Paintbrush"),
        ("run", "trace.json", b'"displayTimeUnit"', b'"mine"'),
        ("run", "roofline.svg", b"scan", b"mine"),
        ("run", "profile.pbtxt", b"17.837", b"50"),
    ],
)
def test_what_was_edited_in_such_a_folder_stays(cli, kind, name, old, new):
    released(kind)
    edit(name, old, new)
    edited = contents()[name]
    assert f"out/{name}" in cli(kind, MODULE, "--out", "out").err
    assert cli("diff", MODULE, MODULE, "--out", "out").status == 0
    assert contents()[name] == edited


@pytest.mark.parametrize("name", ["result.json", "report.html", "trace.json"])
def test_so_does_a_file_that_is_newer_than_the_rest(cli, name):
    released("run")
    os.utime(f"out/{name}", (1e9 + 60, 1e9 + 60))
    assert f"out/{name}" in cli("run", MODULE, "--out", "out").err


def test_a_result_that_the_user_saved_is_no_record(cli):
    Path("out").mkdir()
    Path("out/result.json").write_text(cli("run", MODULE, "--json").out)
    assert cli("run", MODULE, "--out", "out").status == 2
