"""Scheduled modules on round-number hardware: a 1 MB transfer and a matmul take 1 ms each."""

import pytest

import hlosim
from support import counting_loop, looped, module_of, overrides, round_hardware, topics

SCHEDULED = "is_scheduled=true"
MB = "f32[500,500]"
X = f"x = {MB} parameter(0)\n"
WORK = "dot(f32[2000,500] constant({...}), x), lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def permute(name, pairs, operand="x"):
    return f"{name} = ({MB}, {MB}) collective-permute-start({operand}), channel_id=1, source_target_pairs={pairs}\n"


def done(name, start):
    return f"{name} = {MB} collective-permute-done({start})\n"


def run(body, before="", devices=4, **options):
    module = module_of(X + body, before, SCHEDULED, partitions=devices)
    return hlosim.simulate(module, round_hardware("switch", f"1x{devices}"), **options)


def milliseconds(result):
    times = (result.step_seconds, result.compute_seconds, result.exposed_communication_seconds)
    return tuple(round(1e3 * each, 6) for each in times)


def test_compute_between_start_and_done_hides_the_transfer():
    start = permute("s", "{{0,1},{1,0}}")
    assert milliseconds(run(f"{start}{done('d', 's')} w = {WORK}")) == (2, 1, 1)
    assert milliseconds(run(f"{start} w = {WORK}\n {done('d', 's')}")) == (1, 1, 0)


def test_is_sync_forbids_overlap():
    start = permute("s", "{{0,1},{1,0}}").strip()
    config = ', backend_config={"collective_backend_config":{"is_sync":true}}'
    assert milliseconds(run(f"{start}{config}\n w = {WORK}\n {done('d', 's')}")) == (2, 1, 1)


def test_two_transfers_on_one_link_each_take_twice_as_long():
    both = permute("a", "{{0,1}}") + permute("b", "{{0,2}}") + done("c", "a") + done("d", "b")
    result = run(both)
    assert result.collectives["collective-permute"].seconds == pytest.approx(2 * 2e-3)
    assert milliseconds(result) == (2, 0, 2)  # the wait, and not the sum of the durations


def test_transfers_on_separate_links_do_not():
    both = permute("a", "{{0,1}}") + permute("b", "{{1,0}}") + done("c", "a") + done("d", "b")
    assert milliseconds(run(both)) == (1, 0, 1)


def test_a_short_transfer_gives_its_share_back():
    small = "f32[250,500]"
    body = f"""{permute("a", "{{0,1}}")}
      b = {small} collective-permute({small} constant({{...}})), channel_id=2, source_target_pairs={{{{0,2}}}}
      {done("c", "a")}"""
    result = run(body)
    assert result.step_seconds == pytest.approx(1.5e-3)
    assert result.collectives["collective-permute"].seconds == pytest.approx(1.5e-3 + 1e-3)


BRANCHES = f"""
  busy {{ x = {MB} parameter(0)\n w = {WORK}\n ROOT t = tuple() }}
  idle {{ x = {MB} parameter(0)\n ROOT t = tuple() }}
  lonely {{ x = {MB} parameter(0)\n alone = {MB} all-reduce(x), channel_id=1, to_apply=sum\n ROOT t = tuple() }}"""
FIRST = "first = pred[] compare(partition-id(), u32[] constant(0)), direction=EQ\n"


def test_a_collective_begins_when_its_last_member_arrives():
    body = f"""{FIRST} c = () conditional(first, x, x), true_computation=busy, false_computation=idle
      r = {MB} all-reduce(x), channel_id=1, to_apply=sum"""
    result = run(body, BRANCHES)
    assert milliseconds(result) == (2.5, 1, 1.5)
    assert sorted((t.devices, round(t.exposed / 1e9, 6)) for t in result.timelines) == [
        (1, 1.5),
        (3, 2.5),
    ]


def test_a_deadlock_says_who_waits_where_for_whom():
    body = (
        f"{FIRST} c = () conditional(first, x, x), true_computation=lonely, false_computation=idle"
    )
    message = "device 0 waits in `alone` for device 1, which has finished"
    with pytest.raises(hlosim.HlosimError, match=message):
        run(body, BRANCHES, devices=2)


@pytest.mark.parametrize(("channels", "is_listed"), [((1, 2), False), ((2, 1), True)])
def test_collectives_that_meet_across_channels_are_listed(channels, is_listed):
    def reduces(name, ids):
        lines = (f"{name}{n} = {MB} all-reduce(x), channel_id={n}, to_apply=sum\n" for n in ids)
        return f"{name} {{ {X} {''.join(lines)} ROOT t = tuple() }}\n"

    body = f"{FIRST} c = () conditional(first, x, x), true_computation=a, false_computation=b"
    result = run(body, reduces("a", (1, 2)) + reduces("b", channels))
    assert result.step_seconds == pytest.approx(3e-3)
    note = "`a1` (channel_id=1) on device 0 is taken to meet `b2` (channel_id=2) on device 1"
    assert [note in each for each in result.assumptions if "channel_id" in each] == [
        True
    ] * is_listed


