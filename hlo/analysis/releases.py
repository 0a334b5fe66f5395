"""Tells which release of JAX wrote a module, where the compiler's choices differ by it."""

from hlosim.hlo.ir import Module


def predates_jax_0_12(module: Module) -> bool:
    """Earlier releases list Shardy's meshes in the header. Without that, it counts as new."""
    return "xla.sdy.meshes" in module.attributes.get("frontend_attributes", "")
