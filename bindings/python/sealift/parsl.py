"""Makes a Parsl executor send its apps, arguments and results through sealift."""

from collections.abc import Callable
from typing import Any, TypeVar

from parsl.app.errors import RemoteExceptionWrapper

from ._errors import Error
from ._parcel import Parcel
from ._partial import PackedCall, partial

Executor = TypeVar("Executor")


class _Result:
    """Arrives as what the parcel holds."""

    def __init__(self, parcel: Parcel) -> None:
        self._parcel = parcel

    def __reduce__(self) -> tuple[Any, ...]:
        return _open, (self._parcel,)


def _open(parcel: Parcel) -> Any:
    """An error raised here would end the thread that receives all results, so it is returned."""
    try:
        return parcel.open()
    except Error as error:
        return RemoteExceptionWrapper(type(error), error, None)


def _run(call: PackedCall) -> _Result:
    return _Result(call())


def enable(executor: Executor) -> Executor:
    """Returns the executor, which must be one that runs apps in other processes."""
    submit = executor.submit  # type: ignore[attr-defined]

    def submit_packed(
        function: Callable[..., Any], resources: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        # As an argument, since Parsl caches what it serializes as a function.
        return submit(_run, resources, partial(function, *args, **kwargs))

    if getattr(submit, "__module__", None) != __name__:
        executor.submit = submit_packed  # type: ignore[attr-defined]
    return executor
