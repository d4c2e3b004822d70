"""Finds the values that Dask's own serializers would get wrong. All others are left to those."""

import gc
import logging
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from .._code.bytecode import facts
from .._code.classes import is_received
from .._code.origins import is_installed
from .._code.scopes import closure_values

_ATOMS = {str, bytes, int, float, bool, complex, types.NoneType}
_CONTAINERS = {tuple, list, dict, set, frozenset}
_TORCH_USERS = ("torch", "skorch", "transformers", "timm", "lightning", "pytorch_lightning")
# Packages whose objects are not looked into.
_CLOSED = {"distributed", "pandas", "pyarrow", "sealift"}
# What a scheduler has anyway.
_SCHEDULERS = {"dask", "numpy", "toolz", "cytoolz", "tlz", *_CLOSED}
_NOT_PICKLED = (logging.Logger, weakref.ref, types.FrameType, types.GeneratorType, types.CodeType)
_MAIN = ("__main__", "__mp_main__")

Parts = Callable[[Any], Iterable[Any] | None]


class Probe:
    """Remembers what it has found about code, so use it only for one message."""

    def __init__(self, parts: Parts | None = None) -> None:
        self._parts = parts or _parts
        self._known: dict[int, tuple[Any, bool]] = {}

    def finds(self, value: Any) -> bool:
        """Whether the value involves torch, or the user's classes or files."""
        if type(value) in _ATOMS:
            return False
        if id(value) not in self._known:
            self._known[id(value)] = value, self._search(value)
        return self._known[id(value)][1]

    def _search(self, root: Any) -> bool:
        level, seen = [root], set()
        while level and not _ATOMS.issuperset(map(type, level)):
            holders: list[Any] = []
            parts: list[Any] = []
            for value in level:
                kind = type(value)
                if kind in _ATOMS or id(value) in seen:
                    continue
                seen.add(id(value))
                if kind in _CONTAINERS:
                    holders.append(value)
                elif (found := self._parts(value)) is None:
                    return True
                else:
                    parts += found
            level = [*gc.get_referents(*holders), *parts]
        return False


def _parts(value: Any) -> Iterable[Any] | None:
    """What to look at next, or None if the search is over."""
    kind = type(value)
    is_code = kind is types.FunctionType or issubclass(kind, type | types.ModuleType)
    if not is_code:
        package = str(kind.__module__).partition(".")[0]
        if package in _CLOSED or issubclass(kind, _NOT_PICKLED):
            return ()
        if package == "numpy" and hasattr(value, "flat"):  # Its first items stand for the rest.
            return value.flat[:16].tolist() if value.dtype == object else ()
        return None if package.startswith(_TORCH_USERS) else [kind, *gc.get_referents(value)]
    module = _home(value)
    if module not in _MAIN and not is_installed(module):
        return None
    if module.startswith(_TORCH_USERS):
        return None
    if isinstance(value, types.FunctionType):
        return _function_parts(value, is_own=module in _MAIN)
    if not isinstance(value, type):
        return ()
    # A class that went by both cloudpickle and sealift would be two classes on a worker.
    return None if module in _MAIN or is_received(value) else value.__bases__


def _home(code: Any) -> str:
    return str(code.__name__ if isinstance(code, types.ModuleType) else code.__module__)


def linked_parts(value: Any) -> Iterable[Any] | None:
    """For a probe that finds what may be linked to a model: a parameter, or what has one."""
    kind = type(value)
    if any(cls.__name__ == "Tensor" for cls in kind.__mro__):
        return None if kind.__name__ != "Tensor" or value.requires_grad else ()
    if issubclass(kind, type | types.ModuleType):
        return ()
    return None if kind is types.FunctionType else _parts(value)


def _function_parts(function: types.FunctionType, is_own: bool) -> Iterable[Any] | None:
    parts = [*closure_values(function), function.__defaults__, function.__kwdefaults__]
    if not is_own:
        return parts if "<" in function.__qualname__ else ()
    code, names = facts(function.__code__), function.__globals__
    parts += [names[name] for name in code.global_names if name in names]
    if any(name.startswith(_TORCH_USERS) or _is_own_file(name) for name in code.imports):
        return None
    # The scheduler opens an ordinary task, and so would need every package that it uses.
    for part in parts:
        if isinstance(part, type | types.ModuleType | types.FunctionType):
            package = _home(part).partition(".")[0]
            if not (
                package in _SCHEDULERS or package in _MAIN or package in sys.stdlib_module_names
            ):
                return None
    return parts


def _is_own_file(module: str) -> bool:
    return module in sys.modules and not is_installed(module)
