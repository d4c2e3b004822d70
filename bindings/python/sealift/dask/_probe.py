"""Finds the values that Dask's own serializers would get wrong. All others are left to those."""

import gc
import logging
import sys
import types
import weakref
from collections.abc import Iterable
from typing import Any

from .._code.bytecode import facts
from .._code.classes import is_received
from .._code.origins import is_installed
from .._code.scopes import closure_values

_ATOMS = {str, bytes, int, float, bool, complex, types.NoneType}
_CONTAINERS = {tuple, list, dict, set, frozenset}
_TORCH_USERS = ("torch", "skorch", "transformers", "timm", "lightning", "pytorch_lightning")
# What a scheduler has anyway, and whose objects hold nothing of the user's.
_CLOSED = {"distributed", "numpy", "pandas", "pyarrow", "sealift"}
_SCHEDULERS = {"dask", "toolz", "cytoolz", "tlz", *_CLOSED}
_NOT_PICKLED = (logging.Logger, weakref.ref, types.FrameType, types.GeneratorType, types.CodeType)
_MAIN = ("__main__", "__mp_main__")


class Probe:
    """Remembers what it has found about code, so use it only for one message."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, bool]] = {}

    def finds(self, value: Any) -> bool:
        """Whether the value involves torch, or code that only this process can import."""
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
                elif (found := _parts(value)) is None:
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
        return None if package.startswith(_TORCH_USERS) else [kind, *gc.get_referents(value)]
    module = _home(value)
    if module not in _MAIN and not is_installed(module):
        return None if module in sys.modules or _is_carried(value) else ()
    if module.startswith(_TORCH_USERS):
        return None
    if isinstance(value, types.FunctionType):
        return _function_parts(value, is_own=module in _MAIN)
    if module in _MAIN and isinstance(value, type):
        return None if _is_carried(value) else [*value.__bases__, *vars(value).values()]
    return value.__bases__ if isinstance(value, type) else ()


def _home(code: Any) -> str:
    return str(code.__name__ if isinstance(code, types.ModuleType) else code.__module__)


def _is_carried(code: Any) -> bool:
    """It came through sealift, and must go back that way to be the sender's again."""
    return is_received(code) if isinstance(code, type) else True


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
