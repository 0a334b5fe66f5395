"""Facts about a module that its frontend attributes keep, so that they survive printing."""

import re

from hlosim.hlo import attributes
from hlosim.hlo.ir import Instruction, Module

_REPLACED = "hlosim_replaced_steps"
_GENERATED = "hlosim_generated"
_COSTED_WHOLE = "hlosim_costed_whole"
_MODEL_FLOPS = "hlosim_model_flops"
_BUBBLE_SHARE = "hlosim_bubble_share"

PIPELINE_TICK = "pipeline_tick"
"""This is in the `op_name` of all that a generated pipeline's stages also do on filler."""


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


def model_flops(module: Module) -> float | None:
    """Return the FLOPs that a generated step needs on all devices, without recomputation."""
    written = _read(module, _MODEL_FLOPS)
    return float(written) if re.fullmatch(r"\d{1,40}", written) else None


def mark_model_flops(module: Module, flops: float) -> None:
    _write(module, _MODEL_FLOPS, str(round(flops)))


def bubble_share(module: Module) -> float:
    """Return the share of a generated pipeline's ticks in which a stage has only filler."""
    found = re.fullmatch(r"(\d{1,18}) of ([1-9]\d{0,17})", _read(module, _BUBBLE_SHARE))
    return min(int(found[1]) / int(found[2]), 1) if found else 0


def mark_bubble(module: Module, filler_ticks: int, ticks: int) -> None:
    _write(module, _BUBBLE_SHARE, f"{filler_ticks} of {ticks}")


def carry_step_facts(module: Module, finished: Module) -> None:
    """Give what the real compiler made of a module the facts about its step, which it drops."""
    for key in (_GENERATED, _MODEL_FLOPS, _BUBBLE_SHARE):
        if value := _read(module, key):
            _write(finished, key, value)


def is_costed_whole(caller: Instruction) -> bool:
    """Say whether the user gave one time for all of this loop or call, so no pass may open it."""
    return _COSTED_WHOLE in attributes.frontend_attributes(caller)


def mark_costed_whole(caller: Instruction) -> None:
    attributes.set_frontend_attribute(caller, _COSTED_WHOLE, "true")


def _read(module: Module, key: str) -> str:
    found = re.search(rf'{key}="([^"]*)"', module.attributes.get("frontend_attributes", ""))
    return found[1] if found else ""


def _write(module: Module, key: str, value: str) -> None:
    written = module.attributes.get("frontend_attributes", "{}")[1:-1]
    others = re.sub(rf',?{key}="[^"]*"', "", written).strip(", ")
    fields = filter(None, (others, f'{key}="{value}"'))
    module.attributes["frontend_attributes"] = f"{{{','.join(fields)}}}"
