"""Runs a module on all its replicas and partitions.

A value is an array or a tuple of values. An asynchronous operation does its work at its start,
except a recv, which waits at its done so that a device can send in between.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hlosim.hlo.evaluator.mailboxes import Mailboxes, Waiting
from hlosim.hlo.evaluator.operations import OPERATIONS, apply_operation
from hlosim.hlo.evaluator.reductions import top_k
from hlosim.hlo.evaluator.values import (
    NotEvaluableError,
    RuntimeValue,
    dtype_of,
    leaves_of,
    literal_leaves,
    shaped_like,
    zeros,
)
from hlosim.hlo.ir import Computation, Instruction, Module, attributes
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops.async_forms import async_parts, result_index, synchronous_twin
from hlosim.hlo.ops.collectives import as_collective
from hlosim.hlo.ops.custom_calls import HOST_MOVES, Role, role_of
from hlosim.hlo.ops.devices import count_devices
from hlosim.hlo.ops.groups import Grid, Mode, listed_groups, mode_of
from hlosim.hlo.ops.opcodes import COLLECTIVES
from hlosim.hlo.ops.verifier import verify
from hlosim.hlo.support.errors import SettingError, located
from hlosim.hlo.support.words import counted
from hlosim.hlo.text.stage import require_partitioned

MAX_ITERATIONS = 10_000_000
_UNCHANGED = ("add-dependency", "copy", "domain", "opt-barrier")
_UNCHANGED_ROLES = HOST_MOVES | {Role.ANNOTATION, Role.VIEW}


def evaluate(module: Module, arguments: Sequence[Sequence[Any]]) -> list[RuntimeValue]:
    """Return the root's value on each device, given `arguments[device][parameter]`."""
    with located(module.source):
        require_partitioned(module)
        verify(module)
        if not isinstance(arguments, list | tuple):
            raise SettingError("give arguments[device][parameter], as a list of lists.")
        mailboxes = Mailboxes(_grid(module, len(arguments)))
        devices = [
            _DeviceInterpreter(number, mailboxes).run(
                module.entry, _checked(module.entry, given, number)
            )
            for number, given in enumerate(arguments)
        ]
        # Copied, since a result may be a read-only view, or a view of an argument.
        results = (map(np.array, leaves_of(value)) for value in mailboxes.run(devices))
        return [shaped_like(module.entry.root.shape, result) for result in results]


def _grid(module: Module, devices: int) -> Grid:
    """Return the module's replicas and partitions, from the arguments if it does not say."""
    count = count_devices(module)
    is_stated = "replica_count" in module.attributes or "num_partitions" in module.attributes
    is_open = count.grid.devices == 1 and not is_stated
    if is_open and devices:
        opcodes = {instruction.opcode for instruction in module.instructions()}
        if count.unknown_in:
            of_partitions = mode_of(count.unknown_in) is not Mode.REPLICAS
        else:
            of_partitions = "partition-id" in opcodes and "replica-id" not in opcodes
        if count.unknown_in or not any(map(as_collective, module.instructions())):
            return Grid(partitions=devices) if of_partitions else Grid(replicas=devices)
    if count.grid.devices != devices:
        raise SettingError(
            f"the module runs on {counted(count.grid.devices, 'device')}, but there are arguments "
            f"for {devices}. "
            "Give arguments[device][parameter], with device = replica * partitions + "
            "partition, or load the module with replicas= and partitions=."
        )
    return count.grid


def _checked(entry: Computation, given: Sequence[Any], device: int) -> list[RuntimeValue]:
    parameters = entry.parameters
    if not isinstance(given, list | tuple) or len(given) != len(parameters):
        raise SettingError(
            f"arguments[{device}] must be a list of {counted(len(parameters), 'value')}, one for "
            f"each of the module's parameters ({', '.join(p.name for p in parameters[:5])})."
        )

    def converted(value: Any, shape: Shape) -> RuntimeValue:
        if shape.is_tuple:
            return tuple(converted(*pair) for pair in zip(value, shape.elements, strict=True))
        if shape.element_type == "token":
            return zeros(shape)[0]
        if np.shape(value) != shape.dims:
            raise ValueError
        return np.asarray(value).astype(dtype_of(shape.element_type), copy=False)

    values = []
    for number, (value, parameter) in enumerate(zip(given, parameters, strict=True)):
        try:
            values.append(converted(value, parameter.shape))
        except (NotEvaluableError, TypeError, ValueError):
            raise SettingError(
                f"arguments[{device}][{number}] does not suit `{parameter.name}`. Give it as "
                f"{parameter.shape.text_without_layout}, the shape on one device."
            ) from None
    return values


@dataclass(frozen=True)
class _Receiving:
    """The value of a recv, which may reach its done through a loop's state."""

    recv: Instruction


