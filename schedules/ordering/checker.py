"""Proves that a reordered module computes what the original does, with memory really reused.

XLA does not check this, and a run on a CPU rarely shows it. So both modules are run here on
symbols: each array has a cell of memory, a kernel reads whatever its operands' cells hold at that
moment, and an update in place, a donation or a loop's next state writes over a cell. The results
must be the same symbols.

It shares no code with the search or with `schedules.memory`, so no mistake can hide in both.
"""

import json
from collections.abc import Hashable, Iterable

from hlosim.hlo.analysis.trip_counts import annotated_trip_count, known_trip_counts
from hlosim.hlo.ir import Computation, Instruction, Module, attributes
from hlosim.schedules.ordering.checker_cells import (
    WITHOUT_WORK,
    Cells,
    allocate,
    clobbered,
    passed_through,
    passed_to_callees,
    place_of_result,
)

_CALLERS = ("call", "conditional", "while")
_COMBINABLE = ("all-gather", "all-reduce", "reduce-scatter")
_COLLECTIVE_PREFIXES = ("all-", "collective-", "ragged-all-to-all", "reduce-scatter")
_EFFECTS = ("infeed", "outfeed", "recv", "rng", "rng-get-and-update-state", "send")
_OFFSETS = "dynamic_slice_config"
_LABELS = ("frontend_attributes", "metadata", "origin", "sharding")


def faults(original: Module, reordered: Module) -> list[str]:
    """List the ways in which the reordered module could compute something else, if any."""
    found = [
        f"the module's {key} has changed"
        for key in ("input_output_alias", "buffer_donor", "entry_computation_layout")
        if original.attributes.get(key) != reordered.attributes.get(key)
    ]
    by_name = {other.name: other for other in reordered.computations}
    unrolled, miscounted = _unrolled_bodies(original, reordered)
    found += miscounted
    in_branches = _in_branches(original)
    for computation, aliases in _aliases_by_computation(original).items():
        if not (other := by_name.get(computation.name)):
            found.append(f"`{computation.name}` is gone")
        elif misplaced := _misplaced(computation, other):
            found += misplaced
        else:
            symbols = _Symbols(skips_offsets=computation in unrolled)
            expected = _SymbolicRun(computation, aliases, symbols)
            if computation in unrolled:
                expected = _SymbolicRun(computation, aliases, symbols, earlier=expected)
            found += _differences(expected, actual := _SymbolicRun(other, aliases, symbols))
            if computation in in_branches and actual.turns != expected.turns:
                found.append(f"the collectives of the branch `{other.name}` have another order")
    return found


def _unrolled_bodies(original: Module, reordered: Module) -> tuple[set[Computation], list[str]]:
    """Find the loops that run half as often, whose new bodies must do what two old ones did."""
    loops = {x.name: x for x in reordered.instructions() if x.opcode == "while"}
    bodies, found = set(), []
    for loop in (x for x in original.instructions() if x.opcode == "while"):
        other = loops.get(loop.name, loop)
        if attributes.backend_config(other) == attributes.backend_config(loop):
            continue
        bodies.add(loop.callee("body"))
        half = annotated_trip_count(other)
        if half is None or known_trip_counts(original, None).get(loop) != 2 * half:
            found.append(f"`{loop.name}` runs another number of times")
        if _has_offsets(other.callee("body")):
            found.append(f"`{loop.name}` is unrolled, and keeps the offsets of its old iterations")
    return bodies, found


def _has_offsets(computation: Computation) -> bool:
    return any(
        _OFFSETS in inner.attributes.get("backend_config", "")
        or any(map(_has_offsets, inner.called))
        for inner in computation.instructions
    )


def _aliases_by_computation(module: Module) -> dict[Computation, attributes.Aliases]:
    """For each computation that runs in order, map results to the parameters that they replace."""
    aliases = {module.entry: attributes.parameter_aliases(module)}
    for computation in reversed(module.computations):
        if computation not in aliases:
            continue
        aliases[computation] = _safe_aliases(computation, aliases[computation])
        cells = allocate(computation)
        moved = _aliased_cells(computation, cells, aliases[computation])
        for caller in computation.having(*_CALLERS):
            for callee in caller.called:
                aliases.setdefault(callee, {})
            if caller.opcode == "while":
                aliases[caller.callee("body")] = {leaf: (0, leaf) for leaf in caller.shape.leaves}
            # A callee writes its result straight into the caller's, which may alias an operand.
            for callee, numbers in passed_to_callees(caller):
                given = {
                    moved.get(cell, cell): (parameter, part)
                    for parameter, number in enumerate(numbers)
                    for part, cell in cells[caller.operands[number]].items()
                }
                results = {i: moved.get(cell, cell) for i, cell in cells[caller].items()}
                aliases[callee] |= {i: given[cell] for i, cell in results.items() if cell in given}
    return aliases


