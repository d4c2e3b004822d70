"""The globals of carried functions. Each scope arrives as a new module that nothing can import."""

import builtins
import sys
import types
from collections.abc import Iterable
from importlib.util import resolve_name
from typing import Any, NamedTuple, NoReturn

from .._forms import Carried, with_setter
from .bytecode import Facts, facts
from .left_out import fail_left_out, is_harmless
from .origins import is_installed_module

_MODULE_FIELDS = ("__name__", "__package__")
_MACHINERY = {"__builtins__", "__spec__", "__loader__", "__cached__", "__path__", *_MODULE_FIELDS}


class _Builtins(dict[str, Any]):
    """The builtins of a scope that lacks some globals, or that imports carried modules."""

    def __init__(self) -> None:
        super().__init__(vars(builtins), __import__=self._import)
        self.left_out: set[str] = set()
        self.imports: dict[str, types.ModuleType] = {}

    def __missing__(self, name: str) -> NoReturn:
        if name in self.left_out:
            fail_left_out(name)
        raise KeyError(name)

    def _import(
        self, name: str, scope: Any = None, local: Any = None, wanted: Any = (), level: int = 0
    ) -> types.ModuleType:
        full = resolve_name("." * level + name, scope["__package__"]) if level else name
        if full not in self.imports:
            return __import__(name, scope, local, wanted, level)
        return self.imports[full if wanted else full.partition(".")[0]]


_NO_EXTRAS = _Builtins()


def _extras(names: dict[str, Any]) -> _Builtins:
    found = names.get("__builtins__")
    return found if isinstance(found, _Builtins) else _NO_EXTRAS


def own_builtins(names: dict[str, Any]) -> _Builtins:
    """A function keeps the builtins that its scope had when it was made."""
    if _extras(names) is _NO_EXTRAS:
        names["__builtins__"] = _Builtins()
    return _extras(names)


class _CarriedModule(types.ModuleType):
    def __getattr__(self, name: str) -> NoReturn:
        if name in _extras(vars(self)).left_out:
            fail_left_out(name)
        raise AttributeError(f"the carried module {self.__name__!r} has no attribute {name!r}")


