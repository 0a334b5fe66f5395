"""Small JAX programs of many kinds, which `record_programs.py` compiles.

Each takes a mesh, and returns a jitted function and the shapes of its arguments.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

Step = tuple[Any, tuple[Any, ...]]
BF16, F32, I32 = jnp.bfloat16, jnp.float32, jnp.int32
HOST = "pinned_host"

PROGRAMS: dict[str, tuple[Callable[[Mesh], Step], tuple[int, int]]] = {}
"""Each program, and the sizes of its mesh's axes `data` and `model`."""


def program(data: int = 1, model: int = 1) -> Callable[[Any], Any]:
    def register(make: Callable[[Mesh], Step]) -> Any:
        PROGRAMS[make.__name__] = make, (data, model)
        return make

    return register


def array(mesh: Mesh, *shape: int, dtype: Any = BF16, spec: tuple = (), kind: Any = None) -> Any:
    # On devices that only compile, JAX drops a memory kind unless the mesh is abstract.
    sharding = NamedSharding(mesh.abstract_mesh if kind else mesh, P(*spec), memory_kind=kind)
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


def shardings(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.sharding, tree)


def mean_square(x: Any) -> Any:
    return jnp.mean(jnp.square(x.astype(F32)))


def sgd(loss: Callable[..., Any], weights: Any, *batch: Any, donate: bool = True) -> Step:
    def step(weights, *batch):
        return jax.tree.map(lambda w, g: w - 0.01 * g, weights, jax.grad(loss)(weights, *batch))

    jitted = jax.jit(step, donate_argnums=(0,) if donate else (), out_shardings=shardings(weights))
    return jitted, (weights, *batch)


def mlp_block(x: Any, weights: Any) -> Any:
    return x + jax.nn.gelu(x @ weights[0]) @ weights[1]


def mlp_loss(weights: Any, x: Any) -> Any:
    for layer in weights:
        x = mlp_block(x, layer)
    return mean_square(x)


def scanned_loss(block: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    return lambda weights, x: mean_square(
        lax.scan(lambda x, layer: (block(x, layer), None), x, weights, **options)[0]
    )


def stacked_weights(mesh: Mesh, layers: int, width: int, spec: tuple = ()) -> Any:
    return (
        array(mesh, layers, width, 4 * width, spec=spec),
        array(mesh, layers, 4 * width, width, spec=spec),
    )


def convolve(x: Any, kernel: Any, stride: int = 1, groups: int = 1) -> Any:
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        "SAME",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
    )


def adam(weights: Any, first: Any, second: Any, gradients: Any) -> Any:
    first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradients)
    second = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, second, gradients)
    weights = jax.tree.map(
        lambda w, m, v: w - 1e-3 * m * lax.rsqrt(v + 1e-8), weights, first, second
    )
    return weights, first, second


def laplacian(u: Any) -> Any:
    return sum(jnp.roll(u, s, axis) for axis in range(u.ndim) for s in (1, -1)) - 2 * u.ndim * u


# Dense layers and optimisers


@program()
def mlp_donated(mesh: Mesh) -> Step:
    weights = [(array(mesh, 2048, 8192), array(mesh, 8192, 2048))] * 2
    return sgd(mlp_loss, weights, array(mesh, 8192, 2048))


@program()
def mlp_not_donated(mesh: Mesh) -> Step:
    weights = [(array(mesh, 4096, 8192), array(mesh, 8192, 4096))] * 2
    return sgd(mlp_loss, weights, array(mesh, 2048, 4096), donate=False)


@program()
def exact_gelu(mesh: Mesh) -> Step:
    def loss(w, x):
        return mean_square(jax.nn.gelu(x @ w[0], approximate=False) @ w[1])

    return sgd(loss, (array(mesh, 1024, 4096), array(mesh, 4096, 1024)), array(mesh, 32768, 1024))


