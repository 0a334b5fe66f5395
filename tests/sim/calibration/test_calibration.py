"""Timings are made up from closed forms, and the fit must find the figures behind them."""

import gzip
import json
from pathlib import Path

import pytest

import hlosim
import xla
from hlosim.sim.hardware.files import load_hardware
from support import looped, module_of, round_hardware

SIZES = [2**power for power in range(20, 31)]
SWITCH = round_hardware("switch")


def nccl_output(seconds, hosts=1, per_host=8, test="all_gather_perf", has_redop=True, rails=1):
    middle = "   redop    root" * has_redop
    lines = [f"# Collective test starting: {test}" * bool(test), "# Using devices"]
    lines += [
        f"#  Rank {rank:2} Group {rank % rails} Pid  77 on node{rank // per_host} device  {rank % per_host} [0x18] NVIDIA H100 80GB HBM3"
        for rank in range(hosts * per_host)
    ]
    lines += [
        f"#  size  count  type{middle}  time  algbw  busbw #wrong  time  algbw  busbw #wrong",
        "#  (B) (elements) (us)",
    ]
    lines += ["node0:77:77 [0] NCCL INFO comm 0x5 rank 0 - Init COMPLETE"]
    lines += [
        f"  {size}  {size // 4}  float{'  none  -1' * has_redop}  {seconds(size) * 1e6:.2f}  1.0  1.0  0  9.9  1.0  1.0  N/A"
        for size in SIZES
    ]
    return "\n".join([*lines, "# Avg bus bandwidth    : 1.0"])


@pytest.mark.parametrize("has_redop", [True, False])
def test_nccl_tests_output(cli, has_redop):
    Path("log.txt").write_text(nccl_output(lambda size: 7 / 8 * size / 0.6e9, has_redop=has_redop))
    assert cli("calibrate", "log.txt", "--hardware", SWITCH, "--out", "fits/mine.yaml").status == 0
    assert hlosim.collective_seconds("fits/mine.yaml:1x4", "all-gather", 1e9) == pytest.approx(
        3 / 4 / 0.6, 0.01
    )
    assert "remaining" in Path("fits/mine.yaml").read_text()


def test_faster_nics_than_the_preset_s_widen_the_network_alone(cli):
    copy_rate = load_hardware("h100").interconnect.copy_bandwidth
    Path("log.txt").write_text(
        nccl_output(
            lambda size: 20e-6 + 3 / 4 * size / 100e9 + size / 4 / copy_rate, hosts=4, per_host=1
        )
    )
    fitted = json.loads(cli("calibrate", "log.txt", "--json").out)
    assert fitted["extends"] == "h100"
    assert fitted["figures"]["network.bandwidth"] == pytest.approx(100e9, 0.05)
    assert all(key.startswith("network.") for key in fitted["figures"])
    errors = fitted["errors"]["network"]
    assert errors["before"][0] > 0.5 > 0.03 > errors["held_out"][0]


