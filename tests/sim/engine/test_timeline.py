"""On round hardware, a product of two matrices takes 2 ms."""

import pickle

import pytest

import hlosim
from hlosim.sim.engine.timeline import Runs
from support import DATA, looped, module_of, round_hardware

X = "f32[1000,1000]"
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
PRODUCTS = f"a = {X} dot(x, x), {DOT}\n y = {X} dot(a, a), {DOT}"
SWAP = f"\n b = {X} collective-permute(x), source_target_pairs={{{{0,1}},{{1,0}}}}"
MS = 10**9


def slowest(module):
    return hlosim.simulate(module, round_hardware("switch")).timelines[0]


def loop(body, count):
    return looped(body, X, count, header="is_scheduled=true", replicas=2)


def test_a_loop_that_only_computes_is_one_span_with_its_count():
    module = loop(PRODUCTS, 50)
    span = max(slowest(module).spans, key=lambda each: each.end - each.start)
    assert (span.stream, span.repeats) == ("compute", 50)
    assert span.instruction.instruction_in(module).opcode == "while"


def test_skipped_iterations_are_a_span_of_their_loop_with_their_count():
    spans = slowest(loop(PRODUCTS + SWAP, 1000)).spans
    (skipped,) = [each for each in spans if each.stream == "repeats"]
    followed = sum(each.instruction.name == "a" for each in spans)
    assert (skipped.instruction.name, skipped.repeats + followed) == ("loop", 1000)


@pytest.mark.parametrize("body", [PRODUCTS, PRODUCTS + SWAP], ids=["one kernel", "fast-forwarded"])
def test_runs_count_every_iteration(body):
    runs = slowest(loop(body, 1000)).runs
    (product,) = [each for (_, ref), each in runs.items() if ref.name == "a"]
    assert product == pytest.approx(Runs(1000, 2000 * MS), rel=1e-6)


@pytest.mark.parametrize("backend", ["gpu", "tpu"])
def test_runs_add_up_to_the_compute_time_exactly(backend):
    for path in sorted((DATA / "corpus" / backend).glob("*.hlo.gz"))[:3]:
        timeline = hlosim.simulate(hlosim.load(path)).timelines[0]
        streams = ("compute", "idle", "copy waits")
        own = [runs for (stream, _), runs in timeline.runs.items() if stream in streams]
        assert sum(each.picoseconds for each in own) == timeline.compute > 0


def test_a_result_is_pickled_without_the_graph():
    chain = "".join(f"v{n + 1} = f32[8] negate(v{n})\n" for n in range(3000))
    module = module_of(f"v0 = f32[8] parameter(0)\n{chain}", header="is_scheduled=true")
    result = hlosim.simulate(module, "h100")
    stored = pickle.dumps(result)
    assert pickle.loads(stored).timelines[0].spans == result.timelines[0].spans != []
    assert b"hlosim.hlo.ir" not in stored
