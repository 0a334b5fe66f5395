"""Communication between evaluated devices. Each is a generator that yields while it is blocked."""

from collections import defaultdict, deque
from collections.abc import Generator, Hashable, Sequence
from typing import Any, TypeVar

from hlosim.hlo.evaluator.exchanges import EXCHANGES
from hlosim.hlo.evaluator.values import Array, zeros
from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops.groups import Grid, device_groups
from hlosim.hlo.support.errors import DeadlockError

Result = TypeVar("Result")
Waiting = Generator[tuple[Instruction, int], None, Result]
"""A running device. It yields the instruction that it waits in and the peer that it waits for."""


class Mailboxes:
    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._queues: dict[Hashable, deque[list[Array]]] = defaultdict(deque)
        self._events = 0

    def run(self, devices: Sequence[Waiting[Any]]) -> list[Any]:
        """Take the devices in turn until all have returned."""
        results: dict[int, Any] = {}
        while len(results) < len(devices):
            progress, waits = (self._events, len(results)), {}
            for number, device in enumerate(devices):
                try:
                    if number not in results:
                        waits[number] = next(device)
                except StopIteration as end:
                    results[number] = end.value
            if progress == (self._events, len(results)):
                number, (instruction, peer) = next(iter(waits.items()))
                state = f"waits in `{waits[peer][0].name}`" if peer in waits else "has finished"
                raise DeadlockError(
                    f"deadlock: device {number} waits in `{instruction.name}` for device {peer}, "
                    f"which {state}. All members of a group must run the same collectives, in the "
                    "same order."
                )
        return [results[number] for number in range(len(devices))]

    def exchange(
        self, device: int, kind: str, collective: Instruction, given: list[Array], result: Shape
    ) -> Waiting[list[Array]]:
        """Take part in a collective, whose first member collects inputs and hands out results."""
        if kind == "collective-permute":
            self.send(device, collective, given)
            return (yield from self.receive(device, collective, result))
        group = next((g for g in device_groups(collective, self.grid).rows if device in g), None)
        if group is None:
            return zeros(result)
        topic = (kind, group, result.text_without_layout)
        self._post((topic, device, "in"), given)
        if device == group[0]:
            inputs = []
            for member in group:
                inputs.append((yield from self._take((topic, member, "in"), collective, member)))
            for member, output in zip(group, EXCHANGES[kind](collective, inputs), strict=True):
                self._post((topic, member, "out"), output)
        return (yield from self._take((topic, device, "out"), collective, group[0]))

    def send(self, device: int, message: Instruction, given: list[Array]) -> None:
        for pair in device_groups(message, self.grid).rows:
            if pair[0] == device:
                self._post((_channel(message), pair, tuple(x.shape for x in given)), given)

    def receive(self, device: int, message: Instruction, shape: Shape) -> Waiting[list[Array]]:
        """Wait for a message and return it. A device to which nobody sends gets zeros."""
        for pair in device_groups(message, self.grid).rows:
            if pair[1] == device:
                key = (_channel(message), pair, tuple(leaf.dims for leaf in shape.leaves.values()))
                return (yield from self._take(key, message, pair[0]))
        return zeros(shape)

    def _post(self, key: Hashable, arrays: list[Array]) -> None:
        self._queues[key].append(arrays)
        self._events += 1

    def _take(self, key: Hashable, instruction: Instruction, peer: int) -> Waiting[list[Array]]:
        while not self._queues[key]:
            yield instruction, peer
        self._events += 1
        return self._queues[key].popleft()


def _channel(message: Instruction) -> str | None:
    """Return the channel that pairs a send with its recv. Permutes pair by issue order."""
    return message.attributes.get("channel_id", "") if message.opcode in ("send", "recv") else None
