"""The `hlosim_*` names in a module. Most are frontend attributes, which survive printing."""

import re

from hlosim.hlo.ir import Instruction, Module
from hlosim.hlo.ir.attributes import frontend_attributes, set_frontend_attribute
from hlosim.hlo.ir.origins import ORIGIN, parse_origins

_REPLACED = "hlosim_replaced_steps"
_GENERATED = "hlosim_generated"
_EAGER = "hlosim_eager"
_TRUE_GATHERS = "hlosim_true_gathers"
_BESIDE = "hlosim_beside"
_WINDOW = "hlosim_window"
_COSTED_WHOLE = "hlosim_costed_whole"
_MODEL_FLOPS = "hlosim_model_flops"
_EXPERTS = "hlosim_experts"
_TOKENS = "hlosim_tokens"
_BUBBLE_SHARE = "hlosim_bubble_share"
_EXPERT_MATMUL = "hlosim_expert_matmul"
_WRAPPED_NAME = "hlosim_wrapped_name"
_PREFETCHED = "hlosim_prefetched"
PLACEMENT = "hlosim_placement"  # where the scheduler is to start a gather that a pass made
UNROLLED = "hlosim_unrolled"
STANDS_FOR = "hlosim_stands_for"  # the collective that a stub replaced
REAL_TRIP_COUNT = "hlosim_real_trip_count"  # what a loop's count was before it was forced
UNCOUNTED = "hlosim_uncounted"  # the user gave this loop's count, and XLA does not know it
LEFT_OUT = "hlosim_left_out"  # the custom-call in place of a constant that has no data
PER_DEVICE = "hlosim_per_device"  # the function of one device, as the real compiler is given it
ANY_MARK = re.compile(r'hlosim_\w+="[^"]*",?')
_WRITTEN_ORIGINS = re.compile(rf',?{ORIGIN}="([^"]*)"')

PIPELINE_TICK = "pipeline_tick"
"""This is in the `op_name` of all that a generated pipeline's stages also do on filler."""
BESIDE_MATMULS, BESIDE_BODY = "its matmuls", "its computation"
"""What a collective of an eager program may overlap. Any other text is the name of a loop."""


def replaced_steps(module: Module) -> frozenset[str]:
    """Return the steps of the compiler whose place a pass of the user's has taken."""
    return frozenset(frontend_attributes(module).get(_REPLACED, "").split())


def mark_replaced(module: Module, step: str) -> None:
    set_frontend_attribute(module, _REPLACED, " ".join(sorted(replaced_steps(module) | {step})))


def is_generated(module: Module) -> bool:
    """Say whether it is a generated transformer, which stands for a job with tuned flags."""
    return frontend_attributes(module).get(_GENERATED) == "true"


def mark_generated(module: Module) -> None:
    set_frontend_attribute(module, _GENERATED, "true")


def is_eager(module: Module) -> bool:
    """Say whether it stands for a job that launches its kernels itself, as Megatron does."""
    return frontend_attributes(module).get(_EAGER) == "true"


def mark_eager(module: Module) -> None:
    set_frontend_attribute(module, _EAGER, "true")


def has_true_gathers(module: Module) -> bool:
    """Say whether it stands for a program whose disguised gathers were rewritten as true ones."""
    return _TRUE_GATHERS in frontend_attributes(module)


def mark_true_gathers(module: Module) -> None:
    set_frontend_attribute(module, _TRUE_GATHERS, "true")


def runs_beside(collective: Instruction) -> str | None:
    return frontend_attributes(collective).get(_BESIDE)


def mark_beside(collective: Instruction, work: str) -> None:
    set_frontend_attribute(collective, _BESIDE, work)


def window_of(start: Instruction) -> tuple[str, str] | None:
    """Name the first and the last instruction beside which a transfer runs, whatever its data."""
    if _WINDOW not in start.attributes.get("frontend_attributes", ""):
        return None
    first, _, last = frontend_attributes(start).get(_WINDOW, "").partition(" ")
    return first, last


def mark_window(collective: Instruction, first: Instruction, last: Instruction) -> None:
    set_frontend_attribute(collective, _WINDOW, f"{first.name} {last.name}")