@dataclass(frozen=True)
class _DeviceInterpreter:
    number: int
    mailboxes: Mailboxes

    def run(self, computation: Computation, arguments: Sequence[Any]) -> Waiting[Any]:
        last_user = {o: each for each in computation.instructions for o in each.operands}
        values: dict[Instruction, Any] = {}
        for instruction in computation.instructions:
            operands = [values[operand] for operand in instruction.operands]
            try:
                if instruction.opcode == "parameter":
                    values[instruction] = arguments[int(instruction.payload)]
                else:
                    values[instruction] = yield from self._apply(instruction, operands)
            except NotEvaluableError as reason:
                raise instruction.error(f"cannot be evaluated: {reason}.") from None
            except (LookupError, TypeError, ValueError) as fault:
                raise instruction.error(
                    f"has operands or attributes that do not suit it ({fault})."
                ) from None
            for operand in instruction.operands:
                if last_user[operand] is instruction and operand is not computation.root:
                    values.pop(operand, None)
        return values[computation.root]

    def _apply(self, instruction: Instruction, operands: list[Any]) -> Waiting[Any]:
        opcode, shape = instruction.opcode, instruction.shape
        stem, step = async_parts(opcode)
        if opcode in ("send", "recv", "recv-done"):
            return (yield from self._message(instruction, operands))
        if step:
            return (yield from self._async_step(instruction, stem, step, operands))
        if opcode in COLLECTIVES:
            if "slice_sizes" in instruction.attributes:
                raise NotEvaluableError("it permutes in place")
            given = leaves_of(tuple(operands))
            got = yield from self.mailboxes.exchange(self.number, opcode, instruction, given, shape)
            return shaped_like(shape, got)
        if opcode in ("call", "fusion"):
            return (yield from self.run(instruction.called[0], operands))
        if opcode == "while":
            return (yield from self._loop(instruction, operands[0]))
        if opcode == "conditional":
            selector, branches = operands[0], instruction.branches
            number = int(not selector if selector.dtype == bool else selector)
            number = number if 0 <= number < len(branches) else len(branches) - 1
            return (yield from self.run(branches[number], [operands[number + 1]]))
        return self._local(instruction, operands)

    def _loop(self, loop: Instruction, state: Any) -> Waiting[Any]:
        for _ in range(MAX_ITERATIONS):
            if not (yield from self.run(loop.callee("condition"), [state])):
                return state
            state = yield from self.run(loop.callee("body"), [state])
        raise NotEvaluableError(f"it is still running after {MAX_ITERATIONS:,} iterations")

    def _async_step(
        self, instruction: Instruction, stem: str, step: str, operands: list[Any]
    ) -> Waiting[Any]:
        if step == "update" and len(operands) > 1:
            raise NotEvaluableError("it binds further operands")
        if step == "update" or instruction.opcode == "all-reduce-done":
            return operands[0]
        if step == "done":
            return operands[0][result_index(stem)[0]]
        result = yield from self._apply(synchronous_twin(instruction), operands)
        if stem == "all-reduce":
            return result
        held = [result, *operands] if stem == "copy" else [*operands, result]
        contexts = [leaf for element in instruction.shape.elements[2:] for leaf in zeros(element)]
        return shaped_like(instruction.shape, [*leaves_of(tuple(held)), *contexts])

    def _message(self, message: Instruction, operands: list[Any]) -> Waiting[Any]:
        if message.opcode == "recv-done":
            data, token = message.shape.elements
            got = yield from self.mailboxes.receive(self.number, operands[0].recv, data)
            return shaped_like(message.shape, [*got, *zeros(token)])
        if not listed_groups(message):
            raise NotEvaluableError("it names no peer in _xla_send_recv_source_target_pairs")
        if message.opcode == "recv":
            return _Receiving(message)
        self.mailboxes.send(self.number, message, leaves_of(operands[0]))
        return shaped_like(message.shape, zeros(message.shape))

    def _local(self, instruction: Instruction, operands: list[Any]) -> Any:
        opcode, shape, grid = instruction.opcode, instruction.shape, self.mailboxes.grid
        role = role_of(instruction)
        if opcode in OPERATIONS:
            return apply_operation(instruction, *operands)
        if opcode in _UNCHANGED or role in _UNCHANGED_ROLES:
            return operands[0]
        if opcode in ("after-all", "outfeed") or role is Role.PLACEHOLDER:
            return shaped_like(shape, zeros(shape))
        match opcode:
            case "tuple":
                return tuple(operands)
            case "get-tuple-element":
                return operands[0][attributes.integer(instruction, "index")]
            case "constant":
                return shaped_like(shape, literal_leaves(instruction))
            case "partition-id":
                return shaped_like(shape, [self.number % grid.partitions])
            case "replica-id":
                return shaped_like(shape, [self.number // grid.partitions % grid.replicas])
            case "get-dimension-size":
                (axis,) = attributes.integers(instruction, "dimensions")
                return shaped_like(shape, [operands[0].shape[axis]])
            case "custom-call" if role is Role.TOP_K:
                return shaped_like(shape, top_k(instruction, operands[0]))
        name = attributes.custom_call_target(instruction) or opcode
        raise NotEvaluableError(f"hlosim does not know the values of {name}")
