"""Opens what Dask has carried, on a client or a worker."""

import pickle
import sys
from typing import Any, NoReturn

from .. import _core, _files
from .._errors import Error, in_context
from .._parcel import Parcel
from .._policy import Policy
from .._reading import loads, read
from .._writing import dumps

worker_name: str | None = None  # Set in a worker's process.


def _deep_copy(net: Any, memo: Any) -> Any:
    return loads(dumps(net), trusted=True)


def open_parcel(parcel: Parcel, adopt: bool = False) -> Any:
    policy = Policy((), True, None)
    policy.prefers_own_files = True  # As Dask does, so that a worker's module keeps its state.
    try:
        opened = read(parcel.frames, _files.frames, _core.Message.load, policy, adopt, True, 0)
    except Error as error:
        if worker_name is None:
            raise
        raise in_context(error, f"on the worker {worker_name}") from None
    # Dask-ML deep-copies nets, which skorch does through a pickle that cannot name a carried class.
    net = getattr(sys.modules.get("skorch"), "NeuralNet", None)
    if net and not hasattr(net, "__deepcopy__"):
        net.__deepcopy__ = _deep_copy
    return opened


class Undeliverable:
    """Data that a worker could not open. Raising that at once would only break the connection, so
    the error goes to each task that uses it."""

    def __init__(self, parcel: Parcel, error: Error) -> None:
        self._parcel, self._error = parcel, error

    def __reduce__(self) -> tuple[Any, ...]:
        return open_data, (self._parcel,)

    def __sizeof__(self) -> int:
        return self._parcel.nbytes

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self.fail()

    def fail(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise self._error

    __call__ = __getitem__ = __iter__ = __len__ = __bool__ = fail


def open_data(parcel: Parcel) -> Any:
    try:
        return open_parcel(parcel, adopt=True)
    except Error as error:
        if worker_name is None:
            raise
        return Undeliverable(parcel, error)


class _Call:
    def __init__(self, function: Any, parcel: Parcel) -> None:
        self._reduced = function, (parcel,)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def pickled_value(parcel: Parcel) -> bytes:
    """A pickle of what the parcel holds, which any process that has sealift can load."""
    return pickle.dumps(_Call(open_parcel, parcel), 5)


def pickled_data(parcel: Parcel) -> list[Any]:
    """The same with its buffers out of band. They are marked writable, so that a receiver can adopt
    its copies."""
    stand_ins = Parcel(bytearray(1) for _ in parcel.frames)
    head = pickle.dumps(_Call(open_data, stand_ins), 5, buffer_callback=lambda buffer: None)
    return [head, *parcel.frames]
