"""Why nothing fits on a cluster: what fills its memory, and what was considered."""

from typing import Any

from hlosim.scenarios.studies.planning.acquisition import smallest
from hlosim.scenarios.studies.planning.candidates import Candidate
from hlosim.scenarios.studies.planning.groups import MeshGroup
from hlosim.scenarios.studies.planning.plans import RuledOut


def ruled_out(groups: list[MeshGroup]) -> list[RuledOut]:
    clusters: dict[tuple[str, int], list[MeshGroup]] = {}
    for group in groups:
        settings = group.deployment.settings
        clusters.setdefault((settings["hardware"], settings["chips"]), []).append(group)
    return [found for members in clusters.values() if (found := _shortfall(members))]


def _shortfall(groups: list[MeshGroup]) -> RuledOut | None:
    results = [run for group in groups for run in group.results]
    if any(result.fit != "does not fit" for _, result in results):
        return None
    hardware = groups[0].deployment.hardware
    if results:
        nearest, result = min(results, key=lambda run: run[1].fullness)
        needed, parts = result.peak_memory_bytes, dict(result.memory.peak_bytes_by_kind)
        host_bytes = result.host_bytes
        chips = nearest.settings["chips"] or -(-result.devices // hardware.chip.devices)
    else:
        candidates = [candidate for group in groups if (candidate := smallest(group))]
        if not candidates or any(group.outcomes for group in groups):
            return None  # it failed for another reason than memory
        nearest = min(candidates, key=lambda candidate: candidate.least_bytes)
        needed, parts, chips = nearest.least_bytes, _parts(nearest), nearest.settings["chips"]
        host_bytes = nearest.least_host_bytes
    return RuledOut(
        nearest.settings["hardware"],
        chips,
        nearest.settings,
        needed,
        hardware.chip.memory,
        not results,
        parts,
        _values([candidate for group in groups for candidate in group.considered]),
        sum(len(group.outcomes) for group in groups),
        _savings(nearest),
        host_bytes,
        hardware.chip.host_memory,
        allowed if (allowed := nearest.deployment.most_bytes) < hardware.chip.memory else None,
    )


def _savings(candidate: Candidate) -> dict[str, int]:
    """Give the bytes that narrower weights would save. The search leaves numerics to the user."""
    spec = candidate.spec
    if spec is None or spec.weights_dtype or spec.master_weights or spec.quantization:
        return {}
    narrower = "bf16" if spec.task == "train" else "f8e4m3fn"
    lighter = spec.model_copy(update={"weights_dtype": narrower})
    saved = candidate.least_bytes - lighter.least_bytes()
    return {narrower: saved} if saved > 0 else {}


def _parts(candidate: Candidate) -> dict[str, int]:
    """Split the bound on memory into what grows with the tokens and what does not."""
    if (spec := candidate.spec) is None:
        return {}
    state = min(spec.model_copy(update={"sequence": 1}).least_bytes(), candidate.least_bytes)
    names = (
        ("weights and optimiser state", "saved tensors and logits")
        if spec.task == "train"
        else ("weights", "cache")
    )
    return dict(zip(names, (state, candidate.least_bytes - state), strict=True))


def _values(candidates: list[Candidate]) -> dict[str, list[Any]]:
    values: dict[str, dict[str, Any]] = {}
    for candidate in candidates:
        for key, value in (candidate.choices.get("mesh", {}) | candidate.choices).items():
            if key != "mesh" and value is not None:
                values.setdefault(key, {})[repr(value)] = value
    listed = {key: list(seen.values()) for key, seen in values.items()}
    return {
        key: sorted(seen) if isinstance(seen[0], int) else seen
        for key, seen in listed.items()
        if seen not in ([0], [1]) or seen[0] is True
    }
