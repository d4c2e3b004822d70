"""Classes by value, and which class in this process stands for which in a message."""

import abc
import os
import threading
import types
import weakref
from typing import Any

from .._forms import with_setter
from . import generated, source
from .functions import annotations
from .left_out import LeftOut, is_from_globals, is_harmless
from .scopes import Scopes

# Attributes that Python makes for every class, or caches in it.
_IMPLIED = {
    *("__dict__", "__weakref__", "__module__", "__slots__", "__slotnames__", "_abc_impl"),
    *("__firstlineno__", "__static_attributes__", "__annotations__", "__annotations_cache__"),
    *("__annotate_func__", "__classdictcell__"),
}
_MOST_IDS = 16

# A class's own id comes first. The others are those of the senders' classes that it has stood for.
_ids: weakref.WeakKeyDictionary[type, tuple[str, ...]] = weakref.WeakKeyDictionary()
_native: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
_received: weakref.WeakValueDictionary[tuple[str, str], type] = weakref.WeakValueDictionary()
_finished: weakref.WeakSet[type] = weakref.WeakSet()
_lock = threading.RLock()
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def ids_of(cls: type) -> tuple[str, ...]:
    with _lock:
        if cls not in _ids:
            _ids[cls] = (os.urandom(16).hex(),)
            _native[_ids[cls][0]] = cls
        return _ids[cls]


def stand_in(cls: type, ids: list[str]) -> None:
    """Lets objects of a local class be the sender's again when they return."""
    own, *others = ids_of(cls)
    _ids[cls] = tuple(dict.fromkeys([own, *ids, *others]))[:_MOST_IDS]


def native(ids: list[str]) -> type | None:
    """The class that left this process under one of the ids."""
    return next((_native[one] for one in ids if one in _native), None)


def received(ids: list[str], version: str) -> type | None:
    cls = _received.get((ids[0], version))
    return cls if cls is not None and cls in _finished else None


def is_received(cls: type) -> bool:
    return cls in _ids and _ids[cls][0] not in _native


def bases(cls: type) -> tuple[Any, ...]:
    """As written in the class statement, which a generic class needs."""
    return () if generated.is_named_tuple(cls) else vars(cls).get("__orig_bases__", cls.__bases__)


def attributes(cls: type) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(cls).items()
        if name not in _IMPLIED
        and not (type(value) is types.MemberDescriptorType and value.__objclass__ is cls)
        and not generated.is_generated(cls, name, value)
    }


class Body:
    """What the statements of a class and its bases tell of where its values came from."""

    def __init__(self, cls: type, scopes: Scopes) -> None:
        self._cls, self._scopes = cls, scopes

    def _origin(self, name: str) -> tuple[Any, dict[str, Any]]:
        """The names in an attribute's expression, if there is source; and their scope."""
        owners = (cls for cls in self._cls.__mro__ if name in vars(cls) or name in annotations(cls))
        cls = next(owners, self._cls)
        names = self._scopes.named(cls.__module__)
        files = [names.get("__file__")]
        files += [
            one.__code__.co_filename
            for one in vars(cls).values()
            if type(one) is types.FunctionType
        ]
        found = (
            source.class_mentions(file, cls.__name__) for file in files if isinstance(file, str)
        )
        mentions = next((one for one in found if one is not None), None)
        return (None if mentions is None else mentions.get(name)), names

    def is_computed(self, name: str) -> bool:
        return bool(self._origin(name)[0])

    def screened(self, name: str, value: Any) -> Any:
        is_code = hasattr(type(value), "__get__") or name.startswith("__")
        if self._scopes.capture_globals or is_code or is_harmless(value):
            return value
        return LeftOut(name) if is_from_globals(value, *self._origin(name)) else value


def reduce_class(cls: type, version: str, scopes: Scopes) -> tuple[Any, ...]:
    screened = Body(cls, scopes).screened
    state = {name: screened(name, value) for name, value in attributes(cls).items()}
    state["__qualname__"] = cls.__qualname__
    if own_annotations := annotations(cls):
        state["__annotations__"] = own_annotations
    state["<generated>"] = generated.details(cls, screened)
    if isinstance(cls, abc.ABCMeta):
        registered = abc._get_dump(cls)[0]  # type: ignore[attr-defined]
        state["<registered>"] = [reference() for reference in registered]
    definition = (type(cls), cls.__name__, bases(cls), cls.__module__, generated.shape(cls))
    return with_setter(make_class, (ids_of(cls), version, *definition), state, fill_class)


def make_class(ids: tuple[str, ...], version: str, *definition: Any) -> type:
    with _lock:
        cls = _received.get((ids[0], version))
        if cls is None:
            cls = _received[ids[0], version] = generated.make(*definition)
            _ids[cls] = ids
        return cls


def fill_class(cls: Any, state: dict[str, Any]) -> None:
    """A class that was received before has the same code, and takes this message's globals."""
    with _lock:
        for name, value in state.items():
            if not name.startswith("<"):
                type.__setattr__(cls, name, value)
        generated.finish(cls, state["<generated>"])
        for subclass in state.get("<registered>", ()):
            cls.register(subclass)
        _finished.add(cls)
