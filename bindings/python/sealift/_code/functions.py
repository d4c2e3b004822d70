"""Functions by value."""

import types
from typing import Any

from .._forms import with_setter
from .bytecode import facts
from .scopes import LeftOut, Scopes, fill_scope, is_harmless, own_builtins

_FIELDS = ("__name__", "__qualname__", "__module__", "__doc__", "__annotations__", "__dict__")


def defaults(function: types.FunctionType, scopes: Scopes) -> dict[str, Any]:
    """A default such as `token=TOKEN` is a global by another name, and follows the same rule."""
    positional, keyword = function.__defaults__, function.__kwdefaults__
    # In a closure or lambda, a default is how a loop variable is captured.
    if (positional or keyword) and not scopes.capture_globals and "<" not in function.__qualname__:
        code = function.__code__
        source = facts(code).source

        def screened(name: str, value: Any) -> Any:
            if is_harmless(value) or (source and name not in source.computed_defaults):
                return value
            is_global = any(value is other for other in list(function.__globals__.values()))
            is_text = source is not None and type(value) in (str, bytes)
            return LeftOut(name) if is_global or is_text else value

        names = code.co_varnames[: code.co_argcount][-len(positional or ()) :]
        positional = positional and tuple(map(screened, names, positional))
        keyword = keyword and {name: screened(name, value) for name, value in keyword.items()}
    return {"__defaults__": positional, "__kwdefaults__": keyword}


def reduce_function(function: types.FunctionType, scopes: Scopes) -> tuple[Any, ...]:
    home, bindings = scopes.home(function), scopes.bindings(function)
    state = {name: getattr(function, name) for name in _FIELDS}
    state |= defaults(function, scopes) | bindings.state()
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
    for name in (*_FIELDS, "__defaults__", "__kwdefaults__"):
        setattr(function, name, state[name])
    fill_scope(function.__globals__, state)
