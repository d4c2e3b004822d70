"""Functions by value."""

import inspect
import sys
import types
from typing import Any

from .._forms import with_setter
from .bytecode import facts
from .left_out import LeftOutDefault, is_from_globals
from .scopes import Scopes, fill_scope, own_builtins

_FIELDS = ("__name__", "__qualname__", "__module__", "__doc__", "__dict__")


def annotations(owner: Any) -> dict[str, Any]:
    try:
        return inspect.get_annotations(owner) if isinstance(owner, type) else owner.__annotations__
    except NameError:  # From 3.14 on they are evaluated late, and may name what is never imported.
        library = sys.modules["annotationlib"]
        return dict(library.get_annotations(owner, format=library.Format.STRING))


def defaults(function: types.FunctionType, scopes: Scopes) -> list[tuple[str, Any, bool]]:
    """Each parameter that has a default, what is saved of that, and whether it is a literal."""
    code, positional = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[: code.co_argcount][-len(positional) :] if positional else ()
    names = ("",) * (len(positional) - len(names)) + names
    found = []
    for name, value in (
        *zip(names, positional, strict=True),
        *(function.__kwdefaults__ or {}).items(),
    ):
        source = facts(code).source
        mentioned = source.mentions.get(name) if source else None
        # `name=name` is how a closure or lambda captures a loop's variable.
        is_capture = mentioned in ((name,), None) and "<" in function.__qualname__
        if not (scopes.capture_globals or is_capture) and is_from_globals(
            value, mentioned, function.__globals__
        ):
            value = LeftOutDefault(name)
        found.append((name, value, not mentioned or is_capture))
    return found


def reduce_function(function: types.FunctionType, scopes: Scopes) -> tuple[Any, ...]:
    home, bindings = scopes.home(function), scopes.bindings(function)
    state = {name: getattr(function, name) for name in _FIELDS}
    values = defaults(function, scopes)
    count = len(function.__defaults__ or ())
    state["__defaults__"] = tuple(value for _, value, _ in values[:count]) or None
    state["__kwdefaults__"] = {name: value for name, value, _ in values[count:]} or None
    state |= {"__annotations__": annotations(function), **bindings.state()}
    needs_builtins = home in bindings.left_out or bool(bindings.imports)
    arguments = (function.__code__, home, function.__closure__, needs_builtins)
    return with_setter(make_function, arguments, state, fill_function)


def make_function(
    code: types.CodeType,
    home: types.ModuleType,
    closure: tuple[types.CellType, ...] | None,
    needs_builtins: bool,
) -> types.FunctionType:
    if needs_builtins:
        own_builtins(vars(home))
    return types.FunctionType(code, vars(home), None, None, closure)


def fill_function(function: types.FunctionType, state: dict[str, Any]) -> None:
    for name in (*_FIELDS, "__annotations__", "__defaults__", "__kwdefaults__"):
        setattr(function, name, state[name])
    fill_scope(function.__globals__, state)
