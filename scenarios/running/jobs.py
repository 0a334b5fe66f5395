"""A simulation with all that it needs inside, for a machine that shares no files."""

import hashlib
import json
import pickle
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

from hlosim.hlo.ir import Module
from hlosim.hlo.passes import run_passes
from hlosim.hlo.passes.base import Pass
from hlosim.hlo.support.errors import HlosimError
from hlosim.hlo.support.gc import collector_paused
from hlosim.scenarios.compilers.delivery import LocalInputs
from hlosim.scenarios.workloads.programs import ModuleCache, ProgramSource, SharedProgram
from hlosim.schedules.shared_kernels import SharedKernels
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.result import Result
from hlosim.sim.simulation import Options, simulate


@dataclass(frozen=True)
class Job:
    """All that a simulation needs besides its module."""

    passes: tuple[Pass, ...]
    hardware: Hardware | None
    options: Options
    local: LocalInputs | None = None
    """What the real compiler takes from the user's machine. None reads it when it is needed."""
    compiled_by: str | None = None
    """The version of the real compiler, once that has finished the module under these flags."""
    is_trusted: bool = False
    """Whether its module has been verified already, or comes straight from hlosim's generator."""
    kernels: SharedKernels | None = None
    """What the points that ran before it in this process have made."""

    def run(self, module: Module) -> Result:
        module, job = self.after_compiler(module)
        if job.compiled_by:
            result = simulate(module, job.hardware, replace(job.options, compiler="xla"))
            return replace(result, compiler_version=job.compiled_by)
        result = simulate(module, job.hardware, job.options, job.is_trusted, job.kernels)
        if result.compiler == "estimate":
            result.assumptions.extend(job._local().unread_notes())
        return result

    def after_compiler(self, module: Module) -> tuple[Module, "Job"]:
        """Return the module that is simulated, and the job that is left to do on that.

        It is the module after the passes and, if the options ask for it, the real compiler.
        """
        module, job = self.after_passes(module)
        if job.options.compiler != "xla" or (job.compiled_by and module.is_scheduled):
            return module, job
        from hlosim.scenarios.compilers.finishing import finish

        done = finish(module, job.hardware, job.options, job._local())
        return done.module, Job((), done.hardware, done.options, compiled_by=done.version)

    def self_contained(self) -> "Job":
        """Return the job with the environment's flags, and the files that flags name, inside."""
        return replace(self, local=self._local())

    def _local(self) -> LocalInputs:
        return self.local or LocalInputs.read(self.options.flags)

    def after_passes(
        self, module: Module, run: Callable[[Module, tuple[Pass, ...]], Module] = run_passes
    ) -> tuple[Module, "Job"]:
        """Return the module as the passes leave it, and the job that is left to do on that."""
        if not self.passes:
            return module, self
        overrides = self.options.overrides.noting_matches(module)
        rest = replace(self, passes=(), options=replace(self.options, overrides=overrides))
        return run(module, (*overrides.first_passes(), *self.passes)), rest

    def key(self, shared: SharedProgram) -> str:
        """Hash all the input of this job. Defaults are left out, so a new option changes no key."""

        def written(value: BaseModel) -> Any:
            return value.model_dump(mode="json", exclude_defaults=True)

        defaults = asdict(Options())
        options = {
            key: value for key, value in asdict(self.options).items() if value != defaults[key]
        }
        recipe = [shared.digest, [pass_.text for pass_ in self.passes], self.hardware, options]
        if (local := self._local()) != LocalInputs():
            recipe.append(repr(local))
        if self.options.compiler == "xla":
            from hlosim.scenarios.compilers.installed import compiler_version

            recipe.append(compiler_version(self.hardware or load_hardware("h100")))
        return hashlib.sha256(
            json.dumps(recipe, default=written, sort_keys=True).encode()
        ).hexdigest()


@dataclass(frozen=True)
class Failure:
    """The reason why a point has no result."""

    message: str


@collector_paused()
def run_point(
    program: "ProgramSource | bytes", job: Job, cache: ModuleCache | None = None
) -> Result | Failure:
    """Simulate one point. It never raises, so that a point that fails costs only itself."""
    try:
        if isinstance(program, bytes):
            program, cache = _unpacked(program)
        cache = cache or ModuleCache()
        is_generated = not isinstance(program, Module) and not job.passes
        module, job = job.after_passes(cache.transformed(program, ()), cache.transformed)
        is_trusted = is_generated or module is cache.verified
        result = replace(job, is_trusted=is_trusted, kernels=cache.kernels).run(module)
        if result.compiler != "xla":  # or it is the compiler's module that was verified
            cache.verified = module
        return replace(result, timelines=[], links=[])
    except HlosimError as error:
        return Failure(str(error))
    except Exception as error:
        return Failure(f"hlosim failed with {type(error).__name__}: {error}. Please report this.")


@lru_cache(maxsize=2)
def _unpacked(packed: bytes) -> tuple[ProgramSource, ModuleCache]:
    """Give a worker its own copy of a program, and a cache for the points that share it."""
    return pickle.loads(packed), ModuleCache()
