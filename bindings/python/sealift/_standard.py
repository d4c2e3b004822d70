"""Reductions for standard types that pickle lacks, or that it would do through unsafe calls."""

import enum
import fractions
import functools
import io
import pathlib
import sys
import types
import typing
from typing import Any

import cloudpickle

from ._code.bytecode import facts
from ._code.left_out import CachedFunction
from ._code.origins import by_name, imported
from ._code.scopes import Scope
from ._errors import Error
from ._forms import Ask, Form, Record, Reduced, Replaced, reduced, with_setter
from ._inert import require

_VARIABLE_OPTIONS = ("bound", "covariant", "contravariant")


def fill_cell(cell: types.CellType, state: tuple[Any]) -> None:
    (cell.cell_contents,) = state


def _cell(cell: types.CellType) -> Form:
    """Made empty and then filled, since a closure may hold itself."""
    try:
        return Reduced(with_setter(types.CellType, (), (cell.cell_contents,), fill_cell))
    except ValueError:
        return Reduced((types.CellType, ()))


def make_cached_function(function: Any, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _cached_function(cached: Any) -> Form:
    arguments = (cached.__wrapped__, cached.cache_parameters())
    return by_name(cached) or Reduced((make_cached_function, arguments))


def _cached_property(found: Any) -> Form:
    return Reduced((functools.cached_property, (found.func,), {"attrname": found.attrname}))


def make_enum_member(cls: Any, name: str | None, value: Any) -> Any:
    if not isinstance(cls, enum.EnumMeta):
        raise TypeError("a member needs an enum")
    members: Any = cls.__members__
    if name in members:
        return members[name]
    if issubclass(cls, enum.Flag) or name is None:
        return cls(value)
    raise Error(f"{cls.__qualname__} has no member {name!r}")


def _enum_member(member: Any) -> Form:
    is_listed = member._name_ in type(member).__members__
    # A listed member's value belongs to its class, and may be anything.
    value = member._value_ if not is_listed or type(member._value_) in (int, str) else None
    name = member._name_ if is_listed else None
    return Reduced((make_enum_member, (type(member), name, value)), value)


def _type_variable(variable: Any) -> Form:
    kind: Any = type(variable)
    options = {name: getattr(variable, f"__{name}__") for name in _VARIABLE_OPTIONS}
    arguments = (variable.__name__, *getattr(variable, "__constraints__", ()))
    return by_name(variable) or Reduced((functools.partial(kind, **options), arguments))


def _new_type(alias: Any) -> Form:
    return by_name(alias) or Reduced((typing.NewType, (alias.__name__, alias.__supertype__)))


def _file(file: Any) -> Form:
    for name in ("stdout", "stderr"):
        if file is getattr(sys, name) or file is getattr(sys, f"__{name}__"):
            return imported("sys", name)
    raise Error(f"an open file cannot be saved: {getattr(file, 'name', file)!r}")


def _memoryview(view: memoryview) -> Form:
    """As bytes, like cloudpickle."""
    return Replaced(view.tobytes())


def make_fraction(numerator: int, denominator: int) -> fractions.Fraction:
    """Never from text, where a short one can stand for a huge number."""
    return fractions.Fraction(require(numerator, int), require(denominator, int))


def _type_alias(alias: Any) -> Form:
    """Only annotations use one, and there its name will do, on any version of Python."""
    return by_name(alias) or Replaced(alias.__name__)


def _from_cloudpickle(reducer: Any) -> Ask:
    return lambda value: Reduced(reducer(value))


ASKS: dict[Any, Ask] = {
    kind: _from_cloudpickle(reducer)
    for kind, reducer in cloudpickle.Pickler._dispatch_table.items()
    if kind not in (types.ModuleType, io.TextIOWrapper)
} | {
    types.CellType: _cell,
    types.CodeType: lambda code: facts(code).form,
    types.BuiltinFunctionType: lambda function: by_name(function) or reduced(function),
    CachedFunction: _cached_function,
    functools.cached_property: _cached_property,
    memoryview: _memoryview,
    typing.TypeVar: _type_variable,
    typing.ParamSpec: _type_variable,
    typing.NewType: _new_type,
    getattr(typing, "TypeAliasType", None): _type_alias,
    fractions.Fraction: lambda number: Reduced((make_fraction, number.as_integer_ratio())),
    Scope: Scope.form,
    Record: lambda record: record,
}
_FILES = (io.TextIOWrapper, io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom)


def ask_for(kind: type) -> Ask | None:
    if issubclass(kind, enum.Enum):
        return _enum_member
    if issubclass(kind, pathlib.PurePath) and kind.__module__.startswith("pathlib"):
        return lambda path: Reduced((kind, (str(path),)), str(path))
    return _file if issubclass(kind, _FILES) else None
