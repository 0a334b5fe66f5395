"""A program as it is sent to worker processes, and the module that it yields there."""

import hashlib
import pickle
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from hlosim.hlo.ir import Module
from hlosim.hlo.passes import run_passes
from hlosim.hlo.passes.base import Pass
from hlosim.schedules.shared_kernels import SharedKernels

if TYPE_CHECKING:
    from hlosim.scenarios.models.transformer import Transformer

ProgramSource: TypeAlias = "Module | Transformer"

_CACHED_MODULES = 4


@dataclass(frozen=True, eq=False)
class SharedProgram:
    """A program that many points share, so that it is pickled and hashed only once.

    A transformer travels as its sizes, and each worker generates its module.
    """

    program: ProgramSource

    @cached_property
    def packed(self) -> bytes:
        return pickle.dumps(self.program)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(str(self.program).encode(errors="replace")).hexdigest()

    @cached_property
    def module(self) -> Module:
        """Its module. A generated one is not shared with workers, as a user may be handed it."""
        return _module_of(self.program)


class ModuleCache:
    """The modules that the latest points ran, so that points with the same first passes share them.

    A user may edit a module between calls, so a cache must not outlive one batch of points.
    """

    def __init__(self) -> None:
        self._modules: dict[tuple[ProgramSource, tuple[Pass, ...]], Module] = {}
        self.kernels = SharedKernels()
        self.verified: Module | None = None
        """The latest module that was found to be well formed."""

    def transformed(self, program: ProgramSource, passes: tuple[Pass, ...]) -> Module:
        module = self._modules.pop((program, passes), None)
        if module is None and passes:
            module = run_passes(self.transformed(program, passes[:-1]), passes[-1:])
        self._modules[program, passes] = module = module or _module_of(program)
        if len(self._modules) > _CACHED_MODULES:
            del self._modules[next(iter(self._modules))]  # the least recently used
        return module


def _module_of(program: ProgramSource) -> Module:
    if isinstance(program, Module):
        return program
    from hlosim.scenarios.workloads.transformer.programs import generate

    return generate(program)
