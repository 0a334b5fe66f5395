"""Names for the two sides of a diff that tell them apart."""

import os
from pathlib import Path

from hlosim.scenarios.settings.scenario import Scenario


def labels_of(before: Scenario, after: Scenario) -> tuple[str, str]:
    """Name each side, with its folders if the names are equal, and the passes that it alone has."""
    places = [
        (scenario.folder / (scenario.settings.workload.hlo or scenario.name)).absolute()
        for scenario in (before, after)
    ]
    first, second = before.name, after.name
    if first == second and places[0] != places[1]:
        shared = Path(os.path.commonpath([path.parent for path in places]))
        first, second = (str(path.relative_to(shared)) for path in places)
    return _with_own_passes(first, before, after), _with_own_passes(second, after, before)


def _with_own_passes(name: str, own: Scenario, other: Scenario) -> str:
    passes = [hlo_pass.text for hlo_pass in own.passes if hlo_pass not in other.passes]
    return f"{name} with {' + '.join(passes)}" if passes else name
