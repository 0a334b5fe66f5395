"""Finds the settings that change how much a user's own function does in a step.

A larger batch or model has larger arguments and more arithmetic. Another mesh has the same
arguments, cut differently, and recomputation has more arithmetic on the same arguments.
"""

import math
from collections.abc import Collection, Sequence
from itertools import permutations
from typing import Any, NamedTuple

from hlosim.scenarios.settings.options import full_key
from hlosim.scenarios.settings.scenario import Scenario
from hlosim.scenarios.workloads.loading import Workloads
from hlosim.scenarios.workloads.tokens import token_factors
from hlosim.sim.result import Result

_PADDING = 1.02
"""Arguments that are padded to suit a mesh add up to this much arithmetic."""
_RECOMPUTATION = 1.7
"""Training is three forward passes' worth of arithmetic, and nested checkpoints add two more."""
_DEAD_CODE = 1.1
"""A scan of four layers or more adds up to this, in the unused gradient of its first input."""


class _StepWork(NamedTuple):
    settings: dict[str, Any]
    token_factors: list[float]
    argument_elements: int | None
    flops: float
    argument_bytes: int
    """A device's share, which changes with the mesh."""
    first_time_flops: float
    """Those that are not recomputation. NaN, which no comparison passes, for an early result."""


def unequal_work_keys(
    runs: Sequence[tuple[dict[str, Any], Scenario, Result]], workloads: Workloads
) -> list[str]:
    """Name the keys that change the work of a `jax` step by more than its tokens account for."""
    steps = [
        _StepWork(
            settings,
            token_factors(scenario, result.devices),
            workloads.captured(scenario).argument_elements,
            result.flops * result.devices,
            result.argument_bytes,
            _first_time_flops(result),
        )
        for settings, scenario, result in runs
        if scenario.settings.workload.jax
    ]
    if not steps:
        return []
    plan = runs[0][1].settings.plan
    is_stated = bool(plan and isinstance(plan.tokens_per_step, tuple))
    keys = [key for key in steps[0].settings if len({repr(x.settings[key]) for x in steps}) > 1]
    own = [key for key in keys if full_key(key).startswith(("workload.arguments", "workload.jax"))]
    placing = [key for key in keys if key in ("hardware", "chips", "mesh")]
    found = [key for key in own if _differ(steps, {key}, by_flops_alone=not is_stated)]
    found += ["mesh"] if "mesh" in keys and _differ(steps, {"mesh"}) else []
    if "mesh" not in found:  # which goes with the size of the cluster
        found += [key for key in placing if key != "mesh" and _differ(steps, {key, "mesh"})]
    # Where compiles failed, no two points may be left that differ in one key alone.
    return found or (own + placing if _differ(steps, own + placing) else [])


def _first_time_flops(result: Result) -> float:
    recomputed = result.recomputed_flops
    return math.nan if recomputed is None else (result.flops - recomputed) * result.devices


def _does_more(step: _StepWork, other: _StepWork) -> bool:
    """Say whether a step has more arithmetic than another, and not just from recomputing."""
    # A mesh may repeat work on its devices, so only steps that are sharded alike are compared.
    if step.argument_bytes != other.argument_bytes:
        return False
    # Both counts must agree, since CSE can leave forward work under the name of its recomputation.
    return (
        step.flops > _DEAD_CODE * other.flops
        and step.first_time_flops > _DEAD_CODE * other.first_time_flops
    )


def _differ(steps: list[_StepWork], varied: Collection[str], by_flops_alone: bool = False) -> bool:
    """Say whether steps that are alike in tokens and in all other settings differ in work."""
    groups: dict[str, list[_StepWork]] = {}
    for step in steps:
        rest = [value for key, value in step.settings.items() if key not in varied]
        groups.setdefault(repr((step.token_factors, rest)), []).append(step)
    for alike in groups.values():
        least, most = (pick(step.flops for step in alike) for pick in (min, max))
        has_more = any(_does_more(*pair) for pair in permutations(alike, 2))
        if by_flops_alone and (has_more or most > _RECOMPUTATION * least):
            return True
        sizes = {step.argument_elements for step in alike}
        # Where an early capture does not give the size, only the user's word clears a difference.
        has_other_arguments = by_flops_alone if None in sizes else len(sizes) > 1
        if has_other_arguments and (most > _PADDING * least or not most):
            return True
    return False
