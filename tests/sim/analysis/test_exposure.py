"""Causes, the critical path and link use, where a 1 MB transfer and a matmul take 1 ms each."""

import json

import pytest

import hlosim
from hlosim.console import show
from hlosim.reports.summaries.memory_tables import memory_tables
from hlosim.reports.summaries.runs import summarise_run
from hlosim.sim.result import Result
from support import corpus, counting_loop, looped, module_of, round_hardware

SCHEDULED = "is_scheduled=true"
MB = "f32[500,500]"
X = f"x = {MB} parameter(0)\n"
WORK = "dot(f32[2000,500] constant({...}), x), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
REDUCE = f"{MB} all-reduce(x), channel_id=1, to_apply=sum"
BRANCHES = f"""busy {{ {X} w = {WORK}\n ROOT t = tuple() }}
  idle {{ {X} ROOT t = tuple() }}"""
LAST_IS_BUSY = """last = pred[] compare(partition-id(), u32[] constant(3)), direction=EQ
  c = () conditional(last, x, x), true_computation=busy, false_computation=idle\n"""


def start(name, pairs, size=MB):
    operand = "x" if size == MB else f"{size} constant({{...}})"
    return f"{name} = ({size}, {size}) collective-permute-start({operand}), channel_id=1, source_target_pairs={pairs}\n"


def done(name, size=MB):
    return f"{name}_done = {size} collective-permute-done({name})\n"


def run(body, before="", hardware=None, devices=4):
    module = module_of(X + body, before, SCHEDULED, partitions=devices)
    return hlosim.simulate(module, hardware or round_hardware("switch", f"1x{devices}"))


def causes(result):
    return [
        (each.name, {cause: round(1e3 * s, 6) for cause, s in each.seconds_by_cause.items()})
        for each in result.exposed
    ]


def legs(result):
    return [
        (g.device, g.name, g.count, round(1e3 * g.seconds, 6)) for g in result.critical_path.legs
    ]


def test_a_plain_collective_is_synchronous_and_names_its_source():
    result = run(f'r = {REDUCE}, metadata={{op_name="psum" source_file="a.py" source_line=7}}')
    (only,) = result.exposed
    assert (only.kind, only.bytes, only.count) == ("all-reduce", 10**6, 1)
    assert (only.cause, only.op_name, only.source) == ("synchronous", "psum", "a.py:7")
    assert (only.seconds, only.exposed_seconds) == pytest.approx((1.5e-3, 1.5e-3))


def test_what_compute_does_not_cover_had_nothing_to_overlap_with():
    big = "f32[1500,500]"
    result = run(f"{start('s', '{{0,1}}', big)} w = {WORK}\n {done('s', big)}", devices=2)
    assert causes(result) == [("s", {"nothing to overlap with": 2})]
    assert legs(result) == [(0, "s", 1, 3)]


def test_a_hidden_transfer_is_neither_listed_nor_on_the_path():
    result = run(f"{start('s', '{{0,1},{1,0}}')} w = {WORK}\n v = {WORK}\n {done('s')}", devices=2)
    assert (result.exposed, legs(result)) == ([], [(0, "w", 1, 2)])


def test_a_transfer_that_would_be_hidden_on_idle_links_blames_the_shared_link():
    both = start("a", "{{0,1}}") + start("b", "{{0,2}}")
    assert causes(run(f"{both} w = {WORK}\n {done('a')}{done('b')}")) == [("a", {"shared link": 1})]


def test_queueing_behind_another_transfer_is_a_shared_link_and_the_path_goes_through_it():
    result = run(start("a", "{{0,1}}") + start("b", "{{0,1}}") + done("b") + done("a"), devices=2)
    assert causes(result) == [("b", {"shared link": 1, "nothing to overlap with": 1})]
    assert legs(result) == [(0, "a", 1, 1), (0, "b", 1, 1)]


