"""Provenance. Overrides find instructions by their origin, since passes rename and copy them."""

from collections.abc import Iterable
from typing import NamedTuple

ORIGIN = "hlosim_origin"
"""The frontend attribute of origins. It is not in `marks`, which the printer cannot import."""


class Origin(NamedTuple):
    """An instruction of the loaded module from which a later instruction was derived."""

    name: str
    opcode: str
    share: float = 1
    """The multiple of its work that the derived one does: 8 for 8 layers' gathers, 0 for a stub."""
    part: float = 1
    """The fraction of the derived one that it accounts for: under 1 in a combined collective."""


Origins = tuple[Origin, ...]


def scaled(origins: Origins, share: float = 1, part: float = 1) -> Origins:
    return tuple(each._replace(share=each.share * share, part=each.part * part) for each in origins)


def origins_text(origins: Iterable[Origin]) -> str:
    """Write them as `name opcode`, with share and part where those are not 1, and `;` between."""

    def text(origin: Origin) -> str:
        numbers = () if origin.share == origin.part == 1 else (origin.share, origin.part)
        return " ".join([origin.name, origin.opcode, *(repr(float(each)) for each in numbers)])

    return ";".join(map(text, origins))


def parse_origins(text: str) -> Origins:
    """Read what `origins_text` wrote. Raises ValueError for anything else."""
    origins = []
    for written in text.split(";"):
        name, opcode, *numbers = written.split()
        share, part = map(float, numbers or (1, 1))
        if not (0 <= share < 1e12 and 0 <= part <= 1):
            raise ValueError(written)
        origins.append(Origin(name, opcode, share, part))
    return tuple(origins)
