"""How a verdict on a change is worded."""

from hlosim.sim.verdicts import Judgement


def speedup_text(judgement: Judgement) -> str:
    low, high = judgement.speedup_range
    return f"{judgement.speedup:.2f}x ({low:.2f}x to {high:.2f}x)"


def judgement_text(judgement: Judgement, measure: str = "") -> str:
    """Give the verdict, any reason for doubt, and the speed-up with its range."""
    low, high = judgement.speedup_range
    reason = f", since {judgement.doubt}" if judgement.doubt else ""
    subject = f"In {measure}, the speed-up" if measure else "The speed-up"
    return (
        f"Verdict: {judgement.verdict}{reason}. {subject} is {judgement.speedup:.2f}x, and known "
        f"errors allow {low:.2f}x to {high:.2f}x"
    )
