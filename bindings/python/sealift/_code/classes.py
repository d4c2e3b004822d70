"""Classes by value, and which class in this process stands for which in a message."""

import abc
import inspect
import os
import threading
import types
import weakref
from typing import Any

from .._forms import with_setter
from . import generated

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


def reduce_class(cls: type, version: str) -> tuple[Any, ...]:
    state = attributes(cls)
    state["__qualname__"] = cls.__qualname__
    if annotations := inspect.get_annotations(cls):
        state["__annotations__"] = annotations
    state["<generated>"] = generated.details(cls)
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
    """A class that was received before has the same code, and only its data is renewed."""
    with _lock:
        for name, value in state.items():
            if not name.startswith("<"):
                type.__setattr__(cls, name, value)
        generated.finish(cls, state["<generated>"])
        for subclass in state.get("<registered>", ()):
            cls.register(subclass)
        _finished.add(cls)
