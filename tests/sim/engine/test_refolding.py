"""On round hardware, a permute of 1 MB takes 1 ms, and a product and an all-reduce take 1.75 ms."""

import pytest

import hlosim
from hlosim.sim.engine.rendezvous import TransferMatcher
from support import counting_loop, loaded, module_of, round_hardware

X = "f32[500,500]"
DOT = "dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
MS = 10**9


@pytest.fixture
def transfers(monkeypatch):
    """The names of the transfers that classes of devices have joined."""
    names, join = [], TransferMatcher.join

    def noted(matcher, request, device_class):
        names.append(request.step.name)
        join(matcher, request, device_class)

    monkeypatch.setattr(TransferMatcher, "join", noted)
    return names


def resharded_loop(between):
    """Devices 0 and 1 swap before and after a loop of 100 iterations, and 2 and 3 do not."""
    swap = f"{X} collective-permute(x), source_target_pairs={{{{0,1}},{{1,0}}}}"
    entry = f"""x = {X} parameter(0)\n first = {swap}\n {between}\n w = {DOT}
      loop = while(tuple(s32[] constant(0), x)), condition=loop_test, body=loop_body
      last = {swap}"""
    loop = counting_loop(f"d = {DOT}\n y = {X} all-reduce(d), to_apply=sum", X, 100)
    module = module_of(entry, loop, "is_scheduled=true", replicas=4)
    return hlosim.simulate(module, round_hardware("switch"))


def test_a_loop_between_irregular_permutes_is_run_for_one_class(transfers):
    result = resharded_loop(f"level = {X} all-reduce(x), to_apply=sum")
    ends = {each.first_device: each.end / MS for each in result.timelines}
    assert ends == pytest.approx({0: 1 + 1.5 + 0.25 + 175 + 1, 2: 1 + 1.5 + 0.25 + 175}, rel=1e-6)
    assert [transfers.count(name) for name in ("first", "level", "y", "last")] == [2, 2, 2, 2]
    (leg,) = [each for each in result.critical_path.legs if each.name == "y"]
    assert (leg.device, leg.count, leg.seconds) == (0, 100, pytest.approx(0.15))
    # A swap and 101 all-reduces and another swap leave device 0, of 1 MB and 1.5 MB each.
    assert result.links[0].utilisation == pytest.approx((2 + 101 * 1.5) / ends[0], rel=1e-6)


@pytest.mark.parametrize("between", ["", f"level = {X} all-reduce(x), to_apply=sum"])
def test_every_class_has_the_spans_of_a_shared_loop_at_their_times(between):
    for timeline in resharded_loop(between).timelines:
        (skipped,) = [each for each in timeline.spans if each.stream == "repeats"]
        period, spans = skipped.period, timeline.spans
        assert (period.end, period.end - period.start) == pytest.approx((skipped.start, 1.75 * MS))
        assert period.spans == spans[spans.index(skipped) - 3 : spans.index(skipped)]
        assert timeline.skipped == skipped.end - skipped.start
        in_turn = [each for each in spans if each.stream != "communication"]
        assert [each.start for each in in_turn] == [0, *(each.end for each in in_turn[:-1])]
        assert in_turn[-1].end == timeline.end


def test_the_layers_of_a_resharded_dump_are_run_for_one_class(transfers):
    result = hlosim.simulate(loaded("corpus/gpu/llama_405b_dp4_fsdp32_tp8.hlo.gz"))
    assert transfers.count("collective-permute-start") == len(result.timelines) > 100
    assert transfers.count("reduce-scatter-start") <= 3  # of 126 iterations


@pytest.mark.parametrize(
    "pairs", ["{0,1},{1,0},{2,3},{3,2},{4,5},{5,4}", "{0,1},{1,0},{4,5},{5,4},{6,7},{7,6}"]
)
def test_links_carry_the_same_bytes_when_sets_of_devices_fast_forward_apart(pairs):
    summed = "replica_groups={{0,1,2,3},{4,5,6,7}}, to_apply=sum"
    body = f"""p = {X} collective-permute(x), source_target_pairs={{{pairs}}}
      a = {X} all-reduce(p), {summed}\n b = negate(a)\n c = {X} all-reduce(b), {summed}
      d = negate(c)\n y = {X} all-reduce(d), {summed}"""
    entry = f"""x = {X} parameter(0)
      loop = while(tuple(s32[] constant(0), x)), condition=loop_test, body=loop_body"""
    module = module_of(entry, counting_loop(body, X, 100), "is_scheduled=true", replicas=8)

    def shares(**shortcuts):
        links = hlosim.simulate(module, "h100:1x8", **shortcuts).links
        return {(each.source, each.target): each.utilisation for each in links}

    assert shares() == pytest.approx(shares(folding=False, fast_forward=False))
