"""Standard output and error, made so that a reader who leaves early changes no exit code."""

import io
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _Stream(io.FileIO):
    """After a write fails, the rest goes nowhere. Only a result that is lost is an error."""

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            if self.fileno() == 1 and not isinstance(error, BrokenPipeError):
                raise OSError(error.errno, error.strerror, "standard output") from error
            return super().write(data)


def outlive_readers() -> None:
    """Under ``| head``, Python would print a traceback, and Rich would exit with 1."""
    if sys.stdout:
        sys.stdout = _opened(1, "utf-8", "replace")  # JSON is UTF-8 in any locale.
    if sys.stderr:
        sys.stderr = _opened(2, sys.stderr.encoding, "backslashreplace")


def _opened(number: int, encoding: str, errors: str) -> io.TextIOWrapper:
    buffer = io.BufferedWriter(_Stream(number, "w", closefd=False))
    return io.TextIOWrapper(buffer, encoding, errors, line_buffering=True)
