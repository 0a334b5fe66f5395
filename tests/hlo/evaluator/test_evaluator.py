"""What XLA's CPU backend cannot run, with values worked out by hand."""

import numpy as np
import pytest

import hlosim
from support import looped, module_of

X = "x = f32[] parameter(0)\n"


def on_ids(body, before="", devices=3, **counts):
    """Each device's argument is 10 more than its number."""
    results = hlosim.evaluate(
        module_of(X + body, before, **counts), [[10 + d] for d in range(devices)]
    )
    return [each.tolist() for each in results]


def test_the_arguments_give_the_device_count_where_the_module_does_not():
    assert on_ids("r = f32[] all-reduce(x), to_apply=sum") == [33] * 3
    assert on_ids("r = partition-id()") == on_ids("r = replica-id()") == [0, 1, 2]


def test_broadcast():
    assert on_ids("r = f32[] collective-broadcast(x), replica_groups={{2,0}}") == [12, 0, 12]


def test_a_ring_of_sends_that_receives_first():
    pairs = 'channel_id=1, frontend_attributes={_xla_send_recv_source_target_pairs="{{0,1},{1,2},{2,0}}"}'
    body = f"""t = token[] after-all()
      r = (f32[], u32[], token[]) recv(t), {pairs}
      s = (f32[], u32[], token[]) send(x, t), {pairs}
      got = (f32[], token[]) recv-done(r), channel_id=1
      sent = token[] send-done(s), channel_id=1
      ROOT y = get-tuple-element(got), index=0"""
    assert on_ids(body) == [12, 10, 11]


def test_generic_async_chains_and_copies():
    body = """s = ((f32[]), f32[], u32[]) async-start(x), calls=inner
      u = ((f32[]), f32[], u32[]) async-update(s)
      c = (f32[], f32[], u32[]) copy-start(f32[] async-done(u))
      r = f32[] copy-done(c)"""
    assert (
        on_ids(body, "inner { p = f32[] parameter(0)\n r = f32[] all-reduce(p), to_apply=sum }")
        == [33] * 3
    )


def test_ragged_all_to_all():
    module = module_of(
        """data = f32[3] parameter(0)\n output = f32[3] constant({0,0,0})\n starts = s32[2] parameter(1)
        sizes = s32[2] parameter(2)\n targets = s32[2] parameter(3)
        r = f32[3] ragged-all-to-all(data, output, starts, sizes, targets, sizes), replica_groups={{0,1}}"""
    )
    arguments = [[[1, 2, 2], [0, 1], [1, 2], [0, 0]], [[3, 4, 0], [0, 1], [1, 1], [1, 2]]]
    assert [x.tolist() for x in hlosim.evaluate(module, arguments)] == [[1, 3, 0], [2, 2, 4]]


def test_a_bitcast_reads_through_layouts():
    module = module_of("x = f32[2,3]{0,1} parameter(0)\n r = f32[6] bitcast(x)")
    assert hlosim.evaluate(module, [[np.arange(6).reshape(2, 3)]])[0].tolist() == [0, 3, 1, 4, 2, 5]


def test_a_reduction_takes_its_initial_value_once():
    body = "r = reduce(f32[500] constant({" + "1," * 499 + "1}), x), dimensions={0}, to_apply=sum"
    assert on_ids(body, devices=1) == [510]


def test_results_are_the_caller_s_own():
    given = np.ones(8, np.float32)
    hlosim.evaluate(looped("y = copy(x)"), [[given]])[0][:] = 5
    assert given.sum() == 8


def test_a_deadlock_is_an_error():
    body = """first = compare(replica-id(), u32[] constant(0)), direction=EQ
      r = conditional(first, x, x), true_computation=talks, false_computation=quiet"""
    before = "talks { p = f32[] parameter(0)\n alone = f32[] all-reduce(p), to_apply=sum }\n quiet { p = f32[] parameter(0) }"
    with pytest.raises(
        hlosim.HlosimError, match="device 0 waits in `alone` for device 1, which has finished"
    ):
        on_ids(body, before)


@pytest.mark.parametrize(
    ("body", "arguments", "message"),
    [
        ("r = f32[20] constant({...})", [[1]], "`r` cannot be evaluated: the dump left"),
        ('r = f32[] custom-call(x), custom_call_target="mine"', [[1]], "values of mine"),
        ("r = negate(x)", [[[1, 2]]], r"arguments\[0\]\[0\] does not suit `x`"),
        ("r = negate(x)", [[1, 2]], r"arguments\[0\] must be a list of 1"),
        (
            "r = f32[] all-reduce(x), to_apply=sum, replica_groups={{0,1}}",
            [[1]],
            "runs on 2 device",
        ),
        ("r = f32[2] negate(x)", [[1]], "`r` is written as"),
    ],
)
def test_errors(body, arguments, message):
    with pytest.raises(hlosim.HlosimError, match=message):
        hlosim.evaluate(module_of(X + body), arguments)
