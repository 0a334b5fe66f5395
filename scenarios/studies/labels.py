"""Names for the two sides of a diff that tell them apart."""

import os
from pathlib import Path

from hlosim.scenarios.settings.scenario import Scenario


def labels_of(before: Scenario, after: Scenario) -> tuple[str, str]:
    """Name each side, with its folders if the names are equal, and the passes that it alone has."""
    places = [
        (each.folder / (each.settings.workload.hlo or each.name)).absolute()
        for each in (before, after)
    ]
    first, second = before.name, after.name
    if first == second and places[0] != places[1]:
        shared = Path(os.path.commonpath([each.parent for each in places]))
        first, second = (str(each.relative_to(shared)) for each in places)
    return _with_own_passes(first, before, after), _with_own_passes(second, after, before)


def _with_own_passes(name: str, own: Scenario, other: Scenario) -> str:
    passes = [each.text for each in own.passes if each not in other.passes]
    return f"{name} with {' + '.join(passes)}" if passes else name
