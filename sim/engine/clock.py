"""SimPy's environment, with the types that the engine gives it."""

from collections.abc import Generator
from typing import TYPE_CHECKING

import simpy

Process = Generator[simpy.Event, None, None]

if TYPE_CHECKING:

    class Clock(simpy.Environment):
        """An environment in which every delay, and so every time, is whole picoseconds."""

        @property
        def now(self) -> int: ...

else:
    Clock = simpy.Environment  # a subclass would bind `timeout` and `event` anew at every call
