"""Sanity checks of a simulated gain, since a search exploits every error of the simulator."""

from collections import Counter

from hlosim.hlo.support.units import flops_text, seconds_text
from hlosim.schedules.gpu.flags import MULTI_STREAMING
from hlosim.sim.result import Result

_ROUNDING = 1e-6
# Fusion repeats or saves a little elementwise work.
_FLOPS_SLACK = 0.03
# A flag can let XLA drop dead or recomputed work, up to a forward pass: a quarter of the FLOPs.
_NEEDLESS_SHARE = 0.25
_GUESSED_WORK = ("trip count", "branch")
_QUEUED_ON_GPUS = ("all-gather", "all-reduce", "reduce-scatter", "all-to-all")


def objection(result: Result, baseline: Result, is_gpu: bool) -> str | None:
    """Say why a step that is faster than the baseline cannot be, if there is a reason."""
    if result.step_seconds >= baseline.step_seconds:
        return None
    step, longest = seconds_text(result.step_seconds), result.step_seconds * (1 + _ROUNDING)
    if result.compute_seconds > longest:
        return f"its step of {step} is shorter than its compute"
    if is_gpu and not result.flags.get(MULTI_STREAMING):
        queued = sum(v.seconds for k, v in result.collectives.items() if k in _QUEUED_ON_GPUS)
        if queued > longest:
            return f"its step of {step} is shorter than the collectives on its one stream"
    may_be_hidden = not _blind_spots(result) <= _blind_spots(baseline)
    if result.flops < baseline.flops * (1 - (_FLOPS_SLACK if may_be_hidden else _NEEDLESS_SHARE)):
        done, due = flops_text(result.flops), flops_text(baseline.flops)
        return f"it does {done} of the {due} that a step needs"
    if baseline.collectives and not result.collectives:
        return "all its collectives have vanished"
    return None


def _blind_spots(result: Result) -> Counter[str]:
    """Count the places where work can hide: uncosted kernels, and guessed control flow."""
    guesses = Counter(each.topic for each in result.assumptions if each.topic in _GUESSED_WORK)
    return guesses + Counter({each.name: each.count for each in result.uncosted})
