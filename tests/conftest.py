import io
import sys
from dataclasses import dataclass
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

from hlosim.cli import main
from hlosim.reports.summaries.terminal import MOST_COLUMNS
from hlosim.scenarios.compilers.installed import compiler_version
from hlosim.sim.hardware.files import load_hardware

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("jax") and not find_spec("jax"):
        pytest.skip("needs jaxlib, which `make xla` installs")
    if item.get_closest_marker("gpu_compiler") and not compiler_version(load_hardware("h100")):
        pytest.skip("needs the real GPU compiler: pip install 'hlosim[gpu]'")


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the command line in an empty folder."""
    monkeypatch.chdir(tmp_path)
    # Lines are long, so that a test can look for a phrase. test_screen.py checks the real width.
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr("hlosim.reports.summaries.terminal.MOST_COLUMNS", 200)
    monkeypatch.setattr("hlosim.activity._FIRST_LOG_SECONDS", 3600)  # however busy the machine is

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["hlosim", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as exit_:
            main()
        return Outcome(exit_.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def screen(cli, monkeypatch):
    """Runs the command line as a user sees it, 100 columns wide."""
    monkeypatch.setattr("hlosim.reports.summaries.terminal.MOST_COLUMNS", MOST_COLUMNS)
    return cli
