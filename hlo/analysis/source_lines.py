"""The line of the user's program that an instruction came from."""

import re
from collections.abc import Iterator

from hlosim.hlo.ir import Instruction, Module, attributes
from hlosim.hlo.ops.collectives import metadata_source

_MOST_LINES = 4
_MOST_STEPS_BACK = 8
_MOST_VALUES = 64


class SourceLines:
    def __init__(self, module: Module) -> None:
        self._tables = {
            title: dict(row.split(maxsplit=1) for row in rows)
            for title, rows in module.tables.items()
        }

    def of(self, instruction: Instruction) -> str:
        """Return its place, such as `model.py:40`, or an empty string if the dump has none."""
        metadata = attributes.metadata(instruction)
        if "source_file" in metadata:
            return f"{metadata['source_file']}:{metadata.get('source_line', '?')}"
        try:
            frame = self._fields("StackFrames", metadata["stack_frame_id"])
            place = self._fields("FileLocations", frame["file_location_id"])
            file = attributes.unquote(self._tables["FileNames"][place["file_name_id"]])
            return f"{file}:{place['line']}"
        except KeyError:
            return ""

    def of_collective(self, start: Instruction) -> str:
        """Return a collective's place, or else the places of its operands, as `model.py:40, 52`.

        XLA drops the place of a collective when it combines several into one.
        """
        if own := self.of(metadata_source(start)) or self.of(start):
            return own
        places = list(dict.fromkeys(self._behind(start.operands)))
        by_file: dict[str, list[str]] = {}
        for file, _, line in (place.rpartition(":") for place in places[:_MOST_LINES]):
            by_file.setdefault(file, []).append(line)
        text = "; ".join(f"{file}:{', '.join(lines)}" for file, lines in by_file.items())
        return f"{text} and {len(places) - _MOST_LINES} more" if places[_MOST_LINES:] else text

    def _behind(self, values: list[Instruction]) -> Iterator[str]:
        """Yield the lines that made values, behind the views and joins that the compiler added."""
        for _ in range(_MOST_STEPS_BACK):
            unplaced = []
            for value in values:
                fused = value.called[0].instructions if value.opcode == "fusion" else []
                if place := next(filter(None, map(self.of, [value, *reversed(fused)])), ""):
                    yield place
                elif value.opcode != "tuple":  # which would lead to unrelated values
                    unplaced += value.operands
            values = list(dict.fromkeys(unplaced))[:_MOST_VALUES]

    def _fields(self, title: str, number: str) -> dict[str, str]:
        return dict(re.findall(r"(\w+)=(\d+)", self._tables[title][number]))
