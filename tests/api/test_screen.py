"""Every command's answer fits one screen, whatever the size of its input.

`tune` and `capture` need a compiler, so they are checked beside its stand-ins.
"""

import re
import subprocess
from pathlib import Path

import pytest
from shown_output import assert_on_one_screen

from hlosim.cli import app
from hlosim.reports.summaries.cells import count_cell
from hlosim.reports.summaries.one_screen import on_one_screen
from hlosim.reports.summaries.summary import Summary, Table
from hlosim.reports.summaries.terminal import lines_of
from hlosim.reports.summaries.wrapping import instruction_lines, width_of
from support import FAULTS, SAMPLES

GATHERS = SAMPLES / "two-gathers.hlo"
PLAN = """
workload: {transformer: {model: llama3-8b, layers: 2, sequence: 2048, batch: 8}}
plan: {hardware: [h100, v5e], chips: [1, 2], tokens: 2e12}
"""
TIMINGS = "".join(
    ["collective,ranks,bytes,seconds\n"]
    + [
        f"{kind},{ranks},{2**power},{2e-5 + 2**power / 2e11}\n"
        for kind in ("all-gather", "all-reduce", "reduce-scatter")
        for ranks in (2, 4, 8)
        for power in (12, 22, 30)
    ]
)
COMMANDS = [
    ["run", GATHERS],
    ["run", "threshold-tpu", "--advise", "--compiler=estimate"],
    ["diff", GATHERS, GATHERS, "--pass=all-gather-cse"],
    ["sweep", GATHERS, "--jobs=1", f"--over=max_prefetch={','.join(map(str, range(1, 50)))}"],
    ["plan", "plan.yaml", "--jobs=1"],
    ["reorder", GATHERS, "--hardware=h100"],
    ["validate", FAULTS / "smooth.hlo", FAULTS / "with_op_line.trace.json", "--hardware=h100:1x8"],
    ["inspect", "threshold-tpu"],
    ["calibrate", "timings.csv", "--hardware=h100:1x8", "--out=mine.yaml"],
    ["list"],
]


@pytest.mark.parametrize("arguments", COMMANDS, ids=lambda arguments: arguments[0])
def test_a_command_fits(screen, arguments):
    Path("plan.yaml").write_text(PLAN)
    Path("timings.csv").write_text(TIMINGS)
    outcome = screen(*arguments)
    assert outcome.status == 0, outcome.err
    assert_on_one_screen(outcome.out + outcome.err)
    assert "add --full" in outcome.out


def test_a_piped_calibration_fits_with_its_file(screen):
    Path("timings.csv").write_text(TIMINGS)
    outcome = screen("calibrate", "timings.csv", "--hardware=h100:1x8")
    assert_on_one_screen(outcome.err + outcome.out)
    assert "slower than expected" in outcome.err
    assert "extends: h100" in outcome.out


def test_no_message_leaves_a_plural_to_the_reader():
    root = Path(__file__).parents[2]
    packages = ("api", "hlo", "reports", "scenarios", "schedules", "sim")
    files = [file for package in packages for file in (root / package).rglob("*.py")]
    hedged = re.compile(r'"[^"\n]* [a-z-]+\(s\)')
    assert len(files) > 100
    assert [file.name for file in files if hedged.search(file.read_text())] == []


def test_every_command_with_an_answer_has_the_rest_behind_a_flag(cli):
    names = {command.name or command.callback.__name__ for command in app.registered_commands}
    lacking = {name for name in names if "--full" not in cli(name, "--help").out}
    assert lacking == {"schema", "transform"}  # these print a file


def huge_summary():
    rows = [[f"{'名' * 150}{n}", *map(count_cell, range(n, n + 9)), "x " * 90] for n in range(30)]
    table = Table([f"column{n}" for n in range(11)], rows, highlighted=17, caption="Why. " * 50)
    sentences = [f"Finding {n} is `long`{', and long' * 99}." for n in range(99)]
    return Summary("t" * 999, sentences, [table] * 9, sentences, {"Next": "run " + "--x " * 999})


def test_any_summary_fits_and_keeps_its_first_finding():
    text = "\n".join(line.text for line in on_one_screen(huge_summary(), 100, True))
    assert_on_one_screen(text)
    assert "Finding 0 is long" in text
    assert "--x" not in text  # a part of a command must not be offered


def test_in_full_nothing_is_lost_or_too_wide():
    lines = [line.text for line in lines_of(huge_summary(), 100)]
    assert max(map(width_of, lines)) <= 100
    assert "".join(lines).count("名") == 9 * 30 * 150


def test_a_cut_table_keeps_the_recommended_row_and_counts_the_others():
    table = Table(["Point"], [[f"point {n}"] for n in range(300)], highlighted=177)
    lines = [line.text for line in on_one_screen(Summary("", [], [table]), 100, True)]
    assert "point 177" in lines
    assert f"{sum(line.startswith('point') for line in lines)} of 300 rows." in lines


@pytest.mark.parametrize(
    "words",
    [
        "'" + " ".join(f"--flag_{n}=true" for n in range(30)) + "'",
        f"/{'folder/' * 40}file --out 'it'\"'\"'s here' \"{'a b ' * 40}\" " + "x\\ " * 60 + "y",
    ],
)
def test_a_broken_command_means_the_same_to_the_shell(words):
    command = f"printf '[%s]' {words}"
    lines = instruction_lines(command, 100)
    assert (len(lines) > 1, max(map(len, lines)) <= 100) == (True, True)
    whole, broken = (subprocess.check_output(["sh", "-c", x]) for x in (command, "\n".join(lines)))
    assert broken == whole


def test_a_sentence_in_a_table_keeps_every_word():
    sentence = " ".join(f"word{n}" for n in range(30))
    table = Table(["Gather", "Why"], [["all-gather.1", sentence]])
    text = "\n".join(line.text for line in on_one_screen(Summary("", [], [table]), 100, True))
    assert_on_one_screen(text)
    assert f"all-gather.1 {sentence}" in " ".join(text.split())


@pytest.mark.parametrize("end", ["it.", "(so).", "weights[11].", "`x`."])
def test_a_sentence_among_commands_is_broken_without_backslashes(end):
    lines = instruction_lines("Keep " * 30 + end, 100)
    assert (len(lines), "\\" in "".join(lines)) == (2, False)
