"""Library kernels and ragged dots, through `capture`, `--compiler xla` and `tune`."""

import json
from importlib import metadata
from pathlib import Path

import pytest

import hlosim
from hlosim.hlo.ir.attributes import custom_call_target
from hlosim.scenarios.compilers.spelling import release_of

pytestmark = [pytest.mark.slow, pytest.mark.gpu_compiler]

PROGRAMS = """
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

def rows(devices, *shape, dtype="bfloat16"):
    sharding = NamedSharding(Mesh(np.array(devices), ("d",)), P("d"))
    return jax.ShapeDtypeStruct((len(devices) * shape[0], *shape[1:]), dtype, sharding=sharding)

def on_each(devices, function):
    mesh = Mesh(np.array(devices), ("d",))
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=P("d"), out_specs=P("d"), check_vma=False))

def attention(devices):
    def loss(q, w, image, kernel):
        q = jax.nn.dot_product_attention(q, q, q, implementation="cudnn") @ w
        layouts = ("NHWC", "HWIO", "NHWC")
        image = jax.lax.conv_general_dilated(image, kernel, (1, 1), "SAME", dimension_numbers=layouts)
        return jnp.square(q).sum() + jnp.tanh(image).sum()

    w, kernel = (jax.ShapeDtypeStruct(shape, "bfloat16") for shape in [(128, 128), (3, 3, 64, 64)])
    arguments = rows(devices, 2, 1024, 8, 128), w, rows(devices, 8, 32, 32, 64), kernel
    return jax.jit(jax.grad(loss, (0, 1, 3))), arguments

def pallas(devices):
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import triton

    def add_one(x, out):
        out[...] = x[...] + 1

    out = jax.ShapeDtypeStruct((128, 128), "bfloat16")
    kernel = pl.pallas_call(add_one, out_shape=out, compiler_params=triton.CompilerParams())
    return on_each(devices, kernel).lower(rows(devices, 128, 128))

def mosaic(devices):
    from jax.experimental.pallas import mosaic_gpu

    def add_one(x, out):
        out[...] = x[...] + 1

    kernel = mosaic_gpu.kernel(add_one, out_type=jax.ShapeDtypeStruct((128, 128), "bfloat16"))
    return on_each(devices, kernel).lower(rows(devices, 128, 128))

def experts(devices):
    loss = lambda x, w, sizes: jnp.square(jax.lax.ragged_dot(x, w, sizes)).sum()
    arguments = rows(devices, 1024, 512), rows(devices, 4, 512, 256), rows(devices, 4, dtype="int32")
    return on_each(devices, jax.grad(loss, (0, 1))), arguments

def block_scaled(devices):
    x, scales = rows(devices, 1, 512, 512, dtype="float8_e4m3fn"), rows(devices, 1, 512, 16, dtype="float8_e8m0fnu")
    return jax.jit(jax.nn.scaled_matmul), (x, x, scales, scales)

def stacking(devices):
    def loss(x):
        step = lambda x, _: (jnp.sin(x) * x, None)
        return jax.lax.scan(step, x, length=4)[0].sum(keepdims=True)

    return jax.jit(jax.grad(lambda x: on_each(devices, loss)(x).sum())), (rows(devices, 4096, 4096),)

def offloaded(devices):
    w = rows(devices, 1024, 1024, dtype="float32")
    device = w.sharding if len(devices) > 1 else jax.sharding.SingleDeviceSharding(devices[0])
    host = device.with_memory_kind("pinned_host")

    def step(w, moment):
        moment = 0.9 * jax.device_put(moment, device) + w
        return w - moment, jax.device_put(moment, host)

    arguments = [jax.ShapeDtypeStruct(w.shape, w.dtype, sharding=place) for place in (device, host)]
    return jax.jit(step, out_shardings=(device, host)), arguments

def stacked_top_k(devices):
    step = lambda x, _: (2 * x, jax.lax.top_k(x, 8)[0])
    return jax.jit(lambda x: jax.lax.scan(step, x, length=20)), (rows(devices, 16, 2**20, dtype="float32"),)

def spectral_filter(devices):
    def step(state, seen):
        peaks = jax.lax.top_k(jnp.abs(jnp.fft.rfft(seen)), 8)[0]
        return state + 0.5 * (peaks - state), peaks

    arguments = rows(devices, 64, 8, dtype="float32"), rows(devices, 20, 64, 4096, dtype="float32")
    return jax.jit(lambda state, seen: jax.lax.scan(step, state, seen)), arguments

def merged_heads(devices):
    matmul = lambda x, w: jnp.einsum("bhds,hde->bse", x, w)
    return jax.jit(matmul), (rows(devices, 16, 16, 88, 256), rows(devices, 16, 88, 1408))

def fp8(devices):
    matmul = lambda x, scale: (x.astype(scale.dtype) * scale[0]) @ (x.astype(scale.dtype) * scale[0])
    return on_each(devices, matmul), (rows(devices, 512, 512, dtype="float8_e4m3fn"), rows(devices, 1))
"""


