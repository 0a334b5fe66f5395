"""The line of the user's program that an instruction came from."""

import re

from hlosim.hlo.ir import Instruction, Module, attributes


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

    def _fields(self, title: str, number: str) -> dict[str, str]:
        return dict(re.findall(r"(\w+)=(\d+)", self._tables[title][number]))
