"""Reports a deadlock: which device waits in which instruction, and for which peer."""

from hlosim.hlo.support.errors import DeadlockError
from hlosim.sim.engine.core import Device, Engine
from hlosim.sim.engine.rendezvous import TransferRequest

_MOST_DEVICES_SHOWN = 4
_COLLECTIVE_CURE = "All members of a group must run the same collectives, in the same order."
_MESSAGE_CURE = (
    "Each send needs a recv of the same size and pairs on its target, and each recv a send. "
    "Devices that exchange data must start both before they wait for either."
)


def raise_if_stuck(engine: Engine) -> None:
    stuck = [device.channels.device for device in engine.devices if device.waits_for]
    if not stuck:
        return
    shown = stuck[:_MOST_DEVICES_SHOWN]
    waits = "; ".join(_describe_wait(device, engine) for device in shown)
    more = "; and more" if len(stuck) > len(shown) else ""
    cures = {
        _MESSAGE_CURE if _blocker(device, engine)[0].step.side else _COLLECTIVE_CURE
        for device in shown
    }
    raise DeadlockError(f"deadlock: {waits}{more}. {' '.join(sorted(cures))}")


def channel_id_warnings(engine: Engine) -> list[str]:
    """Warn if transfers with different channel ids were matched.

    That is no error, since the branches of a pipeline's stages give one transfer different ids.
    """
    if not engine.matcher.mismatched:
        return []
    first, second = (
        f"`{request.step.name}` (channel_id={request.step.channel_id}) on device {request.device}"
        for request in engine.matcher.mismatched
    )
    return [
        f"Transfers are matched in the order in which devices start them, so {first} is taken to "
        f"meet {second}. If they are not the same transfer, the real program hangs or mixes "
        "up data."
    ]


def _describe_wait(device: int, engine: Engine) -> str:
    request, peer = _blocker(device, engine)
    state = "has finished"
    if _class_of(peer, engine).waits_for:
        awaited, other = _blocker(peer, engine)
        state = f"waits in `{awaited.step.name}` for device {other}"
    return f"device {device} waits in `{request.step.name}` for device {peer}, which {state}"


def _blocker(device: int, engine: Engine) -> tuple[TransferRequest, int]:
    """Find the transfer in which a device is stuck, and a peer that has not reached it."""
    # What it awaits may be queued behind another transfer, which is then the one that is stuck.
    simulated = _class_of(device, engine)
    requests = filter(None, [simulated.waits_for, *simulated.channels.in_flight])
    return next((each, peer) for each in requests for peer in _late_peers(device, each, engine))


def _late_peers(device: int, request: TransferRequest, engine: Engine) -> list[int]:
    late, rows = [], request.step.plan.traffic.groups.rows
    for membership, rendezvous in request.joined:
        if rendezvous.began is None and membership.side:
            own = int(membership.side == "target")
            late += [pair[1 - own] for pair in rows if pair[own] == device]
        elif rendezvous.began is None:
            present = {_class_of(each.device, engine) for each in rendezvous.arrived}
            group = next(row for row in rows if device in row)
            late += [peer for peer in group if _class_of(peer, engine) not in present]
    return late


def _class_of(device: int, engine: Engine) -> Device:
    return engine.devices[int(engine.folding.class_of_device[device])]
