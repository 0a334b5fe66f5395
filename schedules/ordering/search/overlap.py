"""The time of one collective and the kernels beside it, in closed form.

The engine gives the same, as long as no other collective is in flight.
"""

from hlosim.schedules.ordering.search.costs import TransferTime


def added_seconds(
    transfer: TransferTime, seconds: float, memory_bound: float, arithmetic_bound: float
) -> float:
    """Return what a transfer adds to the time of the kernels between its start and its done."""
    alone, memory_stretch, arithmetic_stretch, drag = transfer
    slowed = seconds + memory_bound * memory_stretch + arithmetic_bound * arithmetic_stretch
    if slowed <= alone:
        return alone + drag * slowed - seconds
    dragged = alone + drag * alone
    return dragged - seconds if slowed <= dragged else dragged - dragged * seconds / slowed