def _aliased_cells(
    computation: Computation, cells: dict[Instruction, Cells], aliases: attributes.Aliases
) -> dict[int, int]:
    """Map the cell of each new result to that of the parameter which it replaces."""
    parameters, results = computation.parameters, cells[computation.root]
    given = {cell for parameter in parameters for cell in cells[parameter].values()}
    return {
        results[index]: cells[parameters[number]][part]
        for index, (number, part) in aliases.items()
        if results[index] not in given
    }


def _in_branches(module: Module) -> set[Computation]:
    """Devices may take different branches, and then match their collectives by turn."""
    found = set[Computation]()
    for computation in reversed(module.computations):
        for caller in computation.having(*_CALLERS):
            if computation in found or caller.opcode == "conditional":
                found.update(caller.called)
    return found


def _safe_aliases(computation: Computation, aliases: attributes.Aliases) -> attributes.Aliases:
    """Leave out each alias whose parameter the original order reads after the result is written.

    XLA's modules have none. In one that hlosim finished, such a result is copied into place later.
    """
    cells, first_write, last_read = allocate(computation), dict[int, int](), dict[int, int]()
    for place, instruction in enumerate(computation.instructions):
        if instruction.opcode not in WITHOUT_WORK:
            last_read |= {cell: place for x in instruction.operands for cell in cells[x].values()}
            for cell in cells[instruction].values():
                first_write.setdefault(cell, place)
    results, parameters = cells[computation.root], computation.parameters
    return {
        index: (number, part)
        for index, (number, part) in aliases.items()
        if last_read.get(cells[parameters[number]][part], 0) <= first_write.get(results[index], 0)
    }


def _misplaced(original: Computation, reordered: Computation) -> list[str]:
    place = {instruction.name: n for n, instruction in enumerate(reordered.instructions)}
    found = [
        f"`{instruction.name}` comes before `{needed.name}`, which it needs"
        for instruction in reordered.instructions
        for needed in instruction.predecessors
        if place.get(needed.name, len(place)) >= place[instruction.name]
    ]
    return found + [
        f"`{later.name}` has lost its control edge from `{earlier.name}`"
        for later in original.instructions
        for earlier in later.control_predecessors
        if place.get(earlier.name, -1) > place.get(later.name, len(place))
    ]


def _differences(original: "_SymbolicRun", reordered: "_SymbolicRun") -> list[str]:
    name, found = original.computation.name, []
    if reordered.results != original.results:
        unexpected = (
            f"`{x}`" for x, symbol in reordered.made.items() if symbol not in original.known
        )
        found.append(f"`{name}` gives other results, from {next(unexpected, 'its root')} on")
    if reordered.effects != original.effects:
        found.append(f"the side effects of `{name}` have changed, or their order")
    if reordered.most_in_flight > max(original.most_in_flight, 1):
        found.append(f"`{name}` has more collectives in flight at once")
    return found


class _Symbols:
    """Numbers for values. Equal operations on equal values get the same one."""

    def __init__(self, skips_offsets: bool) -> None:
        self._skipped = {"collective_backend_config", *([_OFFSETS] if skips_offsets else [])}
        self._skips_offsets = skips_offsets
        self._numbers: dict[Hashable, int] = {}
        self._bodies: dict[Computation, int] = {}

    def of(self, *parts: Hashable) -> int:
        return self._numbers.setdefault(parts, len(self._numbers))

    def operation(self, instruction: Instruction) -> int:
        """Number what it does, whatever its name and whether or not it overlaps others."""
        written = {k: text for k, text in instruction.attributes.items() if k not in _LABELS}
        if "channel_id" in written:
            written["channel_id"] = "any"
        if instruction.opcode == "while":  # its count is checked by itself
            written.pop("backend_config", None)
        elif instruction.opcode.startswith(_COLLECTIVE_PREFIXES) or (
            self._skips_offsets and instruction.opcode.startswith("dynamic-")
        ):
            config = attributes.backend_config(instruction)
            kept = {k: v for k, v in config.items() if k not in self._skipped}
            written["backend_config"] = json.dumps(kept, sort_keys=True)
        is_caller = instruction.opcode in _CALLERS  # its callees are checked by themselves
        callees = [x.name if is_caller else self._body(x) for x in instruction.called]
        opcode = instruction.opcode.removesuffix("-start")
        return self.of(opcode, instruction.payload, *sorted(written.items()), *callees)

    def _body(self, computation: Computation) -> int:
        if computation not in self._bodies:
            values: dict[Instruction, int] = {}
            for inner in computation.instructions:
                operands = (values[operand] for operand in inner.operands)
                values[inner] = self.of(self.operation(inner), str(inner.shape), *operands)
            self._bodies[computation] = values[computation.root]
        return self._bodies[computation]