class Scope:
    """One dict of globals, which arrives empty. What refers to it binds the names that it needs."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.names = names

    def __repr__(self) -> str:
        return str(self.names.get("__name__", "globals"))

    def form(self) -> Carried:
        fields = tuple(self.names.get(name) for name in _MODULE_FIELDS)
        return Carried((make_module, fields), ("module", repr(self)))


class Bindings(NamedTuple):
    """What a function, or a whole module, needs to find on arrival."""

    values: dict[Scope, dict[str, Any]]
    left_out: dict[Scope, list[str]]
    imports: dict[str, Scope]  # The user's modules that its own import statements name.
    submodules: list[types.ModuleType]  # Installed ones, which importing their package may omit.

    def state(self) -> dict[str, Any]:
        return dict(zip(("__globals__", "left_out", "imports", "submodules"), self, strict=True))


class Scopes:
    """The scopes of one message."""

    def __init__(self, capture_globals: bool) -> None:
        self.capture_globals = capture_globals
        self.assigns_globals = False  # Whether any function so far does.
        self._scopes: dict[int, Scope] = {}
        self._bindings: dict[Any, Bindings] = {}

    def of(self, names: dict[str, Any]) -> Scope:
        return self._scopes.get(id(names)) or self._scopes.setdefault(id(names), Scope(names))

    def named(self, module: str) -> dict[str, Any]:
        """The globals of a module, which a script that runpy runs has outside sys.modules."""
        seen = (one.names for one in self._scopes.values() if one.names.get("__name__") == module)
        return next(seen, getattr(sys.modules.get(module), "__dict__", {}))

    def home(self, function: types.FunctionType) -> Scope | types.ModuleType:
        """A closure from an installed package goes on using that package's own globals."""
        names = function.__globals__
        if id(names) in self._scopes:
            return self._scopes[id(names)]
        module = sys.modules.get(names.get("__name__", ""))
        if module and vars(module) is names and is_installed_module(module):
            return module
        return self.of(names)

    def bindings(self, owner: types.FunctionType | types.ModuleType) -> Bindings:
        if owner not in self._bindings:
            found = self._bindings[owner] = Bindings({}, {}, {}, [])
            if isinstance(owner, types.ModuleType):
                names = [*vars(owner), *sorted(_extras(vars(owner)).left_out)]
                self._bind(found, vars(owner), names, None)
            elif isinstance(self.home(owner), Scope):
                self._bind_function(found, owner)
        return self._bindings[owner]

    def module_form(self, module: types.ModuleType) -> Carried:
        state = self.bindings(module).state()
        reduce = with_setter(same_module, (self.of(vars(module)),), state, fill_module)
        return Carried(reduce, ("module", module.__name__))

    def _bind_function(self, found: Bindings, function: types.FunctionType) -> None:
        code, names = facts(function.__code__), function.__globals__
        self._bind(found, names, code.global_names, code)
        others = [scope for scope in found.values if scope.names is not names]
        self.assigns_globals |= code.assigns_globals or any(
            not code.assigned_attributes.isdisjoint(scope.names) for scope in others
        )
        for value in closure_values(function):
            if issubclass(type(value), types.ModuleType):
                _add_submodules(found, value, code)
        for name in code.imports:
            if name.startswith(".") and not names.get("__package__"):
                continue
            parts = resolve_name(name, names.get("__package__")).split(".")
            for prefix in (".".join(parts[: i + 1]) for i in range(len(parts))):
                module = _extras(names).imports.get(prefix) or sys.modules.get(prefix)
                if module and not is_installed_module(module):
                    found.imports[prefix] = self.of(vars(module))
                    self._bind(found, vars(module), code.names, code)

    def _bind(
        self, found: Bindings, names: dict[str, Any], wanted: Iterable[str], code: Facts | None
    ) -> None:
        scope = self.of(names)
        values = found.values.setdefault(scope, {})
        for name in wanted:
            if name in values or name in _MACHINERY:
                continue
            if name not in names or not (self.capture_globals or is_harmless(names[name])):
                if name in names or name in _extras(names).left_out:
                    found.left_out.setdefault(scope, []).append(name)
                continue
            value = values[name] = names[name]
            if code is None or not issubclass(type(value), types.ModuleType):
                continue
            if is_installed_module(value):
                _add_submodules(found, value, code)
            elif name not in code.passed_on and "__dict__" not in code.names:
                values[name] = self.of(vars(value))
                self._bind(found, vars(value), code.names, code)


def closure_values(function: types.FunctionType) -> list[Any]:
    """None stands for an empty cell."""
    return [_contents(cell) for cell in function.__closure__ or ()]


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _add_submodules(found: Bindings, package: types.ModuleType, code: Facts) -> None:
    for name in code.names:
        module = sys.modules.get(f"{package.__name__}.{name}")
        if module is not None and is_installed_module(module):
            found.submodules.append(module)
            _add_submodules(found, module, code)


def make_module(name: str | None, package: str | None) -> types.ModuleType:
    module = _CarriedModule(name or "")
    vars(module).update(__package__=package, __builtins__=vars(builtins))
    return module


def same_module(module: types.ModuleType) -> types.ModuleType:
    return module


def fill_module(module: types.ModuleType, state: dict[str, Any]) -> None:
    fill_scope(vars(module), state)


def fill_scope(home: dict[str, Any], state: dict[str, Any]) -> None:
    for scope, values in state["__globals__"].items():
        vars(scope).update(values)
    for scope, names in state["left_out"].items():
        extras = own_builtins(vars(scope))
        extras.left_out.update(names)
        for name in names:
            extras.pop(name, None)
    if state["imports"]:
        own_builtins(home).imports.update(state["imports"])
