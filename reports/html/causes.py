"""What most holds a step back, and what to try against it."""

from collections.abc import Iterator
from typing import NamedTuple

from hlosim.hlo.support.units import bytes_text, seconds_text
from hlosim.reports.summaries.communication import CAUSE_MEANINGS
from hlosim.reports.summaries.summary import amounts, host_shortfall
from hlosim.reports.summaries.time_parts import MATRIX_KINDS, copy_waits
from hlosim.sim.engine.causes import Cause
from hlosim.sim.engine.timeline import COPY_WAIT
from hlosim.sim.result import Result

_NOTABLE_SHARE = 0.1
"""If no overhead takes this share of the step, the largest kind of kernel is the cause."""
_WAIT_CURES: dict[Cause, str] = {
    "synchronous": (
        "Send fewer bytes, or see whether a compiler flag makes those transfers asynchronous."
    ),
    "nothing to overlap with": (
        "Send fewer bytes, or give each device more work in a step. "
        "Or start transfers earlier, as by gathering a layer ahead."
    ),
    "shared link": "Reorder the transfers, or move one of them to another mesh axis.",
    "late peer": "Balance the stages, or look for a slow chip on the critical path.",
}
_FUSE = "Fuse the kernels of that line, or store their arrays in a narrower type."
_KERNEL_CURES = {
    **dict.fromkeys(
        MATRIX_KINDS,
        "This is the work that the chip is built for. Use narrower types, or larger matrices on "
        "each device.",
    ),
    "elementwise": _FUSE,
    "reduction": _FUSE,
    "data movement": "Choose an order of dimensions that the next matmul can use as it is.",
}
_OTHER_CURE = "Check its time against a profile with `hlosim validate`, before you rewrite it."


class TopCause(NamedTuple):
    title: str
    evidence: str
    cure: str
    section: str
    """The section of a run's page that has the details."""


def top_causes(result: Result) -> list[TopCause]:
    """Give the largest cause of the step's time, after that of its memory if it may not fit."""
    causes = [_memory(result)] if result.fit != "fits" else []
    if (slow := result.straggler) and slow.cost_seconds >= _NOTABLE_SHARE * result.step_seconds:
        # Its cost is also in the waits and the kernels, which are then only symptoms.
        title = f"A straggler: {seconds_text(slow.cost_seconds)} of the step"
        evidence = f"The step would be that much shorter without the fault in {slow.name}."
        return [*causes, TopCause(title, evidence, "Repair it, or run without it.", "Timeline")]
    overheads = list(_overheads(result))
    notable = [each for each in overheads if each[0] >= _NOTABLE_SHARE * result.step_seconds]
    # Matmuls are the useful work, so any notable overhead comes before them.
    ranked = max(notable or [*overheads, *_kernels(result)], key=lambda each: each[0], default=None)
    if ranked and ranked[0]:
        seconds, cause = ranked
        amount = f"{seconds_text(seconds)}, {seconds / result.step_seconds:.0%} of the step"
        causes.append(cause._replace(title=f"{cause.title}: {amount}"))
    return causes


def _from(source: str) -> str:
    return f", from `{source}`" if source else ""


