"""Facts about a module's past that its header keeps, so that they survive printing."""

import re

from hlosim.hlo.ir import Module

_REPLACED = "hlosim_replaced_steps"
_GENERATED = "hlosim_generated"


def replaced_steps(module: Module) -> frozenset[str]:
    """Return the steps of the compiler whose place a pass of the user's has taken."""
    return frozenset(_read(module, _REPLACED).split())


def mark_replaced(module: Module, step: str) -> None:
    _write(module, _REPLACED, " ".join(sorted(replaced_steps(module) | {step})))


def is_generated(module: Module) -> bool:
    """Say whether it is a generated transformer, which stands for a job with tuned flags."""
    return _read(module, _GENERATED) == "true"


def mark_generated(module: Module) -> None:
    _write(module, _GENERATED, "true")


def _read(module: Module, key: str) -> str:
    found = re.search(rf'{key}="([^"]*)"', module.attributes.get("frontend_attributes", ""))
    return found[1] if found else ""


def _write(module: Module, key: str, value: str) -> None:
    written = module.attributes.get("frontend_attributes", "{}")[1:-1]
    others = re.sub(rf',?{key}="[^"]*"', "", written).strip(", ")
    fields = filter(None, (others, f'{key}="{value}"'))
    module.attributes["frontend_attributes"] = f"{{{','.join(fields)}}}"
