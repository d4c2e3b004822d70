"""Digests of a class or function together with all of the user's code and data that it reaches."""

import argparse
import enum
import functools
import hashlib
import logging
import pathlib
import re
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from . import classes, generated
from .bytecode import Facts, facts
from .functions import defaults
from .left_out import CachedFunction, LeftOut, is_harmless
from .origins import by_name, is_installed_module
from .scopes import Scope, Scopes, closure_values

_SCALARS = {types.NoneType, bool, float, complex, str, bytes, range, types.EllipsisType}
_SHOWN_BY_REPR = (pathlib.PurePath, re.Pattern, logging.Logger)
_METHOD_PARTS: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    classmethod: lambda method: (method.__func__,),
    staticmethod: lambda method: (method.__func__,),
    property: lambda found: (found.fget, found.fset, found.fdel),
    functools.cached_property: lambda found: (found.func,),
    CachedFunction: lambda function: (function.__wrapped__,),
}
_MOST_VALUES = 2000


class Fingerprint(NamedTuple):
    """Two pieces of code are the same if either of the first two digests is."""

    bytecode: str
    source: str
    version: str  # Also covers the values of globals.
    is_partial: bool  # Some value, such as a tensor, is not covered.
    has_mutable_globals: bool  # Or closure variables, which other code may share.


