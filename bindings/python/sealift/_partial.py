"""A call that any engine can carry, as parcels."""

from collections.abc import Callable
from typing import Any

from ._code.classes import is_received
from ._parcel import Parcel, pack


class _CarriedError(Exception):
    """Pickle cannot name a carried class. This arrives as the exception that it holds."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel.open, (pack(self.args[0]),)


class PackedCall:
    """What `partial` returns."""

    def __init__(self, parcel: Parcel, name: str) -> None:
        self._parcel = parcel
        self.__name__ = name  # Engines label their tasks with it.

    def __call__(self, *args: Any, **kwargs: Any) -> Parcel:
        function, first, named = self._parcel.open()
        rest = [_opened(value) for value in args]
        named |= {name: _opened(value) for name, value in kwargs.items()}
        try:
            result = function(*first, *rest, **named)
        except Exception as error:
            if is_received(type(error)):
                raise _CarriedError(error) from error
            raise
        return pack(result, copy=False)


def _opened(value: Any) -> Any:
    return value.open() if isinstance(value, Parcel) else value


def partial(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> PackedCall:
    """As `functools.partial`, for Ray, `multiprocessing` or `concurrent.futures`.

    It takes one snapshot of the function and these arguments, so they stay linked. Each call works
    on a fresh copy of them, opens any further argument that is a parcel, and returns the result as
    a parcel. That borrows the result's tensors, which must then not change.
    """
    return PackedCall(pack((function, args, kwargs)), getattr(function, "__name__", "call"))
