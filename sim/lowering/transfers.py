"""The steps for an instruction that communicates or copies, in each form that XLA writes."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from hlosim.hlo.editing.stubs import stubbed_opcode
from hlosim.hlo.ir import Instruction, Module, attributes
from hlosim.hlo.ops.async_forms import (
    chain_end,
    follows_start,
    is_between_slices,
    is_done,
    is_forced_synchronous,
    is_start,
    start_of,
    steps_before,
)
from hlosim.hlo.ops.collectives import Collective, chain_key, collectives_in, wrapped_collectives
from hlosim.hlo.ops.groups import Groups, device_groups, expand, listed_groups, mode_of
from hlosim.hlo.ops.opcodes import COLLECTIVES, LOCAL
from hlosim.hlo.support.assumptions import Assumption
from hlosim.hlo.support.words import counted
from hlosim.sim.costs.directions import direction_of
from hlosim.sim.costs.model import CostModel, is_background_copy, traffic_of
from hlosim.sim.costs.own_transfers import OwnTransfer, own_transfer
from hlosim.sim.lowering.steps import Await, Communicate, Copy, Kernel, Step, picoseconds
from hlosim.sim.network.traffic import PERMUTE, Traffic


class Transfers:
    def __init__(self, module: Module, costs: CostModel) -> None:
        self._costs = costs
        self._grid = costs.grid
        self.assumptions: dict[str, None] = {}
        instructions = [each for each in module.instructions() if each.opcode not in LOCAL]
        self._dones = {start_of(each): each for each in instructions if is_done(each)}
        self._from_slices = [i for i in instructions if i.opcode == "recv" and is_between_slices(i)]
        stubs = Counter(filter(None, map(stubbed_opcode, instructions)))
        self._chains_are_stubbed = "fusion" in stubs
        if stubs:
            self.assumptions[
                f"Communication was flattened into stubs, which take no time, in "
                f"{counted(stubs.total(), 'instruction')}. This is not the real program."
            ] = None
        self._chains = {
            chain_key(collective)
            for instruction in instructions
            if instruction.opcode == "fusion" and chain_end(instruction)
            for collective in wrapped_collectives(instruction)
        }
        self._issued_at = {
            start: max(
                steps_before(done)[::-1], key=lambda step: step is start or len(step.operands) > 1
            )
            for start, done in self._dones.items()
            if start and done.operands[0] is not start
        }
        """For a start with updates, the step that binds the last of its operands."""

    def around(self, instruction: Instruction, compute: list[Step]) -> list[Step]:
        """Return all the steps of an instruction, given those of its own kernel."""
        if instruction.opcode in LOCAL:
            return compute
        if transfer := own_transfer(instruction, self._costs.cluster, self._grid):
            return self._kernel_that_sends(instruction, transfer, compute)
        if instruction.opcode in ("send", "recv"):
            return compute + self._message(instruction)
        if is_done(instruction):
            start = start_of(instruction)
            transfers = max(len(collectives_in(start)), 1) if start else 1
            return [Await(self._key_for_done(instruction))] * transfers
        start = start_of(instruction) if follows_start(instruction) else instruction
        is_issued = start is not None and self._issued_at.get(start, start) is instruction
        return compute + self._issued(start) if start and is_issued else compute

    def _issued(self, instruction: Instruction) -> list[Step]:
        key = self._key_for_start(instruction)
        if is_background_copy(instruction):
            seconds = self._costs.cost(instruction).seconds
            return [Copy(key, Kernel(instruction, picoseconds(seconds)), direction_of(instruction))]
        is_fusion = instruction.opcode == "fusion"
        if is_fusion and self._chains_are_stubbed:
            return []  # it carried along a transfer whose two ends are gone
        steps: list[Step] = []
        for collective in collectives_in(instruction):
            if is_fusion and (chain := chain_key(collective)) in self._chains:
                if (end := chain_end(instruction)) == "start":
                    steps.append(self._communicate(chain, instruction, collective))
                elif end == "done":
                    steps.append(Await(chain))
                continue
            step = self._communicate(key, instruction, collective)
            if not is_start(instruction) or is_forced_synchronous(instruction):
                steps += [replace(step, is_synchronous=True), Await(key)]
            else:
                steps.append(step)
        return steps

    def _kernel_that_sends(
        self, kernel: Instruction, transfer: OwnTransfer, compute: list[Step]
    ) -> list[Step]:
        """Run a kernel's own transfer beside its arithmetic, and end when both have."""
        if self._costs.cost(kernel).is_given:
            return compute
        self.assumptions[transfer.assumption] = None
        if not transfer.traffic:
            return compute
        step = transfer_step(self._costs, kernel, kernel, transfer.traffic, transfer.size_bytes)
        return [step, *compute, Await(kernel)]

    def _communicate(
        self, key: Hashable, outer: Instruction, collective: Collective
    ) -> Communicate:
        if collective.kind == "ragged-all-to-all":
            self.assumptions["A ragged-all-to-all is taken to spread its whole buffer evenly."] = (
                None
            )
        traffic = traffic_of(collective, self._grid)
        channel_id = collective.instruction.attributes.get("channel_id")
        return transfer_step(self._costs, key, outer, traffic, collective.size_bytes, channel_id)

    def _key_for_start(self, start: Instruction) -> Hashable:
        """Return the key that pairs it with its done.

        One that reaches its done through loop state is matched by shape, oldest first.
        """
        if start in self._dones or not is_start(start):
            return start
        return start.opcode == "recv", start.shape.text_without_layout

    def _key_for_done(self, done: Instruction) -> Hashable:
        if done.opcode == "recv-done" and (recv := self._recv_from_slices(done)):
            return _rendezvous(recv)
        state = done.operands[0].shape.text_without_layout
        return start_of(done) or (done.opcode == "recv-done", state)

    def _recv_from_slices(self, done: Instruction) -> Instruction | None:
        channel = done.attributes.get("channel_id")
        matching = (r for r in self._from_slices if r.attributes.get("channel_id") == channel)
        return next(matching, None)

    def _message(self, message: Instruction) -> list[Step]:
        if is_between_slices(message):
            return [self._between_slices(message)] if message.opcode == "send" else []
        key, size_bytes = self._key_for_start(message), message.shape.elements[0].data_bytes
        if attributes.flag(message, "is_host_transfer"):
            seconds = self._costs.given_seconds(message)
            if seconds is None:
                seconds = size_bytes / self._costs.cluster.hardware.chip.host_bandwidth
            kernel = Kernel(message, picoseconds(seconds))
            return [Copy(key, kernel, "to host" if message.opcode == "send" else "from host")]
        if listed_groups(message):
            pairs = device_groups(message, self._grid)
        else:
            self.assumptions[
                Assumption(
                    "peers",
                    "A send or recv that names no peers is taken to go to the next device, in a "
                    "ring.",
                    override="its frontend attribute _xla_send_recv_source_target_pairs",
                )
            ] = None
            count = mode_of(message).id_count(self._grid)
            ring = tuple((i, (i + 1) % count) for i in range(count))
            pairs = expand(ring, mode_of(message), self._grid)
        channel_id, is_send = message.attributes.get("channel_id"), message.opcode == "send"
        step = transfer_step(
            self._costs, key, message, Traffic(PERMUTE, pairs), size_bytes, channel_id
        )
        return [replace(step, kind=message.opcode, side="source" if is_send else "target")]

    def _between_slices(self, send: Instruction) -> Communicate:
        """Lower a send between slices.

        The runtime does a whole collective between it and the matching recv-done.
        """
        written = attributes.frontend_attributes(send)["_xla_megascale_transfer_type"]
        kind = written.lower().replace("_", "-")
        devices, per_slice = self._grid.devices, self._grid.one_slice.devices
        if kind in COLLECTIVES:
            groups = Groups.of(range(first, devices, per_slice) for first in range(per_slice))
        else:
            self.assumptions[
                f"A {written} transfer is taken to go to the next slice, in a ring."
            ] = None
            kind = PERMUTE
            groups = Groups.of((d, (d + per_slice) % devices) for d in range(devices))
        key = _rendezvous(send)
        ends = [send, *(recv for recv in self._from_slices if _rendezvous(recv) == key)]
        size_bytes = max(instruction.shape.elements[0].data_bytes for instruction in ends)
        return transfer_step(self._costs, key, send, Traffic(kind, groups), size_bytes)


def transfer_step(
    costs: CostModel,
    key: Hashable,
    outer: Instruction,
    traffic: Traffic,
    size_bytes: int,
    channel_id: str | None = None,
) -> Communicate:
    plan, seconds = costs.plan(outer, traffic, size_bytes)
    # What arrives is written, and what leaves is read. An all-reduce does both twice.
    rate = size_bytes * (2 if traffic.kind == "all-reduce" else 1) / seconds if seconds else 0
    hardware = costs.cluster.hardware
    links, is_given = hardware.interconnect, costs.given_seconds(outer) is not None
    return Communicate(
        key,
        outer,
        traffic.kind,
        plan,
        size_bytes,
        channel_id=channel_id,
        hbm_share=2 * rate / hardware.chip.memory_bandwidth,
        kernel_drag=0 if is_given else links.kernel_drag,
        intensity=min(rate / (links.bandwidth * links.efficiency), 1),
    )


def _rendezvous(message: Instruction) -> Hashable:
    return attributes.frontend_attributes(message).get("_xla_host_transfer_rendezvous")
