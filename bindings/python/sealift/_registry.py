"""Types that the user has given a name and a conversion."""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ._code.generated import is_missing
from ._errors import Error, MismatchError, printable
from ._forms import Boxed, Kind, Record
from ._inert import require

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Registration:
    cls: Any
    name: str
    to_state: Callable[[Any], Any] | None
    from_state: Callable[[Any], Any] | None

    def form(self, value: Any) -> Boxed:
        if self.to_state:
            return Boxed(self.name, self.to_state(value))
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if others := {k: v for k, v in getattr(value, "__dict__", {}).items() if k not in fields}:
            fields["__dict__"] = others
        return Boxed(self.name, Record(Kind.RECORD, self.name, fields))

    def build(self, state: Any) -> Any:
        return self.from_state(state) if self.from_state else self._build_dataclass(state)

    def _build_dataclass(self, saved: dict[str, Any]) -> Any:
        """Not through __init__, since the values have been through __post_init__ already."""
        fields = {field.name: field for field in dataclasses.fields(self.cls)}
        saved = dict(require(saved, dict))
        others = require(saved.pop("__dict__", {}), dict)
        problems = [f"it has no field {printable(name)}" for name in saved if name not in fields]
        made = object.__new__(self.cls)
        for name, field in fields.items():
            if name in saved:
                value = saved[name]
            elif not is_missing(field.default_factory):
                value = cast(Any, field.default_factory)()
            elif is_missing(value := field.default):
                problems.append(f"the message lacks {name}")
            if isinstance(field.type, enum.EnumMeta) and type(value) is int:  # As C++ writes it.
                value = field.type(value)
            object.__setattr__(made, name, value)
        if problems:
            raise MismatchError(f"{self.cls.__qualname__} does not fit: {'; '.join(problems)}")
        if others:
            vars(made).update(others)
        return made


by_type: dict[type, Registration] = {}
by_name: dict[str, Registration] = {}


def register(
    cls: type[T],
    name: str | None = None,
    *,
    to_state: Callable[[T], Any] | None = None,
    from_state: Callable[[Any], T] | None = None,
) -> type[T]:
    """Makes objects of exactly `cls` travel under `name`, without their code. Call it in both
    programs; they then load without `allow` or `trusted`.

    `to_state` returns any value that sealift can save, and `from_state` makes an object from that.
    A dataclass needs neither, and meets the C++ aggregate of that name. The name defaults to the
    class's. Returns `cls`, so it also serves as a decorator.
    """
    if not isinstance(cls, type):
        raise Error(f"register takes a class, but got {cls!r}")
    if (to_state is None) != (from_state is None):
        raise Error("register needs both to_state and from_state")
    if to_state is None and not dataclasses.is_dataclass(cls):
        raise Error(f"{cls.__qualname__} is not a dataclass, so it needs to_state and from_state")
    name = cls.__name__ if name is None else name
    holder = by_name[name].cls if name in by_name else cls
    # A notebook may define the same class again.
    if not name or (holder.__module__, holder.__qualname__) != (cls.__module__, cls.__qualname__):
        raise Error(f"the name {name!r} is empty, or registered for another type")
    by_type[cls] = by_name[name] = Registration(cls, name, to_state, from_state)
    return cls
