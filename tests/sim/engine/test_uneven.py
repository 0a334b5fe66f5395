"""On round-number hardware, a step of a 1 ms matmul and a collective of 1 MB."""

import json
import math
from pathlib import Path

import pytest

import hlosim
from hlosim.sim.engine.core import Engine
from support import looped, module_of, round_hardware

X = "f32[500,500]"
WORK = (
    "w = dot(f32[2000,500] constant({...}), x), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
)
REDUCE = f"{X} all-reduce(x), to_apply=sum"
FIRST_PAIR = f"{X} collective-permute(x), source_target_pairs={{{{0,1}}}}"


@pytest.fixture
def run(tmp_path):
    def simulate(faults, topology="switch", size="1x4", transfer=REDUCE, devices=4):
        (path := tmp_path / "uneven.yaml").write_text(
            f"extends: {round_hardware(topology)}\nsize: {size}\n{faults}"
        )
        module = module_of(
            f"x = {X} parameter(0)\n {WORK}\n y = {transfer}",
            header="is_scheduled=true",
            replicas=devices,
        )
        return hlosim.simulate(module, path)

    return simulate


@pytest.mark.parametrize(
    ("faults", "options", "name", "step", "cost"),
    [
        ("slow_chips: {2: 0.5}", {}, "device 2", 3.5, 1),
        ("bad_links: [{port: 1, speed: 0.25}]", {}, "the port of device 1", 7, 4.5),
        ("bad_links: [{nic: 0, speed: 0.5}]", {"size": "4x1"}, "the NIC of device 0", 31, 15),
        ("bad_links: [{nic: 0, speed: 0}]", {"size": "2x2"}, "the NIC of device 0", 11, 5),  # its neighbour carries both
        ("bad_links: [{between: [0, 1], speed: 0.5}]", {"topology": "torus", "size": "4x1"}, "the link between devices 0 and 1", 2.5, 0.75),
        ("bad_links: [{between: [0, 1], speed: 0}]", {"topology": "torus", "size": "4x1"}, "the link between devices 0 and 1", 2.5, 0.75),
        ("bad_links: [{between: [0, 1], speed: 0}]\ninterconnect: {hop_latency: 1 ms}", {"topology": "mesh", "size": "2x2", "transfer": FIRST_PAIR}, "the link between devices 0 and 1", 5, 2),
    ],
)  # fmt: skip
def test_the_straggler_and_what_it_costs(run, faults, options, name, step, cost):
    result = run(faults, **options)
    assert result.straggler.name == name
    assert (result.step_seconds, result.straggler.cost_seconds) == pytest.approx(
        (step * 1e-3, cost * 1e-3)
    )


def test_of_several_faults_the_costliest_is_named(run):
    worst = run("slow_chips: {0: 0.8, 3: 0.4}\nbad_links: [{port: 1, speed: 0.6}]").straggler
    assert (worst.name, worst.cost_seconds, worst.all_faults_cost_seconds) == (
        "device 3",
        pytest.approx(1.5e-3),
        pytest.approx(2.5e-3),
    )


def slow_links(kind):
    return f"bad_links: {[{kind: n, 'speed': 0.5} for n in range(9)]}"


def test_links_that_carry_nothing_do_not_hide_a_slow_chip(run):
    in_hosts = f"{REDUCE}, replica_groups=[2,8]<=[16]"
    result = run(
        f"slow_chips: {{3: 0.8}}\n{slow_links('nic')}", size="2x8", transfer=in_hosts, devices=16
    )
    assert (result.straggler.name, result.straggler.cost_seconds) == (
        "device 3",
        pytest.approx(0.25e-3),
    )
    assert not any("were tried" in each for each in result.assumptions)


def test_a_chip_is_tried_among_many_slower_links(run):
    tiny = "f32[] all-reduce(f32[] constant(0)), to_apply=sum"
    result = run(
        f"slow_chips: {{3: 0.8}}\n{slow_links('port')}", size="2x8", transfer=tiny, devices=16
    )
    assert result.straggler.name == "device 3"
    assert any("Of 10 faults" in each and "only 8" in each for each in result.assumptions)


@pytest.mark.parametrize("faults", ["slow_chips: {3: 1.0}", "bad_links: [{nic: 1, speed: 0}]"])
def test_a_fault_that_costs_nothing_is_no_straggler(run, faults):
    assert run(faults).straggler is None


def test_one_fault_takes_one_run_with_it_and_one_without(run, monkeypatch):
    runs, original = [], Engine.run
    monkeypatch.setattr(Engine, "run", lambda *arguments: runs.append(original(*arguments)))
    run("slow_chips: {2: 0.5}")
    assert len(runs) == 2


def test_groups_that_drift_apart_are_fast_forwarded_apart(tmp_path):
    (path := tmp_path / "slow.yaml").write_text(
        f"extends: {round_hardware('switch')}\nslow_chips: {{3: 0.8}}"
    )
    body = f"{WORK}\n y = {REDUCE}, replica_groups=[2,2]<=[4]"
    result = hlosim.simulate(looped(body, X, 10**7, header="is_scheduled=true", replicas=4), path)
    ends = {each.first_device: each.end / 1e12 for each in result.timelines}
    assert ends == pytest.approx({0: 10**7 * 2e-3, 2: 10**7 * 2.25e-3, 3: 10**7 * 2.25e-3})


def test_one_slow_chip_in_a_thousand_makes_two_classes(run):
    result = run("slow_chips: {700: 0.5}", "torus", "32x32", devices=1024)
    assert [(each.first_device, each.devices) for each in result.timelines] == [(700, 1), (0, 1023)]


