"""Kernels that are made once for the points of a sweep that differ only in the hardware's speeds.

Making kernels reads no times and no sizes of HBM, so its result is the same for them all.
"""

from collections.abc import Callable
from dataclasses import replace

from hlosim.hlo.ir import Module
from hlosim.schedules.flags import Flags
from hlosim.schedules.target import Target


class SharedKernels:
    """Remembers the latest kernels. Nobody may edit the modules that it is given while it lives."""

    def __init__(self) -> None:
        self._inputs: object = None
        self._made: tuple[Module, set[str]] | None = None
        """The module of kernels, and the user's flags that were read to make it."""

    def get(
        self, module: Module, target: Target, make: Callable[[Module, Target], Module]
    ) -> Module:
        """Return what `make` would, for the caller to edit."""
        given, assumed = target.flags.given, target.flags.assumed
        chip = (target.kind, target.preset, target.vmem_bytes, target.hoists_converts)
        inputs = (module, chip, target.grid, repr(given), repr(assumed))
        if inputs != self._inputs:  # copies take time, so none is kept until the inputs repeat
            self._inputs, self._made = inputs, None
            return make(module, target)
        if not self._made:
            kernels = make(module, replace(target, flags=(flags := Flags(given, assumed))))
            self._made = kernels, given.keys() - flags.unmodelled
        kernels, read_flags = self._made
        target.flags.accept(read_flags)
        copy = kernels.clone()
        for twin, original in zip(copy.instructions(), kernels.instructions(), strict=True):
            twin.inherited = original.inherited  # a clone would give new ones an origin
        return copy
