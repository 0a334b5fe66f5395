"""The order that XLA's GPU compiler would choose."""

from hlosim.hlo.ir import Module
from hlosim.schedules.schedulers.ideal import LatencyHiding
from hlosim.schedules.target import Target


def order(module: Module, target: Target) -> None:
    """Schedule a module that `backend.gpu` has prepared, in place."""
    LatencyHiding().order(module, target, is_estimate=True)
