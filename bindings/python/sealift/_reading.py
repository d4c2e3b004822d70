"""The functions that build a whole object from a message."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from . import _core, _files
from ._assembler import Device
from ._errors import Error, in_context, printable
from ._policy import Policy
from ._refusal import Refusal

T = TypeVar("T")


def read(
    given: Any,
    as_source: Callable[[Any], Any],
    work: Callable[[_core.Message], T],
    policy: Policy,
    zero_copy: bool,
    verify: bool,
    max_bytes: int,
    at: str | None = None,
    verb: str = "load",
) -> T:
    """Opens a message and runs `work` on it. Every failure becomes an Error that says where.

    `at` is the part that a reader of weights wants, and None for a reader of the whole object.
    """
    message = None
    try:
        if not isinstance(max_bytes, int) or not 0 <= max_bytes < 1 << 64:
            raise Error(f"max_bytes must be a number of bytes, or 0, but is {max_bytes!r}")
        message = _core.Message(
            as_source(given), at, bool(zero_copy), bool(verify), max_bytes, policy
        )
        policy.assembler.torch_version = message.note("torch")
        policy.assembler.is_from_python = bool(message.note("python"))
        policy.shares_globals = bool(message.note("assigns_globals"))
        return work(message)
    except Exception as error:
        context = f"cannot {verb} {_files.label(given)}"
        if message and isinstance(error, Refusal):
            raise in_context(error.explain(message, at is None), context) from None
        if message and (place := message.name_of(None)):
            context += f": at {printable(place)}"
        raise in_context(error, context) from error
    finally:
        message = None  # Or the traceback would hold all that has been allocated.


def load(
    path: _files.File,
    *,
    device: Device = None,
    allow: Iterable[Any] = (),
    trusted: bool = False,
    mmap: bool = False,
    verify: bool = True,
    max_bytes: int = 0,
) -> Any:
    """Builds the object in a file, or the next one in an open binary file.

    Each tensor returns to its device, or else to the current one of that type, or else to the CPU.
    `device` is one device for all, or a dict from saved devices to others.

    By default no code from the message runs. `allow` gives your own classes and functions for
    those that it names; `trusted` runs the sender's code, as pickle would. With `mmap`, large
    tensors point into a private mapping of the file, and cannot be resized.
    """
    if mmap and not _files.is_path(path):
        raise Error("mmap=True needs a path")
    policy = Policy(allow, trusted, device)
    return read(path, _files.source, _core.Message.load, policy, mmap, verify, max_bytes)


def loads(
    data: _files.Data,
    *,
    device: Device = None,
    allow: Iterable[Any] = (),
    trusted: bool = False,
    adopt: bool = False,
    verify: bool = True,
    max_bytes: int = 0,
) -> Any:
    """As `deserialize`, from one piece of bytes."""
    policy = Policy(allow, trusted, device)
    return read(data, _files.frames, _core.Message.load, policy, adopt, verify, max_bytes)


def deserialize(
    frames: Iterable[_files.Data],
    *,
    device: Device = None,
    allow: Iterable[Any] = (),
    trusted: bool = False,
    adopt: bool = False,
    verify: bool = True,
    max_bytes: int = 0,
) -> Any:
    """As `load`, from frames, however they have been joined or split.

    With `adopt`, large tensors take over the frames that are writable and aligned, and cannot be
    resized. Don't use those frames again.
    """
    policy = Policy(allow, trusted, device)
    return read(frames, _files.frames, _core.Message.load, policy, adopt, verify, max_bytes)
