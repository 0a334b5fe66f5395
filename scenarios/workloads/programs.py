"""A program in the form in which it goes to workers, and the module that it stands for."""

import hashlib
import pickle
from dataclasses import dataclass
from functools import cached_property, lru_cache

from hlosim.hlo.ir import Module
from hlosim.hlo.passes import run_passes
from hlosim.hlo.passes.base import Pass
from hlosim.scenarios.models.transformer import Transformer


@dataclass(frozen=True, eq=False)
class SharedProgram:
    """A program that many points share, so that it is pickled and hashed only once.

    A transformer travels as its sizes, and each worker generates its module.
    """

    program: Module | Transformer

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


def forget_modules() -> None:
    transformed.cache_clear()


@lru_cache(maxsize=4)
def transformed(module: Module | Transformer, passes: tuple[Pass, ...]) -> Module:
    """Give the module after passes. Points that begin with the same passes share that work."""
    if passes:
        return run_passes(transformed(module, passes[:-1]), passes[-1:])
    return _module_of(module)


def _module_of(program: Module | Transformer) -> Module:
    if isinstance(program, Module):
        return program
    from hlosim.scenarios.workloads.transformer.programs import generate

    return generate(program)
