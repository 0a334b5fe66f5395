"""The examples in the README and the docs run, with a sample module as `step.hlo`."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import hlosim
from hlosim.hlo.passes import PASSES
from support import ROOT, SAMPLES

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(language):
    return [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, block in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


@pytest.fixture(autouse=True)
def _sample_files(cli):
    shutil.copy(SAMPLES / "two-gathers.hlo", "step.hlo")


@pytest.mark.parametrize("block", blocks("python"))
def test_python(block):
    exec(block, names := {})
    assert names["hlosim"] is hlosim


@pytest.mark.parametrize("block", blocks("console"))
def test_commands(cli, block):
    for line in re.findall(r"^\$ hlosim (.*)", block, re.M):
        outcome = cli(*shlex.split(line))
        assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("block", blocks("yaml"))
def test_files(cli, block):
    Path("example.yaml").write_text(block)
    is_scenario = "workload:" in block
    arguments = (
        ["plan" if "\nplan:" in block else "sweep"]
        if is_scenario
        else ["run", "step.hlo", "--hardware"]
    )
    outcome = cli(*arguments, "example.yaml")
    assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_pass_and_option_is_described():
    text = (ROOT / "docs" / "reference" / "passes.md").read_text()
    for name, each in PASSES.items():
        section = text.split(f"## `{name}`")[1].split("\n## ")[0]
        assert [option for option in each.model_fields if f"`{option}`" not in section] == []
