"""SimPy's environment, with the types that the engine gives it."""

from collections.abc import Generator
from typing import TYPE_CHECKING

import simpy

Process = Generator[simpy.Event, None, None]


class Clock(simpy.Environment):
    """An environment in which every delay, and so every time, is whole picoseconds."""

    if TYPE_CHECKING:

        @property
        def now(self) -> int: ...
