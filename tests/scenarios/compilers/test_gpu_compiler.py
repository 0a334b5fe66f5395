"""`--compiler xla` with the real GPU compiler."""

import json
from pathlib import Path

import pytest

import hlosim
from hlosim.hlo.support.errors import HlosimError
from hlosim.scenarios.compilers.installed import compiler_version
from hlosim.sim.hardware.files import load_hardware
from installed_flags import has_flag
from support import BUNDLED, counting_loop, module_of

H100 = load_hardware("h100")
PROFILE = "xla_gpu_pgle_profile_file_or_directory_path"
MIB = 2**20

pytestmark = [pytest.mark.slow, pytest.mark.gpu_compiler]

SUM = """
  x = f32[512,512] parameter(0)
  ROOT total = f32[512,512] all-reduce(x), replica_groups={}, to_apply=sum
"""

STEP = """
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

def make(devices):
    rows = NamedSharding(Mesh(np.array(devices), ("d",)), PartitionSpec("d"))
    w = jax.ShapeDtypeStruct((1024, 1024), jnp.bfloat16, sharding=rows)

    def step(a, b, x):
        return jax.lax.with_sharding_constraint(jnp.tanh(x @ a), rows) @ b

    x = jax.ShapeDtypeStruct((8192, 1024), jnp.bfloat16, sharding=rows)
    return jax.jit(step, out_shardings=rows), (w, w, x)
"""


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOSIM_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("XLA_FLAGS", raising=False)


def run(module, hardware="h100:8", **options):
    return hlosim.simulate(module, hardware, compiler="xla", **options)


def test_it_repeats_a_recorded_point():
    module = hlosim.load(BUNDLED / "regather_partitions16.hlo.gz")
    result = run(module, "h100:4x4", passes=["all-gather-cse:distance_threshold=47"])
    recorded = hlosim.simulate(hlosim.load(BUNDLED / "regather16.2.hlo.gz"), "h100:4x4")
    assert result.step_seconds == pytest.approx(recorded.step_seconds, rel=0.05)
    assert result.peak_memory_bytes == pytest.approx(3_221_225_672, rel=0.05)


def test_replicas_with_partitions_and_a_donated_part_of_a_tuple():
    body = """
      pair = (s64[4], f32[512,512]) parameter(0)
      x = f32[512,512] get-tuple-element(pair), index=1
      ROOT total = f32[512,512] all-reduce(x), replica_groups={{0,1}}, to_apply=sum"""
    header = "replica_count=2, num_partitions=4, input_output_alias={ {}: (0, {1}, may-alias) }"
    result = run(module_of(body, header=header), "b200:1x8")
    assert (result.devices, result.collectives["all-reduce"].bytes) == (8, MIB)
    assert result.peak_memory_bytes == pytest.approx(MIB, rel=0.01)


def test_a_module_is_partitioned_if_it_needs_that():
    body = """
      a = f32[512,512] parameter(0), sharding={devices=[1,4]<=[4]}
      b = f32[512,512] parameter(1), sharding={devices=[4,1]<=[4]}
      ROOT c = f32[512,512] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}, sharding={replicated}"""
    result = run(module_of(body, header="num_partitions=4"), "a100")
    assert result.flops == pytest.approx(2 * 512**3 / 4, rel=0.02)
    assert result.collectives["all-reduce"].bytes == MIB


def test_settings_and_unknown_kernels_survive():
    before = counting_loop('y = f32[8] custom-call(x), custom_call_target="mine"', count=3)
    for name in ("slow", "fast"):
        before += f"""{name} {{
          v = f32[8] parameter(0)
          ROOT {name}_call = f32[8] custom-call(v), custom_call_target="{name}_kernel"
        }}\n"""
    body = """
      x = f32[8] parameter(0)
      which = s32[] parameter(1)
      zero = s32[] constant(0)
      state = (s32[], f32[8]) tuple(zero, x)
      loop = (s32[], f32[8]) while(state), condition=loop_test, body=loop_body
      looped = f32[8] get-tuple-element(loop), index=1
      ROOT choice = f32[8] conditional(which, looped, looped), branch_computations={slow, fast}"""
    costs = {"mine": "1 s", "slow_call": "100 s", "fast_call": "20 s"}
    result = run(
        module_of(body, before), costs=costs, trip_counts={"loop": 5}, branches={"choice": 1}
    )
    assert result.step_seconds == pytest.approx(25, abs=0.01)


def test_a_generated_transformer_keeps_its_attention_and_its_offloading(tmp_path):
    (tmp_path / "s.yaml").write_text("""
      workload:
        transformer: {layers: 4, d_model: 512, d_ffn: 1024, heads: 4, vocab: 512, sequence: 8192,
                      batch: 2, remat: {offload: [mlp_in]}}
      hardware: h100:2""")
    frame = hlosim.sweep(tmp_path / "s.yaml", over={"compiler": ["estimate", "xla"]}, jobs=2)
    estimate, real = frame.step_seconds
    assert real == pytest.approx(estimate, rel=0.25)


def test_jax_code_gets_its_flags_with_and_without_a_second_compile(cli):
    Path("step.py").write_text(STEP)
    Path("s.yaml").write_text("workload: {jax: step.py:make}\nhardware: h100:4")

    def gathers(*options):
        result = json.loads(cli("run", "s.yaml", "--allow-code", "--json", *options).out)
        assert (result["compiler"], result["compiler_version"]) == ("xla", compiler_version(H100))
        return result["collectives"]["all-gather"]["count"]

    apart = "--flag", "xla_gpu_all_gather_combine_threshold_bytes=0"
    assert gathers("--flag", "optimization_level=O1") == 1
    assert gathers(*apart) == gathers(*apart, "--compiler", "xla") == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"xla_gpu_enable_pipelined_collectives": True}, "no flag `xla_gpu_enable_pipelined_coll"),
        ({"xla_gpu_enable_triton_gemm": 7}, "`xla_gpu_enable_triton_gemm` cannot be `7`"),
        ({"xla_gpu_enable_while_loop_unrolling": "all"}, "Spell the word"),
        ({"xla_gpu_experimental_parallel_collective_overlap_limit": 0}, "died"),
        ({PROFILE: "bad.pbtxt"}, "could not read the profile"),
        ({PROFILE: "."}, "named after this module's fingerprint"),
    ],
)
def test_bad_flags(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bad.pbtxt").write_text("no profile")
    with pytest.raises(HlosimError, match=message):
        run(module_of(SUM), flags=flags)


def test_asking_for_a_flag():
    assert has_flag(H100, "xla_gpu_analytical_latency_estimator_options", "nic_speed_gbps=50")
    assert not has_flag(H100, "xla_gpu_pipeline_everything", True)
