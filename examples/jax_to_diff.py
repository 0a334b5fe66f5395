"""From a JAX function to a diff, with no accelerator: what does recomputation cost, and save?

Run it as `python jax_to_diff.py`, or paste it into a notebook and end a cell with `found`.
It needs JAX for the CPU, and makes no array: the model is only traced.
"""

import jax
import jax.numpy as jnp

import hlosim

LAYERS, TOKENS, WIDTH = 16, 32768, 2048


def layer(x, weights):
    up, down = weights
    return x + jax.nn.gelu(x @ up) @ down, None


def training_step(layer):
    """Trace one step of gradient descent through a stack of these layers, and give its module."""

    def loss(weights, x):
        y, _ = jax.lax.scan(layer, x, weights)
        return jnp.mean(y * y)

    def step(weights, x):
        return jax.tree.map(lambda w, g: w - 0.01 * g, weights, jax.grad(loss)(weights, x))

    up, down, x = (
        jax.ShapeDtypeStruct(shape, jnp.bfloat16)
        for shape in [(LAYERS, WIDTH, 4 * WIDTH), (LAYERS, 4 * WIDTH, WIDTH), (TOKENS, WIDTH)]
    )
    lowered = jax.jit(step, donate_argnums=0).lower((up, down), x)
    return hlosim.parse(lowered.as_text(dialect="hlo"))


stored = training_step(layer)
recomputed = training_step(jax.checkpoint(layer, prevent_cse=False))
found = hlosim.diff(stored, recomputed, hardware="h100:1")
print(found)
print("Open", hlosim.report(found, "out")[0])