@program()
def swiglu_with_norm(mesh: Mesh) -> Step:
    def loss(w, x):
        scale = lax.rsqrt(jnp.mean(jnp.square(x.astype(F32)), -1, keepdims=True) + 1e-6)
        h = (x * scale).astype(BF16) * w[3]
        return mean_square(x + (jax.nn.silu(h @ w[0]) * (h @ w[1])) @ w[2])

    up = array(mesh, 2048, 5632)
    return sgd(loss, (up, up, array(mesh, 5632, 2048), array(mesh, 2048)), array(mesh, 16384, 2048))


@program()
def dropout(mesh: Mesh) -> Step:
    def loss(w, x, key):
        h = jax.nn.relu(x @ w[0])
        return mean_square(jnp.where(jax.random.bernoulli(key, 0.9, h.shape), h / 0.9, 0) @ w[1])

    weights = array(mesh, 1024, 4096), array(mesh, 4096, 1024)
    return sgd(loss, weights, array(mesh, 16384, 1024), array(mesh, 2, dtype=jnp.uint32))


@program()
def adam_donated(mesh: Mesh) -> Step:
    def step(weights, first, second, x):
        def loss(weights):
            return mlp_loss(jax.tree.map(lambda w: w.astype(BF16), weights), x)

        return adam(weights, first, second, jax.grad(loss)(weights))

    state = [(array(mesh, 2048, 8192, dtype=F32), array(mesh, 8192, 2048, dtype=F32))] * 2
    return jax.jit(step, donate_argnums=(0, 1, 2)), (state, state, state, array(mesh, 4096, 2048))


@program()
def clipped_adam_not_donated(mesh: Mesh) -> Step:
    def step(weights, first, second, gradients):
        norm = jnp.sqrt(sum(jnp.sum(g * g) for g in gradients))
        return adam(weights, first, second, [g / jnp.maximum(norm, 1) for g in gradients])

    state = [array(mesh, 4096, width, dtype=F32) for width in (4096, 8192, 1024)]
    return jax.jit(step), (state,) * 4


@program()
def cross_entropy(mesh: Mesh) -> Step:
    def loss(table, tokens, labels):
        logits = (table[tokens] @ table.T).astype(F32)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    tokens = array(mesh, 8192, dtype=I32)
    return sgd(loss, array(mesh, 32000, 1024), tokens, tokens)


@program()
def embedding_bags(mesh: Mesh) -> Step:
    def loss(w, ids):
        return mean_square(jnp.tanh(w[0][ids].sum(1)) @ w[1])

    weights = array(mesh, 1 << 20, 128, dtype=F32), array(mesh, 128, 512, dtype=F32)
    return sgd(loss, weights, array(mesh, 65536, 16, dtype=I32))


# Scans and recurrences


@program()
def scanned_layers(mesh: Mesh) -> Step:
    return sgd(scanned_loss(mlp_block), stacked_weights(mesh, 6, 1024), array(mesh, 8192, 1024))


@program()
def scanned_remat(mesh: Mesh) -> Step:
    loss = scanned_loss(jax.checkpoint(mlp_block))
    return sgd(loss, stacked_weights(mesh, 8, 2048), array(mesh, 8192, 2048), donate=False)


@program()
def scanned_unrolled(mesh: Mesh) -> Step:
    loss = scanned_loss(lambda x, w: jnp.tanh(x @ w), unroll=2)
    return sgd(loss, array(mesh, 8, 4096, 4096), array(mesh, 4096, 4096))


@program()
def accumulated_gradients(mesh: Mesh) -> Step:
    def step(weights, batches):
        def add(total, x):
            return jax.tree.map(jnp.add, total, jax.grad(mlp_loss)(weights, x)), None

        zeros = jax.tree.map(lambda w: jnp.zeros(w.shape, F32), weights)
        total, _ = lax.scan(add, zeros, batches)
        return jax.tree.map(lambda w, g: (w - 0.01 * g).astype(BF16), weights, total)

    weights = [(array(mesh, 2048, 8192), array(mesh, 8192, 2048))]
    return jax.jit(step, donate_argnums=0), (weights, array(mesh, 4, 4096, 2048))


