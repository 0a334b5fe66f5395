"""Says who waits in which instruction for whom, when a simulation can go no further."""

from hlosim.hlo.errors import DeadlockError
from hlosim.sim.engine import Device, Engine, Request

_MOST_COMPLAINTS = 4


def raise_if_stuck(engine: Engine) -> None:
    complaints = [_complaint(device, engine) for device in engine.devices if device.waits_for]
    if complaints:
        more = "; and more" if len(complaints) > _MOST_COMPLAINTS else ""
        raise DeadlockError(
            f"deadlock: {'; '.join(complaints[:_MOST_COMPLAINTS])}{more}. "
            "All members of a group must run the same collectives, in the same order."
        )


def _complaint(device: Device, engine: Engine) -> str:
    # What it awaits may be queued behind another transfer, which is then the one that is stuck.
    requests = filter(None, [device.waits_for, *device.under_way])
    request, peer = next((each, peer) for each in requests for peer in _late_peers(each, engine))
    awaited = _class_of(peer, engine).waits_for
    state = f"waits in `{awaited.step.name}`" if awaited else "has finished"
    waiting = f"device {device.first_device} waits in `{request.step.name}`"
    return f"{waiting} for device {peer}, which {state}"


def _late_peers(request: Request, engine: Engine) -> list[int]:
    late = []
    for membership, meeting in request.meetings:
        if meeting.began is None and membership.side:
            late.append(membership.devices[membership.side == "source"])
        elif meeting.began is None:
            present = {each.device for each in meeting.arrived}
            late += [peer for peer in membership.devices if _class_of(peer, engine) not in present]
    return late


def _class_of(device: int, engine: Engine) -> Device:
    return engine.devices[int(engine.folding.class_of_device[device])]
