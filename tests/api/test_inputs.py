"""Input as people bring it: wrapped, re-encoded, typed by hand, of the wrong kind, or too large."""

import gzip
import io
import json
import re
import zipfile
from pathlib import Path

import pytest

import hlosim
from hlosim.hlo.ops.verifier import verify
from hlosim.hlo.support import reading
from hlosim.scenarios.settings.sources import load_scenario
from hlosim.sim.hardware.files import load_hardware
from support import DATA, SAMPLES, text_of

INPUTS = DATA / "inputs"
MODULE = SAMPLES / "two-gathers.hlo"
TEXT = MODULE.read_text()
TINY = "HloModule tiny\n\nENTRY e {\n  x = f32[] parameter(0)\n}\n"


def refusal(cli, *arguments):
    outcome = cli(*arguments)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    return outcome.err


@pytest.mark.parametrize(
    "name",
    [
        *("clean.hlo", "windows.txt", "powershell.txt", "pasted.md", "logged.log"),
        *("notebook_repr.txt", "short_form.hlo", "dump"),
    ],
)
def test_reference_inputs_give_one_result(cli, name):
    found = json.loads(cli("run", INPUTS / name, "--hardware", "h100:1x4", "--json").out)
    gathers = found["collectives"]["all-gather"]
    assert (found["devices"], gathers["count"], gathers["bytes"]) == (4, 2, 2 * 33_554_432)
    assert found["flops"] == 34_359_738_368
    clean = hlosim.simulate(hlosim.load(INPUTS / "clean.hlo"), "h100:1x4").to_dict()
    for key in ("step_seconds", "peak_memory_bytes"):
        assert found[key] == clean[key]
    assert ("Chose module_0012.jit_step" in str(found["assumptions"])) == (name == "dump")


def test_the_old_gather_is_an_indexed_array():
    assert (
        hlosim.indexed_array(hlosim.load(INPUTS / "old_gather.hlo"))
        == "(scalar-indexed-const (constant s32[4,2]) %ids 0->[0])"
    )


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("cut_off.hlo", 4, "line 9: the file ends inside the computation"),
        ("unknown_operand.hlo", 4, "line 8: `hh`.*Did you mean `h`"),
        ("wrong_gather_shape.hlo", 4, "`second` gathers 2 shards of 1,024.*4096"),
        ("deadlock.hlo", 2, "device 0 waits in `lonely` for device 1, which has finished"),
    ],
)
def test_reference_inputs_are_refused(cli, name, size, message):
    assert re.search(message, refusal(cli, "run", INPUTS / name, "--hardware", f"h100:1x{size}"))


def prefixed(prefix, text):
    return "".join(f"{prefix.format(8 + n)}{line}\n" for n, line in enumerate(text.splitlines()))


def torch_graph(text):
    return (
        "[ScheduleSyncTensorsGraph]\nTensorsGraphInfo:\n  mark_step (xla_model.py:9)\n\n"
        f"## BEGIN_GRAPH\n{text}\nGraph Hash: 5f\n\n## END_GRAPH\n\n"
    )


def interrupted(text):
    return text.replace("\n", "\nW0101 10:00:01.5 9 other.cc:3] slow\n", 4)


WRAPPERS = {
    "abseil": lambda text: prefixed("I0101 10:00:{0:02}.5 {0:5} a.cc:1] ", text),
    "interrupted": lambda text: interrupted(prefixed("I0101 10:00:00.5 7 a.cc:1] ", text)),
    "tensorflow": lambda text: prefixed("2025-01-01 10:00:{:02}.1: I xla/a.cc:1] ", text),
    "ranks": lambda text: prefixed("\x1b[36m[rank0]:\x1b[0m ", f"compiling\n{text}done"),
    "one record": lambda text: f"INFO:root:compiled: {text}INFO:root:loss {{'a': 1}}\n",
    "record in a pod": lambda text: prefixed("pod-1 10:{:02} | ", f"INFO:root:got {text}bye"),
    "later output": lambda text: f"{text}CompiledMemoryStats(temp_size_in_bytes=8)\n",
    "markdown": lambda text: f"# Slow\n\n```\npip list\n```\n\n```hlo\n{text}```\nWhy?\n",
    "quoted reply": lambda text: prefixed("> ", f"```\n{text}```") + "\nThanks\n",
    "indented": lambda text: "See:\n\n" + prefixed("    ", text) + "\nThanks\n",
    "pytorch": lambda text: torch_graph(TINY) + torch_graph(text) + torch_graph(TINY),
}
QUOTINGS = {
    "repr": repr,
    "notebook": lambda text: f"Out[3]: {text!r}\n",
    "bytes": lambda text: repr(text.encode()),
    "json": json.dumps,
}
ENCODINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no final newline": lambda text: text.rstrip().encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "no-break spaces": lambda text: text.replace("  ", "\u00a0\u00a0").encode(),
}