class _Text:
    """Describes values, and lists the classes, functions and modules that it met in them."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self.met: list[Any] = []
        self.is_partial = False

    def add(self, value: Any, depth: int = 0) -> None:
        kind = type(value)
        if kind in _SCALARS and (kind not in (str, bytes) or len(value) < 1 << 16):
            self.words.append(repr(value))
        elif kind is int:
            self.words.append(hex(value))
        elif kind is types.FunctionType or issubclass(kind, type):
            name = by_name(value)
            self.words.append(f"{name.module}.{name.name}" if name else value.__name__)
            self.met += [] if name else [value]
        elif issubclass(kind, types.ModuleType):
            self.words.append(value.__name__)
            self.met += [] if is_installed_module(value) else [value]
        elif issubclass(kind, LeftOut):
            self.words.append("left out")
        elif kind is Scope:
            self.words.append("scope")
        elif depth > 8 or len(self.words) > _MOST_VALUES or (parts := _parts(value)) is None:
            self.is_partial = True
        else:
            self.words.append(f"{kind.__name__}[{len(parts)}]")
            for part in parts:
                self.add(part, depth + 1)


def _parts(value: Any) -> tuple[Any, ...] | None:
    """None for a value that is large, or that cannot be looked into safely."""
    kind: Any = type(value)
    package = str(kind.__module__).partition(".")[0]
    if kind in _METHOD_PARTS:
        return _METHOD_PARTS[kind](value)
    if kind in (tuple, list, dict, set, frozenset) or generated.is_named_tuple(kind):
        if len(value) > _MOST_VALUES:
            return None
        if kind in (set, frozenset):
            return tuple(sorted(value)) if all(type(one) is str for one in value) else tuple(value)
        return (*value, *value.values()) if kind is dict else tuple(value)
    if kind in (types.MethodType, types.BuiltinMethodType):
        return getattr(value, "__func__", value.__name__), value.__self__
    if kind is functools.partial:
        return value.func, value.args, value.keywords
    if issubclass(kind, enum.Enum):
        return kind, value._name_
    is_torch_name = package == "torch" and kind.__name__ in ("dtype", "device")
    is_number = package == "numpy" and getattr(value, "shape", ()) == ()
    if issubclass(kind, _SHOWN_BY_REPR) or package == "typing" or is_torch_name or is_number:
        return (re.sub(r"\b__m(p_m)?ain__\.", "", repr(value)),)
    is_plain = kind.__new__ is object.__new__ and not hasattr(kind, "__slots__")
    if hasattr(value, "__dict__") and (
        is_plain or kind in (argparse.Namespace, types.SimpleNamespace)
    ):
        return kind, vars(value)
    return None


def _is_code(value: Any) -> bool:
    kind = type(value)
    is_module = kind is Scope or issubclass(kind, types.ModuleType)
    return (
        is_module or kind is types.FunctionType or kind in _METHOD_PARTS or issubclass(kind, type)
    )


def _is_literal(value: Any) -> bool:
    kind = type(value)
    return all(map(_is_literal, value)) if kind is tuple else kind is int or kind in _SCALARS


def _is_mutable(value: Any) -> bool:
    return not (
        _is_code(value)
        or _is_literal(value)
        or is_harmless(value)
        or isinstance(value, _SHOWN_BY_REPR)
    )


class _Outline:
    """One class, function, module or mutable global. What its author wrote is `code`; the rest is
    `data`."""

    def __init__(self, owner: Any, scopes: Scopes) -> None:
        self.code, self.data = _Text(), _Text()
        self.has_mutable_globals = False
        found: Facts | None = None
        if isinstance(owner, type):
            self._add_class(owner, scopes)
        elif isinstance(owner, types.FunctionType):
            found = self._add_function(owner, scopes)
        elif isinstance(owner, types.ModuleType):
            self._add_globals(owner, scopes)
        else:
            self.data.add(owner)
        code = "\0".join(self.code.words)
        self.bytecode = code + (found.digest if found else "")
        self.source = code + (found.source_digest if found else "")
        self.version = _digest([self.bytecode, *self.data.words])
        self.met = self.code.met + self.data.met

    def _add(self, name: str, value: Any, literal_is_code: bool = True) -> None:
        is_code = _is_code(value) or (literal_is_code and _is_literal(value))
        text = self.code if is_code else self.data
        text.words.append(name)
        text.add(value)

    def _add_class(self, cls: type, scopes: Scopes) -> None:
        body = classes.Body(cls, scopes)
        fields = getattr(cls, "__dataclass_fields__", ())
        for part in (type(cls), *cls.__bases__, *generated.shape(cls), *fields):
            self.code.add(part)
        self.data.add(generated.details(cls, body.screened))
        for name, value in sorted(classes.attributes(cls).items()):
            # Libraries keep counters and caches in private attributes.
            is_written = (
                not name.startswith("_") and _is_literal(value) and not body.is_computed(name)
            )
            self._add(name, body.screened(name, value), literal_is_code=is_written)

    def _add_function(self, function: types.FunctionType, scopes: Scopes) -> Facts | None:
        home = scopes.home(function)
        if not isinstance(home, Scope):
            # A decorator's wrapper is the same code in every version of its package.
            self.code.words += [home.__name__, function.__code__.co_name]
        for name, value, is_written in defaults(function, scopes):
            self._add(name, value, literal_is_code=is_written)
        for value in closure_values(function):
            self.has_mutable_globals |= type(value) in (list, dict, set) and isinstance(home, Scope)
            self._add("closure", value)
        if vars(function):
            self.data.add(vars(function))
        self._add_globals(function, scopes)
        return facts(function.__code__) if isinstance(home, Scope) else None

    def _add_globals(self, owner: Any, scopes: Scopes) -> None:
        bindings = scopes.bindings(owner)
        # Whether a function has imported a module yet says nothing about its code.
        late = set(bindings.imports.values())
        for scope, values in bindings.values.items():
            for name, value in values.items():
                if _is_mutable(value):  # Outlined once, however many functions use it.
                    self.has_mutable_globals = True
                    self.data.words.append(name)
                    self.data.met.append(value)
                elif scope in late:
                    self.data.add((name, value))
                else:
                    self._add(name, value, literal_is_code=False)


class Fingerprints:
    """Valid while the code and globals don't change: for one message."""

    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes
        self._outlines: dict[int, tuple[Any, _Outline]] = {}

    def of(self, owner: Any) -> Fingerprint:
        code, everything = self._reach(owner, False), self._reach(owner, True)
        return Fingerprint(
            _digest([one.bytecode for one in code]),
            _digest([one.source for one in code]),
            _digest([str(self._scopes.capture_globals), *(one.version for one in everything)]),
            any(one.code.is_partial or one.data.is_partial for one in everything),
            any(one.has_mutable_globals for one in everything),
        )

    def _reach(self, root: Any, through_data: bool) -> list[_Outline]:
        owners, seen, outlines = [root], {id(root)}, []
        for owner in owners:
            if id(owner) not in self._outlines:
                self._outlines[id(owner)] = owner, _Outline(owner, self._scopes)
            outline = self._outlines[id(owner)][1]
            outlines.append(outline)
            for met in outline.met if through_data else outline.code.met:
                if id(met) not in seen:
                    seen.add(id(met))
                    owners.append(met)
        return outlines


def _digest(texts: list[str]) -> str:
    data = "\n".join(texts).encode(errors="surrogatepass")
    return hashlib.blake2b(data, digest_size=16).hexdigest()
