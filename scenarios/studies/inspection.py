"""What can be said of a module without simulating it."""

from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from hlosim.hlo.analysis.backends import backend_of
from hlosim.hlo.analysis.disguised_gathers import DisguisedGather, looks_like_gather, prove_gather
from hlosim.hlo.analysis.indexed_arrays import node_text
from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.analysis.merge_reasons import NearMiss, PossibleMerge, explain_merges
from hlosim.hlo.analysis.table_lookups import describe, last_lookups
from hlosim.hlo.analysis.trip_counts import known_trip_counts
from hlosim.hlo.ir import Module
from hlosim.hlo.ops.collectives import collectives_of
from hlosim.hlo.ops.devices import count_devices
from hlosim.hlo.ops.groups import Grid
from hlosim.hlo.ops.opcodes import sequenced_computations
from hlosim.hlo.ops.verifier import verify
from hlosim.hlo.passes.all_gather_cse import AllGatherCse
from hlosim.hlo.passes.base import slice_grid
from hlosim.hlo.passes.keep_gathers import regathering_layers
from hlosim.hlo.passes.what_if import with_calls_inlined
from hlosim.hlo.support.errors import InvalidModuleError, located
from hlosim.hlo.text.stage import stage_of
from hlosim.sim.answers import Answer
from hlosim.sim.result import RESULT_FORMAT


@dataclass(frozen=True, repr=False)
class Inspection(Answer):
    """The facts about a module that need no simulation."""

    module: str
    stage: str
    backend: str | None
    replicas: int
    partitions: int
    slices: int
    computations: int
    instructions: int
    assumptions: list[str]
    problem: str | None = None
    """Why the verifier refuses it. The fields below then stay empty."""
    collectives: dict[str, int] = field(default_factory=dict)
    """The number of collectives of each kind, as written and not as executed."""
    trip_counts: dict[str, int | None] = field(default_factory=dict)
    disguised_gathers: int = 0
    regathering_layers: int = 0
    """The layers whose backward pass gathers again, behind a checkpoint or in a scan."""
    regathered_bytes: int = 0
    """What they would hold, all told, if they kept what they had gathered."""
    cse_thresholds: list[int] = field(default_factory=list)
    merges: list[PossibleMerge] = field(default_factory=list)
    near_misses: list[NearMiss] = field(default_factory=list)
    indexed_array: str | None = None
    """The root, written as an expression of look-ups."""
    table_lookups: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Inspection of {self.module!r}: {self.stage}, {self.instructions:,} instructions>"

    def to_dict(self) -> dict[str, Any]:
        """Give the object that `hlosim inspect --json` prints."""
        facts = {key: value for key, value in asdict(self).items() if key != "inputs"}
        return {"format": RESULT_FORMAT, **facts}


def inspect_module(module: Module) -> Inspection:
    with located(module.source):
        count, stage = count_devices(module), stage_of(module)
    inspection = Inspection(
        module=module.name,
        stage=stage.value,
        backend=backend_of(module),
        replicas=count.grid.replicas,
        partitions=count.grid.partitions,
        slices=count.grid.slices,
        computations=len(module.computations),
        instructions=sum(1 for _ in module.instructions()),
        assumptions=[*module.notes, count.assumption] if count.is_inferred else [*module.notes],
    )
    if count.unknown_in:
        inspection.assumptions.append(
            "Nothing in the module says how many devices run it. Give --replicas or --partitions."
        )
    try:
        verify(module)
    except InvalidModuleError as error:
        return replace(inspection, problem=str(error))
    return _with_analyses(inspection, module, count.known_grid)


def _with_analyses(inspection: Inspection, module: Module, grid: Grid | None) -> Inspection:
    scope = Scope(slice_grid(module))
    proofs = [prove_gather(op, scope) for op in module.instructions() if looks_like_gather(op)]
    flat, layers = with_calls_inlined(module), regathering_layers(module)
    merges, near_misses = explain_merges(flat, scope.grid)
    lookups, indexed_array = dict[str, str](), None
    for computation in sequenced_computations(module):
        nodes = describe(computation)
        lookups |= {op.name: node_text(nodes[op]) for op in last_lookups(computation, nodes)}
        if computation is module.entry:
            indexed_array = node_text(nodes[computation.root])
    return replace(
        inspection,
        collectives=dict(sorted(Counter(c.kind for c in collectives_of(module)).items())),
        trip_counts={loop.name: n for loop, n in known_trip_counts(module, grid).items()},
        disguised_gathers=sum(isinstance(proof, DisguisedGather) for proof in proofs),
        regathering_layers=sum(each.count for each in layers),
        regathered_bytes=sum(
            each.count * gather.first.shape.padded_bytes
            for each in layers
            for gather in each.gathers
        ),
        cse_thresholds=AllGatherCse().turning_points(flat),
        merges=merges,
        near_misses=near_misses,
        indexed_array=indexed_array,
        table_lookups=lookups,
    )
