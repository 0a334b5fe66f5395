"""A compiler as one record. `gpu/backend.py` and `tpu/backend.py` each define one."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass

from hlosim.hlo.ir import Module
from hlosim.hlo.ir.marks import is_generated, replaced_steps
from hlosim.schedules.flags import FlagValue
from hlosim.schedules.shared_kernels import SharedKernels
from hlosim.schedules.target import Target

CompileStep = Callable[[Module, Target], None]
"""One part of a compile. It edits the module in place."""


@dataclass(frozen=True)
class Backend:
    make_kernels: CompileStep
    """Everything before scheduling: CSE, pipelining, fusion and combining.

    It must not read the target's costs or its HBM, since `SharedKernels` relies on that.
    """
    order: CompileStep
    """The compiler's scheduler. It is the only phase that `--schedule` replaces."""
    place_buffers: CompileStep
    """What follows from the order: copies, and on a TPU which buffers live in VMEM."""
    flags_variable: str
    """The environment variable in which a job sets this compiler's flags."""
    cse_flag: str
    default_cse_distance: int
    combiner_flags: Mapping[str, str]
    """The flag that limits the bytes of one combined collective, by its kind."""
    tuned_flags: Mapping[str | None, Mapping[str, FlagValue]]
    """What a tuned job sets, by preset. None stands for every preset that is not listed."""
    retry_target: Callable[[Module, Target], Target | None] = lambda *_: None
    """Given the compiled module, the target for a second compile, if one is needed to fit."""

    def compile(
        self,
        module: Module,
        target: Target,
        order: CompileStep | None = None,
        shared: SharedKernels | None = None,
    ) -> Module:
        """Return a compiled copy of the module, in the compiler's order unless one is given."""
        make = self._with_kernels
        compiled = shared.get(module, target, make) if shared else make(module, target)
        compiled.attributes["is_scheduled"] = "true"
        (order or self.order)(compiled, target)
        self.place_buffers(compiled, target)
        retry = self.retry_target(compiled, target)
        return self.compile(module, retry, order) if retry else compiled

    def _with_kernels(self, module: Module, target: Target) -> Module:
        compiled = module.clone()
        if overridden := self.disabling_flags(module).keys() & target.flags.given:
            target.flags.accept(overridden)
            compiled.notes += self.replacement_notes(module, overridden)
        self.make_kernels(compiled, target)
        return compiled

    def assumed_flags(self, module: Module, preset: str | None) -> dict[str, FlagValue]:
        """Return the flags of a tuned job for a generated transformer, and none for any other."""
        tuned = self.tuned_flags.get(preset, self.tuned_flags[None])
        return dict(tuned) if is_generated(module) else {}

    def disabling_flags(self, module: Module) -> dict[str, FlagValue | None]:
        """Give the flags that turn off the steps that passes replaced. None leaves a flag unset."""
        steps = sorted(replaced_steps(module))
        return {name: value for step in steps for name, value in self._disabling(step).items()}

    def replacement_notes(self, module: Module, flags: Container[str]) -> list[str]:
        """Say which steps are off, and which of these flags therefore do nothing."""
        notes = []
        for step in sorted(replaced_steps(module)):
            idle = ", ".join(f"`{name}`" for name in self._disabling(step) if name in flags)
            ending = f", and setting {idle} changes nothing." if idle else "."
            notes.append(f"A pass took the place of the compiler's {step}, so that is off{ending}")
        return notes

    def _disabling(self, step: str) -> dict[str, FlagValue | None]:
        if step == "all-gather-cse":
            return {self.cse_flag: 0 if self.default_cse_distance else None}
        return dict.fromkeys(self.combiner_flags.values(), 0) if step == "combiners" else {}
