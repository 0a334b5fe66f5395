"""diff, the PGLE profile and the schemas."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from hlosim.scenarios.settings.schemas import schema
from hlosim.scenarios.settings.sources import BUNDLED
from hlosim.sim.hardware.files import PRESETS
from support import DATA, ROOT, SAMPLES

MODULE = str(SAMPLES / "two-gathers.hlo")
GROUPS = "dimensions={0}, replica_groups={{0,1}}"


def gather(name, rows, is_async=False):
    shapes = f"f32[{rows},256]", f"f32[{2 * rows},256]"
    source = f"{name}.in = {shapes[0]} iota(), iota_dimension=0\n"
    if not is_async:
        return f"{source}{name} = {shapes[1]} all-gather({name}.in), {GROUPS}\n"
    return f"{source}{name}.s = ({', '.join(shapes)}) all-gather-start({name}.in), {GROUPS}\n{name} = {shapes[1]} all-gather-done({name}.s)\n"


def diff(cli, before, after):
    for name, body in (("a.hlo", before), ("b.hlo", after)):
        Path(name).write_text(
            f"HloModule m, is_scheduled=true, replica_count=2\nENTRY e {{\n{body}}}"
        )
    assert cli("diff", "a.hlo", "b.hlo").status == 0
    return json.loads(cli("diff", "a.hlo", "b.hlo", "--json").out)


@pytest.mark.parametrize(
    ("after", "verdicts"),
    [
        (gather("renamed", 8, True), []),
        (gather("g", 8), [["became synchronous"]]),
        (gather("other", 16, True), [["grew"]]),
        (gather("g", 8, True) + gather("h", 4, True), [["appeared"]]),
        (gather("g", 8, True) + gather("h", 8), [["runs more often"]]),
        ("x = f32[8] parameter(0)\n", [["went"]]),
    ],
)
def test_collectives_are_matched_by_structure(cli, after, verdicts):
    assert [
        each["verdicts"] for each in diff(cli, gather("g", 8, True), after)["collectives"]
    ] == verdicts


def test_a_pass_applies_to_the_second(cli):
    found = json.loads(
        cli("diff", MODULE, MODULE, "--pass", "all-gather-cse", "--json", "--out", "out").out
    )
    (change,) = found["collectives"]
    assert (change["before"]["count"], change["after"]["count"], change["after"]["bytes"]) == (
        2,
        1,
        2 * 1024**2,
    )
    assert (
        found["change"]["step_seconds"]
        == found["after"]["step_seconds"] - found["before"]["step_seconds"]
    )
    assert "runs less often" in Path("out/report.html").read_text()


def test_a_pgle_profile_has_the_given_times_and_puts_a_collective_on_its_start(cli):
    diff(cli, gather("g", 8, True), gather("g", 8))
    cli("run", "a.hlo", "--cost", "g.s=12.5us", "--cost", "g.in=3us", "--out", "out")
    costs = re.findall(
        r'^costs \{ name: "(.*)" cost_us: (.*) \}$', Path("out/profile.pbtxt").read_text(), re.M
    )
    assert {name: float(cost) for name, cost in costs} == {"g.in": 3, "g.s": 12.5}
    cli("run", MODULE, "--out", "estimated")
    assert not Path("estimated/profile.pbtxt").exists()


def test_the_schemas_accept_our_files_and_refuse_typos(cli):
    texts = [path.read_text() for folder in (BUNDLED, PRESETS) for path in folder.glob("*.yaml")]
    texts += [
        block
        for page in ROOT.glob("docs/**/*.md")
        for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)
    ]
    checkers = {
        kind: jsonschema.Draft202012Validator(json.loads(cli("schema", kind).out))
        for kind in ("scenario", "hardware")
    }
    checkers["scenario"].check_schema(schema("scenario"))
    for text in texts:
        content = json.loads(json.dumps(YAML(typ="safe").load(text)))
        checkers["scenario" if "workload" in content else "hardware"].validate(content)
    for layers in ([1, 3], {"start": 1}):
        checkers["scenario"].validate({"workload": {"transformer": {"expert_layers": layers}}})
    for wrong in (
        {"workload": {"transformer": {"expert_layers": {"begin": 1}}}},
        {"workload": {"hlo": "a"}, "passes": ["cse"]},
        {"workload": {"transformer": {"layer": 1}}},
        {},
    ):
        assert not checkers["scenario"].is_valid(wrong)
    assert not checkers["hardware"].is_valid({"chip": {"memroy": "1 GiB"}})


@pytest.mark.parametrize(("threshold", "gathers"), [(0, 22), (100000, 11)])
def test_a_tpu_chain_through_a_loop_counts_once(cli, threshold, gathers):
    path = DATA / f"corpus/threshold/chain_fsdp8_v5e.threshold_{threshold}.hlo.gz"
    changes = json.loads(cli("diff", MODULE, str(path), "--json").out)["collectives"]
    assert (
        sum(
            c["after"]["count"]
            for c in changes
            if c["after"] and c["after"]["kind"] == "all-gather"
        )
        == gathers
    )


def test_a_broken_budget_is_in_the_report(cli):
    Path("s.yaml").write_text(f"workload: {{hlo: {MODULE}}}\nbudget: {{step_time: 1 us}}")
    assert cli("run", "s.yaml", "--out", "out").status == 1
    assert all(
        "over the budget" in Path("out", name).read_text()
        for name in ("report.html", "result.json")
    )


def test_a_diff_s_first_line_says_who_finished_the_modules(cli):
    out = " ".join(cli("diff", MODULE, MODULE).out.split())
    assert "(compiler: estimate) Step time" in out
