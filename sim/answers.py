"""What every answer shares: the files that it came from, and a way to show itself."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self


@dataclass(frozen=True, repr=False, eq=False)
class Answer:
    """Something that hlosim found, which a notebook can show and `hlosim.report` can write."""

    inputs: tuple[Path, ...] = field(default=(), kw_only=True, compare=False)
    """The files that were read for it, which a report never replaces."""

    def to_dict(self) -> dict[str, Any]:
        """Give the object that the command prints with `--json`."""
        raise NotImplementedError

    def with_inputs(self, inputs: Iterable[Path]) -> Self:
        return replace(self, inputs=tuple(path.absolute() for path in inputs))

    def _repr_html_(self) -> str:
        # A notebook looks for this method on the answer itself, hence the one upward import.
        from hlosim.reports.notebook import notebook_html

        return notebook_html(self)
