"""Objects whose __getstate__ pickles a part of them, as skorch's nets do.

That inner pickle would name the user's classes, copy every tensor and break identities. So a copy
of __getstate__ runs with stand-ins for pickle and torch.save, which write a ticket and leave the
part to the walker. The object's own __setstate__ then unpickles the ticket and gets the part.
If __getstate__ changes the part after pickling it, the ticket is for a snapshot instead.
"""

import copyreg
import functools
import os
import sys
import types
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, cast

from . import _core
from ._assembler import Assembler
from ._code.bytecode import facts
from ._errors import Error
from ._forms import Ask, Reduced, with_setter
from ._reading import loads

_WRITERS = {"pickle": ("dump", "dumps"), "cloudpickle": ("dump", "dumps"), "torch": ("save",)}
_parts: ContextVar[dict[str, Any]] = ContextVar("parts")


def redeem(ticket: str) -> Any:
    """Stored tickets name this function, by this module's name."""
    if ticket not in _parts.get({}):
        raise Error("a pickle that __getstate__ made can be read only during __setstate__")
    return _parts.get()[ticket]


class _Ticket:
    def __init__(self, name: str) -> None:
        self.name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return redeem, (self.name,)


def _is_writer(value: Any) -> bool:
    return callable(value) and any(
        value is getattr(sys.modules.get(module), name, None)
        for module, names in _WRITERS.items()
        for name in names
    )


def _writers_in(module: Any) -> tuple[str, ...]:
    return _WRITERS.get(module.__name__, ()) if type(module) is types.ModuleType else ()


def _helpers(function: types.FunctionType) -> dict[str, Any]:
    """The globals that a function uses."""
    names = function.__globals__
    return {name: names[name] for name in facts(function.__code__).global_names if name in names}


def _is_helper(value: Any, of: types.FunctionType) -> bool:
    return isinstance(value, types.FunctionType) and value.__globals__ is of.__globals__


def _mentions(function: Any, wanted: Callable[[types.FunctionType], bool]) -> bool:
    """Whether the function, or a helper from its own module, is as wanted."""
    functions = [function] if isinstance(function, types.FunctionType) else []
    for one in functions:
        functions += [
            f for f in _helpers(one).values() if _is_helper(f, one) and f not in functions
        ]
    return any(map(wanted, functions))


def _writes(function: types.FunctionType) -> bool:
    code = facts(function.__code__)
    imported = [name for module in code.imports for name in _WRITERS.get(module, ())]
    found = _helpers(function).values()
    names = {*imported, *(name for value in found for name in _writers_in(value))}
    return any(map(_is_writer, found)) or not names.isdisjoint(code.names)


def _reads(function: types.FunctionType) -> bool:
    return not {"load", "loads"}.isdisjoint(facts(function.__code__).names)


class _Overlay:
    """An object with some attributes replaced."""

    def __init__(self, original: Any, replaced: dict[str, Any]) -> None:
        self.__getattribute = lambda name: replaced.get(name) or getattr(original, name)

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, "_Overlay__getattribute")(name)


