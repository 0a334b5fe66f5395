"""Which compiler a module came from. A dump does not say, but each leaves its marks."""

from hlosim.hlo.ir import DumpPlatform, Module

_CONFIG_KEYS: dict[str, DumpPlatform] = {
    "outer_dimension_partitions": "cpu",
    "operation_queue_id": "gpu",
    "force_earliest_schedule": "gpu",
    "gemm_backend_config": "gpu",
}


def backend_of(module: Module) -> DumpPlatform | None:
    """Name the module's compiler. One written by hand, or before the backend, often gives None."""
    if module.backend:
        return module.backend
    is_tiled = any(":T(" in str(instruction.shape) for instruction in module.entry.instructions)
    if is_tiled or any(c.name.startswith("windowed_dot_general") for c in module.computations):
        return "tpu"
    for instruction in module.instructions() if module.is_scheduled else ():
        config = instruction.attributes.get("backend_config", "")
        for key, backend in _CONFIG_KEYS.items():
            if key in config:
                return backend
    return None