@program()
def rnn(mesh: Mesh) -> Step:
    def loss(w, xs):
        def cell(h, x):
            h = jnp.tanh(h @ w[0] + x @ w[1])
            return h, h

        return mean_square(lax.scan(cell, jnp.zeros_like(xs[0]), xs)[1])

    return sgd(loss, (array(mesh, 2048, 2048),) * 2, array(mesh, 32, 1024, 2048))


@program()
def lstm(mesh: Mesh) -> Step:
    def step(w, xs):
        def cell(state, x):
            i, f, g, o = jnp.split(jnp.concatenate([state[0], x], 1) @ w, 4, 1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        return lax.scan(cell, (jnp.zeros_like(xs[0]),) * 2, xs)

    return jax.jit(step), (array(mesh, 4096, 8192), array(mesh, 16, 2048, 2048))


@program()
def linear_recurrence(mesh: Mesh) -> Step:
    def step(decay, x):
        def combine(early, late):
            return early[0] * late[0], late[0] * early[1] + late[1]

        return lax.associative_scan(combine, (jax.nn.sigmoid(decay), x))[1]

    return jax.jit(step), (array(mesh, 16, 1024, 2048, dtype=F32),) * 2


@program()
def running_sums(mesh: Mesh) -> Step:
    def step(x):
        weights = jnp.exp(x)
        return jnp.cumsum(weights * x, 1) / jnp.cumsum(weights, 1)

    return jax.jit(step), (array(mesh, 8192, 4096, dtype=F32),)


@program()
def conjugate_gradients(mesh: Mesh) -> Step:
    def step(b):
        def iterate(_, state):
            x, r, p, old = state
            product = -laplacian(p)
            alpha = old / jnp.sum(p * product)
            r = r - alpha * product
            new = jnp.sum(r * r)
            return x + alpha * p, r, r + new / old * p, new

        return lax.fori_loop(0, 20, iterate, (jnp.zeros_like(b), b, b, jnp.sum(b * b)))[0]

    return jax.jit(step), (array(mesh, 4096, 4096, dtype=F32),)


# Stencils and convolutions


@program()
def heat_stencil(mesh: Mesh) -> Step:
    def step(u):
        return lax.fori_loop(0, 10, lambda _, u: u + 0.1 * laplacian(u), u)

    return jax.jit(step, donate_argnums=0), (array(mesh, 8192, 8192, dtype=F32),)


@program()
def wave_stencil(mesh: Mesh) -> Step:
    def step(before, now, speed):
        def advance(state, _):
            after = 2 * state[1] - state[0] + speed * laplacian(state[1])
            return (state[1], after), after[0]

        return lax.scan(advance, (before, now), length=12)

    return jax.jit(step), (array(mesh, 256, 256, 512, dtype=F32),) * 3


@program()
def jacobi_interior(mesh: Mesh) -> Step:
    def step(u, source):
        for _ in range(3):
            around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
            u = u.at[1:-1, 1:-1].set(0.25 * around + source[1:-1, 1:-1])
        return u

    return jax.jit(step, donate_argnums=0), (array(mesh, 8192, 4096, dtype=F32),) * 2


@program()
def residual_convolutions(mesh: Mesh) -> Step:
    def loss(kernels, x):
        def normalise(h):
            h = h.astype(F32)
            return ((h - h.mean((0, 1, 2))) * lax.rsqrt(h.var((0, 1, 2)) + 1e-5)).astype(BF16)

        h = jax.nn.relu(normalise(convolve(x, kernels[0])))
        return mean_square(jax.nn.relu(x + normalise(convolve(h, kernels[1]))))

    return sgd(loss, (array(mesh, 3, 3, 128, 128),) * 2, array(mesh, 64, 56, 56, 128))


@program()
def pooled_convolutions(mesh: Mesh) -> Step:
    def step(kernels, x):
        for kernel in kernels:
            x = jax.nn.relu(convolve(x, kernel))
            x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return x.mean((1, 2))

    kernels = [array(mesh, 3, 3, width, 2 * width) for width in (32, 64, 128)]
    return jax.jit(step), (kernels, array(mesh, 128, 128, 128, 32))


@program()
def separable_convolutions(mesh: Mesh) -> Step:
    def loss(w, x):
        h = jax.nn.silu(convolve(jax.nn.silu(x @ w[0]), w[1], groups=512))
        return mean_square(x + h @ w[2])

    weights = array(mesh, 128, 512), array(mesh, 3, 3, 1, 512), array(mesh, 512, 128)
    return sgd(loss, weights, array(mesh, 64, 32, 32, 128), donate=False)


# Attention and experts


@program()
def causal_attention(mesh: Mesh) -> Step:
    def loss(q, k, v):
        return mean_square(jax.nn.dot_product_attention(q, k, v, is_causal=True))

    return jax.jit(jax.grad(loss, (0, 1, 2))), (array(mesh, 4, 2048, 8, 128),) * 3


@program()
def blockwise_attention(mesh: Mesh) -> Step:
    def step(q, keys, values):
        def block(state, pair):
            out, top, total = state
            scores = jnp.einsum("hqd,hkd->hqk", q, pair[0]).astype(F32)
            new_top = jnp.maximum(top, scores.max(-1, keepdims=True))
            p, kept = jnp.exp(scores - new_top), jnp.exp(top - new_top)
            out = out * kept + jnp.einsum("hqk,hkd->hqd", p.astype(BF16), pair[1])
            return (out, new_top, total * kept + p.sum(-1, keepdims=True)), None

        column = jnp.zeros((*q.shape[:2], 1))
        (out, _, total), _ = lax.scan(block, (jnp.zeros(q.shape), column, column), (keys, values))
        return (out / total).astype(BF16)

    blocks = array(mesh, 8, 16, 1024, 128)
    return jax.jit(step), (array(mesh, 16, 4096, 128), blocks, blocks)


def _decode(mesh: Mesh, donated: tuple[int, ...]) -> Step:
    def step(keys, values, w, x, position):
        q, k, v = jnp.einsum("bd,dnhe->nbhe", x, w)
        keys = lax.dynamic_update_slice_in_dim(keys, k[:, :, None], position, 2)
        values = lax.dynamic_update_slice_in_dim(values, v[:, :, None], position, 2)
        p = jax.nn.softmax(jnp.einsum("bhe,bhte->bht", q, keys).astype(F32)).astype(BF16)
        return keys, values, jnp.einsum("bht,bhte->bhe", p, values)

    cache = array(mesh, 32, 16, 2048, 128)
    rest = array(mesh, 2048, 3, 16, 128), array(mesh, 32, 2048), array(mesh, dtype=I32)
    return jax.jit(step, donate_argnums=donated), (cache, cache, *rest)


@program()
def decode_donated(mesh: Mesh) -> Step:
    return _decode(mesh, (0, 1))


@program()
def decode_not_donated(mesh: Mesh) -> Step:
    return _decode(mesh, ())


@program()
def sorted_experts(mesh: Mesh) -> Step:
    def step(router, up, down, x):
        gates = jax.nn.softmax((x @ router).astype(F32))
        order = jnp.argsort(gates.argmax(-1))
        grouped = x[order].reshape(len(up), -1, x.shape[1])
        y = (jax.nn.relu(grouped @ up) @ down).reshape(x.shape)
        return x.at[order].add(y * gates.max(-1)[order, None].astype(BF16))

    weights = array(mesh, 1024, 8), *stacked_weights(mesh, 8, 1024)
    return jax.jit(step), (*weights, array(mesh, 32768, 1024))


@program(data=8)
def expert_parallel(mesh: Mesh) -> Step:
    @partial(jax.shard_map, mesh=mesh, in_specs=P("data"), out_specs=P("data"))
    def experts(w, x):
        swap = partial(lax.all_to_all, axis_name="data", split_axis=0, concat_axis=0, tiled=True)
        return x + swap(jax.nn.gelu(swap(x) @ w[0][0]) @ w[1][0])

    weights = stacked_weights(mesh, 8, 2048, ("data",))
    x = array(mesh, 65536, 2048, spec=("data",))
    return sgd(lambda w, x: mean_square(experts(w, x)), weights, x)


# Offloading


@program()
def offloaded_activations(mesh: Mesh) -> Step:
    policy = jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[],
        names_which_can_be_offloaded=["hidden"],
        offload_src="device",
        offload_dst=HOST,
    )

    @partial(jax.checkpoint, policy=policy, prevent_cse=False)
    def block(x, w):
        return x + jnp.tanh(checkpoint_name(x @ w[0], "hidden")) @ w[1]

    return sgd(scanned_loss(block), stacked_weights(mesh, 6, 1024), array(mesh, 16384, 1024))


