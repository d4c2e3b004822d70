"""What `save` keeps out of a file: globals, and the values that definitions took from them."""

import enum
import functools
import logging
import numbers
import types
from typing import Any, NoReturn

from .._errors import LeftOutError
from .origins import by_name, is_installed_module

CachedFunction = type(functools.cache(len))
_HARMLESS = (numbers.Number, type, types.ModuleType, enum.Enum, logging.Logger, types.NoneType)
_HARMLESS_NAMES = {"dtype", "device", "bool", "UnionType", "GenericAlias", "ufunc"}


def is_harmless(value: Any) -> bool:
    """Whether a global is code, a module or a number, and so holds no secret or data set."""
    kind = type(value)
    if issubclass(kind, tuple):
        return len(value) <= 64 and all(map(is_harmless, value))
    if kind in (types.FunctionType, CachedFunction) or issubclass(kind, _HARMLESS):
        return True
    if kind in (types.MethodType, types.BuiltinMethodType):
        return is_harmless(value.__self__)
    if kind is functools.partial:
        return is_harmless((value.func, *value.args, *value.keywords.values()))
    package = str(kind.__module__).partition(".")[0]
    if package == "numpy" and callable(value) and hasattr(value, "__name__") and by_name(value):
        return True
    is_known = package in ("torch", "numpy", "types")
    return package == "typing" or (is_known and kind.__name__ in _HARMLESS_NAMES)


def _holds_text(value: Any, depth: int = 0) -> bool:
    if type(value) in (tuple, list, set, frozenset, dict) and depth < 8:
        parts = value.values() if type(value) is dict else value
        return any(_holds_text(part, depth + 1) for part in parts)
    return type(value) in (str, bytes)


def is_from_globals(value: Any, mentioned: Any, names: dict[str, Any]) -> bool:
    """Whether a default or class attribute is a global by another name, as `token=TOKEN` is.

    `mentioned` has the names in its expression, and is None if there is no source to tell.
    """
    if mentioned == () or is_harmless(value):
        return False
    is_global = any(value is other for other in list(names.values()))
    if mentioned is None:  # Equal short literals are one object.
        return is_global and not (type(value) is str and len(value) < 8)
    sources = [names[name] for name in mentioned if name in names]
    is_private = any(
        not isinstance(source, types.ModuleType)
        or source.__name__ == "os"
        or not is_installed_module(source)
        for source in sources
    )
    return is_private and (is_global or _holds_text(value))


def fail_left_out(name: str) -> NoReturn:
    raise LeftOutError(
        f"{name!r} was left out of the file, because a global can hold a secret or a data set; "
        "save with capture_globals=True to keep it, or load with allow=[YourClass]"
    )


class LeftOut:
    """Stands for a class attribute that was not saved. Any use of it is an error."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return make_left_out, (self._name, type(self) is LeftOutDefault)

    def __repr__(self) -> str:
        return f"<{self._name}, left out>"

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # Python probes class attributes for these.
            raise AttributeError(name)
        self._fail()

    def _fail(self, *arguments: Any) -> NoReturn:
        fail_left_out(self._name)

    __str__ = __bool__ = __eq__ = __hash__ = __len__ = __iter__ = __getitem__ = _fail
    __add__ = __radd__ = __mul__ = __rmul__ = __fspath__ = _fail


class LeftOutDefault(LeftOut):
    """For a function's default. Even isinstance() is an error, which dataclasses would not bear."""

    __class__ = property(LeftOut._fail)


def make_left_out(name: str, is_default: bool) -> LeftOut:
    return LeftOutDefault(name) if is_default else LeftOut(name)
