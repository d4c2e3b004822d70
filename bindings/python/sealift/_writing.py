"""The functions that write a message."""

from typing import Any

from . import _core, _files
from ._errors import Error, in_context
from ._reduce import Reducer


def _write(obj: Any, to: Any, codec: str, checksum: bool, capture_globals: bool) -> Any:
    reducer = Reducer(capture_globals)
    is_file = not isinstance(to, type)
    try:
        if not isinstance(codec, str):
            raise Error(f"codec must be a name, such as 'zstd', but is {codec!r}")
        result = _core.write(
            obj, reducer, _files.sink(to) if is_file else to, codec, bool(checksum)
        )
        if is_file and not _files.is_path(to) and hasattr(to, "flush"):
            to.flush()
        return result
    except Exception as error:
        context = f"cannot save {_files.label(to)}" if is_file else "cannot serialize"
        place = reducer.location()
        raise in_context(error, f"{context}: at {place}" if place else context) from error


def save(
    obj: Any,
    path: _files.File,
    *,
    codec: str = "none",
    checksum: bool = True,
    capture_globals: bool = False,
) -> None:
    """Writes `obj` to a path, atomically and durably, or to an open binary file.

    Files get shared, so of the globals that your classes and functions use, only code, modules and
    numbers are saved, unless `capture_globals` is true.
    """
    _write(obj, path, codec, checksum, capture_globals)


def dumps(obj: Any, *, codec: str = "none", checksum: bool = True) -> bytes:
    """Returns a snapshot of `obj` as bytes."""
    data: bytes = _write(obj, bytes, codec, checksum, True)
    return data


def serialize(obj: Any, *, codec: str = "none", checksum: bool = True) -> list[memoryview]:
    """Returns `obj` as read-only frames, which borrow its large tensors and keep them alive.

    If a tensor changes before its frame is read, the reader refuses the message.
    """
    frames: list[memoryview] = _write(obj, list, codec, checksum, True)
    return frames
