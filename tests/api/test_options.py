"""Every option means the same as a flag, a keyword, a key of a file and a key of a sweep."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import hlosim
from hlosim.hlo.support.documents import merged, nested
from hlosim.scenarios.running.jobs import Job
from hlosim.scenarios.settings.options import OPTIONS
from support import FAULTS, SAMPLES

GATHERS, SCAN = SAMPLES / "two-gathers.hlo", FAULTS / "scan.hlo"
NO_COUNTS = "x = f32[8] parameter(0)\ny = f32[8] negate(x)"
# For each option: a module, a value that is not the default, and one that is refused.
CASES = {
    "hardware": (GATHERS, "v5e:2x2", "h10"),
    "passes": (GATHERS, ["all-gather-cse:distance_threshold=3"], ["cse"]),
    "compiler": (GATHERS, "estimate", "gcc"),
    "flags": (GATHERS, {"xla_gpu_enable_triton_gemm": False}, {"no flag": 1}),
    "schedule": (GATHERS, "memory", "fast"),
    "max_prefetch": (GATHERS, 0, "many"),
    "compiler_cycles": (GATHERS, False, None),
    "folding": (GATHERS, False, None),
    "fast_forward": (SCAN, False, None),
    "replicas": ("plain.hlo", 2, 10**20),
    "partitions": ("plain.hlo", 2, 0),
    "trip_counts": (SCAN, {"%layers": 3}, {"layers": 10**30}),
    "branches": (FAULTS / "cond_by_index.hlo", {"choice": 0}, {"choice": -1}),
    "costs": (SCAN, {"my_kernel": "2 ms"}, {"my_kernel": "soon"}),
    "profile": (FAULTS / "scan_scheduled.hlo", str(FAULTS / "scan.trace.json"), "/no/trace.json"),
}
SETTINGS = [name for name, option in OPTIONS.items() if option.key]


def flags(option, value):
    if option.form == "switch":
        return [option.flag.split("/")[0 if value else 1]]
    if option.form == "mapping":
        return [f"{option.flag}={name}={entry}" for name, entry in value.items()]
    return [f"{option.flag}={each}" for each in (value if option.form == "list" else [value])]


@pytest.fixture
def ways(cli):
    """Each way to give an option, as a function that simulates once or raises the refusal."""
    Path("plain.hlo").write_text(NO_COUNTS)

    def command(*arguments):
        if (outcome := cli(*arguments)).status:
            raise hlosim.HlosimError(outcome.err.strip().removeprefix("error: "))

    def in_file(verb, source, content):
        Path("s.yaml").write_text(json.dumps(merged({"workload": {"hlo": str(source)}}, content)))
        command(verb, "s.yaml")

    def of(option, source, value):
        return [
            lambda: command("run", source, *flags(option, value)),
            lambda: command("run", source, "--set", f"{option.key}={json.dumps(value)}"),
            lambda: command("sweep", source, "--over", f"{option.name}={json.dumps(value)}"),
            lambda: hlosim.simulate(hlosim.load(source), **{option.name: value}),
            lambda: hlosim.sweep(source, over={option.key: [value]}),
            lambda: in_file("run", source, nested(option.key, value)),
            lambda: in_file("sweep", source, {"sweep": {option.key: [value]}}),
        ]

    return of


@pytest.mark.parametrize("name", SETTINGS)
def test_each_way_gives_the_same_simulation(ways, monkeypatch, name):
    source, value, _ = CASES[name]
    runs, run = [], Job.run

    def recorded(job, module):
        result = run(job, module)
        runs.append((job.options, result.hardware, result.devices, result.step_seconds))
        return result

    monkeypatch.setattr(Job, "run", recorded)
    hlosim.simulate(hlosim.load(source))
    for way in (given := ways(OPTIONS[name], source, value)):
        way()
    default, first, *others = runs
    assert first != default
    assert others == [first] * (len(given) - 1)


@pytest.mark.parametrize("name", [name for name in SETTINGS if OPTIONS[name].form != "switch"])
def test_each_way_refuses_in_the_same_words(ways, name):
    source, _, value = CASES[name]
    messages = set()
    for way in ways(OPTIONS[name], source, value):
        with pytest.raises(hlosim.HlosimError) as refusal:
            way()
        messages.add(str(refusal.value).removeprefix("s.yaml, line 1: "))
    assert len(messages) == 1


def test_the_manual_lists_every_option():
    manual = (Path(__file__).parents[2] / "docs" / "reference" / "usage.md").read_text()
    assert [name for name in OPTIONS if f"| `{name}` |" not in manual] == []


def test_a_keyword_that_is_no_option_is_refused():
    with pytest.raises(TypeError, match="jobs"):
        hlosim.simulate(hlosim.load(GATHERS), jobs=2)


def test_help_waits_for_no_heavy_import():
    code = "import sys, hlosim.cli; print({'pydantic', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (SCAN, ["--trip-count", "layers=1e13"], "1000000000000"),
        (SCAN, ["--trip-count", "layers=1e9", "--no-fast-forward"], "without fast-forward"),
        (SCAN, ["--cost", "my_kernel=1e300"], "outside the limits"),
        (SCAN, ["--trip-count", "layers=NaN"], "finite"),
        (SCAN, ["--cost", 'my_kernel={"flops": 1e300}'], "limit is 1e+24"),
        (SCAN, ["--cost", 'my_kernel={"flops": Infinity}'], "flops"),
        (SCAN, ["--out", "x" * 300], "--out"),
        (SCAN, ["--out", f"new/{'x' * 300}/out"], "--out"),
        ("plan-70b", ["--set", "transformer.layers=1e20"], "`layers` cannot be"),
        ("plan-70b", ["--set", "transformer.layers=10001"], "10000"),
        ("plan-70b", ["--set", "transformer.batch=1e12"], "16777216"),
        ("plan-70b", ["--set", 'transformer.mesh={"dp": 65536, "fsdp": 65536}'], "The limit is"),
        ("plan-70b", ["--set", "plan.tokens=1e300"], "`plan.tokens` cannot be"),
        ("plan-70b", ["--set", "plan.days=Infinity"], "`plan.days` cannot be"),
    ],
)
def test_an_absurd_value_is_refused(cli, source, arguments, message):
    outcome = cli("run", source, *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_a_huge_sweep_is_refused_before_it_is_listed():
    with pytest.raises(hlosim.HlosimError, match="over 100,000 points"):
        hlosim.sweep(GATHERS, over={"max_prefetch": range(10**15)})


def test_the_largest_trip_count_is_counted_exactly():
    points = hlosim.sweep(SCAN, over={"trip_counts.layers": [1, 10**12]})
    one, many = points["all-gather.bytes"].tolist()
    assert many == one * 10**12


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("{fsdp: 4, ep: 8}", [{"fsdp": 4, "ep": 8}]),
        ("{fsdp:4,ep:8},{'tp': 2}, {dp=2}", [{"fsdp": 4, "ep": 8}, {"tp": 2}, {"dp": 2}]),
        ("none,[query,key],['value'],[]", ["none", ["query", "key"], ["value"], []]),
        ("{keep: [query, key], offload: []}", [{"keep": ["query", "key"], "offload": []}]),
        ('{"a": [1, 2]},"x,[y",h100:2x8,1e9', [{"a": [1, 2]}, "x,[y", "h100:2x8", 1e9]),
    ],
)
def test_lists_and_mappings_are_read_as_people_type_them(text, values):
    from hlosim.options import _values

    assert _values(text) == values


TINY = """hardware: h100:1x8
workload:
  transformer: {model: llama3-8b, layers: 1, batch: 8, sequence: 128, mesh: {dp: 8}}
"""


@pytest.mark.parametrize("prefix", ["", "transformer."])
def test_a_mesh_and_a_remat_list_on_the_command_line(cli, prefix):
    Path("s.yaml").write_text(TINY)
    mesh, remat = f"{prefix}mesh={{fsdp: 4, tp: 2}}", f"{prefix}remat=[query,key,value]"
    typed = {
        "transformer.mesh": {"fsdp": 4, "tp": 2},
        "transformer.remat": ["query", "key", "value"],
    }
    expected = hlosim.run("s.yaml", settings=typed).step_seconds
    alone = json.loads(cli("run", "s.yaml", "--set", mesh, "--set", remat, "--json").out)
    over = ["--over", f"{mesh},{{dp: 8}}", "--over", f"{remat},full"]
    points = json.loads(cli("sweep", "s.yaml", *over, "--jobs", 1, "--json").out)["points"]
    assert alone["step_seconds"] == points[0]["step_seconds"] == expected
    assert len({point["step_seconds"] for point in points}) == 4


def test_a_mapping_with_a_key_twice_is_refused(cli):
    outcome = cli("run", "s.yaml", "--set", "mesh={tp: 2, tp: 4}")
    assert (outcome.status, "each KEY once" in outcome.err) == (2, True)