@pytest.fixture(autouse=True)
def _programs(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HLOSIM_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    Path("programs.py").write_text(PROGRAMS)


def compiled_twice(function, hardware="h100:2", **flags):
    """Capture it, check that `--compiler xla` makes the same, and give its targets and result."""
    captured = hlosim.capture(f"programs.py:{function}", hardware, flags=flags)
    module = hlosim.load(captured.scheduled)
    direct = hlosim.simulate(module, hardware)
    again = hlosim.simulate(hlosim.load(captured.before_cse), hardware, compiler="xla", flags=flags)
    assert again.flops == pytest.approx(direct.flops, rel=0.01)
    assert again.step_seconds == pytest.approx(direct.step_seconds, rel=0.02)
    return set(map(library_kernel, module.instructions())), direct


def library_kernel(instruction):
    """Give a custom-call's target. From jax 0.12.2, cuDNN's convolutions are fusions of a kind."""
    kinds = {"fprop": "__cudnn$convForward", "wgrad": "__cudnn$convBackwardFilter"}
    return kinds.get(instruction.attributes.get("convolution_kind")) or custom_call_target(
        instruction
    )


def test_attention_leaves_matmuls_and_convolutions_to_their_libraries():
    targets, _ = compiled_twice("attention", xla_gpu_enable_triton_gemm=False)
    assert targets >= {
        "__cudnn$fmhaSoftmax",
        "__cudnn$fmhaSoftmaxBackward",
        "__cudnn$convForward",
        "__cudnn$convBackwardFilter",
    }
    assert any(target.startswith("__cublas$") for target in targets)


@pytest.mark.parametrize("hardware", ["a100:2", "b200:2"])
def test_a_pallas_kernel_that_the_function_lowers_itself(hardware):
    if release_of(metadata.version("jax")) < (0, 12, 2):
        assert "__gpu$xla.gpu.triton" in compiled_twice("pallas", hardware)[0]
    else:  # Pallas has only Mosaic for GPUs, and that needs at least an H100
        targets, _ = compiled_twice("mosaic", hardware.replace("a100", "h100"))
        assert any(target.startswith("mosaic_gpu") for target in targets)


def test_a_ragged_dot_and_its_gradients_meet_every_expert():
    _, result = compiled_twice("experts")
    assert result.flops == pytest.approx(3 * 4 * (2 * 1024 * 512 * 256), rel=0.02)


@pytest.mark.parametrize(("hardware", "is_one_kernel"), [("b200:2", True), ("h100:2", False)])
def test_a_block_scaled_dot_is_one_kernel_only_on_blackwell(hardware, is_one_kernel):
    targets, _ = compiled_twice("block_scaled", hardware)
    assert bool(targets & {"__cudnn$blockScaledDot", "__op$block_scaled_dot"}) == is_one_kernel


def test_cublas_gets_an_fp8_matmul_in_fp8():
    targets, _ = compiled_twice("fp8", xla_gpu_enable_triton_gemm=False)
    assert "__cublas$lt$matmul$f8" in targets


@pytest.mark.parametrize("function", ["attention", "experts"])
def test_tuning(cli, function):
    Path("s.yaml").write_text(f"workload: {{jax: programs.py:{function}}}\nhardware: h100:2")
    tuned = cli("tune", "s.yaml", "--allow-code", "--compiles=2", "--jobs=1", "--json")
    assert len(json.loads(tuned.out)["points"]) == 2


@pytest.mark.parametrize("hardware", ["h100:1", "h100:2"])
def test_a_scan_that_stacks_its_results_costs_the_same_by_every_way_in(cli, hardware):
    _, direct = compiled_twice("stacking", hardware)
    workload = "workload: {jax: programs.py:stacking}"
    Path("s.yaml").write_text(f"{workload}\nhardware: {hardware}")
    tuned = cli("tune", "s.yaml", "--allow-code", "--compiles=2", "--jobs=1", "--json")
    first = json.loads(tuned.out)["points"][0]
    assert first["step_seconds"] == pytest.approx(direct.step_seconds, rel=0.02)
    for compiler in ("xla", "estimate"):
        phases = hlosim.run("s.yaml", compiler=compiler, allow_code=True).breakdown.by_phase
        assert phases.keys() == direct.breakdown.by_phase.keys() == {"forward", "backward"}


@pytest.mark.parametrize("hardware", ["h100:1", "h100:2"])
def test_an_offloaded_argument_and_result_stay_on_the_host(hardware):
    memory = hlosim.capture("programs.py:offloaded", hardware).xla_memory
    assert memory["argument_size_in_bytes"] == memory["host_argument_size_in_bytes"] == 2**22
    assert memory["host_output_size_in_bytes"] == 2**22
    compiled_twice("offloaded", hardware)


def test_a_stacked_top_k_compiles():
    targets, _ = compiled_twice("stacked_top_k", "h100:1")
    assert "__gpu$TopK" in targets


def test_a_filter_that_scans_over_an_fft_and_a_top_k_compiles():
    compiled_twice("spectral_filter", "h100:1")


def test_a_matmul_that_triton_cannot_tile_untuned_goes_to_cublas():
    notes = hlosim.capture("programs.py:merged_heads", "h100:1").notes
    targets, result = compiled_twice("merged_heads", "h100:1")
    assert result.flops == pytest.approx(2 * 4096 * 1408 * 1408, rel=0.01)
    if metadata.version("jax") == "0.10.2":
        assert any(target.startswith("__cublas$") for target in targets)
        assert any("cuBLAS" in note for note in notes)