RING = (
    'channel_id=1, frontend_attributes={_xla_send_recv_source_target_pairs="{{0,1},{1,2},{2,0}}"}'
)
SEND = f"s = ({MB}, u32[], token[]) send(x, token), {RING}\n sent = token[] send-done(s), channel_id=1\n"
RECV = f"r = ({MB}, u32[], token[]) recv(token), {RING}\n got = ({MB}, token[]) recv-done(r), channel_id=1\n"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (RECV + SEND, "device 0 waits in `r` for device 2, which waits in `r` for device 1"),
        (SEND, "device 0 waits in `s` for device 1, which waits in `s` for device 2"),
    ],
)
def test_a_deadlock_of_messages_has_its_own_cure(body, message):
    with pytest.raises(hlosim.HlosimError, match=rf"{message}\. Each send needs a recv"):
        run(f"token = token[] after-all()\n {body}", devices=3)


def test_a_branch_on_data_is_a_listed_guess_that_can_be_overridden():
    body = "p = pred[] parameter(1)\n c = () conditional(p, x, x), true_computation=idle, false_computation=busy"
    guessed, told = run(body, BRANCHES), run(body, BRANCHES, branches={"c": 0})
    assert (milliseconds(guessed)[0], milliseconds(told)[0]) == (1, 0)
    assert ["branch" in topics(r) for r in (guessed, told)] == [True, False]


def test_send_and_recv_meet():
    pairs = 'channel_id=1, frontend_attributes={_xla_send_recv_source_target_pairs="{{0,1}}"}'
    body = f"""token = token[] after-all()
      r = ({MB}, u32[], token[]) recv(token), {pairs}
      s = ({MB}, u32[], token[]) send(x, token), {pairs}
      got = ({MB}, token[]) recv-done(r), channel_id=1
      sent = token[] send-done(s), channel_id=1"""
    assert milliseconds(run(body, devices=2)) == (1, 0, 1)


@pytest.mark.parametrize("count", [0, 1, 7, 10**6])
def test_a_loop_repeats_its_time_its_flops_and_its_collectives(count):
    body = f"w = {WORK}\n y = {MB} all-reduce(x), channel_id=1, to_apply=sum"
    module = looped(body, MB, count, header=SCHEDULED, partitions=4)
    result = hlosim.simulate(module, round_hardware("switch"))
    assert result.step_seconds == pytest.approx(count * 2.5e-3)
    assert result.flops == pytest.approx(count * 1e9, rel=1e-6, abs=1)
    assert [(c.count, c.bytes) for c in result.collectives.values()] == [(count, count * 10**6)][
        :count
    ]


def test_an_unknown_trip_count_is_a_listed_guess_that_can_be_overridden():
    body = f"""i = s32[] parameter(1)
      loop = (s32[], {MB}) while(tuple(i, x)), condition=loop_test, body=loop_body"""
    before = counting_loop(f"w = {WORK}\n y = copy(x)", MB)
    guessed, told = run(body, before), run(body, before, trip_counts={"loop": 5})
    assert (milliseconds(guessed)[0], milliseconds(told)[0]) == (1, 5)
    assert "--trip-count loop=N" in overrides(guessed)
    with pytest.raises(hlosim.HlosimError, match="Did you mean `loop`"):
        run(body, before, trip_counts={"lop": 5})


def test_an_unknown_custom_call_is_listed():
    result = run(f'c = {MB} custom-call(x), custom_call_target="mystery"')
    assert any("`mystery`" in line for line in result.assumptions)


@pytest.mark.parametrize(
    ("megabytes", "fit"), [(800, "fits"), (801, "tight"), (1001, "does not fit")]
)
def test_fit(megabytes, fit):
    module = module_of(f"x = s8[{megabytes * 10**6}] parameter(0)", header=SCHEDULED)
    assert hlosim.simulate(module, round_hardware("switch")).fit == fit


@pytest.mark.parametrize(("topology", "size"), [("torus", "128x128"), ("switch", "2048x8")])
def test_16384_devices_that_behave_alike_are_one_class(topology, size):
    module = module_of(
        f"{X} r = {MB} all-reduce(x), channel_id=1, to_apply=sum", "", SCHEDULED, partitions=16384
    )
    result = hlosim.simulate(module, round_hardware(topology, size))
    assert [timeline.devices for timeline in result.timelines] == [16384]
