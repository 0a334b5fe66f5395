"""The flags of XLA's GPU compiler that the estimate follows, with the compiler's defaults."""

from dataclasses import dataclass
from typing import Literal

from hlosim.hlo.ops.opcodes import COLLECTIVES
from hlosim.hlo.support.errors import SettingError
from hlosim.schedules.flags import LEVELS, Flags, level_of
from hlosim.schedules.steps.replaceable import COMBINER_THRESHOLDS, CSE_THRESHOLD

PIPELINED_KINDS = ("all-gather", "all-reduce", "reduce-scatter")
_LATENCY_HIDING = "xla_gpu_enable_latency_hiding_scheduler"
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
class Settings:
    pipelined: frozenset[str]
    """The kinds of collective that move to a neighbouring iteration."""
    cse_distance: int
    combine_bytes: dict[str, int]
    combined_by_dimension: frozenset[str]
    unrolling: Literal[1, 2, "full"]
    asynchronous: frozenset[str]
    hides_latency: bool | None
    """None leaves it to the compiler, which hides latency where its estimator applies."""
    allows_estimator: bool
    overlap_limit: int
    memory_percent: int

    @classmethod
    def of(cls, flags: Flags) -> "Settings":
        level = level_of("optimization_level", flags.value("optimization_level", "UNKNOWN"))
        is_o1 = LEVELS[level] >= LEVELS["O1"]
        doubles = flags.value("xla_gpu_enable_while_loop_double_buffering", False) or is_o1
        unrolling = _choice(flags, "xla_gpu_enable_while_loop_unrolling", tuple(_UNROLLING))
        asks = flags.value(_LATENCY_HIDING, False)
        return cls(
            pipelined=frozenset(k for k in PIPELINED_KINDS if _is_pipelined(flags, k, is_o1)),
            cse_distance=flags.value(CSE_THRESHOLD["gpu"], 0),
            combine_bytes={
                kind: flags.value(name, _COMBINE_BYTES)
                for kind, name in COMBINER_THRESHOLDS["gpu"].items()
            },
            combined_by_dimension=frozenset(
                kind
                for kind in ("all-gather", "reduce-scatter")
                if flags.value(f"xla_gpu_enable_{_word(kind)}_combine_by_dim", False)
            ),
            unrolling=_UNROLLING[unrolling] or (2 if doubles else 1),
            asynchronous=COLLECTIVES - _synchronous(flags),
            hides_latency=asks if flags.is_set(_LATENCY_HIDING) else is_o1 or None,
            allows_estimator=flags.value("xla_gpu_enable_analytical_sol_latency_estimator", True),
            overlap_limit=_at_least(
                flags, "xla_gpu_experimental_parallel_collective_overlap_limit", 1, default=1
            ),
            memory_percent=_at_least(flags, "xla_gpu_memory_limit_slop_factor", 0, default=95),
        )


def _word(kind: str) -> str:
    return kind.replace("-", "_")


def _is_pipelined(flags: Flags, kind: str, is_o1: bool) -> bool:
    """Read both spellings. The old `false` is the new `default`, which O1 turns on."""
    old = flags.value(f"xla_gpu_enable_pipelined_{_word(kind)}", kind == "reduce-scatter")
    name, modes = f"xla_gpu_pipeline_{_word(kind)}", ("DEFAULT", "ON", "OFF", "EXPLICIT")
    new = _choice(flags, name, modes, prefix="COLLECTIVE_PIPELINING_MODE_")
    if not flags.is_set(name):
        new = "ON" if old else "DEFAULT"
    return new == "ON" or (new == "DEFAULT" and is_o1)


def _synchronous(flags: Flags) -> set[str]:
    name = "xla_gpu_disable_async_collectives"
    words = [word.strip().upper() for word in flags.value(name, "").split(",") if word.strip()]
    if unknown := [word for word in words if word not in _ASYNC_NAMES]:
        raise SettingError(
            f"the flag `{name}` lists {', '.join(_ASYNC_NAMES)}, not `{unknown[0]}`."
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
