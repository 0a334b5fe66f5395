"""How much work a step does, for a workload whose scenario says so in `plan.tokens_per_step`."""

import ast
import math
from dataclasses import replace
from typing import Any

from hlosim.hlo.support.errors import SettingError, suggest
from hlosim.hlo.support.reading import as_path, read_bytes
from hlosim.scenarios.settings.scenario import Scenario
from hlosim.sim.result import Result

_MOST_TOKENS = 10**18


def with_tokens(result: Result, scenario: Scenario) -> Result:
    """Give a result the tokens that its scenario states. A generated one has its own."""
    if result.tokens_per_step or not (factors := token_factors(scenario, result.devices)):
        return result
    if not 1 <= (tokens := math.prod(factors)) <= _MOST_TOKENS:
        raise SettingError(
            f"`plan.tokens_per_step` comes to {tokens:g}. It must be from 1 to {_MOST_TOKENS:g}."
        )
    return replace(result, tokens_per_step=round(tokens))


def token_factors(scenario: Scenario, devices: int = 1) -> list[float]:
    """List the factors of `plan.tokens_per_step`, with each name replaced by its value."""
    plan = scenario.settings.plan
    if (stated := plan.tokens_per_step if plan else None) is None:
        return []
    factors = stated if isinstance(stated, tuple) else (stated,)
    return [_argument(x, scenario, devices) if isinstance(x, str) else x for x in factors]


def _argument(name: str, scenario: Scenario, devices: int) -> float:
    values = {"devices": devices, **scenario.settings.workload.arguments}
    if name not in values:
        values = _defaults(scenario) | values
    if name not in values:
        raise SettingError(
            f"`plan.tokens_per_step` names `{name}`, which has no value and no plain default. "
            f"Give it under `workload.arguments`. {suggest(name, values)}"
        )
    if isinstance(value := values[name], bool) or not isinstance(value, int | float) or value <= 0:
        raise SettingError(
            f"`plan.tokens_per_step` names `{name}`, which is `{value}`. Give it a number above 0 "
            "under `workload.arguments`."
        )
    return value


def _defaults(scenario: Scenario) -> dict[str, Any]:
    """Read the defaults that the function's definition spells out, without running its file."""
    file, _, function = str(scenario.settings.workload.jax).rpartition(":")
    try:
        statements = ast.parse(read_bytes(scenario.folder / as_path(file))).body
    except (SyntaxError, ValueError, RecursionError):  # the capture says what is wrong
        return {}
    defined = [x.args for x in statements if isinstance(x, ast.FunctionDef) and x.name == function]
    if not defined:
        return {}
    signature = defined[-1]
    pairs = (
        *zip(reversed(signature.args), reversed(signature.defaults), strict=False),
        *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
    )
    return {name.arg: node.value for name, node in pairs if isinstance(node, ast.Constant)}
