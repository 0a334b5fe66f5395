import fnmatch
import subprocess
import sys
import tomllib

from support import ROOT, SAMPLES

SETUP = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def test_every_subpackage_and_data_file_is_listed_for_the_wheel():
    for package, folder in SETUP["package-dir"].items():
        for path in (ROOT / folder).rglob("*"):
            inside = path.relative_to(ROOT / folder)
            if path.suffix == ".py":
                assert ".".join([package, *inside.parts[:-1]]) in SETUP["packages"]
            elif path.is_file() and path.suffix != ".pyc":
                patterns = SETUP["package-data"][package]
                assert any(fnmatch.fnmatch(str(inside), each) for each in patterns), path


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "hlosim", *map(str, arguments)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_commands_import_only_what_they_need():
    assert imported_by("--help").isdisjoint({"numpy", "pydantic"})
    by_run = imported_by("run", SAMPLES / "two-gathers.hlo")
    assert "simpy" in by_run
    assert by_run.isdisjoint({"jax", "pandas", "matplotlib"})