@pytest.mark.parametrize("count", [1, 9, 10**6])
def test_the_path_follows_a_late_peer_in_every_iteration(count):
    """Device 3 is late for each all-reduce. The others then work, and so finish last."""
    after = "d = () conditional(last, x, x), true_computation=idle, false_computation=busy"
    body = f"""{X} zero = s32[] constant(0)
      loop = (s32[], {MB}) while(tuple(zero, x)), condition=loop_test, body=loop_body
      last = pred[] compare(partition-id(), u32[] constant(3)), direction=EQ\n {after}
      e = () conditional(last, x, x), true_computation=idle, false_computation=busy"""
    before = BRANCHES + counting_loop(f"{LAST_IS_BUSY} y = {REDUCE}", MB, count)
    module = module_of(body, before, SCHEDULED, partitions=4)
    result = hlosim.simulate(module, round_hardware("switch", "1x4"))
    assert causes(result) == [("y", {"synchronous": 1.5 * count, "late peer": count})]
    assert result.critical_path.compute_seconds == pytest.approx(1e-3 * (count + 2))
    assert result.critical_path.transfer_seconds == pytest.approx(1.5e-3 * count)
    assert legs(result)[0] == (3, "w", count, count)
    assert legs(result)[-1] == (0, "w", 2, 2)


def test_a_peer_that_was_late_before_the_wait_began_is_still_the_cause():
    """Devices 0 to 2 cover the whole transfer with work, but device 3 starts it 1 ms late."""
    body = f"""{LAST_IS_BUSY}{start("s", "{{3,0}}")}
      d = () conditional(last, x, x), true_computation=idle, false_computation=busy\n {done("s")}
      e = () conditional(last, x, x), true_computation=idle, false_computation=busy"""
    result = run(body, BRANCHES)
    assert causes(result) == [("s", {"late peer": 1})]
    assert legs(result) == [(3, "w", 1, 1), (0, "s", 1, 1), (0, "w", 1, 1)]


def test_a_recv_that_outlasts_a_loop_does_not_stop_its_fast_forward():
    pairs = 'channel_id=1, frontend_attributes={_xla_send_recv_source_target_pairs="{{0,1}}"}'
    body = f"""token = token[] after-all()\n r = ({MB}, u32[], token[]) recv(token), {pairs}
      loop = (s32[], {MB}) while(tuple(s32[] constant(0), x)), condition=loop_test, body=loop_body
      s = ({MB}, u32[], token[]) send(x, token), {pairs}
      got = ({MB}, token[]) recv-done(r), channel_id=1\n sent = token[] send-done(s), channel_id=1"""
    path = run(body, counting_loop(f"y = {REDUCE}", MB, 10**9)).critical_path
    assert path.transfer_seconds == pytest.approx(1.5e6 + 1e-3, rel=1e-12)


@pytest.mark.parametrize("count", [1, 10**6])
def test_links_are_busy_for_the_transfers_share_of_the_step(count):
    module = looped(f"w = {WORK}\n y = {REDUCE}", MB, count, header=SCHEDULED, partitions=4)
    links = hlosim.simulate(module, round_hardware("switch", "1x4")).links
    assert [link.utilisation for link in links] == pytest.approx([1.5 / 2.5] * 8)


def test_the_busiest_link_of_a_large_torus_is_among_the_few_that_are_kept():
    result = run(start("s", "{{200,201}}") + done("s"), hardware="v5e:16x16", devices=256)
    busiest, *others = result.links
    assert (len(others), max(link.utilisation for link in others)) == (64 * 4 - 1, 0)
    assert busiest.utilisation > 0.5
    assert sum(abs(a - b) for a, b in zip(busiest.source_at, busiest.target_at, strict=True)) == 1


def test_a_transfer_between_hosts_loads_a_nic_at_each_end():
    hardware = round_hardware("switch", "2x2")
    links = run(start("s", "{{0,2}}") + done("s"), hardware=hardware).links
    used = {(link.kind, link.source, link.target) for link in links if link.utilisation > 0.99}
    assert used == {("nic", "chip 0", "leaf 0"), ("nic", "leaf 1", "chip 2")}  # a leaf each


def test_explanations_survive_storage():
    result = run(f"w = {WORK}\n r = {REDUCE}")
    assert Result.from_dict(json.loads(json.dumps(result.to_dict()))) == result


@pytest.mark.parametrize("path", corpus("gpu/llama_70b_fsdp8_tp8.hlo.gz"))
def test_the_summary_of_a_real_dump_fits_one_screen(path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    result = hlosim.simulate(hlosim.load(path), schedule="memory")  # so that every table is full
    show(summarise_run(result), in_full=False, offers_page=True)
    lines = capsys.readouterr().out.splitlines()
    assert (len(lines) < 24, max(map(len, lines)) <= 80) == (True, True)
    exposed, _, path_table = summarise_run(result, in_full=True).tables[-3:]
    buffers = memory_tables(result.memory)[-1]
    assert [len(table.rows) for table in (exposed, path_table, buffers)] == [20, 40, 30]
