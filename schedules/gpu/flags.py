"""The flags of XLA's GPU compiler: their names, and how the estimate reads them."""

from dataclasses import dataclass
from typing import Literal

from hlosim.hlo.ops.opcodes import COLLECTIVES
from hlosim.hlo.support.errors import SettingError
from hlosim.schedules.flags import LEVELS, Flags, level_of, per_kind

OPTIMIZATION_LEVEL = "optimization_level"
CSE_THRESHOLD = "xla_gpu_experimental_collective_cse_distance_threshold"
DOUBLE_BUFFERING = "xla_gpu_enable_while_loop_double_buffering"
UNROLLING = "xla_gpu_enable_while_loop_unrolling"
SYNCHRONOUS = "xla_gpu_disable_async_collectives"
LATENCY_HIDING = "xla_gpu_enable_latency_hiding_scheduler"
LATENCY_ESTIMATOR = "xla_gpu_enable_analytical_sol_latency_estimator"
OVERLAP_LIMIT = "xla_gpu_experimental_parallel_collective_overlap_limit"
MEMORY_PERCENT = "xla_gpu_memory_limit_slop_factor"
MULTI_STREAMING = "xla_gpu_experimental_enable_collective_multi_streaming"
# These have one name for each kind of collective.
_KINDS = ("all-gather", "all-reduce", "reduce-scatter")
PIPELINED = per_kind("xla_gpu_enable_pipelined_{}", *_KINDS)
PIPELINING_MODE = per_kind("xla_gpu_pipeline_{}", *_KINDS)
COMBINER_THRESHOLDS = per_kind("xla_gpu_{}_combine_threshold_bytes", *_KINDS, "collective-permute")
COMBINE_BY_DIMENSION = per_kind("xla_gpu_enable_{}_combine_by_dim", "all-gather", "reduce-scatter")
# Only the real compiler follows these.
PROFILE = "xla_gpu_pgle_profile_file_or_directory_path"
TRITON_GEMM = "xla_gpu_enable_triton_gemm"
AUTOTUNE_LEVEL = "xla_gpu_autotune_level"
AUTOTUNE_RESULTS = "xla_gpu_load_autotune_results_from"
MOCK_CUSTOM_CALLS = "xla_gpu_mock_custom_calls"
DYNAMIC_SLICE_FUSION = "xla_gpu_enable_dynamic_slice_fusion"

TUNED_FLAGS = dict.fromkeys([LATENCY_HIDING, *PIPELINED.values()], True)
DEFAULT_CSE_DISTANCE = 0

_COMBINE_BYTES = 30 * 2**20 + 7
_UNROLLING: dict[str, Literal[1, 2, "full"] | None] = {
    "WHILE_LOOP_UNROLLING_AUTO_UNROLL": None,
    "WHILE_LOOP_UNROLLING_NO_UNROLL": None,
    "WHILE_LOOP_UNROLLING_DOUBLE_BUFFER": 2,
    "WHILE_LOOP_UNROLLING_FULL_UNROLL": "full",
}
_ASYNC_NAMES = {kind.replace("-", "").upper(): {kind} for kind in sorted(COLLECTIVES)} | {
    "ALLCOLLECTIVES": set(COLLECTIVES),
    "NOOP": set(),
}


@dataclass(frozen=True)
class KernelFlags:
    """What the flags ask of the steps before scheduling."""

    pipelined: frozenset[str]
    """The kinds of collective that move to a neighbouring iteration."""
    cse_distance: int
    combine_bytes: dict[str, int]
    combined_by_dimension: frozenset[str]
    unrolling: Literal[1, 2, "full"]

    @classmethod
    def of(cls, flags: Flags) -> "KernelFlags":
        is_o1 = _is_at_least_o1(flags)
        doubles = flags.value(DOUBLE_BUFFERING, False) or is_o1
        return cls(
            pipelined=frozenset(kind for kind in PIPELINED if _is_pipelined(flags, kind, is_o1)),
            cse_distance=flags.value(CSE_THRESHOLD, DEFAULT_CSE_DISTANCE),
            combine_bytes={
                kind: flags.value(name, _COMBINE_BYTES)
                for kind, name in COMBINER_THRESHOLDS.items()
            },
            combined_by_dimension=frozenset(
                kind for kind, name in COMBINE_BY_DIMENSION.items() if flags.value(name, False)
            ),
            unrolling=_UNROLLING[_choice(flags, UNROLLING, tuple(_UNROLLING))]
            or (2 if doubles else 1),
        )


@dataclass(frozen=True)
class SchedulerFlags:
    """What the flags ask of the compiler's scheduler. No other order reads them."""

    asynchronous: frozenset[str]
    hides_latency: bool | None
    """None leaves it to the compiler, which hides latency where its estimator applies."""
    allows_estimator: bool
    overlap_limit: int
    memory_percent: int

    @classmethod
    def of(cls, flags: Flags) -> "SchedulerFlags":
        asks = flags.value(LATENCY_HIDING, False)
        return cls(
            asynchronous=COLLECTIVES - _synchronous(flags),
            hides_latency=asks if flags.is_set(LATENCY_HIDING) else _is_at_least_o1(flags) or None,
            allows_estimator=flags.value(LATENCY_ESTIMATOR, True),
            overlap_limit=_at_least(flags, OVERLAP_LIMIT, 1, default=1),
            memory_percent=_at_least(flags, MEMORY_PERCENT, 0, default=95),
        )


def _is_at_least_o1(flags: Flags) -> bool:
    level = level_of(OPTIMIZATION_LEVEL, flags.value(OPTIMIZATION_LEVEL, "UNKNOWN"))
    return LEVELS[level] >= LEVELS["O1"]


def _is_pipelined(flags: Flags, kind: str, is_o1: bool) -> bool:
    """Read both spellings. The old `false` is the new `default`, which O1 turns on."""
    old = flags.value(PIPELINED[kind], kind == "reduce-scatter")
    name, modes = PIPELINING_MODE[kind], ("DEFAULT", "ON", "OFF", "EXPLICIT")
    new = _choice(flags, name, modes, prefix="COLLECTIVE_PIPELINING_MODE_")
    if not flags.is_set(name):
        new = "ON" if old else "DEFAULT"
    return new == "ON" or (new == "DEFAULT" and is_o1)


def _synchronous(flags: Flags) -> set[str]:
    words = [
        word.strip().upper() for word in flags.value(SYNCHRONOUS, "").split(",") if word.strip()
    ]
    if unknown := [word for word in words if word not in _ASYNC_NAMES]:
        raise SettingError(
            f"the flag `{SYNCHRONOUS}` lists {', '.join(_ASYNC_NAMES)}, not `{unknown[0]}`."
        )
    return {kind for word in words for kind in _ASYNC_NAMES[word]}


def _choice(flags: Flags, name: str, choices: tuple[str, ...], prefix: str = "") -> str:
    """Read a flag that takes one of some words, of which the first is its default."""
    written = flags.value(name, choices[0])
    if (word := written.upper().removeprefix(prefix)) not in choices:
        raise SettingError(f"the flag `{name}` needs one of {', '.join(choices)}, not `{written}`.")
    return word


def _at_least(flags: Flags, name: str, lowest: int, default: int) -> int:
    if (value := flags.value(name, default)) < lowest:
        raise SettingError(f"the flag `{name}` needs at least {lowest}, not {value}.")
    return value
