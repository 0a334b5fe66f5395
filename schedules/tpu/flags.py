"""The flags of XLA's TPU compiler: their names, and their defaults on each generation."""

from typing import Literal

from hlosim.hlo.support.errors import SettingError
from hlosim.schedules.flags import Flags, FlagValue, per_kind
from hlosim.schedules.target import Target

Overlap = Literal["synchronous", "chain", "offloaded", "asynchronous"]
"""A chain is fused with matmuls, and advances only while they run. Offloading is to SparseCore."""

CSE_THRESHOLD = "xla_tpu_spmd_threshold_for_allgather_cse"
GATHER_PIPELINING = "xla_tpu_enable_ici_ag_pipelining"
LATENCY_HIDING = "xla_tpu_enable_latency_hiding_scheduler"
MEMORY_PERCENT = "xla_tpu_scheduler_percent_shared_memory_limit"
ASYNC_ALL_TO_ALL = "xla_tpu_enable_async_all_to_all"
_FUSION = "xla_tpu_enable_async_collective_fusion"
SCOPED_VMEM = "xla_tpu_scoped_vmem_limit_kib"
_MINOR_SHARDING = "xla_tpu_use_minor_sharding_for_major_trivial_input"
_RELAYOUT_GROUP = "xla_tpu_relayout_group_size_threshold_for_reduce_scatter"
_SCATTER_LAYOUT = "xla_tpu_assign_all_reduce_scatter_layout"
# These have one name for each kind of collective.
_KINDS = ("all-gather", "all-reduce", "reduce-scatter")
ASYNC = per_kind("xla_enable_async_{}", "all-gather", "all-reduce", "collective-permute")
FUSED = per_kind(_FUSION + "_fuse_{}", *_KINDS)
_OFFLOADED = per_kind("xla_tpu_enable_sparse_core_collective_offload_{}", *_KINDS)
COMBINER_THRESHOLDS = {
    "all-gather": "xla_tpu_agf_combiner_threshold_in_bytes",
    "all-reduce": "xla_tpu_arf_combiner_threshold_in_bytes",
    "reduce-scatter": "xla_tpu_ars_combiner_threshold_in_bytes",
}

DEFAULT_CSE_DISTANCE = 100
_WITHOUT_SPARSE_CORE = ("v3", "v4", "v5e")
_COMBINED_BYTES = 120 * 2**20
_WORDS = {"true": True, "enabled": True, "1": True, "false": False, "disabled": False, "0": False}

ASYNC_FUSION: dict[str, FlagValue] = {
    _FUSION: True,
    f"{_FUSION}_multiple_steps": True,
    "xla_tpu_overlap_compute_collective_tc": True,
}
ASYNC_GATHERS: dict[str, FlagValue] = {
    ASYNC["all-gather"]: True,
    FUSED["all-gather"]: True,
    **ASYNC_FUSION,
}
FUSED_REDUCE_SCATTERS: dict[str, FlagValue] = {
    _MINOR_SHARDING: True,
    _RELAYOUT_GROUP: 1,
    _SCATTER_LAYOUT: True,
}


def on_sparse_core(*kinds: str) -> dict[str, FlagValue]:
    """Give the flags that offload these kinds of collective, such as `all-reduce`."""
    return {
        **{_OFFLOADED[kind]: True for kind in kinds},
        **{FUSED[kind]: False for kind in kinds},
        "xla_tpu_use_tc_device_shape_on_sc": True,
        "xla_sc_disable_megacore_partitioning": True,
        "xla_sc_enable_instruction_fusion": False,
        "xla_sc_disjoint_spmem": False,
    }


TUNED_FLAGS: dict[str | None, dict[str, FlagValue]] = {
    "v3": {},
    "v4": {ASYNC["all-gather"]: True},
    "v5e": ASYNC_GATHERS,
    "v6e": ASYNC_GATHERS
    | FUSED_REDUCE_SCATTERS
    | on_sparse_core("all-reduce")
    | {SCOPED_VMEM: 98304},
    "7x": {SCOPED_VMEM: 65536},
    None: ASYNC_GATHERS | FUSED_REDUCE_SCATTERS,
}
"""What MaxText's recipes set for dense FSDP, by preset. None stands for v5p and any other chip."""


