"""The peak of a finished schedule: rules worked by hand, and XLA's own figures."""

import json

import pytest

import hlosim
from hlosim.schedules.memory.assignment import Assignment
from support import DATA, corpus, facts, loaded, looped, module_of

V = "f32[250]"  # 1,000 bytes
X = f"x = {V} parameter(0)\n"
REVERSE = "reverse({}), dimensions={{0}}".format
PROGRAMS = sorted(DATA.glob("programs/*/*.json"))


def kilobytes(body, before="", header=""):
    return round(Assignment(module_of(X + body, before, header)).peak_bytes / 1000, 1)


def on_the_heap(body, before=""):
    """`a` dies in `body`, which makes `b`. The module's result is too small to hold either."""
    ending = "ROOT first = f32[1] slice(b), slice={[0:1]}"
    return kilobytes(f"a = {REVERSE('x')}\n{body}\n{ending}", before) - 1


def fused(body):
    return f"fused {{\n p = {V} parameter(0)\n{body}\n}}"


SUM = "f32[] reduce(p, f32[] constant(0)), dimensions={0}, to_apply=sum"


@pytest.mark.parametrize(
    ("inside", "expected"),
    [
        ("q = negate(p)", 1),
        (f"m = f32[25,10] bitcast(p)\n n = negate(m)\n q = {V} bitcast(n)", 1),
        (f"q = {REVERSE('p')}", 2),
        ("q = copy(p)", 2),
        (f"r = {REVERSE('p')}\n q = add(p, r)", 2),
        (f"s = {SUM}\n all = {V} broadcast(s), dimensions={{}}\n q = divide(p, all)", 2),
    ],
)
def test_a_fusion_overwrites_an_operand_that_it_reads_in_order(inside, expected):
    assert on_the_heap(f"b = {V} fusion(a), kind=kLoop, calls=fused", fused(inside)) == expected


@pytest.mark.parametrize(
    ("outputs", "inside", "expected"),
    [
        (f"{V}, f32[]", f"n = negate(p)\n s = {SUM}\n t = tuple(n, s)", 1),
        (f"{V}, {V}", "n = negate(p)\n m = abs(p)\n t = tuple(n, m)", 2),
    ],
    ids=["beside a reduction", "only one of two"],
)
def test_a_fusion_with_several_outputs(outputs, inside, expected):
    body = f"both = ({outputs}) fusion(a), kind=kInput, calls=fused\n b = get-tuple-element(both), index=0"
    assert on_the_heap(body, fused(inside)) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("b = negate(a)", 1),
        ("n = negate(a)\n b = add(n, a)", 2),
        ("half = f16[250] convert(a)\n b = f32[250] convert(half)", 1.5),
        (f"view = {V} bitcast(a)\n b = negate(view)", 2),
    ],
    ids=["dies there", "is read later", "has another size", "lies behind a bitcast"],
)
def test_only_a_direct_operand_that_dies_is_overwritten(body, expected):
    assert on_the_heap(body) == expected


def test_a_result_is_reserved_while_larger_temporaries_live():
    body = """wide = f32[10,250] broadcast(x), dimensions={1}
      one = f32[1,1] slice(wide), slice={[0:1], [0:1]}
      y = f32[1,1,250] broadcast(one), dimensions={0,1}"""
    assert kilobytes(body) == 12


def test_temporaries_lodge_in_a_result_until_it_is_written():
    chain = f"a = {REVERSE('x')}\n b = {REVERSE('a')}\n c = {REVERSE('b')}"
    assert kilobytes(chain) == 3  # `a` and then `c`, with `b` beside them


def test_a_donated_argument_is_vacant_from_its_last_use():
    body, header = "a = negate(x)\n b = abs(a)\n c = negate(b)", "buffer_donor={ (0, {}) }"
    assert (kilobytes(body), kilobytes(body, header=header)) == (2, 1)


def test_a_loop_s_temporaries_lodge_in_its_state():
    body = f"a = {REVERSE('x')}\n b = {REVERSE('a')}\n c = {REVERSE('b')}\n y = {REVERSE('c')}"
    module = looped(body, V, header="buffer_donor={ (0, {}) }")
    assert Assignment(module).peak_bytes == pytest.approx(2000, abs=32)  # `b` in the state


@pytest.mark.parametrize("space", ["", "{0:S(5)}"])
@pytest.mark.parametrize("opcode", ["fusion", "dynamic-update-slice"])
def test_an_asynchronous_update_is_in_place(opcode, space):
    whole = f"f32[2500]{space}"
    update = f"""update {{
      old = {whole} parameter(0)
      new = {V} parameter(1)
      at = s32[] parameter(2)
      ROOT updated = {whole} dynamic-update-slice(old, new, at)
    }}"""
    calls = ", kind=kLoop, calls=update" if opcode == "fusion" else ""
    body = f"""stack = {whole} custom-call(), custom_call_target="AllocateBuffer"
      at = s32[] constant(0)
      start = (({whole}, {V}, s32[]), {whole}, u32[]) {opcode}-start(stack, x, at){calls}
      ROOT done = {whole} {opcode}-done(start)"""
    result = hlosim.simulate(module_of(X + body, update, "is_scheduled=true"), "h100")
    assert sum(result.memory.peak_bytes_by_space.values()) == pytest.approx(11_000, abs=16)


@pytest.mark.parametrize("path", [*corpus("gpu/*.hlo.gz"), *corpus("tpu/*.hlo.gz")])
def test_peaks_are_xla_s(path):
    if path.name.startswith(("decode_tp8_v6e", "moe_ep8_v5e")):
        pytest.skip("XLA's figure counts VMEM")
    peak = facts(path)["memory"]["peak_memory_in_bytes"]
    assert Assignment(loaded(path)).peak_bytes == pytest.approx(peak, rel=0.001)


@pytest.mark.parametrize("record", PROGRAMS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_small_programs_have_xla_s_peak(record):
    recorded = json.loads(record.read_text())
    xla = {key.partition("_in_bytes")[0]: size for key, size in recorded["memory"].items()}
    module = hlosim.load(record.with_suffix(".finished.hlo.gz"))
    memory = hlosim.simulate(module, recorded["hardware"]).memory
    hbm, host = (memory.peak_bytes_by_space[space] for space in ("hbm", "host"))
    assert sum(memory.peak_bytes_by_kind.values()) == hbm
    if xla["host_temp_size"]:  # XLA's peak is then of the host's heap, so take its allocations
        fixed = xla["argument_size"] + xla["output_size"] - xla["alias_size"]
        assert hbm == pytest.approx(fixed + xla["temp_size"], rel=0.03)
        assert host == xla["host_temp_size"]
    else:
        assert host == xla["host_argument_size"]
        assert hbm + host == pytest.approx(xla["peak_memory"], rel=0.03)
