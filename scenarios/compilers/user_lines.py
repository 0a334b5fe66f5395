"""Finds the user's own line among the frames of a stack."""

import linecache
import re
import sysconfig
from collections.abc import Iterable
from pathlib import Path

Frames = Iterable[tuple[str, int]]
"""The file and line of each call, the innermost first."""

_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in ', re.MULTILINE)
_INSTALLED = re.compile(r"/(?:site|dist)-packages/")


def dumped_frames(dump: str) -> Frames:
    """Read the main thread's frames from what `faulthandler` wrote. That thread comes last."""
    main = re.split(r"hread 0x\w+", dump)[-1]
    return [(file, int(line)) for file, line in _DUMPED_FRAME.findall(main)]


def user_line(frames: Frames, captured_file: str) -> str:
    """Quote the innermost line that is not a library's, on a line of its own, if there is one."""
    others = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]), "<")
    for file, line in frames:
        if file == captured_file or not (file.startswith(others) or _INSTALLED.search(file)):
            return f"\n  {file}, line {line}: {linecache.getline(file, line).strip()}"
    return ""
