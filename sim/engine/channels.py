"""A device's channels, which limit how many of its transfers are under way at once."""

from hlosim.sim.engine.compute_stream import ComputeStream
from hlosim.sim.engine.meetings import Meeting, Meetings, TransferRequest
from hlosim.sim.engine.recorder import Recorder
from hlosim.sim.lowering.steps import Communicate


class Channels:
    """The transfers of one class of devices, which get a channel in the order of their starts."""

    def __init__(
        self,
        meetings: Meetings,
        device_class: int,
        count: int,
        stream: ComputeStream,
        recorder: Recorder,
    ) -> None:
        self._meetings, self._device_class, self._count = meetings, device_class, count
        self._stream, self._recorder = stream, recorder
        self.device = meetings.folding.first_devices[device_class]
        self.under_way: list[TransferRequest] = []
        self._queue: list[TransferRequest] = []

    def start(self, step: Communicate) -> TransferRequest:
        clock = self._meetings.clock
        request = TransferRequest(
            self.device, step, clock.now, clock.event(), self._end, self._stream.last_busy
        )
        self._recorder.requested(request)
        if step.side:  # a send or a recv needs no channel
            self._meetings.join(request, self._device_class)
        elif not self.under_way or self._has_room_for(request):
            self._admit(request)
            self._stream.contend_with(self.under_way)
        else:
            self._queue.append(request)
        return request

    def _has_room_for(self, request: TransferRequest) -> bool:
        """Transfers of one kind among the same devices go one at a time.

        So a prefetch queues behind the gather that is needed now, and does not halve its bandwidth.
        """
        traffic = request.step.plan.traffic
        return len(self.under_way) < self._count and all(
            other.step.plan.traffic != traffic for other in self.under_way
        )

    def _admit(self, request: TransferRequest) -> None:
        self.under_way.append(request)
        self._meetings.join(request, self._device_class)

    def _end(self, request: TransferRequest, meeting: Meeting | None) -> None:
        self._recorder.communicated(request, meeting)
        request.finished.succeed()
        if request.step.side:
            return
        self.under_way.remove(request)
        for waiting in list(self._queue):
            if len(self.under_way) == self._count:
                break
            if self._has_room_for(waiting):
                self._queue.remove(waiting)
                waiting.queued = waiting.age(self._meetings.clock.now)
                self._recorder.took_channel(waiting, freed_by=request)
                self._admit(waiting)
        self._stream.contend_with(self.under_way)