class _Capture:
    """One call of an object's __getstate__."""

    def __init__(self, owner: Any, keep: Callable[[Any], Any]) -> None:
        self.owner, self._keep = owner, keep
        self.parts: dict[str, Any] = {}

    def state(self, after: type | None = None) -> Any:
        order = type(self.owner).__mro__
        order = order[order.index(after) + 1 :] if after else order
        cls = next((cls for cls in order if "__getstate__" in vars(cls)), object)
        method = vars(cls).get("__getstate__", vars)
        is_python = isinstance(method, types.FunctionType)
        return (self._copy(method, cls) if is_python else method)(self.owner)

    def _copy(self, function: types.FunctionType, cls: type) -> types.FunctionType:
        def replaced(value: Any) -> Any:
            if _is_writer(value):
                return self._writer(value)
            if _is_helper(value, function):
                return lambda *args, **options: self._copy(value, cls)(*args, **options)
            writers = {name: self._writer(getattr(value, name)) for name in _writers_in(value)}
            return _Overlay(value, writers) if writers else value

        def parent(*args: Any) -> Any:
            getstate = {"__getstate__": lambda: self.state(after=cls)}
            return _Overlay(super(*args or (cls, self.owner)), getstate)

        builtins = cast(Any, function).__builtins__
        names = function.__globals__ | {k: replaced(v) for k, v in _helpers(function).items()}
        names["__builtins__"] = builtins | {
            "super": parent,
            "__import__": lambda *args: replaced(builtins["__import__"](*args)),
        }
        copy = types.FunctionType(
            function.__code__, names, None, function.__defaults__, function.__closure__
        )
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def _writer(self, write: Any) -> Any:
        def write_ticket(obj: Any, *args: Any, **options: Any) -> Any:
            if any(isinstance(to, str | os.PathLike) for to in (*args[:1], options.get("f"))):
                return write(obj, *args, **options)  # A file by name is not part of the state.
            try:
                kept = self._keep(obj)
            except Exception:  # The method may expect pickle's own refusal.
                kept = None
            if kept is None:
                return write(obj, *args, **options)
            ticket = _Ticket(str(len(self.parts)))
            self.parts[ticket.name] = kept
            return write(ticket, *args, **options)

        return write_ticket


class _Snapshot:
    def __init__(self, message: bytes) -> None:
        self.message = message

    def __reduce__(self) -> tuple[Any, ...]:
        return open_snapshot, (self.message,)


def open_snapshot(assembler: Assembler, message: bytes) -> Any:
    return loads(message, trusted=True, device=assembler.device)


def _reduce(new_reducer: Callable[[], Any], owner: Any) -> Reduced:
    def write(part: Any, to: Any) -> Any:
        return _core.write(part, new_reducer(), to, "none", True)

    outlines: list[int] = []

    def keep(part: Any) -> Any:
        """None for plain data, which pickle serves as well."""
        outline = write(part, int)
        outlines.extend([outline] if outline else [])
        return part if outline else None

    capture = _Capture(owner, keep)
    state = capture.state()
    try:
        is_unchanged = outlines == [write(part, int) for part in capture.parts.values()]
    except Exception:  # Such as a lock that was taken out and has been put back.
        is_unchanged = False
    if not is_unchanged:
        capture = _Capture(owner, lambda part: _Snapshot(write(part, bytes)))
        state = capture.state()
    content: dict[Any, Any] = {}
    for part in (state, *capture.parts.values()):
        content |= part if isinstance(part, dict) else {len(content): part}
    new = copyreg.__newobj__  # type: ignore[attr-defined]
    return Reduced(with_setter(new, (type(owner),), (state, capture.parts), fill_nested), content)


def fill_nested(owner: Any, saved: tuple[Any, dict[str, Any]]) -> None:
    state, parts = saved
    if "torch" in sys.modules:  # Outside this call, it only raises an error.
        sys.modules["torch"].serialization.add_safe_globals([redeem])
    outer = _parts.set(parts)
    try:
        owner.__setstate__(state)
    finally:
        _parts.reset(outer)


def ask_for(kind: Any, new_reducer: Callable[[], Any]) -> Ask | None:
    if not isinstance(getattr(kind, "__getstate__", None), types.FunctionType):
        return None
    if kind.__reduce_ex__ is not object.__reduce_ex__ or kind.__reduce__ is not object.__reduce__:
        return None

    def any_mentions(name: str, wanted: Callable[[types.FunctionType], bool]) -> bool:
        return any(_mentions(vars(cls).get(name), wanted) for cls in kind.__mro__)

    is_nested = any_mentions("__getstate__", _writes) and any_mentions("__setstate__", _reads)
    return (
        functools.partial(_reduce, new_reducer)
        if is_nested and kind.__new__ is object.__new__
        else None
    )
