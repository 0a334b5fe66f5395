"""Which gathers of a computation fetch the same data, and which a distance threshold merges."""

import json
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hlosim.hlo.analysis.disguised_gathers import DisguisedGather, looks_like_gather, prove_gather
from hlosim.hlo.analysis.equal_values import first_equals
from hlosim.hlo.analysis.heights import HeightRule, heights
from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.ir import Computation, Instruction, attributes
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops.groups import Grid, comparable_groups

_KINDS = ("all-gather", "all-reduce", "collective-permute")


class GatherTraits(NamedTuple):
    kind: str
    has_channel: bool
    shape: Shape
    dimensions: tuple[int, ...]
    groups: Hashable
    shard_dims: tuple[int, ...]


class Identity(NamedTuple):
    """Two gathers or permutes are equal if their sources and traits are, and options agree."""

    sources: tuple[Instruction, ...]
    traits: GatherTraits
    options: Hashable | None
    """The attributes of a real all-gather. A disguised one has None, which matches any."""


@dataclass(frozen=True, eq=False)
class MergeCandidate:
    instruction: Instruction
    sources: tuple[Instruction, ...]
    traits: GatherTraits
    options: Hashable | None
    height: int
    last_use: int | None
    """The smallest height among its users."""


@dataclass
class Merges:
    into: dict[Instruction, Instruction] = field(default_factory=dict)
    """For each gather that goes, the earlier one that takes its place."""
    next_threshold: int | None = None
    """The smallest larger threshold that would decide differently."""


def find_candidates(
    computation: Computation,
    is_scheduled: bool,
    grid: Grid | None,
    height_rule: HeightRule,
    through_barriers: bool = False,
) -> list[MergeCandidate]:
    """List the gathers that could merge, in the order in which CSE visits them."""
    possible = set(filter(_may_be_candidate, computation.having(*_KINDS)))
    if len(possible) < 2:
        return []
    users, scope = computation.users(), Scope(grid)
    height = heights(computation, users, height_rule)
    ordered = computation.control_ends()
    first_equal = first_equals(computation, through_barriers=True) if through_barriers else {}
    candidates = []
    for each in computation.instructions if is_scheduled else computation.post_order():
        if each not in possible or each in ordered:
            continue
        if identity := identity_of(each, scope):
            sources = tuple(first_equal.get(source, source) for source in identity.sources)
            last_use = min((height[user] for user in users[each]), default=None)
            candidates.append(MergeCandidate(each, sources, *identity[1:], height[each], last_use))
    return candidates


@dataclass
class _Representative:
    instruction: Instruction
    options: Hashable | None
    last: int


def plan_merges(candidates: list[MergeCandidate], distance_threshold: int) -> Merges:
    """Decides without editing, so that a sweep can ask about many thresholds."""
    merges = Merges()
    classes: dict[Hashable, list[_Representative]] = {}
    for later in candidates:
        sources = tuple(merges.into.get(source, source) for source in later.sources)
        alike = classes.setdefault((sources, later.traits), [])
        earlier = next((each for each in reversed(alike) if _agree(each, later)), None)
        last = later.height if later.last_use is None else later.last_use
        if earlier:
            is_permute = later.instruction.opcode == "collective-permute"
            distance = 0 if is_permute else earlier.last - later.height
            if distance <= distance_threshold:
                merges.into[later.instruction] = earlier.instruction
                if later.last_use is not None:
                    earlier.last = min(earlier.last, later.last_use)
                continue
            merges.next_threshold = min(distance, merges.next_threshold or distance)
            alike.remove(earlier)
        alike.append(_Representative(later.instruction, later.options, last))
    return merges


def merge_plans(candidates: list[MergeCandidate]) -> Iterator[tuple[int, Merges]]:
    """Plan the merges at threshold 0, and at each larger one that decides differently.

    Each plan covers only the gathers of one array, so the time grows with their number and not
    with its square.
    """
    for related in _related_candidates(candidates):
        threshold: int | None = 0
        while threshold is not None:
            yield threshold, (merges := plan_merges(related, threshold))
            threshold = merges.next_threshold


def _related_candidates(candidates: list[MergeCandidate]) -> list[list[MergeCandidate]]:
    """Group the gathers of each array with the gathers of their results."""
    array_of: dict[Instruction, Instruction] = {}
    groups: dict[Instruction, list[MergeCandidate]] = {}
    for candidate in candidates:
        first, *others = candidate.sources
        if any(source in array_of for source in others):  # it ties two groups together
            return [candidates]
        array_of[candidate.instruction] = array = array_of.get(first, first)
        groups.setdefault(array, []).append(candidate)
    return list(groups.values())


def _agree(earlier: _Representative, later: MergeCandidate) -> bool:
    return None in (earlier.options, later.options) or earlier.options == later.options


def _may_be_candidate(instruction: Instruction) -> bool:
    if instruction.opcode in ("all-gather", "collective-permute"):
        return bool(instruction.operands) and not attributes.flag(instruction, "constrain_layout")
    return looks_like_gather(instruction)


def identity_of(instruction: Instruction, scope: Scope) -> Identity | None:
    """Return what equal gathers have in common, or None for an all-reduce that is no gather."""
    dimensions: tuple[int, ...]
    groups: Hashable
    options: Hashable | None
    if instruction.opcode == "all-reduce":
        proof = prove_gather(instruction, scope)
        if not isinstance(proof, DisguisedGather):
            return None
        kind, first, rest = "all-gather", proof.shard, []
        dimensions, groups, options = (proof.dimension,), proof.groups, None
    else:
        kind, (first, *rest) = instruction.opcode, instruction.operands
        dimensions = attributes.integers(instruction, "dimensions")
        groups = comparable_groups(instruction, scope.grid)
        options = (
            attributes.flag(instruction, "use_global_device_ids"),
            _config_text(instruction),
            instruction.attributes.get("slice_sizes"),
        )
    has_channel = "channel_id" in instruction.attributes
    shape = instruction.shape.with_explicit_layout()
    traits = GatherTraits(kind, has_channel, shape, dimensions, groups, first.shape.dims)
    return Identity((_skip_added_unit_dimensions(first), *rest), traits, options)


def _config_text(instruction: Instruction) -> str:
    """Equal for configs that differ only in quoting, spacing and the order of keys."""
    config = attributes.backend_config(instruction)
    text = attributes.string(instruction, "backend_config")
    return json.dumps(config, sort_keys=True) if config else "" if text == "{}" else text


def _skip_added_unit_dimensions(instruction: Instruction) -> Instruction:
    while instruction.opcode in ("reshape", "bitcast") and len(instruction.operands) == 1:
        before, after = instruction.operands[0].shape, instruction.shape
        if not _only_adds_unit_dimensions(before, after):
            break
        if instruction.opcode == "bitcast" and _memory_order(before) != _memory_order(after):
            break
        instruction = instruction.operands[0]
    return instruction


def _only_adds_unit_dimensions(before: Shape, after: Shape) -> bool:
    remaining = iter(after.dims)
    return (
        before.element_type == after.element_type
        and all(size in remaining for size in before.dims)
        and [size for size in before.dims if size != 1]
        == [size for size in after.dims if size != 1]
    )


def _memory_order(shape: Shape) -> list[int]:
    """Return the layout's order, counting only dimensions that are longer than 1."""
    kept = [d for d, size in enumerate(shape.dims) if size != 1]
    return [kept.index(d) for d in shape.minor_to_major if d in kept]
