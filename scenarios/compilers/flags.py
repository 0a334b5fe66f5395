"""The real compilers' flags that are worth changing, and when each can act on a module.

The GPU flags are tested against the compiler. The TPU sets are those of MaxText's recipes and of
XLA's guide to its flags (both Apache-2.0), and a given libtpu may lack some of their names.
`spelling` writes flags for a version of JAX, and as a line for a shell.
"""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass

from hlosim.hlo.ir import ChipKind
from hlosim.hlo.ops.opcodes import COLLECTIVES
from hlosim.scenarios.compilers.traits import COMMON_KINDS, MERGE_ALL, Traits
from hlosim.schedules.flags import FlagValue
from hlosim.schedules.gpu import flags as gpu_flags
from hlosim.schedules.gpu.latency_estimator import ESTIMATED_CHIPS
from hlosim.schedules.scheduling import BACKENDS
from hlosim.schedules.tpu import flags as tpu_flags

FlagSet = Mapping[str, FlagValue]

_MIB = 2**20
_GATHERS = frozenset({"all-gather"})
# A partitioner's reduce-scatter is an all-reduce and a slice until the backend joins them.
_REDUCTIONS = frozenset({"all-reduce", "reduce-scatter"})


@dataclass(frozen=True)
class Condition:
    """What a module must have for a flag to act, and the words for its absence."""

    holds: Callable[[Traits], object]
    otherwise: str
    also: "Condition | None" = None

    def obstacle(self, traits: Traits) -> str | None:
        if not self.holds(traits):
            return self.otherwise
        return self.also.obstacle(traits) if self.also else None


@dataclass(frozen=True)
class Knob:
    """One decision of the compiler's, with the settings of its flags that are worth trying."""

    name: str
    choices: Mapping[str, FlagSet]
    """The settings by a short label, the most promising first. A knob takes one at a time."""
    condition: Condition
    step: str | None = None
    """The compiler's step that it steers, if a pass can take that step's place."""
    is_for_memory: bool = False
    """Whether it gives up time for memory, and so is of use only to a step that does not fit."""
    is_distrusted: bool = False
    """Whether its gain may be an artefact of the simulation. `caution` says why."""
    caution: str = ""
    """What to know before using it, beyond what a simulation shows."""

    def obstacle(self, traits: Traits) -> str | None:
        """Say why it cannot act, if there is a reason."""
        if self.step in traits.replaced_steps:
            return "a pass has taken its place"
        return self.condition.obstacle(traits)


def knobs(kind: ChipKind, traits: Traits) -> list[Knob]:
    """List a compiler's knobs, the most promising first, whether or not they can act."""
    return [_merging(kind, traits), *_KNOBS[kind]]


def _combining(kind: ChipKind, threshold_bytes: int) -> dict[str, FlagValue]:
    """Give the flags that set one limit for combining gathers and both kinds of reduction."""
    names = BACKENDS[kind].combiner_flags
    return {names[each]: threshold_bytes for each in sorted(_GATHERS | _REDUCTIONS)}


