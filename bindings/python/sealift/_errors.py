"""The errors that sealift raises."""

import builtins
from typing import Any


class Error(Exception):
    """The base of every error. Those of I/O are also the matching OSError."""


class DamagedError(Error):
    """The input is corrupt, cut short, or not a sealift message."""


class EndOfStreamError(Error, EOFError):
    """A stream ended before the first byte of a message."""


class UnsupportedError(Error):
    """This program lacks a format version, codec or type that the message needs."""


class MissingPackageError(UnsupportedError, ImportError):
    """The message needs packages that are not installed."""


class UntrustedError(Error):
    """Loading would run code that the caller has not allowed."""


class MismatchError(Error):
    """The message is sound, but does not fit the target."""


class LimitError(Error):
    """A stated limit, or the machine's memory, would be exceeded."""


class DeviceError(Error):
    """An accelerator's runtime reported a failure."""


class LeftOutError(Error, NameError):
    """Carried code used a global that was not saved with it."""


class _IOError(Error, OSError):
    def __str__(self) -> str:
        return str(self.strerror)

    def __reduce__(self) -> tuple[Any, ...]:
        return io_error, (str(self), self.errno)


_IO_ERRORS: dict[type, type[_IOError]] = {
    kind: type(name, (_IOError, kind), {"__module__": "sealift"})
    for name, kind in vars(builtins).items()
    if isinstance(kind, type) and issubclass(kind, OSError) and name == kind.__name__
}
# In the order of sealift::ErrorKind, after `io`.
_KINDS = [
    EndOfStreamError,
    DamagedError,
    UnsupportedError,
    MismatchError,
    LimitError,
    Error,
    DeviceError,
]


def io_error(message: str, number: int | None) -> Error:
    return _IO_ERRORS[type(OSError(number, ""))](number, message)


def from_engine(kind: int, message: str, number: int) -> Error:
    return _KINDS[kind - 1](message) if kind else io_error(message, number)


def printable(text: str) -> str:
    """Text from a message or an object, with its control characters escaped."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:4096])


def in_context(error: Exception, context: str) -> Error:
    """Any failure as an Error whose message starts with `context`."""
    if isinstance(error, OSError):
        return io_error(f"{context}: {error}", error.errno)
    if isinstance(error, Error):
        return type(error)(f"{context}: {error}")
    kinds = {"OutOfMemoryError": LimitError, "AcceleratorError": DeviceError}  # torch's.
    kind = (
        LimitError
        if isinstance(error, MemoryError | RecursionError)
        else kinds.get(type(error).__name__, Error)
    )
    return kind(f"{context}: {type(error).__name__}: {printable(str(error))}")
