"""What the user's code sees of the target, with the real JAX."""

import json
from pathlib import Path

import pytest

import hlosim

pytestmark = [pytest.mark.slow, pytest.mark.gpu_compiler]

PROGRAMS = """
import os
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
import json, jax, jax.extend, jax.numpy as jnp, numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

jax.distributed.initialize()
COUNT = jax.device_count()

def asking(devices):
    seen = dict(
        count=COUNT,
        is_given=jax.devices() == jax.devices("gpu") == devices,
        backends=[jax.default_backend(), jax.extend.backend.get_backend().platform],
        local=[each.id for each in jax.local_devices()],
        processes=[each.process_index for each in devices],
        process_count=jax.process_count(),
        slices=[each.slice_index for each in devices],
        precision=jax.config.jax_default_matmul_precision,
    )
    open("seen.json", "w").write(json.dumps(seen))
    mesh = jax.make_mesh((COUNT,), ("d",))
    with jax.set_mesh(mesh):
        key, other = jax.random.split(jax.random.key(0))
        scale = jnp.arange(128.0) + jax.random.normal(key, (128,))
        assert jnp.ones(4).sum() == 4
        x = jax.device_put(np.zeros((8 * COUNT, 128), np.float32), P("d"))
        return jax.jit(lambda x, key: (x * scale).sum() + jax.random.normal(key)).lower(x, other)

def unplaced(devices):
    return jax.jit(lambda x: x @ x), (jax.ShapeDtypeStruct((128, 128), "float32"),)

def hybrid(devices, within, across):
    mesh = Mesh(mesh_utils.create_hybrid_device_mesh(within, across), ("a", "b"))
    x = jax.ShapeDtypeStruct((8, 2**24), "float32", sharding=NamedSharding(mesh, P("a")))
    return jax.jit(lambda x: x.sum(0)), (x,)
"""


@pytest.fixture(autouse=True)
def _programs(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HLOSIM_CACHE", str(tmp_path / "cache"))
    Path("programs.py").write_text(PROGRAMS)


@pytest.mark.parametrize(
    ("hardware", "per_host", "per_slice"), [("h100:2x8", 8, 8), ("gb200:4x4", 4, 16)]
)
def test_the_code_sees_the_target_and_can_still_make_small_arrays(hardware, per_host, per_slice):
    hlosim.capture("programs.py:asking", hardware)
    assert json.loads(Path("seen.json").read_text()) == {
        "count": 16,
        "is_given": True,
        "backends": ["gpu", "gpu"],
        "local": list(range(per_host)),
        "processes": [n // per_host for n in range(16)],
        "process_count": 16 // per_host,
        "slices": [n // per_slice for n in range(16)],
        "precision": "highest",
    }


def test_a_step_for_one_device_needs_no_shardings_and_keeps_its_early_module():
    early = hlosim.load(hlosim.capture("programs.py:unplaced", "h100:1").before_cse)
    assert not early.is_scheduled
    assert hlosim.simulate(early, "h100:1").flops == pytest.approx(2 * 128**3)


def test_an_axis_stays_within_a_host_wherever_it_stands_in_the_mesh():
    def step_seconds(hardware, within, across):
        workload = {"jax": "programs.py:hybrid", "arguments": {"within": within, "across": across}}
        return hlosim.run({"workload": workload}, hardware, allow_code=True).step_seconds

    one_host = step_seconds("h100:1x8", [8, 1], [1, 1])
    assert step_seconds("h100:2x8", [8, 1], [1, 2]) == pytest.approx(one_host, rel=0.02)