@pytest.mark.parametrize("name", WRAPPERS | QUOTINGS)
def test_a_module_is_found_in_its_surroundings(name):
    assert str(hlosim.parse((WRAPPERS | QUOTINGS)[name](TEXT))) == str(hlosim.parse(TEXT))


@pytest.mark.parametrize("name", WRAPPERS)
def test_an_error_names_the_line_of_the_whole_file(name):
    text = WRAPPERS[name](TEXT.replace("tanh(h)", "tanh(hh)"))
    line = text[: text.index("tanh(hh)")].count("\n") + 1
    with pytest.raises(hlosim.HlosimError, match=f"line {line}: `hh`"):
        hlosim.parse(text)


def test_a_fenced_module_needs_no_header():
    bare = TEXT.partition("\n")[2]
    assert str(hlosim.parse(WRAPPERS["markdown"](bare))) == str(hlosim.parse(bare))


def test_a_choice_among_modules_is_told():
    (note,) = hlosim.parse(WRAPPERS["pytorch"](TEXT)).notes
    assert re.search("`two_gathers`.*most work of 3", note)


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_module_survives_saving(tmp_path, name):
    (tmp_path / "m.txt").write_bytes(ENCODINGS[name](TEXT))
    assert str(hlosim.load(tmp_path / "m.txt")) == str(hlosim.parse(TEXT))


def test_gzip_standard_input_and_odd_paths(cli):
    packed, path = gzip.compress(TEXT.encode()), Path("mes données [1]", "étape, 2.gz")
    path.parent.mkdir()
    path.write_bytes(packed)
    outputs = [
        cli("transform", "-", stdin=TEXT.encode()),
        cli("transform", "-", stdin=packed),
        cli("transform", path),
    ]
    assert {each.out.strip() for each in outputs} == {str(hlosim.parse(TEXT)).strip()}


@pytest.mark.parametrize("name", ENCODINGS)
def test_typed_files_survive_saving(tmp_path, name):
    (tmp_path / "ma puce é.yaml").write_bytes(
        ENCODINGS[name](
            "extends: H100\nchip:\n  memory: 80 GiB\n  memory_bandwidth: 1e12\n"
            "network:\n  bandwidth: 400Gb/s\n"
        )
    )
    (tmp_path / "s.yaml").write_bytes(
        ENCODINGS[name](
            f"workload:\n  hlo: {MODULE}\nhardware: ma puce é.yaml\nbudget:\n  peak_memory: 80GB\n"
        )
    )
    scenario = load_scenario(tmp_path / "s.yaml")
    chip, network = scenario.hardware.chip, scenario.hardware.network
    assert (chip.memory, chip.memory_bandwidth, network.bandwidth) == (80 * 2**30, 1e12, 50e9)
    assert scenario.settings.budget.peak_memory == 80e9


def test_a_blank_name_and_a_quoted_number_will_do(tmp_path):
    (tmp_path / "mine.yaml").write_text("format: '1'\nname:\ndescription:\nextends: h100\n")
    assert load_hardware("mine.yaml", tmp_path).name == "mine"


@pytest.mark.parametrize(
    ("typed", "preset", "size"),
    [
        ("H100:2X8", "h100", (2, 8)),
        ("h100: 2 x 8", "h100", (2, 8)),
        ("v5e:4\u00d74", "v5e", (4, 4)),
        ("v5litepod-16", "v5e", (16,)),
    ],
)
def test_hardware_names(typed, preset, size):
    assert (load_hardware(typed).preset, load_hardware(typed).size) == (preset, size)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("hardware: h100\nhardware: v5e", 'line 3: .*duplicate key "hardware". Keep only one'),
        ("budget:\n\tpeak_memory: 1GB", "line 3: found a tab"),
        ("hardware:h100\nschedule: auto", "line 2: .*Write `hardware: h100`"),
        ("---\nhardware: h100", "line 2: a second document"),
        ("```", "line 2: .*Markdown fence"),
        ("name: a\x07", "line 2: found a control character"),
        ("name: " + "[" * 400 + "]" * 400, "nest too deep"),
    ],
    ids=["duplicate", "tab", "colon", "document", "fence", "control", "nesting"],
)
def test_bad_yaml_is_refused_with_its_line(cli, lines, message):
    Path("s.yaml").write_text(f"workload: {{hlo: {MODULE}}}\n{lines}\n")
    assert re.search(message, refusal(cli, "run", "s.yaml"))


