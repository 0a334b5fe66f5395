"""How to get each what-if from the real compiler, or from JAX."""

from typing import Literal

from hlosim.hlo.passes.all_gather_cse import AllGatherCse
from hlosim.hlo.passes.base import Pass
from hlosim.hlo.passes.combine_collectives import CombineCollectives

ChipKind = Literal["tpu", "gpu"]

COMBINER_DEFAULT_BYTES = {"gpu": 31457287, "tpu": 125829120}
SCHEDULER = (
    "XLA_FLAGS=--xla_gpu_enable_latency_hiding_scheduler=true, if it was off. "
    "The figures are those of hlosim's scheduler, not XLA's"
)
_THRESHOLD_FLAGS = {
    "gpu": "XLA_FLAGS=--xla_gpu_experimental_collective_cse_distance_threshold",
    "tpu": "LIBTPU_INIT_ARGS=--xla_tpu_spmd_threshold_for_allgather_cse",
}
_COMBINER_FLAGS = {
    "gpu": (
        "XLA_FLAGS",
        "--xla_gpu_{}_combine_threshold_bytes",
        ("all_gather", "all_reduce", "reduce_scatter"),
    ),
    "tpu": ("LIBTPU_INIT_ARGS", "--xla_tpu_{}_combiner_threshold_in_bytes", ("agf", "arf", "ars")),
}
_IN_JAX = {
    "dus-to-all-gather": "write the gather as jax.lax.all_gather",
    "regather": "gather inside jax.checkpoint(policy=...), or behind lax.optimization_barrier",
    "unroll": "jax.lax.scan(..., unroll=2)",
    "prefetch-gathers": "carry the next layer's gathered weights through the scan",
    "hoist-gathers": "gather the weights before the scan",
}
_FLAGS = {
    (
        "tpu",
        "dus-to-all-gather",
    ): "LIBTPU_INIT_ARGS=--xla_tpu_prefer_async_allgather_to_allreduce=true",
    ("gpu", "unroll"): "XLA_FLAGS=--xla_gpu_enable_while_loop_double_buffering=true",
    ("gpu", "prefetch-gathers"): "Turn on --xla_gpu_pipeline_all_gather in XLA_FLAGS",
}


def recipe(what_if: Pass, chip: ChipKind) -> str:
    if isinstance(what_if, AllGatherCse):
        setting = f"{_THRESHOLD_FLAGS[chip]}={what_if.distance_threshold}"
        if what_if.through_barriers:
            return f"{setting}, with jax.checkpoint(..., prevent_cse=False)"
        return setting
    if isinstance(what_if, CombineCollectives):
        variable, pattern, kinds = _COMBINER_FLAGS[chip]
        flags = (f"{pattern.format(kind)}={what_if.threshold_bytes}" for kind in kinds)
        return f"{variable}='{' '.join(flags)}'"
    flag = _FLAGS.get((chip, what_if.name))
    return (
        f"{flag}, or in JAX: {_IN_JAX[what_if.name]}"
        if flag
        else f"In JAX: {_IN_JAX[what_if.name]}"
    )
