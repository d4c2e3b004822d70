"""Turns the paths, files and buffers that callers give into what the engine takes."""

import errno
import io
import os
from collections.abc import Callable, Iterable
from typing import IO, TYPE_CHECKING, Any, TypeAlias

from ._errors import Error

if TYPE_CHECKING:
    from typing_extensions import Buffer

File: TypeAlias = str | os.PathLike[str] | IO[bytes]
Data: TypeAlias = "Buffer"
Source: TypeAlias = "File | Data | Iterable[Data]"


def is_path(file: Any) -> bool:
    return isinstance(file, str | os.PathLike)


def label(file: Any) -> str:
    """For error messages."""
    name = os.fsdecode(file) if is_path(file) else getattr(file, "name", None)
    return repr(name) if isinstance(name, str) else "the message"


def _path(file: Any) -> bytes:
    path = os.fsencode(file)
    if b"\0" in path:
        raise Error("a path cannot hold a null character")
    return path


def _check_is_binary(file: Any, method: str, alternative: str) -> None:
    if isinstance(file, io.TextIOBase):
        raise Error("the file is open in text mode; open it in binary mode")
    if not hasattr(file, method):
        raise Error(
            f"expected a path or a binary file, but got {type(file).__name__}; {alternative}"
        )


def _would_block() -> OSError:
    return BlockingIOError(errno.EAGAIN, "the file is not in blocking mode")


def sink(file: Any) -> bytes | Callable[[memoryview], int]:
    if is_path(file):
        return _path(file)
    _check_is_binary(file, "write", "the object comes first, and then the path")

    def write(data: memoryview) -> int:
        # The view ends with this call, and only the standard files are known not to keep it.
        count: int | None = file.write(data if isinstance(file, io.IOBase) else bytes(data))
        if count is None and isinstance(file, io.RawIOBase):
            raise _would_block()
        return len(data) if count is None else count

    return write


def source(file: Any) -> bytes | Callable[[memoryview], int]:
    if is_path(file):
        return _path(file)
    _check_is_binary(file, "read", "sealift.loads reads bytes")

    def read_into(memory: memoryview) -> int:
        if hasattr(file, "readinto"):
            count: int | None = file.readinto(memory)
        elif (data := file.read(len(memory))) is None:
            count = None
        else:
            count = len(data)
            memory[:count] = data
        if count is None:
            raise _would_block()
        return count

    return read_into


def frames(data: Any) -> list[memoryview]:
    """From one buffer, or several."""
    if is_path(data) or isinstance(data, io.IOBase):
        raise Error("expected bytes or frames; sealift.load reads a path or a file")
    try:
        return [memoryview(data)]
    except TypeError:
        pass
    try:
        return [memoryview(frame) for frame in data]
    except TypeError as error:
        raise Error(f"expected bytes or frames, but got {type(data).__name__}: {error}") from None


def any_source(given: Any) -> bytes | Callable[[memoryview], int] | list[memoryview]:
    return source(given) if is_path(given) or hasattr(given, "read") else frames(given)
