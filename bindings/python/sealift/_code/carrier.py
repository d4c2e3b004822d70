"""Decides how each class, function and module travels, and finds local ones that are the same."""

import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._forms import Carried, Form
from . import classes
from .fingerprint import Fingerprints
from .functions import reduce_function
from .origins import by_name, imported, is_installed_module, look_up
from .scopes import Scopes


class About(NamedTuple):
    """What a message says of a carried class or function."""

    kind: str
    module: str
    name: str
    ids: str = ""
    bytecode: str = ""
    source: str = ""
    version: str = ""
    is_partial: str = ""
    has_mutable_globals: str = ""
    has_all_globals: str = ""


class Carrier:
    """For one message."""

    def __init__(self, capture_globals: bool) -> None:
        self._scopes = Scopes(capture_globals)
        self._fingerprints = Fingerprints(self._scopes)

    @property
    def assigns_globals(self) -> bool:
        return self._scopes.assigns_globals

    def _about(self, kind: str, value: Any, ids: tuple[str, ...] = ()) -> About:
        *digests, is_partial, is_mutable = self._fingerprints.of(value)
        flags = [
            "1" if flag else "" for flag in (is_partial, is_mutable, self._scopes.capture_globals)
        ]
        words: list[Any] = [str(value.__module__), value.__qualname__, " ".join(ids), *digests]
        return About(kind, *words, *flags)

    def class_form(self, cls: type) -> Carried:
        about = self._about("class", cls, classes.ids_of(cls))
        return Carried(classes.reduce_class(cls, about.version, self._scopes), tuple(about))

    def function_form(self, function: types.FunctionType) -> Carried:
        name = function.__qualname__
        about = About("function", str(function.__module__), name)
        if name.isidentifier():
            about = self._about("function", function)
        return Carried(reduce_function(function, self._scopes), tuple(about))

    def module_form(self, module: types.ModuleType) -> Form:
        if is_installed_module(module):
            return imported(module.__name__)
        return self._scopes.module_form(module)

    def twin(self, about: About, with_same_data: bool) -> Any:
        """A class or function of this process with the same code, or None."""
        for candidate in _candidates(about) if about.version else ():
            own = self._fingerprints.of(candidate)
            if with_same_data:
                if own.version == about.version and not about.is_partial:
                    return candidate
            elif own.bytecode == about.bytecode or own.source == about.source:
                return candidate
        return None


def _candidates(about: About) -> Iterator[Any]:
    # Without attribute lookup on the module, which could import what the message names.
    first, _, rest = about.name.partition(".")
    bound = getattr(sys.modules.get(about.module), "__dict__", {}).get(first)
    if rest:
        bound = look_up(bound, rest) if isinstance(bound, type) else None
    is_class = about.kind == "class"
    if isinstance(bound, type if is_class else types.FunctionType) and not by_name(bound):
        yield bound
    # A script's class may now be imported from that file, or be defined in a function.
    for cls in named_classes(about.name) if is_class else ():
        if cls is not bound:
            yield cls


def named_classes(name: str) -> list[type]:
    """The classes of that name that this process has defined."""
    found, seen = [object], {id(object)}
    for cls in found:
        for subclass in type.__subclasses__(cls):
            if id(subclass) not in seen:
                seen.add(id(subclass))
                found.append(subclass)
    named = [cls for cls in reversed(found) if cls.__qualname__ == name]
    return [cls for cls in named if not classes.is_received(cls)]
