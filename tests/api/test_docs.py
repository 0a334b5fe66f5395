"""The manual's examples run and print what it shows, and its links lead somewhere.

A sample module stands for `step.hlo`. A YAML block that starts with `# NAME.yaml` is a file for the
commands on its page; any other is run by itself. `sh` blocks need more than the tests have.

Under a command stands exactly what it prints, or nothing. A line of `...` stands for any lines.
`make docs` rewrites that output. For a new example, put any one line under the command.
"""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from shown_output import refreshed

import hlosim
from hlosim.hlo.passes import PASSES
from support import ROOT, SAMPLES

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
FILE_NAME = re.compile(r"# (\S+\.yaml)\n")
EXAMPLE = re.compile(r"^\$ hlosim ((?:.*\\\n)*.*)\n((?:(?!\$ |```).*\n)*)", re.M)


def page_id(page):
    return page.relative_to(ROOT).with_suffix("").as_posix().removeprefix("docs/")


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def blocks(language):
    return [
        pytest.param(page, block, id=f"{page_id(page)}-{number}")
        for page in PAGES
        for number, block in enumerate(blocks_of(page, language))
        if not FILE_NAME.match(block)
    ]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    """The names that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def links(page):
    """Each link within the project, as a path and an anchor."""
    return [
        ((page.parent / path).resolve() if path else page, anchor)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    ]


@pytest.fixture(autouse=True)
def _sample_files(cli):
    shutil.copy(SAMPLES / "two-gathers.hlo", "step.hlo")


@pytest.mark.parametrize(("page", "block"), blocks("python"))
def test_python(page, block):
    exec(compile(block, page.name, "exec"), names := {})
    assert names["hlosim"] is hlosim


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=page_id
)
def test_commands(screen, page, monkeypatch):
    for variable in ("XLA_FLAGS", "LIBTPU_INIT_ARGS"):
        monkeypatch.delenv(variable, raising=False)
    for text in blocks_of(page, "yaml"):
        if name := FILE_NAME.match(text):
            Path(name[1]).write_text(text)

    def as_printed(example):
        command, shown = example.groups()
        outcome = screen(*shlex.split(command.replace("\\\n", "")))
        assert outcome.status == 0, outcome.err
        lines = refreshed(shown.splitlines(), outcome.out.splitlines()) if shown else []
        return "".join(f"{line}\n" for line in [f"$ hlosim {command}", *lines])

    text = EXAMPLE.sub(as_printed, page.read_text())
    if os.environ.get("HLOSIM_REWRITE_DOCS"):
        page.write_text(text)
    assert page.read_text() == text, "The output has changed. To show the new one: make docs"


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("Title|It takes 10.0 ms.|It fits.|End", None),
        ("...|It takes 10.0 ms.|...|End", None),
        ("...|It takes 10.1 ms.|...", "...|It takes 10.0 ms.|..."),
        ("...|It takes  10.0 ms.|...", "...|It takes 10.0 ms.|..."),
        ("...|It takes ...|...", "...|It takes 10.0 ms.|..."),
        ("Title|It takes 9 ms.|...|The End", "Title|It takes 10.0 ms.|...|End"),
        ("It fits.", "Title|It takes 10.0 ms.|It fits.|End"),
    ],
)
def test_shown_output_is_exact_but_for_its_gaps(shown, expected):
    printed = ["Title", "It takes 10.0 ms.", "It fits.", "End"]
    assert "|".join(refreshed(shown.split("|"), printed)) == (expected or shown)


@pytest.mark.parametrize(("page", "block"), blocks("yaml"))
def test_files(cli, page, block):
    file = f"{page.stem}.yaml"
    Path(file).write_text(block)
    if "workload:" in block:
        outcome = cli("plan" if "\nplan:" in block else "sweep", file)
    else:
        outcome = cli("run", "step.hlo", "--hardware", file)
    assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links(page):
    dead = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert dead == []


def test_the_index_lists_every_page():
    listed = {path for path, _ in links(DOCS / "index.md")}
    assert {page.resolve() for page in DOCS.rglob("*.md") if page.name != "index.md"} <= listed


def test_every_pass_and_option_is_described():
    text = (DOCS / "reference" / "passes.md").read_text()
    for name, each in PASSES.items():
        section = text.split(f"## `{name}`")[1].split("\n## ")[0]
        assert [option for option in each.model_fields if f"`{option}`" not in section] == []
