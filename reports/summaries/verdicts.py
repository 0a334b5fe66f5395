"""How a verdict on a change is worded."""

from hlosim.sim.verdicts import Judgement


def speedup_text(judgement: Judgement) -> str:
    low, high = judgement.speedup_range
    return f"{judgement.speedup:.2f}x ({low:.2f}x to {high:.2f}x)"


def judgement_text(judgement: Judgement, measure: str) -> str:
    """Give the verdict, the speed-up in some measure with its range, and any reason for doubt."""
    text = f"{judgement.verdict.capitalize()}: {speedup_text(judgement)} the {measure}"
    return f"{text}; {judgement.doubt}" if judgement.doubt else text
