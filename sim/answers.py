"""What every answer shares: the files that it came from, and a way to show itself."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import ClassVar, Self


class Answer:
    """Something that hlosim found, which a notebook can show and `hlosim.report` can write."""

    render_html: ClassVar[Callable[["Answer"], str]]
    """Pages are made in a later layer, so the package `hlosim` supplies this as it is imported."""

    inputs: tuple[Path, ...] = ()
    """The files that were read for it, which a report never replaces."""

    def read_from(self, inputs: Iterable[Path]) -> Self:
        """Record the answer's inputs, and return it."""
        vars(self)["inputs"] = tuple(path.absolute() for path in inputs)  # subclasses are frozen
        return self

    def _repr_html_(self) -> str:
        return Answer.render_html(self)
