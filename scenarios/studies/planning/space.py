"""The ways to run a transformer on one mesh, each with its cures for memory in order of cost."""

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
from hlosim.scenarios.studies.planning.candidates import Candidate, Site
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
"""A split of the context that leaves each device this many tokens is not short."""
_AMPLE_MICROBATCH_TOKENS = 8192
"""Matmuls gain nothing from more rows than this, while the bubble grows."""
_MOST_VIRTUAL_STAGES = 5
_LOGITS_SHARE = 0.02
"""The share of HBM to which a chunked loss brings the logits down."""


class Kind(Enum):
    """When the search turns to a way of running."""

    USUAL = auto()
    VARIANT = auto()
    """It is seldom better than its usual twin: GPipe, say, or `tp` with no sequence parallelism."""
    LAST_RESORT = auto()
    """It offloads, or splits a short context, so it is tried only where nothing else fits."""


class Ladder:
    """One way to run, with ever more accumulation, and at each with a whole and a chunked loss.

    Each rung is costlier than the last, so none is made until the search climbs to it.
    """

    def __init__(self, rungs: Iterator[Candidate]) -> None:
        self._rest = rungs
        self.reached: list[Candidate] = []

    def __iter__(self) -> Iterator[Candidate]:
        yield from self.reached
        for rung in self._rest:
            self.reached.append(rung)
            yield rung

    @cached_property
    def least_bytes(self) -> float:
        """A bound on the memory of every rung: the first one's, with the fewest tokens a turn."""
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


def ladders(site: Site, spec: Transformer, mesh: Mesh, kinds: frozenset[Kind]) -> Iterator[Ladder]:
    """Yield the ladders whose traits are of exactly these kinds, apart from the usual."""
    is_short = mesh.cp > 1 and spec.sequence < mesh.cp * _LONG_CONTEXT_TOKENS
    is_last_resort = is_short and "cp" not in site.given_sizes
    if is_last_resort and Kind.LAST_RESORT not in kinds:
        return
    spec = on_mesh(spec, mesh)
    traits = [
        {Kind.LAST_RESORT if is_last_resort else Kind.USUAL: [{"mesh": mesh.sizes}]},
        _switch(site, spec, "sequence_parallel", mesh.tp > 1 and spec.task != "decode"),
        _contexts(site, mesh),
    ]
    if spec.task == "train":
        traits += [
            _policies(site),
            _padding(site, spec),
            _schedules(site, spec),
            _switch(site, spec, "shard_optimizer", mesh.dp * mesh.ep > 1),
        ]
    sizes = _microbatch_sizes(site, spec)
    for picked in itertools.product(*traits):
        if {*picked} - {Kind.USUAL} != kinds:
            continue
        for parts in itertools.product(*(t[kind] for t, kind in zip(traits, picked, strict=True))):
            choices = {key: value for part in parts for key, value in part.items()}
            for sequences in sizes:
                rungs = _rungs(site, spec, choices, sequences)
                yield Ladder(Candidate(site, *each, Kind.LAST_RESORT in kinds) for each in rungs)


_Trait = dict[Kind, list[dict[str, Any]]]
"""The settings that one aspect of a layout may have."""


def _switch(site: Site, spec: Transformer, key: str, applies: bool) -> _Trait:
    if key in site.written:
        return {Kind.USUAL: [{}]}
    if applies and divides(spec.model_copy(update={key: True})):
        return {Kind.USUAL: [{key: True}], Kind.VARIANT: [{key: False}]}
    return {Kind.USUAL: [{key: False}]}


def _contexts(site: Site, mesh: Mesh) -> _Trait:
    if "context" in site.written:
        return {Kind.USUAL: [{}]}
    if mesh.cp == 1:
        return {Kind.USUAL: [{"context": None}]}
    return {Kind.USUAL: [{"context": "all-gather"}], Kind.VARIANT: [{"context": "ring"}]}


def _policies(site: Site) -> _Trait:
    if given := site.plan.remat or ([site.written["remat"]] if "remat" in site.written else []):
        return {Kind.USUAL: [{"remat": each} for each in given]}
    return {
        Kind.USUAL: [{"remat": each} for each in _KEEPING],
        Kind.LAST_RESORT: [{"remat": each} for each in _OFFLOADING],
    }


def _padding(site: Site, spec: Transformer) -> _Trait:
    return {Kind.USUAL: [{} if "pad_layers" in site.written else {"pad_layers": spec.pad_layers}]}


def _schedules(site: Site, spec: Transformer) -> _Trait:
    def schedule(name: str | None, stages: int | None = None) -> dict[str, Any]:
        chosen = {"pipeline": name, "virtual_stages": stages}
        return {key: value for key, value in chosen.items() if key not in site.written}

    if spec.grid.pp == 1:
        return {Kind.USUAL: [schedule(None)]}
    if "virtual_stages" in site.written:
        return {Kind.USUAL: [schedule("interleaved")]}
    laps = [
        count
        for count in range(2, _MOST_VIRTUAL_STAGES + 1)
        if divides(spec.model_copy(update={"pipeline": "interleaved", "virtual_stages": count}))
    ]
    interleaved = [schedule("interleaved", n) for n in sorted({*laps[:1], *laps[-1:]})]
    if "pipeline" in site.written:
        is_interleaved = spec.pipeline == "interleaved" and interleaved
        return {Kind.USUAL: interleaved if is_interleaved else [schedule(None)]}
    return {Kind.USUAL: [schedule("1f1b"), *interleaved], Kind.VARIANT: [schedule("gpipe")]}


def _microbatch_sizes(site: Site, spec: Transformer) -> list[int]:
    """List the numbers of sequences that a microbatch may have."""
    if spec.grid.pp == 1 or "microbatches" in site.written:
        return [1]
    most = max(_AMPLE_MICROBATCH_TOKENS * spec.grid.cp // spec.sequence, 1)
    return [n for n in divisors(spec.local_batch // spec.grid.pp) if n <= most]


def _rungs(
    site: Site, spec: Transformer, choices: dict[str, Any], sequences: int
) -> Iterator[tuple[dict[str, Any], Transformer]]:
    """Yield the choices of each rung, and the transformer that they make."""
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
    for turns in [spec.accumulation] if spec.accumulation else divisors(own_batch):
        split: dict[str, Any] = {"accumulation": turns}
        count, remainder = divmod(own_batch // turns, sequences)
        if spec.grid.pp > 1 and (remainder or count % (spec.microbatches or spec.grid.pp)):
            continue
        if "microbatches" not in site.written:
            split["microbatches"] = count if spec.grid.pp > 1 else None
        whole = spec.model_copy(update=split)
        if "loss_chunks" in site.written:
            yield choices | split, whole
            continue
        yield choices | split | {"loss_chunks": 1}, whole
        if (chunks := _loss_chunks(whole, site.hardware.chip.memory)) > 1:
            chunked = whole.model_copy(update={"loss_chunks": chunks})
            yield choices | split | {"loss_chunks": chunks}, chunked


def _loss_chunks(spec: Transformer, memory_bytes: int) -> int:
    wanted = logits_bytes(spec) / (_LOGITS_SHARE * memory_bytes)
    counts = divisors(spec.local_sequence // spec.sequence_shards)
    return next((count for count in counts if count >= wanted), counts[-1])
