"""Standard output that takes all of the text that is wanted, or else says why it cannot."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, BinaryIO, TextIO

from hlosim.hlo.support.errors import HlosimError


class _CheckedOutput(io.RawIOBase):
    """A stream that raises hlosim's error, and drops the text once its reader has had enough."""

    def __init__(self, stream: BinaryIO | None, name: str) -> None:
        self._stream, self.name = stream, name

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
            # Once messages cannot be written, there is nowhere left to say so.
            if error.errno != errno.EPIPE and self.name == "<stdout>":
                raise HlosimError(
                    f"cannot write to standard output: {error.strerror}. The output is incomplete."
                ) from None
        return len(data)


@contextmanager
def checked_standard_output() -> Iterator[None]:
    with (
        redirect_stdout(_checked(sys.stdout, "<stdout>")),
        redirect_stderr(_checked(sys.stderr, "<stderr>")),
    ):
        yield


def _checked(text: TextIO | None, name: str) -> TextIO:
    if text and not hasattr(text, "buffer"):  # a caller's own stream, in memory
        return text
    stream, encoding = (text.buffer, text.encoding) if text else (None, None)
    return io.TextIOWrapper(
        _CheckedOutput(stream, name), encoding, errors="backslashreplace", write_through=True
    )
