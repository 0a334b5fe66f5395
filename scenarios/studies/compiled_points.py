"""Points of a sweep for which the scenario supplies compiled modules, to check the estimate."""

from dataclasses import dataclass, replace
from typing import Any

from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.text.files import load_module
from hlosim.scenarios.settings.scenario import Scenario
from hlosim.sim.result import Result
from hlosim.sim.simulation import Options, simulate


@dataclass(frozen=True)
class FinishedPoint:
    settings: dict[str, Any]
    result: Result


def finished_points(scenario: Scenario, notes: list[str]) -> list[FinishedPoint]:
    """Simulate the scenario's `finished` modules, unless the caller has changed the question."""
    listed = scenario.settings.finished
    given = {key.partition(".")[0] for key in scenario.given_settings}
    changed = scenario.given_passes or given - {"compiler", "budget"}
    if listed and (changed or set(listed[0].at) != set(scenario.sweep)):
        notes.append(
            "The real compiler's points are left out: they are of the scenario as written."
        )
        return []
    points = []
    for each in listed:
        module = load_module(str(scenario.folder / each.hlo))
        if not module.is_scheduled:
            raise SettingError(
                f"`{each.hlo}` is listed under `finished`, but is from before the backend. "
                "Use an after_optimizations dump."
            )
        result = simulate(module, scenario.with_settings(each.at).hardware, Options())
        points.append(FinishedPoint(each.at, replace(result, timelines=[], links=[])))
    return points