def zipped(text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("m.txt", text)
    return buffer.getvalue()


WRONG_FILES = {
    "proto": (b"\n\x8f\x02\n\x05jit_f\x12\x04main\x1a\x80", "damaged or cut off"),
    "text proto": (b'hlo_module {\n  name: "jit_f"\n}\n', "text proto.*after_optimizations"),
    "bytecode": (b"ML\xefR\x0dStableHLO_v1\0", "StableHLO.*as_text"),
    "archive": (zipped(TEXT), "archive. Unpack"),
    "pytorch ir": (torch_graph("IR {\n  %0 = f32[] xla::device_data()\n}").encode(), "FMT=hlo"),
    "prose": (b"Dear all,\nit is slow.\n", "line 1: .*--xla_dump_to"),
    "latin-1": (f"// café\n{TEXT}".encode("latin-1"), "line 1: .*Save it as UTF-8"),
    "cut gzip": (gzip.compress(TEXT.encode())[:99], "cut off"),
    "cut string": (repr(TEXT)[:300].encode(), "line 1: .*cut off"),
    "cut log": (WRAPPERS["abseil"](TEXT[: TEXT.index("  a =")]).encode(), "line 7: .*cut off"),
    "cut paste": (WRAPPERS["markdown"](TEXT[: TEXT.index("  a =")]).encode(), "cut off"),
    "not partitioned": (
        text_of("x = f32[8] parameter(0), sharding={devices=[4]<=[4]}").encode(),
        "not partitioned yet.*after_optimizations.*--xla_dump_to",
    ),
}


@pytest.mark.parametrize("name", WRONG_FILES)
def test_the_wrong_file_is_refused_with_the_cure(cli, name):
    data, message = WRONG_FILES[name]
    Path("given.txt").write_bytes(data)
    assert re.search(f"given.txt.*{message}", refusal(cli, "run", "given.txt"))


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--hardware", "h100:1x2", "runs on 4 devices, but h100:1x2 has 2"),
        ("--hardware", "h100:200000x8", "limit of 1,048,576 devices"),
        ("--pass", "all-gather-cs", "Did you mean `all-gather-cse`"),
        ("--pass", "all-gather-cse:distance=3", "Did you mean `distance_threshold`"),
    ],
)
def test_a_wrong_option_is_refused(cli, option, value, message):
    assert message in refusal(cli, "run", MODULE, option, value)


def test_too_much_text_is_refused(cli, monkeypatch):
    with Path("huge.txt").open("wb") as sparse:
        sparse.truncate(2**30 + 1)
    assert "limit of 1 GiB" in refusal(cli, "run", "huge.txt")
    monkeypatch.setattr(reading, "MAX_TEXT_BYTES", len(TEXT) - 1)
    Path("small.gz").write_bytes(gzip.compress(TEXT.encode()))
    assert "over the limit" in refusal(cli, "run", "small.gz")
    assert "over the limit" in cli("run", "-", stdin=TEXT.encode()).err


def test_too_many_sweep_points_are_refused(cli):
    values = ",".join(map(str, range(1, 321)))
    axes = [f"--over={key}={values}" for key in ("max_prefetch", "unroll.factor")]
    assert "over 100,000 points" in refusal(cli, "sweep", MODULE, *axes)


def nested_calls(depth):
    bodies = ["negate(x)", *(f"call(x), to_apply=c{level}" for level in range(depth))]
    return "HloModule m, is_scheduled=true\n" + "".join(
        f"c{level} {{\n x = f32[4] parameter(0)\n y = f32[4] {body}\n}}\n"
        for level, body in enumerate(bodies)
    )


NESTINGS = {
    "calls": (100, nested_calls),
    "tuples": (100, lambda n: f"x = {'(' * n}f32[]{')' * n} parameter(0)\n y = copy(x)"),
    "operands": (100, lambda n: f"x = f32[] parameter(0)\n y = {'abs(' * (n + 1)}x{')' * (n + 1)}"),
    "brackets": (200, lambda n: f"x = f32[] parameter(0), novel={'{' * n}{'}' * n}"),
}


@pytest.mark.parametrize("name", NESTINGS)
def test_nesting_works_up_to_its_limit(cli, name):
    limit, text = NESTINGS[name]
    for command in ("run", "inspect", "transform"):
        assert cli(command, "-", stdin=text(limit).encode()).status == 0
    Path("deep.hlo").write_text(text(limit + 1))
    assert re.search(rf"line \d+: .*more than {limit} deep", refusal(cli, "run", "deep.hlo"))


@pytest.mark.parametrize("length", [3_000, pytest.param(200_000, marks=pytest.mark.slow)])
def test_a_long_chain_needs_no_recursion(length):
    links = (f"x{n + 1} = f32[8] tanh(x{n})" for n in range(length))
    module = hlosim.parse(text_of("\n".join(["x0 = f32[8] parameter(0)", *links])))
    verify(module := hlosim.transform(module, ["simplify", "all-gather-cse", "dce"]))
    assert str(module).count("tanh(") == length
    assert hlosim.simulate(module, "h100").step_seconds > 0
