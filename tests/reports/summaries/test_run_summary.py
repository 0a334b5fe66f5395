import json
import pickle
from dataclasses import replace
from pathlib import Path

import pytest

import hlosim
from hlosim.console import show
from hlosim.hlo.support.assumptions import Assumption
from hlosim.reports.summaries.runs import page_summary, summarise_run
from hlosim.sim.result import Result
from support import BUNDLED, SAMPLES, module_of, text_of

LLAMA = BUNDLED / "llama_1b_fsdp4_tp2.spmd.hlo.gz"
GATHERS = SAMPLES / "two-gathers.hlo"


@pytest.fixture
def screen(capsys, monkeypatch):
    """Prints a result as `hlosim run` does, and checks that it fits 80 x 24 with a prompt."""

    def shown(result):
        monkeypatch.setenv("COLUMNS", "80")
        show(summarise_run(result), in_full=False, offers_page=True)
        lines = capsys.readouterr().out.splitlines()
        assert len(lines) < 24
        assert max(map(len, lines)) <= 80
        return " ".join(" ".join(lines).split())

    return shown


def negation(shape, metadata=""):
    return f"x = {shape} parameter(0)\n ROOT y = {shape} negate(x), metadata={{{metadata}}}"


@pytest.mark.parametrize("hardware", [None, "v5e"])
def test_the_answer_and_the_assumptions_are_on_one_screen(screen, hardware):
    text = screen(hlosim.simulate(hlosim.load(LLAMA), hardware))
    assert (
        text.index("A step takes") < text.index("Hardware utilisation") < text.index("Assumptions")
    )
    for topic in ("kernel order", "cluster shape", "placement" if hardware else "matmul rates"):
        assert topic in text
    assert ("h100 is assumed" in text) == (hardware is None)


def test_assumptions_outrank_the_table_and_those_left_out_are_counted(screen):
    guesses = [f"Guess {number} was made. Override it." for number in range(100)]
    text = screen(replace(hlosim.simulate(hlosim.load(GATHERS)), assumptions=guesses))
    assert "Source" not in text
    assert f"And {100 - text.count('Guess')} more, which --full lists." in text


def test_a_shortened_assumption_keeps_its_override(screen):
    long = Assumption("trip count", "It ran once. Or so.", "Much more. " * 200, "--trip-count w=N")
    text = screen(replace(hlosim.simulate(hlosim.load(GATHERS)), assumptions=[long]))
    assert "It ran once. Or so. Override with --trip-count w=N." in text
    assert "Much more" not in text


def test_assumptions_keep_their_parts_through_workers_and_files():
    result = hlosim.simulate(hlosim.load(GATHERS))
    stored = json.loads(json.dumps(result.to_dict()))
    assert stored["assumptions"] == result.assumptions
    for again in (pickle.loads(pickle.dumps(result)), Result.from_dict(stored)):
        assert list(map(vars, again.assumptions)) == list(map(vars, result.assumptions))
        assert {made.topic: made.override for made in again.assumptions}["hardware"] == "--hardware"
    old = json.loads((SAMPLES / "result-format-1.json").read_text())
    assert Result.from_dict(old).assumptions == old["assumptions"]


def test_a_source_is_never_cut_inside_a_name(cli, screen):
    file = "/a/long/way/down/in/site-packages/flax/linen/normalisation_layers.py"
    body = negation("f32[4096,4096]", f'source_file="{file}" source_line=287')
    text = screen(hlosim.simulate(module_of(body), "h100"))
    assert "normalisation_layers.py:287" in text
    assert "..." not in text
    assert f"{file}:287" in cli("run", "-", "--full", stdin=text_of(body).encode()).out


def test_the_full_summary_has_every_assumption(cli):
    text = " ".join(cli("run", GATHERS, "--full").out.split())
    assumptions = json.loads(cli("run", GATHERS, "--json").out)["assumptions"]
    assert [each for each in assumptions if each.replace("`", "") not in text] == []
    assert all(each in text for each in ("Compute by kind", "Most exposed", "Largest at the peak"))


def test_padding_is_named_with_its_cure(screen):
    module = module_of(negation("f32[65536,3]{1,0:T(8,128)}"), header="is_scheduled=true")
    result = hlosim.simulate(module, "v5e")
    assert result.memory.padding_bytes == 2 * 65536 * 125 * 4
    assert "dimension 1 grows from 3 to 128. Make that a multiple of 128" in screen(result)


@pytest.mark.parametrize("shape", ["f32[3,65536]{1,0:T(1,128)}", "f32[65536,127]{1,0:T(8,128)}"])
def test_little_padding_is_not_mentioned(screen, shape):
    module = module_of(negation(shape), header="is_scheduled=true")
    assert "padding" not in screen(hlosim.simulate(module, "v5e"))


def test_a_diff_s_title_tells_its_sides_apart(cli):
    for folder in ("old", "new"):
        Path(folder).mkdir()
        Path(folder, "step.hlo").write_text(GATHERS.read_text())
    title = cli("diff", "old/step.hlo", "new/step.hlo").out
    assert title.startswith("From A (old/step.hlo) to B (new/step.hlo)")
    title = cli("diff", "old/step.hlo", "old/step.hlo", "--pass", "dce").out
    assert title.startswith("From A (step.hlo) to B (step.hlo with dce)")


def test_a_cause_of_waiting_is_explained_beside_its_name(screen):
    result = hlosim.simulate(hlosim.load(LLAMA), "v5e")
    waiting = replace(result, exposed_seconds_by_cause={"late peer": 0.25})
    assert "another device arrives late (late peer, 250.0 ms)" in screen(waiting)


def test_a_ranked_table_has_its_figure_beside_the_name_where_a_phone_shows_it():
    tables = page_summary(hlosim.simulate(hlosim.load(LLAMA), "v5e")).tables
    beside = {table.headers[0]: table.headers[1] for table in tables}
    names = ("Costliest", "Critical path", "Largest at the peak")
    assert [beside[name] for name in names] == ["Time", "Time", "Bytes"]
