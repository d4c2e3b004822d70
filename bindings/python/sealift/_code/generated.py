"""Dataclasses, named tuples and enums. Their generated parts have no source and differ between
versions of Python, so the receiver generates them again."""

import collections
import dataclasses
import enum
import inspect
import types
import typing
from collections.abc import Callable
from typing import Any

_FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")
_CLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_DATACLASS_TABLES = {"__dataclass_fields__", "__dataclass_params__", "__match_args__"}
_TUPLE_TABLES = {"_fields", "_field_defaults", "__match_args__", "__slots__", "__orig_bases__"}
_MEMBER_FIELDS = {"_value_", "_name_", "__objclass__", "_sort_order_", "_inverted_"}
_MARKERS = {"_FIELD_CLASSVAR": typing.ClassVar, "_FIELD_INITVAR": dataclasses.InitVar}


def is_missing(value: Any) -> bool:
    """By type, since a trip through cloudpickle gives a live class a copy of the sentinel."""
    return type(value) is type(dataclasses.MISSING)


def is_named_tuple(cls: type) -> bool:
    return tuple in cls.__bases__ and "_fields" in vars(cls) and "_asdict" in vars(cls)


def _home_of(value: Any) -> str:
    """The module whose globals a method uses."""
    function = getattr(value, "__func__", value)
    is_function = isinstance(function, types.FunctionType)
    return function.__globals__.get("__name__", "") if is_function else ""


def _is_from_dataclass(cls: type, name: str, value: Any) -> bool:
    if name == "__doc__":  # The signature, with its defaults.
        return str(value).startswith(f"{cls.__name__}(")
    if not isinstance(value, types.FunctionType):
        return name in _DATACLASS_TABLES
    code = inspect.unwrap(value).__code__
    if hasattr(code, "co_qualname"):
        return name == "__replace__" or code.co_qualname.startswith("__create_fn__")
    is_nested = bool(code.co_flags & inspect.CO_NESTED)
    return (code.co_filename, code.co_firstlineno, is_nested) == ("<string>", 2, True)


def is_generated(cls: Any, name: str, value: Any) -> bool:
    """Whether the receiver makes this attribute of a class by itself."""
    if isinstance(cls, enum.EnumMeta):
        is_special = name.startswith("_") and name.endswith("_")
        is_own = _home_of(value) not in ("", "enum") and "new" not in name.split("_")
        return name in cls.__members__ or (is_special and not is_own and name != "__doc__")
    if is_named_tuple(cls):
        is_method = _home_of(value) == "collections" or name == "__new__"
        return is_method or name in _TUPLE_TABLES or name in cls._fields
    return "__dataclass_fields__" in vars(cls) and _is_from_dataclass(cls, name, value)


def shape(cls: Any) -> tuple[str, Any]:
    """What make() needs besides the name and bases."""
    if isinstance(cls, enum.EnumMeta):
        members: Any = cls.__members__
        return "enum", {name: member._value_ for name, member in members.items()}
    if is_named_tuple(cls):
        return "namedtuple", cls._fields
    own = vars(cls).get("__slots__")
    return "class", own if own is None or isinstance(own, str) else tuple(own)


def make(metaclass: type, name: str, bases: tuple[Any, ...], module: str, form: Any) -> type:
    kind, details = form
    if kind == "namedtuple":
        return collections.namedtuple(name, details, rename=True, module=module)

    def add_body(body: dict[str, Any]) -> None:
        body["__module__"] = module
        if kind == "enum":
            for member, value in details.items():
                body[member] = value
        elif details is not None:
            body["__slots__"] = details

    return types.new_class(name, bases, {"metaclass": metaclass}, add_body)


def details(cls: Any, screened: Callable[[str, Any], Any]) -> Any:
    """What finish() needs. It may refer to the class. Defaults go through `screened`."""
    if isinstance(cls, enum.EnumMeta):
        members: Any = cls.__members__
        return {
            name: {key: value for key, value in vars(member).items() if key not in _MEMBER_FIELDS}
            for name, member in members.items()
        }
    if is_named_tuple(cls):
        return {name: screened(name, value) for name, value in cls._field_defaults.items()}
    if "__dataclass_fields__" not in vars(cls):
        return None
    # Inherited fields too: in a cycle, the base class may not be finished first.
    fields = {}
    for name, field in cls.__dataclass_fields__.items():
        options = {option: getattr(field, option) for option in _FIELD_OPTIONS}
        given = {key: value for key, value in options.items() if not is_missing(value)}
        if "default" in given:
            given["default"] = screened(name, given["default"])
        fields[name] = field._field_type.name, given | {"metadata": dict(field.metadata)}
    return fields, {option: getattr(cls.__dataclass_params__, option) for option in _CLASS_OPTIONS}


def finish(cls: Any, saved: Any) -> None:
    if isinstance(cls, enum.EnumMeta):
        members: Any = cls.__members__
        for name, attributes in saved.items():
            vars(members[name]).update(attributes)
    elif is_named_tuple(cls):
        cls._field_defaults = saved
        cls.__new__.__defaults__ = tuple(saved.values())
    elif saved is not None and "__dataclass_fields__" not in vars(cls):
        _make_dataclass(cls, *saved)


def _make_dataclass(cls: Any, fields: dict[str, Any], options: dict[str, bool]) -> None:
    annotations = inspect.get_annotations(cls)
    before = dict(vars(cls))
    cls.__annotations__ = {name: _MARKERS.get(role, Any) for name, (role, _) in fields.items()}
    for name, (_, field_options) in fields.items():
        setattr(cls, name, dataclasses.field(**field_options))
    dataclasses.dataclass(cls, **options)
    cls.__annotations__ = annotations
    for name, field in cls.__dataclass_fields__.items():
        owners = (inspect.get_annotations(base) for base in cls.__mro__)
        field.type = next((own[name] for own in owners if name in own), Any)
        if name in before:
            setattr(cls, name, before[name])
        elif name in vars(cls):
            delattr(cls, name)