def overlaps(target: Target) -> dict[str, Overlap]:
    """Say how each kind of collective that can overlap with compute runs."""
    flags, preset = target.flags, target.preset
    may_chain = flags.value(_FUSION, True)

    def overlap(kind: str, is_async: bool, is_fused: bool) -> Overlap:
        is_async = _switch(flags, ASYNC[kind], is_async)
        is_fused = flags.value(FUSED[kind], is_fused)
        if _is_offloaded(target, kind):
            return "offloaded"
        return "chain" if may_chain and is_async and is_fused else "synchronous"

    def plain(is_on: bool) -> Overlap:
        return "asynchronous" if is_on else "synchronous"

    return {
        "all-gather": overlap("all-gather", is_async=preset == "v5e", is_fused=True),
        "all-reduce": overlap("all-reduce", is_async=False, is_fused=False),
        "reduce-scatter": "offloaded" if _is_offloaded(target, "reduce-scatter") else "synchronous",
        "all-to-all": plain(flags.value(ASYNC_ALL_TO_ALL, False)),
        "collective-permute": plain(_switch(flags, ASYNC["collective-permute"], True)),
    }


def scatters_in_any_group(target: Target) -> bool:
    """Say whether an all-reduce and a slice become a reduce-scatter among many chips too."""
    given = [
        target.flags.value(_MINOR_SHARDING, False),
        target.flags.value(_RELAYOUT_GROUP, 0) == 1,
        target.flags.value(_SCATTER_LAYOUT, False),
    ]
    return _is_offloaded(target, "reduce-scatter") or all(given)


def combiner_thresholds(flags: Flags) -> dict[str, int]:
    """Return the most bytes in one combined collective, by kind. Gathers are never combined."""
    return {
        kind: flags.value(COMBINER_THRESHOLDS[kind], _COMBINED_BYTES)
        for kind in ("all-reduce", "reduce-scatter")
    }


def buffer_vmem_bytes(target: Target) -> int:
    """Return the VMEM that is left for buffers once kernels have their scratch space."""
    default_kib = 32768 if target.preset in ("v6e", "7x") else 16384
    scoped_bytes = 1024 * max(target.flags.value(SCOPED_VMEM, default_kib), 0)
    return max(target.vmem_bytes - scoped_bytes, 0)


def notes(target: Target) -> list[str]:
    """Say where the estimate follows the user's flags only in part."""
    found = [
        f"{_OFFLOADED[kind]} is not modelled unless {FUSED[kind]} is false. Timed jobs that left "
        "that out were slower."
        for kind in _KINDS
        if _is_offloaded_by_half(target, kind)
    ]
    if SCOPED_VMEM in target.flags.given:
        found.append(
            f"{SCOPED_VMEM} changes only the VMEM left for buffers. What kernels gain from larger "
            "tiles is not modelled."
        )
    return found


def _is_offloaded(target: Target, kind: str) -> bool:
    if target.preset in _WITHOUT_SPARSE_CORE or _is_offloaded_by_half(target, kind):
        return False
    return target.flags.value(_OFFLOADED[kind], target.preset == "7x")


def _is_offloaded_by_half(target: Target, kind: str) -> bool:
    """Before 7x, recipes that offload a kind also stop its fusion. Timed jobs that did not lost.

    What the compiler does then is not known. The flag is read from a copy, to stay unmodelled.
    """
    is_asked = Flags(target.flags.given, target.flags.assumed).value(_OFFLOADED[kind], False)
    return (
        target.preset != "7x" and is_asked and target.flags.value(FUSED[kind], kind != "all-reduce")
    )


def _switch(flags: Flags, name: str, automatic: bool) -> bool:
    """Read a flag that is on, off or left to the compiler, in any of its spellings."""
    text = flags.value(name, "auto")
    word = text.lower().removeprefix("k")
    if word != "auto" and word not in _WORDS:
        raise SettingError(f"the flag `{name}` needs true, false or auto, not `{text}`.")
    return _WORDS.get(word, automatic)
