"""The properties of a module and its target that decide whether a flag can have an effect."""

from collections import Counter
from dataclasses import dataclass

from hlosim.hlo.analysis.disguised_gathers import looks_like_gather
from hlosim.hlo.ir import Computation, Module
from hlosim.hlo.ir.marks import replaced_steps
from hlosim.hlo.ops.collectives import collectives_in
from hlosim.hlo.ops.opcodes import MATMULS, sequenced_computations
from hlosim.hlo.passes.all_gather_cse import XlaGatherCse
from hlosim.hlo.text.stage import Stage, stage_of

MERGE_ALL = 100_000
"""A CSE threshold past the distances of real programs."""
COMMON_KINDS = frozenset(
    {"all-gather", "all-reduce", "all-to-all", "collective-permute", "reduce-scatter"}
)
"""The collectives that a partitioner makes, and that the GPU compiler's estimator knows."""


@dataclass(frozen=True)
class Traits:
    """The facts about a module and its target that decide whether a flag can act."""

    preset: str | None
    is_partitioned: bool
    kinds: frozenset[str]
    """The kinds of collective. Before partitioning, they are all that might appear."""
    looped_kinds: frozenset[str]
    repeated_kinds: frozenset[str]
    """The kinds of which one computation has several, as combining needs."""
    cse_thresholds: tuple[int, ...]
    """The distances at which more gathers merge, in rising order."""
    has_disguised_gathers: bool
    has_matmuls: bool
    replaced_steps: frozenset[str]
    """The compiler's steps whose place a pass has taken."""

    @classmethod
    def of(cls, module: Module, preset: str | None) -> "Traits":
        """Read them from a module from before the backend."""
        instructions, looped = list(module.instructions()), _looped_computations(module)
        has_matmuls = any(instruction.opcode in MATMULS for instruction in instructions)
        if stage_of(module) is Stage.NOT_PARTITIONED:
            return cls(
                preset,
                is_partitioned=False,
                kinds=COMMON_KINDS,
                looped_kinds=COMMON_KINDS if looped else frozenset(),
                repeated_kinds=COMMON_KINDS,
                cse_thresholds=(MERGE_ALL,),
                has_disguised_gathers=True,
                has_matmuls=has_matmuls,
                replaced_steps=replaced_steps(module),
            )
        counts = {
            computation: Counter(
                collective.kind
                for instruction in computation.instructions
                for collective in collectives_in(instruction)
            )
            for computation in sequenced_computations(module)
        }
        return cls(
            preset,
            is_partitioned=True,
            kinds=frozenset(kind for each in counts.values() for kind in each),
            looped_kinds=frozenset(kind for each in looped for kind in counts[each]),
            repeated_kinds=frozenset(k for each in counts.values() for k in each if each[k] > 1),
            cse_thresholds=tuple(XlaGatherCse().turning_points(module)[1:]),
            has_disguised_gathers=any(map(looks_like_gather, instructions)),
            has_matmuls=has_matmuls,
            replaced_steps=replaced_steps(module),
        )


def _looped_computations(module: Module) -> set[Computation]:
    sequenced, looped = sequenced_computations(module), set[Computation]()
    for computation in reversed(sequenced):
        for instruction in computation.instructions:
            if computation in looped or instruction.opcode == "while":
                looped.update(instruction.called)
    return looped.intersection(sequenced)
