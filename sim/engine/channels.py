"""A device's channels, which limit how many of its transfers are in flight at once."""

from hlosim.sim.engine.compute_stream import ComputeStream
from hlosim.sim.engine.recorder import Recorder
from hlosim.sim.engine.rendezvous import Rendezvous, TransferMatcher, TransferRequest
from hlosim.sim.lowering.steps import Communicate


class Channels:
    """Admits the transfers of one class of devices to its channels, in the order of issue."""

    def __init__(
        self,
        matcher: TransferMatcher,
        device_class: int,
        count: int,
        stream: ComputeStream,
        recorder: Recorder,
    ) -> None:
        self._matcher, self._device_class, self._count = matcher, device_class, count
        self._stream, self._recorder = stream, recorder
        self.device = matcher.folding.first_devices[device_class]
        self.in_flight: list[TransferRequest] = []
        self._queue: list[TransferRequest] = []

    def start(self, step: Communicate) -> TransferRequest:
        clock = self._matcher.clock
        request = TransferRequest(
            self.device, step, clock.now, clock.event(), self._end, self._stream.last_busy
        )
        self._recorder.requested(request)
        if step.side:  # a send or a recv needs no channel
            self._matcher.join(request, self._device_class)
        elif not self.in_flight or self._has_room_for(request):
            self._admit(request)
            self._stream.contend_with(self.in_flight)
        else:
            self._queue.append(request)
        return request

    def _has_room_for(self, request: TransferRequest) -> bool:
        """Transfers of one kind among the same devices go one at a time.

        So a prefetch queues behind the gather that is needed now, and does not halve its bandwidth.
        """
        traffic = request.step.plan.traffic
        return len(self.in_flight) < self._count and all(
            other.step.plan.traffic != traffic for other in self.in_flight
        )

    def _admit(self, request: TransferRequest) -> None:
        self.in_flight.append(request)
        self._matcher.join(request, self._device_class)

    def _end(self, request: TransferRequest, rendezvous: Rendezvous | None) -> None:
        self._recorder.communicated(request, rendezvous)
        request.finished.succeed()
        if request.step.side:
            return
        self.in_flight.remove(request)
        for waiting in list(self._queue):
            if len(self.in_flight) == self._count:
                break
            if self._has_room_for(waiting):
                self._queue.remove(waiting)
                waiting.queued = waiting.age(self._matcher.clock.now)
                self._recorder.took_channel(waiting, freed_by=request)
                self._admit(waiting)
        self._stream.contend_with(self.in_flight)
