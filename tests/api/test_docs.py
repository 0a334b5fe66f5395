"""The manual's examples run and print what it shows, and its links lead somewhere.

A sample module stands for `step.hlo`. A YAML block that starts with `# NAME.yaml` is a file for the
commands on its page; any other is run by itself. `sh` blocks need more than the tests have.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import hlosim
from hlosim.hlo.passes import PASSES
from support import ROOT, SAMPLES

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
FILE_NAME = re.compile(r"# (\S+\.yaml)\n")
FIGURE = r"(\d[\d,]*\.\d+|\d+(?:,\d{3})+|\d+(?=%))"
# Figures illustrate, so a small refit of the hardware need not rewrite every example.
FIGURE_TOLERANCE = 0.1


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


def is_printed(shown, output):
    """Whether the output has this text, with any spacing, anything for `...`, and near figures."""
    parts = re.split(FIGURE, " ".join(shown.split()))
    pattern = FIGURE.join(re.escape(words).replace(r"\.\.\.", ".*?") for words in parts[::2])

    def values(figures):
        return [float(figure.replace(",", "")) for figure in figures]

    return any(
        values(found.groups()) == pytest.approx(values(parts[1::2]), rel=FIGURE_TOLERANCE)
        for found in re.finditer(pattern, " ".join(output.split()))
    )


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


@pytest.mark.parametrize(("page", "block"), blocks("console"))
def test_commands(cli, page, block):
    for text in blocks_of(page, "yaml"):
        if name := FILE_NAME.match(text):
            Path(name[1]).write_text(text)
    for example in re.split(r"^\$ hlosim ", block.replace("\\\n", ""), flags=re.M)[1:]:
        command, *shown = example.splitlines()
        outcome = cli(*shlex.split(command))
        assert outcome.status == 0, outcome.err
        assert [line for line in shown if not is_printed(line, outcome.out)] == [], outcome.out


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("takes  10.5 ms (40%)", True),
        ("A step ... on 8 devices", True),
        ("takes 12.0 ms", False),
        ("takes 10.0 us", False),
        ("on 9 devices", False),
    ],
)
def test_an_example_may_differ_from_the_output_only_a_little(shown, expected):
    assert is_printed(shown, "A step takes 10.0 ms\n(41%) on 8 devices.") == expected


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
