"""The compilers' steps whose place a pass can take, and the flags that steer them."""

from collections.abc import Container

from hlosim.hlo.ir import Module
from hlosim.hlo.ir.marks import replaced_steps
from hlosim.schedules.flags import FlagValue
from hlosim.schedules.target import ChipKind

CSE_THRESHOLD: dict[ChipKind, str] = {
    "gpu": "xla_gpu_experimental_collective_cse_distance_threshold",
    "tpu": "xla_tpu_spmd_threshold_for_allgather_cse",
}
COMBINER_THRESHOLDS: dict[ChipKind, dict[str, str]] = {
    "gpu": {
        "all-gather": "xla_gpu_all_gather_combine_threshold_bytes",
        "all-reduce": "xla_gpu_all_reduce_combine_threshold_bytes",
        "reduce-scatter": "xla_gpu_reduce_scatter_combine_threshold_bytes",
        "collective-permute": "xla_gpu_collective_permute_combine_threshold_bytes",
    },
    "tpu": {
        "all-gather": "xla_tpu_agf_combiner_threshold_in_bytes",
        "all-reduce": "xla_tpu_arf_combiner_threshold_in_bytes",
        "reduce-scatter": "xla_tpu_ars_combiner_threshold_in_bytes",
    },
}
"""The flag that limits the bytes of one combined collective, by its kind."""


def switches(module: Module, kind: ChipKind) -> dict[str, FlagValue | None]:
    """Give the flags that turn off the module's replaced steps. None leaves a flag unset."""
    steps = sorted(replaced_steps(module))
    return {name: value for step in steps for name, value in _turned_off(step, kind).items()}


def replacement_notes(module: Module, kind: ChipKind, flags: Container[str]) -> list[str]:
    """Say which steps are off, and which of these flags therefore do nothing."""
    notes = []
    for step in sorted(replaced_steps(module)):
        idle = ", ".join(f"`{name}`" for name in _turned_off(step, kind) if name in flags)
        ending = f", and setting {idle} changes nothing." if idle else "."
        notes.append(f"A pass took the place of the compiler's {step}, so that is off{ending}")
    return notes


def _turned_off(step: str, kind: ChipKind) -> dict[str, FlagValue | None]:
    if step == "all-gather-cse":
        return {CSE_THRESHOLD[kind]: None if kind == "gpu" else 0}
    return dict.fromkeys(COMBINER_THRESHOLDS[kind].values(), 0) if step == "combiners" else {}
