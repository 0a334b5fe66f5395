"""JAX jobs that use `hlosim.reordering`. Each runs in a process of its own, and prints JSON.

python tests/reordered_jobs.py gpu PROGRAM [SHARE]   compile for H100s that are only described
python tests/reordered_jobs.py cpu PROGRAM [SHARE]   really run on eight CPU devices
python tests/reordered_jobs.py cache FOLDER WITH...  compile with or without it, in turn

SHARE is a limit on memory, as a share of XLA's own peak.
"""

import json
import logging
import os
import sys
import time

os.environ.update(JAX_PLATFORMS="cpu", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")
if sys.argv[1] != "gpu":
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import hlosim
from hlosim.hlo.ops.opcodes import VIEWS, sequenced_computations
from hlosim.scenarios.studies.reordering import round_trip

HARDWARE = "h100:2x4"


def gathered(w):
    return jax.lax.all_gather(w, "d", tiled=True)


def chain(weights, y):
    for w in weights:
        y = jnp.tanh(y @ gathered(w))
    return y


def scanned(weights, y):
    @jax.checkpoint
    def layer(y, own):
        return y + chain(own, y), None

    return jax.lax.scan(layer, y, weights)[0]


def ring(weights, y):
    """Replicated weights, whose gradients are all-reduced, with a shift and an all-to-all."""
    for w in weights:
        shifted = jax.lax.ppermute(y, "d", [(n, (n + 1) % 8) for n in range(8)])
        y = jnp.tanh(y @ w) + jax.lax.all_to_all(shifted, "d", 0, 0, tiled=True) @ w.T
    return y


PROGRAMS = {"chain": (chain, P("d"), 8, ()), "scanned": (scanned, P(None, "d"), 4, (6,))}
PROGRAMS["ring"] = (ring, P(), 4, ())


def job(name, devices, width, rows, dtype):
    """Return a training step that donates its weights, and the shapes of its arguments."""
    (model, spec, count, layers), mesh = PROGRAMS[name], Mesh(np.array(devices), ("d",))

    @jax.shard_map(mesh=mesh, in_specs=(spec, P("d")), out_specs=spec, check_vma=False)
    def step(weights, x):
        grads = jax.grad(lambda weights: (model(weights, x).astype("float32") ** 2).mean())(weights)
        grads = jax.lax.psum(grads, "d") if spec == P() else grads
        return [w - 0.5 * g for w, g in zip(weights, grads, strict=True)]

    def array(spec, *shape):
        return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, spec))

    weights = [array(spec, *layers, width, width)] * count
    return jax.jit(step, donate_argnums=0), (weights, array(P("d"), rows, width))


def kernels(module):
    """XLA joins a start and a done with nothing between them, so those count as one."""
    found = {}
    for computation in sequenced_computations(module):
        order = [
            x for x in computation.instructions if x.opcode not in VIEWS | {"parameter", "constant"}
        ]
        found[computation.name] = [
            (x.opcode.removesuffix("-start"), x.name if x.opcode in ("fusion", "custom-call") else [str(y.shape) for y in x.operands])
            for before, x in zip([None, *order], order, strict=False)
            if not (x.opcode.endswith("-done") and x.operands[0] is before)
        ]  # fmt: skip
    return {name: [(op, "" if op.endswith("-done") else x) for op, x in order] for name, order in found.items()}  # fmt: skip


class Spy(logging.Handler):
    """Keeps what the hook logs, and the module that it asks for."""

    def __init__(self):
        super().__init__()
        self.messages, self.asked, write = [], None, round_trip.written
        logging.getLogger("hlosim").addHandler(self)
        logging.getLogger("hlosim").setLevel(logging.INFO)

        def written(module):
            self.asked = module
            return write(module)

        round_trip.written = written

    def emit(self, record):
        self.messages.append(self.format(record))


def compare(step, shapes, options, share):
    """Compile plainly and then with the hook."""
    spy, began = Spy(), time.process_time()
    plain = step.lower(*shapes).compile(options)
    plain_seconds, began = time.process_time() - began, time.process_time()
    before = hlosim.simulate(hlosim.parse(plain.as_text()), HARDWARE)
    peak = plain.memory_analysis().peak_memory_in_bytes if options else before.peak_memory_bytes
    with hlosim.reordering(HARDWARE, peak_memory=share and int(share * peak)):
        hooked = step.lower(*shapes).compile(options)
    finished, memory = hlosim.parse(hooked.as_text()), hooked.memory_analysis()
    facts = {
        "log": spy.messages,
        "added_seconds": time.process_time() - began - plain_seconds,
        "is_obeyed": bool(spy.asked) and kernels(finished) == kernels(spy.asked),
        "is_changed": kernels(finished) != kernels(hlosim.parse(plain.as_text())),
        "speedup": before.step_seconds / hlosim.simulate(finished, HARDWARE).step_seconds,
        "peak_bytes": [peak, memory.peak_memory_in_bytes],
        "donated_bytes": [plain.memory_analysis().alias_size_in_bytes, memory.alias_size_in_bytes],
        "has_same_shardings": plain.output_shardings == hooked.output_shardings,
    }
    return plain, hooked, facts


def on_gpus(name, share=None):
    from hlosim.scenarios.compilers.topologies import topology_of
    from hlosim.scenarios.compilers.xla import compile_only_devices
    from hlosim.sim.hardware.files import load_hardware

    devices = compile_only_devices(topology_of(load_hardware(HARDWARE)))
    step, shapes = job(name, devices, 8192, 16384, jnp.bfloat16)
    return compare(step, shapes, {"xla_gpu_autotune_level": 0}, share and float(share))[2]


def on_cpus(name, share=None):
    step, shapes = job(name, jax.devices(), 64, 64, jnp.float32)
    *programs, facts = compare(step, shapes, None, share and float(share))
    results = []
    for program in programs:
        random = np.random.default_rng(0)
        weights, x = jax.tree.map(
            lambda x, r=random: jax.device_put(r.normal(size=x.shape).astype("f4") / 8, x.sharding),
            shapes,
        )
        results.append(np.stack(program(program(weights, x), x)))
    return facts | {
        "is_equal": bool(np.isfinite(results[0]).all() and (results[0] == results[1]).all()),
        "is_donated": weights[0].is_deleted(),
    }


def cached(folder, *uses):
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    (step, shapes), spy, found = job("chain", jax.devices(), 64, 64, jnp.float32), Spy(), []
    for use in uses:
        spy.messages.clear()
        if use == "with":
            with hlosim.reordering(HARDWARE):
                compiled = step.lower(*shapes).compile()
        else:
            compiled = step.lower(*shapes).compile()
        found.append(
            {"order": kernels(hlosim.parse(compiled.as_text())), "ran": bool(spy.messages)}
        )
    return found


if __name__ == "__main__":
    print(json.dumps({"gpu": on_gpus, "cpu": on_cpus, "cache": cached}[sys.argv[1]](*sys.argv[2:])))
