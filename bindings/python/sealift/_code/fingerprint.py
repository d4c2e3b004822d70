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
from .origins import by_name, is_installed_module
from .scopes import CachedFunction, LeftOut, Scope, Scopes, closure_values

_SCALARS = {types.NoneType, bool, float, complex, str, bytes, range, types.EllipsisType}
_SHOWN_BY_REPR = (pathlib.PurePath, re.Pattern, logging.Logger, LeftOut)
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


class _Outline:
    """One class, function or module. What its author wrote is `code`; the rest is `data`."""

    def __init__(self, owner: Any, scopes: Scopes) -> None:
        self.code, self.data = _Text(), _Text()
        self.facts: Facts | None = None
        if isinstance(owner, type):
            self._add_class(owner)
        elif isinstance(owner, types.FunctionType):
            self._add_function(owner, scopes)
        else:
            self._add_globals(owner, scopes)
        self.code_text = "\0".join(self.code.words)
        self.data_text = "\0".join(self.data.words)

    def _add(self, name: str, value: Any, literal_is_code: bool = True) -> None:
        is_code = _is_code(value) or (literal_is_code and _is_literal(value))
        text = self.code if is_code else self.data
        text.words.append(name)
        text.add(value)

    def _add_class(self, cls: type) -> None:
        self.code.add((type(cls), cls.__bases__, generated.shape(cls)))
        self.code.add(tuple(getattr(cls, "__dataclass_fields__", ())))
        self.data.add(generated.details(cls))
        for name, value in sorted(classes.attributes(cls).items()):
            # Libraries keep counters and caches in private attributes.
            self._add(name, value, literal_is_code=not name.startswith("_"))

    def _add_function(self, function: types.FunctionType, scopes: Scopes) -> None:
        home = scopes.home(function)
        if isinstance(home, Scope):
            self.facts = facts(function.__code__)
        else:  # A decorator's wrapper is the same code in every version of its package.
            self.code.words += [home.__name__, function.__code__.co_name]
        for name, value in defaults(function, scopes).items():
            for part in value.values() if isinstance(value, dict) else value or ():
                self._add(name, part)
        for value in closure_values(function):
            self._add("closure", value)
        self.data.add(vars(function))
        self._add_globals(function, scopes)

    def _add_globals(self, owner: Any, scopes: Scopes) -> None:
        bindings = scopes.bindings(owner)
        # Whether a function has imported a module yet says nothing about its code.
        late = set(bindings.imports.values())
        for scope, values in bindings.values.items():
            for name, value in values.items():
                if scope in late:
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
            _digest([one.code_text + (one.facts.digest if one.facts else "") for one in code]),
            _digest(
                [one.code_text + (one.facts.source_digest if one.facts else "") for one in code]
            ),
            _digest(
                [str(self._scopes.capture_globals)]
                + [one.code_text + one.data_text for one in everything]
                + [one.facts.digest for one in everything if one.facts]
            ),
            any(one.code.is_partial or one.data.is_partial for one in everything),
        )

    def _reach(self, root: Any, through_data: bool) -> list[_Outline]:
        owners, seen, outlines = [root], {id(root)}, []
        for owner in owners:
            if id(owner) not in self._outlines:
                self._outlines[id(owner)] = owner, _Outline(owner, self._scopes)
            outline = self._outlines[id(owner)][1]
            outlines.append(outline)
            for met in outline.code.met + outline.data.met if through_data else outline.code.met:
                if id(met) not in seen:
                    seen.add(id(met))
                    owners.append(met)
        return outlines


def _digest(texts: list[str]) -> str:
    data = "\n".join(texts).encode(errors="surrogatepass")
    return hashlib.blake2b(data, digest_size=16).hexdigest()