@pytest.mark.parametrize(
    ("faults", "options", "message"),
    [
        (
            "bad_links: [{port: 1, speed: 0}]",
            {},
            "port of device 1 is dead, and a collective has no way round",
        ),
        (
            "bad_links: [{between: [1, 2], speed: 0}]",
            {"topology": "mesh", "size": "4x1"},
            "no way round",
        ),
        (
            "bad_links: [{between: [0, 2], speed: 0.5}]",
            {"topology": "mesh", "size": "4x1"},
            r"links only to \[1\]",
        ),
        ("bad_links: [{between: [0, 1], speed: 0.5}]", {}, "write `port: DEVICE`"),
        ("bad_links: [{speed: 0.5}]", {}, "line 3: .*give one of"),
        ("bad_links:\n  - {port: 1, sped: 0.5}", {}, "line 4: .*Did you mean `speed`"),
        ("bad_links: [{port: 1, speed: 0.1}, {port: 1, speed: 0.9}]", {}, "port of device 1 twice"),
        (
            "bad_links: [{between: [0, 1], speed: 0.1}, {between: [1, 0], speed: 0.9}]",
            {"topology": "mesh", "size": "4x1"},
            "1 and 0 twice, once as the link between devices 0 and 1",
        ),
        ("slow_chips: {9: 0.5}", {}, "names device 9"),
        ("slow_chips: {1: 2}", {}, "line 3: .*less than or equal to 1"),
    ],
)
def test_bad_faults(run, faults, options, message):
    with pytest.raises(hlosim.HlosimError, match=message):
        run(faults, **options)


def test_jitter_is_seeded_and_a_collective_waits_for_the_slowest(run):
    results = [run(f"jitter: {{sigma: 0.1, seed: {seed}, runs: 400}}") for seed in (1, 1, 2)]
    assert results[0] == results[1] != results[2]
    # The largest of four normals has its median at 0.998 and its 90th percentile at 1.943.
    expected = [1.5e-3 + 1e-3 * math.exp(0.1 * z - 0.1**2 / 2) for z in (0.998, 1.943)]
    found = results[0].step_seconds_percentiles
    assert [found["p50"], found["p90"]] == pytest.approx(expected, 0.01)
    assert results[0].step_seconds == found["p50"]


@pytest.mark.parametrize("count", [100, 100_000])
def test_jitter_averages_out_over_a_loop_that_only_computes(tmp_path, count):
    (path := tmp_path / "noisy.yaml").write_text(
        f"extends: {round_hardware('switch')}\njitter: {{sigma: 0.1, runs: 1000}}"
    )
    module = looped(f"{WORK}\n y = copy(x)", X, count, header="is_scheduled=true")
    found = hlosim.simulate(module, path).step_seconds_percentiles
    # The central limit theorem. A normal's 10th and 90th percentiles are 2.563 deviations apart.
    deviation = 1e-3 * math.sqrt(count * math.expm1(0.1**2))
    assert found["p90"] - found["p10"] == pytest.approx(2.563 * deviation, 0.1)
    assert found["p50"] == pytest.approx(count * 1e-3, abs=0.2 * deviation)


def test_p99_of_few_runs_is_the_slowest_and_says_so(run, monkeypatch):
    ends, original = [], Engine.run

    def recorded(engine, steps):
        original(engine, steps)
        ends.append(max(device.recorder.timeline.end for device in engine.devices) / 1e12)

    monkeypatch.setattr(Engine, "run", recorded)
    result = run("jitter: {sigma: 0.1, runs: 20}")
    assert result.step_seconds_percentiles["p99"] == max(ends)
    assert result.step_seconds_percentiles["p50"] == result.step_seconds == sorted(ends)[9]
    assert any("p99 is only the slowest" in each for each in result.assumptions)


def test_jitter_that_would_take_minutes_is_refused_with_the_runs_that_fit(tmp_path):
    (path := tmp_path / "noisy.yaml").write_text("extends: h100\njitter: {sigma: 0.1}")
    module = looped(f"{WORK}\n y = {REDUCE}", X, 1000, header="is_scheduled=true", replicas=1024)
    with pytest.raises(hlosim.HlosimError, match=r"about 1\d minutes.*`jitter\.runs` to [23],"):
        hlosim.simulate(module, path)


def test_jitter_on_a_very_long_loop_is_refused_at_once(tmp_path):
    (path := tmp_path / "noisy.yaml").write_text("extends: h100\njitter: {sigma: 0.1}")
    with pytest.raises(hlosim.HlosimError, match=r"Lower `jitter\.runs`"):
        hlosim.simulate(looped(f"y = {REDUCE}", X, 10**7, replicas=8), path)


STAGES = "".join(
    f"{name} {{ x = {X} parameter(0)\n {WORK.replace('2000', rows)}\n ROOT same = copy(x) }}\n"
    for name, rows in (("quick", "2000"), ("slow", "6000"))
)


def test_a_pipeline_runs_at_the_pace_of_its_slowest_stage(cli):
    body = f"""c = conditional(s32[] convert(replica-id()), x, x, x), branch_computations={{quick, slow, quick}}
      y = {X} collective-permute(c), source_target_pairs={{{{0,1}},{{1,2}}}}"""
    Path("p.hlo").write_text(
        str(looped(body, X, 10**6, STAGES, header="is_scheduled=true", replicas=3))
    )
    result = json.loads(
        cli("run", "p.hlo", "--hardware", round_hardware("switch"), "--json", "--out", "out").out
    )
    assert result["step_seconds"] == pytest.approx(10**6 * (3e-3 + 1e-3))
    assert Path("out/trace.json").stat().st_size < 50_000