def _merging(kind: ChipKind, traits: Traits) -> Knob:
    distances, flag = traits.cse_thresholds, BACKENDS[kind].cse_flag
    choices = {"merge all gathers": {flag: max((MERGE_ALL, *distances))}}
    for distance in [distances[len(distances) * third // 3] for third in (2, 1) if distances[1:]]:
        choices[f"merge gathers within {distance}"] = {flag: distance}
    if BACKENDS[kind].default_cse_distance:
        choices["merge no gathers"] = {flag: 0}
    repeats = Condition(lambda t: t.cse_thresholds, "no gather is repeated")
    return Knob("gather CSE", choices, repeats, step="all-gather-cse")


def _on(*names: str) -> dict[str, FlagValue]:
    return dict.fromkeys(names, True)


def _off(*names: str) -> dict[str, FlagValue]:
    return dict.fromkeys(names, False)


def _switch(name: str, flags: FlagSet, condition: Condition, caution: str = "") -> Knob:
    return Knob(name, {name: flags}, condition, caution=caution)


def _has(kinds: Set[str], noun: str) -> Condition:
    return Condition(lambda t: t.kinds & kinds, f"there is no {noun}")


def _loops_over(kinds: Set[str], noun: str) -> Condition:
    return Condition(lambda t: t.looped_kinds & kinds, f"no loop holds {noun}")


def _repeats(kinds: frozenset[str], noun: str) -> Condition:
    return Condition(lambda t: t.repeated_kinds & kinds, f"no computation has two {noun}")


def _only_on(presets: set[str], condition: Condition) -> Condition:
    otherwise = f"the chip is not {' or '.join(sorted(presets))}"
    return Condition(lambda t: t.preset in presets, otherwise, also=condition)


def _hides_latency_by_default(traits: Traits) -> bool:
    return traits.preset in ESTIMATED_CHIPS and traits.kinds <= COMMON_KINDS


_COMMUNICATES = _has(COLLECTIVES, "collective")
_COMBINABLE = _repeats(_GATHERS | _REDUCTIONS, "gathers or reductions")
_MULTIPLIES = Condition(lambda t: t.has_matmuls, "there is no matmul")
_ALWAYS = Condition(lambda _: True, "")

PROFILE_KNOB = Knob(
    "hlosim's profile",
    {},
    _COMMUNICATES,
    caution="The profile goes by the names of collectives, so it holds only for this program, "
    "these flags and this JAX. It leaves out kernels, which your job's own compile numbers "
    "otherwise, and that compile may be a few percent slower than this one.",
)
"""Its one choice is the profile of a compile under the same other flags."""

_GPU_KNOBS = (
    _switch(
        "latency hiding",
        _on(gpu_flags.LATENCY_HIDING),
        Condition(lambda t: not _hides_latency_by_default(t), "it is on by default", _COMMUNICATES),
    ),
    _switch(
        "pipeline all-reduces",
        _on(gpu_flags.PIPELINED["all-reduce"]),
        _loops_over({"all-reduce"}, "an all-reduce"),
    ),
    Knob(
        "combiners",
        {
            "combine to 256 MiB": _combining("gpu", 256 * _MIB),
            "combine to 1 GiB": _combining("gpu", 1024 * _MIB),
            "combine nothing": _combining("gpu", 0),
            "combine reduce-scatters to 4 MiB": {
                gpu_flags.COMBINER_THRESHOLDS["reduce-scatter"]: 4 * _MIB
            },
            "combine gathers to 128 MiB": {gpu_flags.COMBINER_THRESHOLDS["all-gather"]: 128 * _MIB},
        },
        _COMBINABLE,
        step="combiners",
    ),
    _switch(
        "pipeline gathers",
        _on(gpu_flags.PIPELINED["all-gather"]),
        _loops_over(_GATHERS, "a gather"),
    ),
    _switch(
        "double buffering",
        _on(gpu_flags.DOUBLE_BUFFERING),
        _loops_over(COLLECTIVES, "a collective"),
    ),
    Knob(
        "combine by dimension",
        {"combine by dimension": _on(*gpu_flags.COMBINE_BY_DIMENSION.values())},
        _COMBINABLE,
        step="combiners",
    ),
    Knob(
        "overlap limit",
        {"overlap limit 2": {gpu_flags.OVERLAP_LIMIT: 2}},
        _COMMUNICATES,
        is_distrusted=True,
        caution="The overlap limit is experimental, and its gain depends on how the runtime "
        "queues collectives, which no measurement has checked.",
    ),
    Knob(
        "cuBLAS matmuls",
        {"cuBLAS matmuls": _off(gpu_flags.TRITON_GEMM)},
        _MULTIPLIES,
        is_distrusted=True,
        caution="On a real GPU the autotuner chooses between Triton and cuBLAS, so turning Triton "
        "off may gain less there.",
    ),
    _switch(
        "unpipelined reduce-scatters",
        _off(gpu_flags.PIPELINED["reduce-scatter"]),
        _loops_over({"reduce-scatter"}, "a reduce-scatter"),
    ),
    Knob(
        "scheduler's memory limit",
        {
            f"memory limit {percent}%": {gpu_flags.MEMORY_PERCENT: percent}
            for percent in (50, 15, 3)
        },
        _COMMUNICATES,
        is_for_memory=True,
    ),
    Knob(
        "no latency hiding",
        {"no latency hiding": _off(gpu_flags.LATENCY_ESTIMATOR, gpu_flags.LATENCY_HIDING)},
        _COMMUNICATES,
        is_for_memory=True,
    ),
)

_TPU_KNOBS = (
    _switch(
        "async gathers",
        tpu_flags.ASYNC_GATHERS,
        Condition(lambda t: t.kinds & _GATHERS or t.has_disguised_gathers, "there is no gather"),
    ),
    _switch(
        "async all-reduces",
        _on(tpu_flags.ASYNC["all-reduce"], tpu_flags.FUSED["all-reduce"]) | tpu_flags.ASYNC_FUSION,
        _has(_REDUCTIONS, "reduction"),
        "Async all-reduces have been reported to give NaNs on v6e, so check the loss.",
    ),
    _switch(
        "all-reduces as gathers",
        _on("xla_tpu_prefer_async_allgather_to_allreduce"),
        Condition(lambda t: t.has_disguised_gathers, "no all-reduce is a gather in disguise"),
    ),
    _switch(
        "fuse reduce-scatters",
        tpu_flags.FUSED_REDUCE_SCATTERS,
        _has(_REDUCTIONS, "reduction"),
    ),
    Knob(
        "SparseCore",
        {
            "all-reduces on SparseCore": tpu_flags.on_sparse_core("all-reduce"),
            "gathers on SparseCore": tpu_flags.on_sparse_core("all-gather"),
            "all on SparseCore": tpu_flags.on_sparse_core(
                "all-gather", "reduce-scatter", "all-reduce"
            ),
        },
        _only_on({"v5p", "v6e"}, _has(_GATHERS | _REDUCTIONS, "gather or reduction")),
    ),
    _switch(
        "gathers across iterations",
        {
            tpu_flags.GATHER_PIPELINING: True,
            "xla_should_allow_loop_variant_parameter_in_chain": "ENABLED",
            "xla_should_add_loop_invariant_op_in_chain": "ENABLED",
        },
        _loops_over(_GATHERS, "a gather"),
    ),
    _switch(
        "v5p gathers",
        _off("xla_tpu_megacore_fusion_allow_ags")
        | _on(tpu_flags.ASYNC["collective-permute"], "xla_tpu_enable_ag_backward_pipelining"),
        _only_on({"v5p"}, _has(_GATHERS, "gather")),
    ),
    Knob(
        "scoped VMEM",
        {f"scoped VMEM {mib} MiB": {tpu_flags.SCOPED_VMEM: mib * 1024} for mib in (96, 64)},
        _only_on({"v5e", "v6e"}, _MULTIPLIES),
    ),
    _switch(
        "data-parallel all-reduces",
        _on("xla_tpu_enable_data_parallel_all_reduce_opt")
        | _on("xla_tpu_data_parallel_opt_different_sized_ops"),
        _loops_over({"all-reduce"}, "an all-reduce"),
    ),
    _switch(
        "async all-to-alls",
        _on(tpu_flags.ASYNC_ALL_TO_ALL),
        _has({"all-to-all"}, "all-to-all"),
    ),
    _switch(
        "no collective matmul",
        {"xla_jf_spmd_threshold_for_windowed_einsum_mib": 1_000_000},
        Condition(lambda t: not t.is_partitioned, "the partitioner has already run"),
    ),
    Knob(
        "combiners",
        {
            "combine nothing": _combining("tpu", 0),
            "combine to 512 MiB": _combining("tpu", 512 * _MIB),
        },
        _repeats(_REDUCTIONS, "reductions"),
        step="combiners",
    ),
    _switch(
        "latency-bound collectives",
        {
            f"xla_{kind}_latency_bound_threshold_in_bytes": 8 * _MIB
            for kind in ("all_gather", "all_reduce", "collective_permute", "all_to_all")
        },
        _COMMUNICATES,
    ),
    Knob(
        "scheduler's memory limit",
        {
            "reschedule for memory": {"xla_latency_hiding_scheduler_rerun": 5},
            "memory limit 50%": {tpu_flags.MEMORY_PERCENT: 50},
        },
        _ALWAYS,
        is_for_memory=True,
    ),
    Knob(
        "memory scheduler",
        {"order for memory": {"xla_memory_scheduler": "kBrkga", "xla_tpu_rwb_fusion": False}},
        _ALWAYS,
        is_for_memory=True,
    ),
)
_KNOBS = {"gpu": _GPU_KNOBS, "tpu": _TPU_KNOBS}
