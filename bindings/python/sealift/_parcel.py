"""A message that travels through pickle unopened."""

from collections.abc import Iterable
from pickle import PickleBuffer
from typing import Any, SupportsIndex

from ._assembler import Device
from ._errors import Error
from ._files import Data
from ._reading import deserialize
from ._writing import dumps, serialize


class Parcel:
    """What `pack` returns. Pickle carries it without torch or your classes, and with protocol 5,
    without a copy."""

    def __init__(self, frames: Iterable[Data]) -> None:
        self._frames: list[Any] | None = list(frames)

    @property
    def frames(self) -> list[memoryview]:
        if self._frames is None:
            raise Error("the parcel gave its memory to what open(adopt=True) returned")
        return [memoryview(frame) for frame in self._frames]

    @property
    def nbytes(self) -> int:
        return sum(memoryview(frame).nbytes for frame in self._frames or ())

    def open(self, *, device: Device = None, adopt: bool = False, verify: bool = True) -> Any:
        """Builds the object, running the sender's code as pickle would. Each call gives a new one.

        With `adopt`, large tensors take over the frames that arrived writable and aligned, and the
        parcel cannot be used again.
        """
        opened = deserialize(self.frames, device=device, trusted=True, adopt=adopt, verify=verify)
        if adopt:
            self._frames = None
        return opened

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        carry = PickleBuffer if int(protocol) >= 5 else bytes
        return make_parcel, tuple(carry(frame) for frame in self.frames)

    def __deepcopy__(self, memo: Any) -> "Parcel":
        return Parcel([b"".join(self.frames)])

    def __repr__(self) -> str:
        return f"<sealift.Parcel of {self.nbytes} bytes>"


def make_parcel(*frames: Data) -> Parcel:
    """Stored pickles name this function, by this module's name."""
    return Parcel(frames)


def pack(obj: Any, *, copy: bool = True, codec: str = "none", checksum: bool = True) -> Parcel:
    """Takes a snapshot of `obj`, for a queue or executor that pickles later.

    With `copy=False` the parcel borrows the large tensors, which must then not change.
    """
    if copy:
        return Parcel([dumps(obj, codec=codec, checksum=checksum)])
    return Parcel(serialize(obj, codec=codec, checksum=checksum))
