"""Advice on the corpus's GPU modules against a recompile of each suggestion.

usage: advice.py DATA_FOLDER [--verified | --errors] [NAME...]

By default it checks the advice that the estimate gives alone, and with --verified the advice that
the real compiler checked. --errors compiles every what-if, suggested or not, and fails if a
recompile denies a gain that the estimate calls `faster`.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import hlosim
from hlosim.hlo.ir import Module
from hlosim.hlo.support.errors import HlosimError
from hlosim.scenarios.compilers.installed import compiler_version
from hlosim.scenarios.running.batches import Batch
from hlosim.scenarios.running.jobs import Job
from hlosim.scenarios.running.workers import Workers
from hlosim.scenarios.studies.advice.adviser import run_and_advise
from hlosim.scenarios.studies.advice.recipes import Recipe, recipes_for
from hlosim.scenarios.studies.advice.trials import Gain, judgement_of
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.simulation import Options
from recompiled import memory_changes_agree


def cases(corpus: Path, names: list[str]) -> Iterator[tuple[str, Module, Hardware]]:
    """Yield each module once, on the hardware of its recorded recompile or else on H100s."""
    chosen = {}
    for path in sorted(corpus.glob("recompiled/*.json")):
        case = json.loads(path.read_text())
        if case["hardware"].startswith("h100"):
            chosen[(path.parent / case["module"]).resolve()] = case["hardware"]
    for pattern in ("duplicates/*.hlo.gz", "cpu/*.spmd.hlo.gz", "gpu/*.hlo.gz"):
        for path in sorted(corpus.glob(pattern)):
            chosen.setdefault(path.resolve(), "h100")
    for path, hardware in chosen.items():
        name = f"{path.parent.name}/{path.name.partition('.')[0]}"
        if not names or any(each in name for each in names):
            module = hlosim.load(path)
            yield name, module, load_hardware(hardware)


def gains(module: Module, job: Job, recipes: list[Recipe]) -> Iterator[Gain]:
    baseline = job.run(module)
    return (Gain.of(each.added_to(job).run(module), baseline) for each in recipes)


def compiling(job: Job) -> Job:
    return replace(job, options=replace(job.options, compiler="xla"))


def line(title: str, said: Gain, real: Gain) -> str:
    return (
        f"  {title:36} time {-said.time:+6.1%} (real {-real.time:+6.1%})"
        f"  memory {-said.memory:+6.1%} (real {-real.memory:+6.1%})"
    )


def check_advice(module: Module, hardware: Hardware, is_verified: bool) -> Iterator[bool]:
    """Say for each suggestion whether a recompile gives its signs."""
    job = Job((), hardware, Options(compiler=None if is_verified else "estimate"))
    _, baseline, advice = run_and_advise(module, job, Batch(Workers(1)))
    if module.is_scheduled:
        for each in advice.suggestions:
            print(f"  {each.title}: not checked, since a finished module cannot be recompiled")
        return
    by_title = {each.title: each for each in recipes_for(module, hardware, baseline)}
    recipes = [by_title[each.title] for each in advice.suggestions]
    reals = gains(module, compiling(job), recipes) if recipes else []
    for each, real in zip(advice.suggestions, reals, strict=True):
        said = Gain(
            each.seconds_saved / baseline.step_seconds,
            -each.bytes_added / baseline.peak_memory_bytes,
        )
        holds = said.time * real.time > 0 and memory_changes_agree(said.memory, real.memory)
        print(line(each.title, said, real), "" if holds else " WRONG SIGN", flush=True)
        yield holds


def check_verdicts(module: Module, hardware: Hardware) -> Iterator[bool]:
    """Say for each what-if that the estimate calls faster whether a recompile gains too."""
    if module.is_scheduled:
        return
    job = Job((), hardware, Options(compiler="estimate"))
    recipes = recipes_for(module, hardware, baseline := job.run(module))
    for recipe, real in zip(recipes, gains(module, compiling(job), recipes), strict=True):
        result = recipe.added_to(job).run(module)
        verdict = judgement_of(result, baseline, recipe.is_distrusted).verdict
        print(line(recipe.title, Gain.of(result, baseline), real), verdict, flush=True)
        if verdict == "faster":
            yield real.time > 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--verified", action="store_true")
    parser.add_argument("--errors", action="store_true")
    asked = parser.parse_intermixed_args()
    if not compiler_version(load_hardware("h100")):
        print("Skipped: needs the real GPU compiler (pip install '.[gpu]').")
        return 0
    checks = list[bool]()
    for name, module, hardware in cases(asked.data / "corpus", asked.names):
        print(name, flush=True)
        try:
            if asked.errors:
                checks += check_verdicts(module, hardware)
            else:
                checks += check_advice(module, hardware, asked.verified)
        except HlosimError as error:
            print(f"  failed: {error}")
            checks.append(False)
    print(f"{sum(checks)} of {len(checks)} gains have the signs of a recompile.")
    return 0 if all(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
