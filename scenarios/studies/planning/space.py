"""The configurations on one mesh, ordered by rising accumulation and loss chunking."""

import itertools
import math
from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from typing import Any

from hlosim.hlo.support.option_checks import validated
from hlosim.scenarios.models.divisions import divisors
from hlosim.scenarios.models.layout_checks import divides
from hlosim.scenarios.models.least_memory import logits_bytes
from hlosim.scenarios.models.transformer import Mesh, Remat, Transformer
from hlosim.scenarios.studies.planning.candidates import Candidate, Deployment
from hlosim.scenarios.studies.planning.meshes import on_mesh

_ATTENTION = ["query", "key", "value", "context"]
_KEEPING: list[Any] = [
    "full",
    {"keep": ["context"]},
    {"keep": [*_ATTENTION, "attention_out"]},
    "none",
]
_OFFLOADING: list[Any] = [{"offload": ["layer_input"]}, {"offload": ["layer_input", *_ATTENTION]}]
_LONG_CONTEXT_TOKENS = 8192
"""Context parallelism that leaves a device fewer tokens than this is a last resort."""
_AMPLE_MICROBATCH_TOKENS = 8192
"""Matmuls gain nothing from more rows than this, while the bubble grows."""
_MOST_VIRTUAL_STAGES = 5
_LOGITS_SHARE = 0.02
"""The share of HBM to which a chunked loss brings the logits down."""


class Tier(Enum):
    """How early the search considers a setting."""

    USUAL = auto()
    VARIANT = auto()
    """Seldom better than the usual setting: GPipe, say, or `tp` with no sequence parallelism."""
    LAST_RESORT = auto()
    """It offloads, or splits a short context, so it is tried only where nothing else fits."""


class CandidateChain:
    """Candidates that differ only in gradient accumulation and loss chunking.

    Both save memory and cost time, so they are ordered from the cheapest, and the search stops at
    the first that fits. Candidates are built lazily, and `reached` holds those built so far.
    """

    def __init__(self, candidates: Iterator[Candidate]) -> None:
        self._rest = candidates
        self.reached: list[Candidate] = []

    def __iter__(self) -> Iterator[Candidate]:
        yield from self.reached
        for candidate in self._rest:
            self.reached.append(candidate)
            yield candidate

    @cached_property
    def least_bytes(self) -> float:
        """A lower bound on every member's memory: the first's, at the smallest possible batch."""
        if (first := next(iter(self), None)) is None:
            return math.inf
        if (spec := first.spec) is None or spec.task != "train":
            return first.least_bytes
        fewest = {
            "batch": spec.grid.data_shards * spec.grid.pp * (spec.accumulation or 1),
            "microbatches": None,
            "loss_chunks": spec.local_sequence,
        }
        return spec.model_copy(update=fewest).least_bytes()


def chains(
    deployment: Deployment, spec: Transformer, mesh: Mesh, tiers: frozenset[Tier]
) -> Iterator[CandidateChain]:
    """Yield the chains whose settings come from exactly these tiers, besides `Tier.USUAL`."""
    is_short = mesh.cp > 1 and spec.sequence < mesh.cp * _LONG_CONTEXT_TOKENS
    is_last_resort = is_short and "cp" not in deployment.given_sizes
    if is_last_resort and Tier.LAST_RESORT not in tiers:
        return
    spec = on_mesh(spec, mesh)
    dimensions = [
        {Tier.LAST_RESORT if is_last_resort else Tier.USUAL: [{"mesh": mesh.sizes}]},
        _switch(deployment, spec, "sequence_parallel", mesh.tp > 1 and spec.task != "decode"),
        _contexts(deployment, mesh),
    ]
    if spec.task == "train":
        dimensions += [
            _policies(deployment),
            _padding(deployment, spec),
            _schedules(deployment, spec),
            _switch(deployment, spec, "shard_optimizer", mesh.dp * mesh.ep > 1),
        ]
    sizes = _microbatch_sizes(deployment, spec)
    for picked in itertools.product(*dimensions):
        if {*picked} - {Tier.USUAL} != tiers:
            continue
        for parts in itertools.product(
            *(options[tier] for options, tier in zip(dimensions, picked, strict=True))
        ):
            choices = {key: value for part in parts for key, value in part.items()}
            for sequences in sizes:
                candidates = _chain_members(deployment, spec, choices, sequences)
                yield CandidateChain(
                    Candidate(deployment, *member, Tier.LAST_RESORT in tiers)
                    for member in candidates
                )


_SettingsByTier = dict[Tier, list[dict[str, Any]]]
"""One dimension of the search space: its possible settings, by tier."""