@program()
def offloaded_optimiser(mesh: Mesh) -> Step:
    def step(weights, first, second, gradients):
        moments = jax.device_put((first, second), jax.memory.Space.Device)
        return adam(weights, *moments, gradients)

    on_device = [array(mesh, 4096, 8192, dtype=F32)] * 3
    on_host = [array(mesh, 4096, 8192, dtype=F32, kind=HOST)] * 3
    state = on_device, on_host, on_host
    jitted = jax.jit(step, donate_argnums=(0, 1, 2), out_shardings=shardings(state))
    return jitted, (*state, on_device)


@program()
def streamed_weights(mesh: Mesh) -> Step:
    def step(weights, x):
        def layer(x, w):
            w = jax.device_put(w, jax.memory.Space.Device)
            return jnp.tanh(x @ w), None

        return lax.scan(layer, x, weights)[0]

    return jax.jit(step), (array(mesh, 8, 4096, 4096, kind=HOST), array(mesh, 8192, 4096))


# Several devices


@program(data=8)
def data_parallel(mesh: Mesh) -> Step:
    weights = [(array(mesh, 2048, 8192), array(mesh, 8192, 2048))] * 2
    return sgd(mlp_loss, weights, array(mesh, 32768, 2048, spec=("data",)))


def _gathered_block(mesh: Mesh, x: Any, w: Any) -> Any:
    specs = P(None, "model"), P("model")
    w = lax.with_sharding_constraint(tuple(w), tuple(NamedSharding(mesh, s) for s in specs))
    return lax.with_sharding_constraint(mlp_block(x, w), NamedSharding(mesh, P("data")))