def model_flops(module: Module) -> float | None:
    """Return the FLOPs that a generated step needs on all devices, without recomputation."""
    written = frontend_attributes(module).get(_MODEL_FLOPS, "")
    return float(written) if re.fullmatch(r"\d{1,40}", written) else None


def mark_model_flops(module: Module, flops: float) -> None:
    set_frontend_attribute(module, _MODEL_FLOPS, str(round(flops)))


def has_experts(module: Module) -> bool:
    """Say whether it is a generated mixture of experts."""
    return _EXPERTS in frontend_attributes(module)


def mark_experts(module: Module) -> None:
    set_frontend_attribute(module, _EXPERTS, "true")


def tokens_per_step(module: Module) -> int | None:
    """Return the tokens that a generated step handles on all devices."""
    written = frontend_attributes(module).get(_TOKENS, "")
    return int(written) if re.fullmatch(r"\d{1,40}", written) else None


def mark_tokens_per_step(module: Module, tokens: int) -> None:
    set_frontend_attribute(module, _TOKENS, str(tokens))


def bubble_share(module: Module) -> float:
    """Return the share of a generated pipeline's ticks in which a stage has only filler."""
    written = frontend_attributes(module).get(_BUBBLE_SHARE, "")
    found = re.fullmatch(r"(\d{1,18}) of ([1-9]\d{0,17})", written)
    return min(int(found[1]) / int(found[2]), 1) if found else 0


def mark_bubble(module: Module, filler_ticks: int, ticks: int) -> None:
    set_frontend_attribute(module, _BUBBLE_SHARE, f"{filler_ticks} of {ticks}")


def carry_step_facts(module: Module, finished: Module) -> None:
    """Give what the real compiler made of a module the facts about its step, which it drops."""
    for key in (_GENERATED, _MODEL_FLOPS, _TOKENS, _EXPERTS, _BUBBLE_SHARE):
        if value := frontend_attributes(module).get(key):
            set_frontend_attribute(finished, key, value)


def is_costed_whole(caller: Instruction) -> bool:
    """Say whether the user gave one time for all of this loop or call, so no pass may open it."""
    return _COSTED_WHOLE in frontend_attributes(caller)


def mark_costed_whole(caller: Instruction) -> None:
    set_frontend_attribute(caller, _COSTED_WHOLE, "true")


def is_expert_matmul(dot: Instruction) -> bool:
    """Say whether a generated dot stands for a grouped kernel, with an expert for each batch."""
    return _EXPERT_MATMUL in dot.attributes.get("frontend_attributes", "")


def mark_expert_matmul(dot: Instruction) -> None:
    set_frontend_attribute(dot, _EXPERT_MATMUL, "true")


def wrapped_name(start: Instruction) -> str | None:
    """Return the name that a dump gave the operation inside a start, which profiles use."""
    return frontend_attributes(start).get(_WRAPPED_NAME)


def mark_wrapped_name(start: Instruction, name: str) -> None:
    set_frontend_attribute(start, _WRAPPED_NAME, name)


def prefetched_bytes(kernel: Instruction) -> int:
    """Return how much of its operands in HBM has been copied to VMEM by the time that it starts."""
    written = frontend_attributes(kernel).get(_PREFETCHED, "")
    return int(written) if re.fullmatch(r"\d{1,18}", written) else 0


def mark_prefetched(kernel: Instruction, size_bytes: int) -> None:
    set_frontend_attribute(kernel, _PREFETCHED, str(size_bytes))


def restore_origins(instruction: Instruction) -> None:
    """Move the origins that the printer wrote from its frontend attributes back into it."""
    written = instruction.attributes.get("frontend_attributes", "")
    if not (found := _WRITTEN_ORIGINS.search(written)):
        return
    try:
        instruction.inherited = parse_origins(found[1])
    except ValueError:
        raise instruction.error(f"has a damaged {ORIGIN}. Remove it.") from None
    rest = written.replace(found[0], "").replace("{,", "{", 1)
    instruction.attributes["frontend_attributes"] = rest
    if rest == "{}":
        del instruction.attributes["frontend_attributes"]