class _SymbolicRun:
    """One computation, run on symbols in its order."""

    def __init__(
        self,
        computation: Computation,
        aliases: attributes.Aliases,
        symbols: _Symbols,
        earlier: "_SymbolicRun | None" = None,
    ) -> None:
        """`earlier` is the iteration before, whose results are this one's state."""
        self.computation, self._symbols = computation, symbols
        self._cells = allocate(computation)
        self._memory: dict[int, int] = {}
        self.made: dict[str, int] = {}
        """The symbol that each instruction wrote, by name, to say where two runs first differ."""
        self.known: set[int] = set(earlier.known if earlier else ())
        self.effects: list[int] = list(earlier.effects if earlier else ())
        self.most_in_flight = 0
        self.turns: list[int] = list(earlier.turns if earlier else ())
        """Its collectives, and the calls that may hold more, in order."""
        self._moved = _aliased_cells(computation, self._cells, aliases)
        """For each aliased result's cell, the parameter's cell in which it really lies."""
        parameters = computation.parameters
        for parameter in parameters:
            for index, cell in self._cells[parameter].items():
                self._memory[cell] = symbols.of("parameter", parameter.payload, index)
        if earlier:
            self._memory |= zip(self._cells[parameters[0]].values(), earlier.results, strict=True)
        self._run()
        self.results: list[int] = self._read([computation.root])

    def _run(self) -> None:
        started: dict[Instruction, list[int]] = {}
        for instruction in self.computation.instructions:
            opcode = instruction.opcode
            if opcode in WITHOUT_WORK:
                continue
            if opcode.endswith("-start"):
                # It may read and write at any time until its done, so it does both at both ends.
                started[instruction] = self._read(instruction.operands)
                for cell in self._cells[instruction].values():
                    self._write(cell, self._symbols.of("unfinished"))
                in_flight = sum(start.opcode.startswith(_COLLECTIVE_PREFIXES) for start in started)
                self.most_in_flight = max(self.most_in_flight, in_flight)
            elif opcode.endswith("-done") and (start := instruction.operands[0]) in started:
                self._finish(start, started.pop(start))
            else:
                self._apply(instruction, self._read(instruction.operands))
        self.effects += [self._symbols.of("never done") for _ in started]

    def _finish(self, start: Instruction, at_start: list[int]) -> None:
        unfinished, own = self._symbols.of("unfinished"), self._cells[start].values()
        own_cells = {self._moved.get(cell, cell) for cell in own}
        cells = [cell for operand in start.operands for cell in self._cells[operand].values()]
        values = []
        for cell, before, now in zip(cells, at_start, self._read(start.operands), strict=True):
            is_intact = now == (unfinished if self._moved.get(cell, cell) in own_cells else before)
            values.append(before if is_intact else self._symbols.of("torn", before, now))
        if any(self._memory[cell] != unfinished for cell in own_cells):
            values = [self._symbols.of("written over", value) for value in values]
        self._apply(start, values)

    def _apply(self, instruction: Instruction, values: list[int]) -> None:
        symbols, cells = self._symbols, self._cells[instruction]
        operation, shapes = symbols.operation(instruction), _result_leaves(instruction)
        if instruction.opcode.startswith((*_COLLECTIVE_PREFIXES, *_CALLERS)):
            self.turns.append(operation)
        is_combinable = instruction.opcode.removesuffix("-start") in _COMBINABLE
        if is_combinable and len(values) == len(cells):
            views = self._views(instruction.operands)
            made = list(map(symbols.of, [operation] * len(cells), shapes, views, values))
        else:
            whole = symbols.of(operation, *self._views(instruction.operands), *values)
            if _has_effect(instruction):
                self.effects.append(whole := symbols.of(whole, len(self.effects)))
            made = [symbols.of(whole, number, shape) for number, shape in enumerate(shapes)]
        unchanged = passed_through(instruction)
        for cell in clobbered(instruction, self._cells):
            self._write(cell, symbols.of("clobbered", operation, *values))
        for (index, cell), symbol in zip(cells.items(), made, strict=True):
            if index not in unchanged:
                self._write(cell, symbol)
                self.made[instruction.name] = symbol
                self.known.add(symbol)

    @staticmethod
    def _views(operands: Iterable[Instruction]) -> list[str]:
        """A bitcast leaves a cell as it is, so how an operand is viewed is part of what is read."""
        return [str(leaf) for operand in operands for leaf in operand.shape.leaves.values()]

    def _read(self, operands: Iterable[Instruction]) -> list[int]:
        cells = (cell for operand in operands for cell in self._cells[operand].values())
        return [self._memory.get(self._moved.get(cell, cell), -1) for cell in cells]

    def _write(self, cell: int, symbol: int) -> None:
        self._memory[self._moved.get(cell, cell)] = symbol


def _result_leaves(instruction: Instruction) -> list[str]:
    return list(map(str, instruction.shape.at(place_of_result(instruction)).leaves.values()))


def _has_effect(instruction: Instruction) -> bool:
    return (
        instruction.opcode in _EFFECTS
        or attributes.flag(instruction, "custom_call_has_side_effect")
        or any(_has_effect(inner) for callee in instruction.called for inner in callee.instructions)
    )
