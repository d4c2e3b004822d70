"""A call that any engine can carry, as parcels."""

from collections.abc import Callable
from typing import Any

from ._parcel import Parcel, pack


class PackedCall:
    """What `partial` returns."""

    def __init__(self, parcel: Parcel, name: str) -> None:
        self._parcel = parcel
        self.__name__ = name  # Engines label their tasks with it.

    def __call__(self, *args: Any, **kwargs: Any) -> Parcel:
        function, first, named = self._parcel.open()
        rest = [_opened(value) for value in args]
        named |= {name: _opened(value) for name, value in kwargs.items()}
        return pack(function(*first, *rest, **named), copy=False)


def _opened(value: Any) -> Any:
    return value.open() if isinstance(value, Parcel) else value


def partial(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> PackedCall:
    """As `functools.partial`, for Ray, `multiprocessing` or `concurrent.futures`.

    It takes one snapshot of the function and these arguments, so they stay linked. Each call works
    on a fresh copy of them, opens any further argument that is a parcel, and returns the result as
    a parcel. That borrows the result's tensors, which must then not change.
    """
    return PackedCall(pack((function, args, kwargs)), getattr(function, "__name__", "call"))
