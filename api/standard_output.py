"""Standard output that takes all of the text, or else raises an error that says why not."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, BinaryIO

from hlosim.hlo.errors import HlosimError


class _CheckedOutput(io.RawIOBase):
    """A stream that raises hlosim's error, since Rich and Typer would swallow a broken pipe."""

    name = "<stdout>"

    def __init__(self, stream: BinaryIO | None) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return bool(self._stream and self._stream.isatty())

    def fileno(self) -> int:
        return self._stream.fileno() if self._stream else super().fileno()

    def write(self, data: Any) -> int:
        left = bytes(data)
        try:
            while left:  # an unbuffered stream may take only a part
                if self._stream is None or not (taken := self._stream.write(left)):
                    raise OSError(errno.EBADF, "it is closed, or takes no more")
                self._stream.flush()
                left = left[taken:]
        except OSError as error:
            with suppress(OSError):  # or Python would try the rest again as it exits
                os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            raise HlosimError(
                f"cannot write to standard output: {error.strerror}. The output is incomplete."
            ) from None
        return len(data)


@contextmanager
def checked_standard_output() -> Iterator[None]:
    if sys.stdout and not hasattr(sys.stdout, "buffer"):  # a caller's own stream, in memory
        yield
        return
    stream, encoding = (sys.stdout.buffer, sys.stdout.encoding) if sys.stdout else (None, None)
    text = io.TextIOWrapper(
        _CheckedOutput(stream), encoding, errors="backslashreplace", write_through=True
    )
    with redirect_stdout(text):
        yield