@program(data=8)
def fsdp_scanned(mesh: Mesh) -> Step:
    loss = scanned_loss(jax.checkpoint(partial(_gathered_block, mesh)))
    weights = stacked_weights(mesh, 6, 2048, (None, "data"))
    return sgd(loss, weights, array(mesh, 32768, 2048, spec=("data",)))


@program(data=4, model=2)
def fsdp_and_tensor_parallel(mesh: Mesh) -> Step:
    def loss(weights, x):
        for layer in weights:
            x = _gathered_block(mesh, x, layer)
        return mean_square(x)

    up = array(mesh, 4096, 16384, spec=("data", "model"))
    down = array(mesh, 16384, 4096, spec=("model", "data"))
    return sgd(loss, [(up, down)] * 2, array(mesh, 16384, 4096, spec=("data",)), donate=False)


@program(model=4)
def ring_matmul(mesh: Mesh) -> Step:
    @partial(jax.shard_map, mesh=mesh, in_specs=P("model"), out_specs=P("model"))
    def step(x, w):
        def turn(state, block):
            passed = lax.ppermute(state[1], "model", [(n, (n + 1) % 4) for n in range(4)])
            return (state[0] + block @ state[1], passed), None

        blocks = x.reshape(len(x), 4, -1).swapaxes(0, 1)
        return lax.scan(turn, (jnp.zeros_like(x), w), blocks)[0][0]

    return jax.jit(step), tuple(array(mesh, n, 8192, spec=("model",)) for n in (16384, 8192))


@program(data=8)
def sharded_stencil(mesh: Mesh) -> Step:
    def step(u):
        return lax.fori_loop(0, 8, lambda _, u: u + 0.1 * laplacian(u) - 0.01 * u**3, u)

    grid = array(mesh, 32768, 8192, dtype=F32, spec=("data",))
    return jax.jit(step, donate_argnums=0, out_shardings=grid.sharding), (grid,)


# Branches, sorts, solvers and the rest


