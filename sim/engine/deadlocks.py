"""Says who waits in which instruction for whom, when a simulation can go no further."""

from hlosim.hlo.support.errors import DeadlockError
from hlosim.sim.engine.core import Device, Engine
from hlosim.sim.engine.meetings import TransferRequest

_MOST_COMPLAINTS = 4
_COLLECTIVE_CURE = "All members of a group must run the same collectives, in the same order."
_MESSAGE_CURE = (
    "Each send needs a recv of the same size and pairs on its target, and each recv a send. "
    "Devices that exchange data must start both before they wait for either."
)


def raise_if_stuck(engine: Engine) -> None:
    stuck = [device.channels.device for device in engine.devices if device.waits_for]
    if not stuck:
        return
    shown = stuck[:_MOST_COMPLAINTS]
    complaints = "; ".join(_complaint(device, engine) for device in shown)
    more = "; and more" if len(stuck) > len(shown) else ""
    cures = {
        _MESSAGE_CURE if _blocker(device, engine)[0].step.side else _COLLECTIVE_CURE
        for device in shown
    }
    raise DeadlockError(f"deadlock: {complaints}{more}. {' '.join(sorted(cures))}")


def crossed_channels(engine: Engine) -> list[str]:
    """Warn of peers that met with different channel ids.

    That is no error, since the branches of a pipeline's stages give one transfer different ids.
    """
    if not engine.meetings.crossed:
        return []
    first, second = (
        f"`{each.step.name}` (channel_id={each.step.channel_id}) on device {each.device}"
        for each in engine.meetings.crossed
    )
    return [
        f"Transfers are matched in the order in which devices start them, so {first} is taken to "
        f"meet {second}. If they are not the same transfer, the real program hangs or mixes "
        "up data."
    ]


def _complaint(device: int, engine: Engine) -> str:
    request, peer = _blocker(device, engine)
    state = "has finished"
    if _class_of(peer, engine).waits_for:
        awaited, other = _blocker(peer, engine)
        state = f"waits in `{awaited.step.name}` for device {other}"
    return f"device {device} waits in `{request.step.name}` for device {peer}, which {state}"


def _blocker(device: int, engine: Engine) -> tuple[TransferRequest, int]:
    """Find the transfer in which a device is stuck, and a peer that has not come to it."""
    # What it awaits may be queued behind another transfer, which is then the one that is stuck.
    alike = _class_of(device, engine)
    requests = filter(None, [alike.waits_for, *alike.channels.under_way])
    return next((each, peer) for each in requests for peer in _late_peers(device, each, engine))


def _late_peers(device: int, request: TransferRequest, engine: Engine) -> list[int]:
    late, rows = [], request.step.plan.traffic.groups.rows
    for membership, meeting in request.meetings:
        if meeting.began is None and membership.side:
            own = int(membership.side == "target")
            late += [pair[1 - own] for pair in rows if pair[own] == device]
        elif meeting.began is None:
            present = {_class_of(each.device, engine) for each in meeting.arrived}
            group = next(row for row in rows if device in row)
            late += [peer for peer in group if _class_of(peer, engine) not in present]
    return late


def _class_of(device: int, engine: Engine) -> Device:
    return engine.devices[int(engine.folding.class_of_device[device])]