def test_a_csv_of_collectives_and_one_of_matmuls(cli):
    rows = [f"AllReduce;{size};{2 * 3 / 4 * size / 0.5e9};4" for size in SIZES]
    Path("a.csv").write_text(
        "\ufeffMy timings\r\n\r\nCollective;size_bytes;seconds;gpus\r\n" + "\r\n".join(rows)
    )
    Path("b.csv").write_text(
        "m,n,k,flops_per_s,flag\n1,1,1,1,noisy\n"
        + "".join(f"{n},512,512,0.7e12,\n" for n in range(512, 5120, 512))
    )
    Path("mine.yaml").write_text(cli("calibrate", "a.csv", "b.csv", "--hardware", SWITCH).out)
    module = hlosim.parse(
        "a = bf16[1000,1000] parameter(0)\n d = dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    )
    result = hlosim.simulate(module, "mine.yaml")
    assert result.step_seconds == pytest.approx(2e-3 / 0.7, 0.01)
    assert hlosim.collective_seconds("mine.yaml:1x2", "all-reduce", 1e9) == pytest.approx(2, 0.01)
    assert (
        result.step_seconds_range[1] < hlosim.simulate(module, SWITCH).step_seconds_range[1] / 0.7
    )


@pytest.fixture
def traced(cli):
    """Two steps of three iterations. The dot takes 1 ms as two kernels, where the model says 0.25."""
    body = "d = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n y = negate(d)"
    Path("step.hlo").write_text(str(looped(body, "f32[500,500]", header="is_scheduled=true")))

    def event(op, microseconds, pid=1, module="test"):
        return {
            "ph": "X",
            "pid": pid,
            "name": "kernel",
            "ts": 0,
            "dur": microseconds,
            "args": {"hlo_op": op, "hlo_module": module},
        }

    events = [
        event("d", 400),
        event("d", 600),
        event("y", 0.001),
        event("next", 0.001),
        event("d", 5, pid=2),
        event("d", 9999, module="other"),
    ] * 6
    Path("t.trace.json.gz").write_bytes(
        gzip.compress(json.dumps({"traceEvents": [{"ph": "M"}, {}, *events]}).encode())
    )


def test_a_profile_gives_measured_times(cli, traced):
    result = json.loads(
        cli("run", "step.hlo", "--hardware", SWITCH, "--profile", "t.trace.json.gz", "--json").out
    )
    assert result["step_seconds"] == pytest.approx(3e-3, 1e-4)
    assert "gives the time of 3 instructions" in " ".join(result["assumptions"])


def test_a_module_and_its_trace(cli, traced):
    fitted = json.loads(
        cli("calibrate", "step.hlo", "t.trace.json.gz", "--hardware", SWITCH, "--json").out
    )
    assert fitted["figures"]["chip.matmul_efficiency"] == pytest.approx(0.25, 0.02)


@xla.needed
def test_a_real_trace_of_xla_s_cpu_backend(cli):
    jax = xla.jax

    def step(x):
        return jax.lax.fori_loop(0, 5, lambda _, h: jax.numpy.tanh(h @ h), x)

    compiled = jax.jit(step).lower(x := jax.numpy.ones((256, 256))).compile()
    with jax.profiler.trace("trace", create_perfetto_trace=True):
        for _ in range(2):
            compiled(x).block_until_ready()
    events = json.loads(
        gzip.decompress(next(Path("trace").rglob("perfetto_trace.json.gz")).read_bytes())
    )["traceEvents"]
    kernels = [
        e
        for e in events
        if "hlo_op" in e.get("args", {}) and not e["name"].startswith(("while", "call", "end"))
    ]
    result = hlosim.simulate(hlosim.parse(compiled.as_text()), SWITCH, profile="trace")
    assert result.step_seconds == pytest.approx(sum(e["dur"] for e in kernels) / 2 * 1e-6, 0.01)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("log.txt", nccl_output(lambda _: 1, test=""), "Give --collective"),
        (
            "a.csv",
            "collective,size_bytes,seconds,gpus\nall-gather,1,fast,2",
            "line 2: `fast` is not a time",
        ),
        ("a.csv", "collective,seconds\nall-gather,1", "line 2: there is no 'size_bytes'"),
        ("a.csv", "collective,size_bytes,seconds\nall-gather,1,1", "hardware with a size"),
        ("a.csv", "device,m,n,k,seconds\na,1,1,1,1\nb,1,1,1,1", "several values of `device`"),
        ("a.csv", "m,n,k,seconds", "holds no timings"),
        ("a.csv", "m,n,k,seconds\n0.5,1,1,1", "whole number"),
        ("all_reduce.log", nccl_output(lambda _: 1, test="reduce_perf"), "XLA has no `reduce`"),
        ("notes.txt", "hello", "neither nccl-tests output nor a CSV"),
        ("t.json", "{}", "each module with its trace"),
    ],
)
def test_bad_timings(cli, name, text, message):
    Path(name).write_text(text)
    outcome = cli("calibrate", name)
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err


def test_a_run_that_is_split_into_rails(cli):
    Path("log.txt").write_text(nccl_output(lambda size: 3 / 4 * size / 0.08e9, hosts=4, rails=8))
    fitted = json.loads(cli("calibrate", "log.txt", "--hardware", SWITCH, "--json").out)
    assert fitted["figures"] == {"network.efficiency": pytest.approx(0.8, 0.01)}


def test_matmuls_move_only_matmul_figures_and_few_timings_do_not_narrow_the_range(cli):
    Path("a.csv").write_text(
        "m,n,k,flops_per_s\n" + "".join(f"{n},{n},{n},100e12\n" for n in (2048, 4096, 8192))
    )
    text = cli("calibrate", "a.csv", "--hardware", "v5e").out
    assert ("matmul_efficiency" in text, "memory_efficiency" in text, "compute_error" in text) == (
        True,
        False,
        False,
    )


def test_absurd_timings_come_with_a_warning_and_a_fit_cannot_replace_its_base(cli):
    Path("a.csv").write_text("collective,size_bytes,seconds,gpus\nall-gather,1GB,2.5,8")
    assert "WARNING" in cli("calibrate", "a.csv", "--out", "mine.yaml").out
    first = Path("mine.yaml").read_text()
    assert cli("calibrate", "a.csv", "--hardware", "mine.yaml", "--out", "mine.yaml").status == 2
    assert Path("mine.yaml").read_text() == first


def test_a_trace_that_ends_within_a_step_and_times_a_done(cli):
    body = "x = f32[8] parameter(0)\n a = negate(x)\n s = f32[8] all-reduce-start(a), to_apply=sum\n d = f32[8] all-reduce-done(s)"
    kernels = [
        ("a", "memset", 1000),
        ("a", "negate", 2000),
        ("s", "start", 2),
        ("d", "done", 4998),
    ] * 3
    events = [
        {"ph": "X", "ts": n, "dur": us, "name": name, "args": {"hlo_op": op}}
        for n, (op, name, us) in enumerate(kernels[:-2])
    ]
    Path("t.json").write_text(json.dumps(events))
    result = hlosim.simulate(
        module_of(body, header="is_scheduled=true", replicas=2), SWITCH, profile="t.json"
    )
    assert (result.compute_seconds, result.exposed_communication_seconds) == pytest.approx(
        (3e-3, 5e-3)
    )
