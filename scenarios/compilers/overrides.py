"""Reapplies given costs, trip counts and branches after a compile. Raises if a target is gone."""

from collections import Counter
from dataclasses import replace

from hlosim.hlo.analysis.trip_counts import annotated_trip_count, known_trip_counts
from hlosim.hlo.editing.loops import loops_of, set_trip_count
from hlosim.hlo.ir import Instruction, Module, attributes
from hlosim.hlo.ir.marks import REAL_TRIP_COUNT, STANDS_FOR
from hlosim.hlo.ops.async_forms import stem_of
from hlosim.hlo.ops.groups import Grid
from hlosim.hlo.ops.opcodes import unfused_computations
from hlosim.hlo.support.errors import SettingError, first_few
from hlosim.scenarios.compilers.provenance import CompiledForms, restore
from hlosim.sim.simulation import Options


def with_settings(module: Module, options: Options) -> tuple[Module, Options]:
    """Check the settings before a compile is paid for, and write the trip counts on their loops.

    A cost that names nothing yet is checked afterwards, since it may be for a finished kernel.
    """
    overrides = options.overrides.noting_matches(module)
    names = {instruction.name for instruction in module.instructions()}
    costs = {k: v for k, v in overrides.costs.items() if k in overrides.matched or k in names}
    return replace(overrides, costs=costs).applied(module), replace(options, overrides=overrides)


def reapply_overrides(given: Module, finished: Module, options: Options, grid: Grid) -> Options:
    """Give the finished module its origins and trip counts, and return the options for it."""
    overrides = options.overrides

    def is_timed(instruction: Instruction) -> bool:
        return (
            overrides.has_cost(instruction) or instruction.loaded_name in options.measured_seconds
        )

    compiled = restore(finished, given, is_timed)
    for source, found in compiled.items():
        written = attributes.frontend_attributes(source)
        for key in written.keys() & {REAL_TRIP_COUNT, STANDS_FOR}:
            for made in found:
                attributes.set_frontend_attribute(made, key, written[key])
    _reapply_trip_counts(given, finished, compiled, options, grid)
    _check_branches(given, compiled, options)
    timed = [each for c in unfused_computations(given) for each in c.instructions if is_timed(each)]
    finished.notes += _check_costs(timed, compiled, options)
    return replace(options, overrides=replace(overrides, trip_counts={}))


def _reapply_trip_counts(
    given: Module, finished: Module, compiled: CompiledForms, options: Options, grid: Grid
) -> None:
    """XLA works out a loop's count from its condition, and knows nothing of another."""
    stated = {loop: annotated_trip_count(loop) for _, loop in loops_of(given)}
    if all(count is None for count in stated.values()):
        return
    bare = given.clone()
    twins = dict(zip(stated, (loop for _, loop in loops_of(bare)), strict=True))
    for twin in twins.values():
        twin.attributes.pop("backend_config", None)
    before, after = known_trip_counts(bare, grid), known_trip_counts(finished, grid)
    for loop, count in stated.items():
        own = before.get(twins[loop], count)
        if count is None or count == own:
            continue
        found = compiled.get(loop, [])
        if found and all(after.get(made, own) in (own, count) for made in found):
            for made in found:
                set_trip_count(made, count)
        elif own is not None or loop.loaded_name in options.overrides.trip_counts:
            raise SettingError(
                f"the compiler peeled, unrolled or removed the loop `{loop.loaded_name}`, so it "
                f"cannot be made to run {count} times. Change the count in the program, turn off "
                "the flags that pipeline and unroll loops, or use --compiler estimate."
            )


def _check_branches(given: Module, compiled: CompiledForms, options: Options) -> None:
    def choice(conditional: Instruction) -> tuple[str, int]:
        return conditional.operands[0].shape.element_type, len(conditional.branches)

    for each in given.instructions():
        is_chosen = each.opcode == "conditional" and each.loaded_name in options.overrides.branches
        if is_chosen and {choice(made) for made in compiled.get(each, [])} != {choice(each)}:
            raise SettingError(
                f"the compiler rewrote the conditional `{each.loaded_name}`, so its branch "
                "cannot be chosen. Leave that setting out, or use --compiler estimate."
            )


def _check_costs(timed: list[Instruction], compiled: CompiledForms, options: Options) -> list[str]:
    """Refuse a cost that is lost, and say where one now covers less or more than it did."""
    costs = options.overrides.costs

    def key_of(each: Instruction) -> str:
        keys = [origin.name for origin in each.origins]
        keys += [attributes.custom_call_target(each), each.origins[0].opcode, stem_of(each)]
        return next((key for key in keys if key in costs), each.loaded_name)

    named = Counter(map(key_of, timed))
    lost = Counter(key_of(instruction) for instruction in timed if instruction not in compiled)
    if gone := [key for key, count in lost.items() if count == named[key]]:
        raise SettingError(
            f"the compiler merged, rewrote or removed {_listed(gone)}, so the time that was given "
            "or measured for it has nowhere to go. Give it for a kernel of the finished module, "
            "leave it out, or use --compiler estimate."
        )
    notes = [
        f"The compiler merged or removed {count} of the {named[key]} instructions that `{key}` "
        "names, so that cost is counted less often."
        for key, count in lost.items()
    ]
    fused = (each for each in timed if any(h.opcode == "fusion" for h in compiled.get(each, ())))
    if keys := list(dict.fromkeys(map(key_of, fused))):
        notes.append(
            f"The compiler fused {_listed(keys)}. Each fusion that holds one takes its given "
            "cost as a whole."
        )
    return notes


def _listed(keys: list[str]) -> str:
    return first_few([f"`{key}`" for key in keys], 8)