@program()
def switched_branches(mesh: Mesh) -> Step:
    def loss(w, x, choice):
        branches = [
            lambda h: jnp.tanh(h @ w[0]) @ w[1],
            lambda h: jax.nn.relu(h) * 2,
            lambda h: mlp_block(jnp.sin(h), w),
        ]
        return mean_square(lax.switch(choice, branches, jnp.cos(x)))

    weights = array(mesh, 1024, 4096), array(mesh, 4096, 1024)
    return sgd(loss, weights, array(mesh, 8192, 1024), array(mesh, dtype=I32))


@program()
def skipped_update(mesh: Mesh) -> Step:
    def step(weights, first, second, x):
        gradients = jax.grad(mlp_loss)(weights, x)
        is_finite = jnp.all(jnp.stack([jnp.isfinite(g).all() for g in jax.tree.leaves(gradients)]))
        return lax.cond(
            is_finite, adam, lambda *state: state[:3], weights, first, second, gradients
        )

    state = [(array(mesh, 2048, 8192), array(mesh, 8192, 2048))] * 2
    return jax.jit(step, donate_argnums=(0, 1, 2)), (state, state, state, array(mesh, 1024, 2048))


@program()
def nested_scans(mesh: Mesh) -> Step:
    inner = jax.checkpoint(lambda x, w: lax.scan(lambda h, v: (jax.nn.silu(h @ v), None), x, w)[0])
    return sgd(scanned_loss(inner), array(mesh, 3, 4, 2048, 2048), array(mesh, 8192, 2048))


@program()
def spectral_filter(mesh: Mesh) -> Step:
    def step(u, damping):
        for _ in range(2):
            u = jnp.fft.irfft2(jnp.fft.rfft2(u - u**3) * damping)
        return u, jnp.abs(u).max()

    shapes = array(mesh, 16, 1024, 1024, dtype=F32), array(mesh, 1024, 513, dtype=F32)
    return jax.jit(step, donate_argnums=0), shapes


@program()
def k_means(mesh: Mesh) -> Step:
    def step(points, centres):
        def move(_, centres):
            nearest = (jnp.sum(centres**2, 1) - 2 * points @ centres.T).argmin(1)
            totals = jax.ops.segment_sum(points, nearest, len(centres))
            return totals / jnp.maximum(jnp.bincount(nearest, length=len(centres)), 1)[:, None]

        return lax.fori_loop(0, 5, move, centres)

    return jax.jit(step), tuple(array(mesh, rows, 256, dtype=F32) for rows in (131072, 512))


@program()
def nucleus_sampling(mesh: Mesh) -> Step:
    def step(hidden, table):
        logits = (hidden @ table).astype(F32)
        ranked = -jnp.sort(-logits)
        is_kept = jnp.cumsum(jax.nn.softmax(ranked), 1) < 0.9
        least = jnp.where(is_kept, ranked, jnp.inf).min(1, keepdims=True)
        return jax.nn.softmax(jnp.where(logits >= least, logits, -jnp.inf))

    return jax.jit(step), (array(mesh, 1024, 1024), array(mesh, 1024, 32768))


@program()
def message_passing(mesh: Mesh) -> Step:
    def loss(w, nodes, senders, receivers):
        for layer in w:
            messages = jax.nn.relu((nodes[senders] - nodes[receivers]) @ layer)
            nodes = nodes + jax.ops.segment_sum(messages, receivers, len(nodes))
        return mean_square(nodes)

    edges, weights = array(mesh, 524288, dtype=I32), [array(mesh, 128, 128, dtype=F32)] * 2
    return sgd(loss, weights, array(mesh, 65536, 128, dtype=F32), edges, edges, donate=False)


@program(data=2, model=4)
def sharded_transformer_block(mesh: Mesh) -> Step:
    def loss(w, x):
        q, k, v = jnp.einsum("btd,dnhe->nbthe", jax.nn.standardize(x), w[0])
        x = x + jnp.einsum("bthe,hed->btd", jax.nn.dot_product_attention(q, k, v), w[1])
        return mean_square(mlp_block(jax.nn.standardize(x), w[2:]))

    weights = (
        array(mesh, 2048, 3, 16, 128, spec=("data", None, "model")),
        array(mesh, 16, 128, 2048, spec=("model", None, "data")),
        array(mesh, 2048, 8192, spec=("data", "model")),
        array(mesh, 8192, 2048, spec=("model", "data")),
    )
    return sgd(loss, weights, array(mesh, 16, 512, 2048, spec=("data",)))