def _overheads(result: Result) -> Iterator[tuple[float, TopCause]]:
    if result.exposed:
        worst = result.exposed[0]
        by_cause = result.exposed_seconds_by_cause or worst.seconds_by_cause
        chief = max(by_cause, key=by_cause.__getitem__)
        why, cure = CAUSE_MEANINGS[chief], _WAIT_CURES[chief]
        evidence = (
            f"The longest wait is for the {worst.kind} `{worst.name}`{_from(worst.source)}: "
            f"{seconds_text(worst.exposed_seconds)} a step. The waits are mostly because {why}."
        )
        cause = TopCause("Exposed communication", evidence, cure, "Communication")
        yield result.exposed_communication_seconds, cause
    for name, seconds in copy_waits(result).items():
        if name == "Waits for host copies":
            evidence = "Nothing runs while arrays move between the device and its host."
            cure = "Offload less. Recompute those arrays, or shard them over more chips."
        else:
            evidence = "Nothing runs while the device finishes an asynchronous copy."
            cure = "Find the copies on the timeline. Make their arrays smaller, or donate them."
        yield seconds, TopCause(name, evidence, cure, "Timeline")
    evidence = "A stage has no microbatch to work on while the pipeline fills and drains."
    cure = "Use more microbatches, virtual stages, or fewer stages."
    yield result.bubble_seconds, TopCause("The pipeline's bubble", evidence, cure, "Timeline")
    evidence = "Nothing runs in the gaps between launches, or while the host is waited for."
    cure = "Launch fewer and larger kernels, as with a larger batch on each device."
    yield result.idle_seconds, TopCause("Idle time", evidence, cure, "Compute")
    if result.breakdown and result.fit == "fits":  # or else its cure would make things worse
        evidence = "That much of the kernels' time is the forward pass, run again to save memory."
        free = bytes_text(result.usable_memory_bytes - result.peak_memory_bytes)
        cure = f"Choose a remat policy that saves more, if {free} of free HBM allows."
        cause = TopCause("Recomputation", evidence, cure, "Compute")
        yield result.breakdown.by_phase.get("recomputation", 0), cause
    yield from _kernels(result, are_useful=False)


def _kernels(result: Result, are_useful: bool = True) -> Iterator[tuple[float, TopCause]]:
    """Yield the matmuls and their like, or else the other kinds of kernel."""
    for kind, seconds in result.breakdown.by_kind.items() if result.breakdown else ():
        if (kind in MATRIX_KINDS) != are_useful or kind in ("idle", COPY_WAIT):
            continue
        evidence = "No single kernel of this kind stands out."
        if worst := next((kernel for kernel in result.costliest if kernel.kind == kind), None):
            evidence = (
                f"The costliest is `{worst.name}`{_from(worst.source)}. With any just like it, it "
                f"takes {seconds_text(worst.seconds)} a step."
            )
        cure = _KERNEL_CURES.get(kind, _OTHER_CURE)
        yield seconds, TopCause(f"{kind.capitalize()} kernels", evidence, cure, "Compute")


def _memory(result: Result) -> TopCause:
    memory = result.memory
    if result.is_short_of_host_memory:
        short = host_shortfall(result.host_bytes, result.host_memory_capacity_bytes or 0)
        cure = "Offload less, or use more chips."
        return TopCause("It does not fit the host", f"The {short}.", cure, "Memory")
    over = result.peak_memory_bytes - result.memory_capacity_bytes
    title = f"It does not fit: {bytes_text(over)} too much"
    if result.fit == "tight":
        title = f"Memory is tight: {bytes_text(-over)} to spare"
    evidence = f"At the peak: {amounts(memory.peak_bytes_by_kind)}."
    if memory.peak_buffers:
        worst = memory.peak_buffers[0]
        evidence += (
            f" The largest buffer is `{worst.name}`{_from(worst.source)}, at "
            f"{bytes_text(worst.bytes)}."
        )
    kinds, excess = memory.peak_bytes_by_kind, result.peak_memory_bytes - result.usable_memory_bytes
    if memory.padding_bytes >= excess:
        cure = f"Reshape the padded arrays, which waste {bytes_text(memory.padding_bytes)}."
    elif memory.idle_gather_bytes >= excess:
        cure = f"Gather later, or again: {bytes_text(memory.idle_gather_bytes)} sits idle there."
    elif kinds.get("result", 0) >= excess:
        cure = "Donate the arguments that the results replace, or shard over more chips."
    elif 2 * kinds.get("argument", 0) > result.peak_memory_bytes:
        cure = "Shard the arguments over more chips, or store them in a narrower type."
    else:
        cure = "Recompute more, use a smaller batch on each device, or use more chips."
    return TopCause(title, evidence, cure, "Memory")
