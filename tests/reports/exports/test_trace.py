"""trace.json. On round hardware, a product of two matrices takes 2 ms."""

import pytest

import hlosim
from hlosim.reports.exports.trace import trace_events
from support import DATA, looped, round_hardware

X = "f32[1000,1000]"
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
PLACE = 'metadata={op_name="jit(f)/dot" source_file="model.py" source_line=7}'
PRODUCTS = f"a = {X} dot(x, x), {DOT}, {PLACE}\n y = {X} dot(a, a), {DOT}"
SWAP = f"\n b = {X} collective-permute(x), source_target_pairs={{{{0,1}},{{1,0}}}}"


def slices(result):
    return [each for each in trace_events(result)["traceEvents"] if each["ph"] == "X"]


def loop_slices(body):
    module = looped(body, X, 50, header="is_scheduled=true", replicas=2)
    return slices(hlosim.simulate(module, round_hardware("switch")))


def test_a_loop_that_only_computes_holds_its_first_iteration():
    found = {each["name"]: each for each in loop_slices(PRODUCTS)}
    assert found["loop"]["args"]["iterations"] == 50
    assert found["49 more like the last"]["dur"] == pytest.approx(49 * 4000, rel=1e-3)
    assert found["a"]["dur"] == pytest.approx(2000, rel=1e-3)
    assert found["a"]["args"] == {
        "instruction": "a",
        "kind": "dot",
        "shape": X,
        "bytes": 4_000_000,
        "source": "model.py:7",
        "op_name": "jit(f)/dot",
    }


def test_a_wait_has_its_cause():
    wait = next(each for each in loop_slices(PRODUCTS + SWAP) if each["cat"] == "waiting")
    assert (wait["args"]["cause"], wait["args"]["bytes"]) == ("synchronous", 4_000_000)


@pytest.mark.parametrize("backend", ["gpu", "tpu"])
def test_slices_of_a_track_nest_when_rounded_to_nanoseconds(backend):
    path = min((DATA / "corpus" / backend).glob("*.hlo.gz"))
    open_ends = {}
    for each in slices(hlosim.simulate(hlosim.load(path))):
        start = round(each["ts"] * 1000)
        end, ends = (
            start + round(each["dur"] * 1000),
            open_ends.setdefault((each["pid"], each["tid"]), []),
        )
        while ends and ends[-1] <= start:
            ends.pop()
        assert not ends or end <= ends[-1]
        ends.append(end)
    assert open_ends