def _switch(deployment: Deployment, spec: Transformer, key: str, applies: bool) -> _SettingsByTier:
    if key in deployment.written:
        return {Tier.USUAL: [{}]}
    if applies and divides(spec.model_copy(update={key: True})):
        return {Tier.USUAL: [{key: True}], Tier.VARIANT: [{key: False}]}
    return {Tier.USUAL: [{key: False}]}


def _contexts(deployment: Deployment, mesh: Mesh) -> _SettingsByTier:
    if "context" in deployment.written:
        return {Tier.USUAL: [{}]}
    if mesh.cp == 1:
        return {Tier.USUAL: [{"context": None}]}
    return {Tier.USUAL: [{"context": "all-gather"}], Tier.VARIANT: [{"context": "ring"}]}


def _policies(deployment: Deployment) -> _SettingsByTier:
    if given := deployment.plan.remat or (
        [deployment.written["remat"]] if "remat" in deployment.written else []
    ):
        return {Tier.USUAL: [{"remat": policy} for policy in given]}
    return {
        Tier.USUAL: [{"remat": policy} for policy in _KEEPING],
        Tier.LAST_RESORT: [{"remat": policy} for policy in _OFFLOADING],
    }


def _padding(deployment: Deployment, spec: Transformer) -> _SettingsByTier:
    return {
        Tier.USUAL: [{} if "pad_layers" in deployment.written else {"pad_layers": spec.pad_layers}]
    }


def _schedules(deployment: Deployment, spec: Transformer) -> _SettingsByTier:
    def schedule(name: str | None, stages: int | None = None) -> dict[str, Any]:
        chosen = {"pipeline": name, "virtual_stages": stages}
        return {key: value for key, value in chosen.items() if key not in deployment.written}

    if spec.grid.pp == 1:
        return {Tier.USUAL: [schedule(None)]}
    if "virtual_stages" in deployment.written:
        return {Tier.USUAL: [schedule("interleaved")]}
    stage_counts = [
        count
        for count in range(2, _MOST_VIRTUAL_STAGES + 1)
        if divides(spec.model_copy(update={"pipeline": "interleaved", "virtual_stages": count}))
    ]
    interleaved = [
        schedule("interleaved", n) for n in sorted({*stage_counts[:1], *stage_counts[-1:]})
    ]
    if "pipeline" in deployment.written:
        is_interleaved = spec.pipeline == "interleaved" and interleaved
        return {Tier.USUAL: interleaved if is_interleaved else [schedule(None)]}
    return {Tier.USUAL: [schedule("1f1b"), *interleaved], Tier.VARIANT: [schedule("gpipe")]}


def _microbatch_sizes(deployment: Deployment, spec: Transformer) -> list[int]:
    """List the numbers of sequences that a microbatch may have."""
    if spec.grid.pp == 1 or "microbatches" in deployment.written:
        return [1]
    most = max(_AMPLE_MICROBATCH_TOKENS * spec.grid.cp // spec.sequence, 1)
    return [n for n in divisors(spec.local_batch // spec.grid.pp) if n <= most]


def _chain_members(
    deployment: Deployment, spec: Transformer, choices: dict[str, Any], sequences: int
) -> Iterator[tuple[dict[str, Any], Transformer]]:
    """Yield each candidate of a chain, as its chosen keys and the resulting transformer."""
    typed = {key: value for key, value in choices.items() if value is not None}
    typed |= {"mesh": spec.mesh}
    if spec.task != "train":
        if divides(spec := spec.model_copy(update=typed)):
            yield choices, spec
        return
    spec = spec.model_copy(update=typed | {"remat": validated(Remat, choices["remat"])})
    if not divides(spec):
        return
    own_batch = spec.batch // spec.grid.data_shards
    for accumulation in [spec.accumulation] if spec.accumulation else divisors(own_batch):
        split: dict[str, Any] = {"accumulation": accumulation}
        count, remainder = divmod(own_batch // accumulation, sequences)
        if spec.grid.pp > 1 and (remainder or count % (spec.microbatches or spec.grid.pp)):
            continue
        if "microbatches" not in deployment.written:
            split["microbatches"] = count if spec.grid.pp > 1 else None
        whole = spec.model_copy(update=split)
        if "loss_chunks" in deployment.written:
            yield choices | split, whole
            continue
        yield choices | split | {"loss_chunks": 1}, whole
        if (chunks := _loss_chunks(whole, deployment.most_bytes)) > 1:
            chunked = whole.model_copy(update={"loss_chunks": chunks})
            yield choices | split | {"loss_chunks": chunks}, chunked


def _loss_chunks(spec: Transformer, memory_bytes: int) -> int:
    wanted = logits_bytes(spec) / (_LOGITS_SHARE * memory_bytes)
    counts = divisors(spec.local_sequence // spec.sequence_shards)
    return next((count for count in counts if count >= wanted), counts[-1])