@program()
def gaussian_process(mesh: Mesh) -> Step:
    def step(points, targets):
        covariance = jnp.exp(points @ points.T) + jnp.eye(len(points))
        factor = jnp.linalg.cholesky(covariance)
        return jax.scipy.linalg.cho_solve((factor, True), targets), jnp.log(jnp.diag(factor)).sum()

    return jax.jit(step), tuple(array(mesh, 4096, width, dtype=F32) for width in (64, 2048))


@program()
def top_k_routing(mesh: Mesh) -> Step:
    def loss(w, x):
        gates, chosen = lax.top_k(jax.nn.softmax((x @ w[0]).astype(F32)), 2)
        order = jnp.argsort(chosen.ravel())
        sizes = jnp.bincount(chosen.ravel(), length=8)
        y = lax.ragged_dot(x[order // 2], w[1], sizes)[jnp.argsort(order)]
        return mean_square((y.reshape(len(x), 2, -1) * gates[..., None]).sum(1))

    return sgd(loss, (array(mesh, 1024, 8), array(mesh, 8, 1024, 2048)), array(mesh, 4096, 1024))


@program()
def ranked_pairs(mesh: Mesh) -> Step:
    def step(scores, values):
        keys, ranked = lax.sort((jnp.tanh(scores), values * 2), num_keys=1)
        return jnp.diff(keys).max(), jnp.argsort(ranked * keys, axis=0)[:16]

    return jax.jit(step), (array(mesh, 4096, 4096, dtype=F32),) * 2


@program()
def runge_kutta(mesh: Mesh) -> Step:
    def step(state, coupling):
        def slope(y):
            return jnp.sin(y @ coupling) - y

        def advance(carry):
            first = slope(carry[1])
            second = slope(carry[1] + 0.05 * first)
            third = slope(carry[1] + 0.05 * second)
            last = slope(carry[1] + 0.1 * third)
            return carry[0] + 1, carry[1] + (first + 2 * second + 2 * third + last) / 60

        return lax.while_loop(lambda carry: carry[0] < 6, advance, (0, state))[1]

    shapes = array(mesh, 16384, 1024, dtype=F32), array(mesh, 1024, 1024, dtype=F32)
    return jax.jit(step, donate_argnums=0), shapes


@program()
def per_example_gradients(mesh: Mesh) -> Step:
    def step(weights, xs, key):
        def clipped(x):
            gradients = jax.grad(mlp_loss)(weights, x)
            norm = jnp.sqrt(sum(map(mean_square, jax.tree.leaves(gradients))))
            return jax.tree.map(lambda g: g / jnp.maximum(norm, 1), gradients)

        gradients = jax.vmap(clipped)(xs)
        return jax.tree.map(lambda g: g.sum(0) + jax.random.normal(key, g.shape[1:]), gradients)

    weights = [(array(mesh, 1024, 2048), array(mesh, 2048, 1024))]
    return jax.jit(step), (weights, array(mesh, 32, 256, 1024), array(mesh, 2, dtype=jnp.uint32))


@program(data=8)
def sharded_optimiser(mesh: Mesh) -> Step:
    def step(weights, first, second, x):
        return adam(weights, first, second, jax.grad(mlp_loss)(weights, x))

    shapes = (2048, 8192), (8192, 2048)
    weights = [tuple(array(mesh, *shape, dtype=F32) for shape in shapes)]
    moments = [tuple(array(mesh, *shape, dtype=F32, spec=("data",)) for shape in shapes)]
    state = weights, moments, moments
    jitted = jax.jit(step, donate_argnums=(0, 1, 2), out_shardings=shardings(state))
    return jitted, (*state, array(mesh, 16384, 2048, dtype=F32, spec=("data",)))
