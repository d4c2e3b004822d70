"""Pairs each live object in a target with its part of the message."""

import copy
import enum
import functools
import operator
import random
import sys
import types
from collections.abc import Callable, Collection, Iterable, Mapping, MutableMapping
from typing import Any

import torch

from .._errors import Error
from .._forms import Kind
from .._parts import NONE, Part, join
from .._torch.tensors import PARAMETER
from .modules import ModulePlan
from .optimizers import plan_optimizer
from .plan import RestorePlan
from .refill import refill
from .tensors import plan_tensors, values

_LIVE = (torch.Tensor, torch.nn.Module, torch.optim.Optimizer, torch.Generator, random.Random)
_CODE = (
    type,
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodType,
    types.ModuleType,
    functools.partial,
)
_HELPERS = (torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler, torch.Generator)
_SEQUENCES = (Kind.LIST, Kind.TUPLE)
_TABLES = (Kind.DICT, Kind.RECORD)

Setter = Callable[[Any, Any], None]


def _attributes(value: Any) -> dict[str, Any]:
    slots = [
        name
        for cls in type(value).__mro__
        for name, slot in vars(cls).items()
        if type(slot) is types.MemberDescriptorType and not name.startswith("__")
    ]
    return {name: getattr(value, name) for name in slots if hasattr(value, name)} | dict(
        getattr(value, "__dict__", {})
    )


def _is_numpy_generator(value: Any) -> bool:
    module = sys.modules.get("numpy.random")
    return module is not None and isinstance(value, module.Generator | module.RandomState)


def _set_numpy_state(generator: Any, state: Any) -> None:
    if hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


def _is_live(value: Any, seen: set[int]) -> bool:
    """Whether a value must be restored in place, because the program has other handles to it."""
    if isinstance(value, _LIVE + _CODE) or _is_numpy_generator(value):
        return True
    if id(value) in seen or isinstance(value, str | bytes | int | float | enum.Enum):
        return False
    seen.add(id(value))
    if hasattr(type(value), "load_state_dict") or callable(value):
        return True
    held: Iterable[Any] = _attributes(value).values()
    if isinstance(value, Mapping | list | tuple):
        held = value.values() if isinstance(value, Mapping) else value
    return any(_is_live(one, seen) for one in held)


def _is_its_attributes(value: Any) -> bool:
    """Whether an object is mutable, and is saved as its attributes."""
    kind: Any = type(value)
    is_plain = (
        kind.__hash__ in (None, object.__hash__)
        and (kind.__reduce_ex__, kind.__reduce__) == (object.__reduce_ex__, object.__reduce__)
        and not isinstance(value, Collection)
    )
    return is_plain or kind is types.SimpleNamespace


class Walk:
    def __init__(self, plan: RestorePlan) -> None:
        self._plan, self._parts = plan, plan.parts
        self._seen: dict[int, Any] = {}
        self._filled: dict[int, Any] = {}
        self._twins: dict[int, Part] = {}
        self._tensors: list[tuple[torch.Tensor, Part, str]] = []
        self._optimizers: list[tuple[Any, Part, str]] = []

    def run(self, target: Any, part: Part) -> None:
        if isinstance(target, (*_CODE, str, bytes, int, float, types.NoneType)):
            raise Error(f"the target must be a model or a container, but is {target!r:.80}")
        self._in_place(target, part, "")
        plan_tensors(self._plan, self._tensors)
        # Last, since they find their parameters through the modules.
        for optimizer, found, name in self._optimizers:
            plan_optimizer(self._plan, optimizer, found, name)

    def _in_place(self, live: Any, part: Part, name: str) -> None:
        if isinstance(live, torch.Tensor):
            return self._tensors.append((live, part, name))
        if id(live) in self._seen or isinstance(live, _CODE):
            return
        self._seen[id(live)] = live
        if isinstance(live, torch.nn.Module):
            if self._parts.kind(part) not in (Kind.MODULE, *_TABLES):
                return self._plan.mismatch(name, "is a module, but the message has something else")
            self._module(live, part, name)
        elif isinstance(live, torch.optim.Optimizer):
            self._optimizers.append((live, part, name))
        elif isinstance(live, torch.Generator):
            self._generator(live, part, name)
        elif self._is_state_dict_of(live, part):
            self._stateful(live, part, name)
        elif isinstance(live, Mapping | list | tuple):
            self._container(live, part, name)
        else:
            self._object(live, part, name)

    def _module(self, live: torch.nn.Module, part: Part, name: str) -> None:
        plan = ModulePlan(self._plan, live, part, name)
        plan.check()
        for path, module in live.named_modules():
            for key, held in vars(module).items():
                if isinstance(held, _HELPERS) and (saved := plan.saved_attributes(path).get(key)):
                    self._in_place(held, saved, join(name, join(path, key)))

    def _generator(self, live: torch.Generator, part: Part, name: str) -> None:
        saved = self._parts.children(part).get("state", part)
        (state,) = values(self._plan, [saved])
        try:
            torch.Generator(live.device).set_state(state)
        except (RuntimeError, TypeError) as error:
            return self._plan.mismatch(
                name, f"is a generator that refuses the saved state: {error}"
            )
        self._plan.changes.append(lambda: live.set_state(state))

    def _container(self, live: Any, part: Part, name: str) -> None:
        plan, is_mapping = self._plan, isinstance(live, Mapping)
        kind = self._parts.kind(part)
        if (
            isinstance(live, list)
            and (not _is_live(live, set()) or self._is_history(live, part))
            and kind in (*_SEQUENCES, Kind.PACKED)
        ):
            saved = self._parts.build(part)
            return plan.changes.append(lambda: operator.setitem(live, slice(None), saved))
        if is_mapping and kind == Kind.MODULE:  # Such as a state_dict().
            children = self._parts.state(part).entries
        elif kind in (_TABLES if is_mapping else _SEQUENCES):
            children = self._keyed(part)
        else:
            return plan.mismatch(
                name, f"is a {type(live).__name__}, but the message has something else"
            )
        is_mutable = isinstance(live, MutableMapping | list)
        members = dict(live) if is_mapping else dict(enumerate(live))

        def put(key: Any, saved: Any) -> None:
            live[key] = refill(members.get(key), saved, self._filled)

        self._members(
            members, children, name, put if is_mutable else None, can_grow=is_mapping and is_mutable
        )

    def _is_history(self, live: list[Any], part: Part) -> bool:
        """A list of plain tensors that has grown or shrunk is replaced."""
        is_plain = all(type(one) is torch.Tensor for one in live)
        return is_plain and len(live) != len(self._parts.children(part))

    def _keyed(self, part: Part) -> dict[Any, Part]:
        children = self._parts.children(part).items()
        return {self._parts.build(key) if type(key) is tuple else key: one for key, one in children}

    def _members(
        self,
        members: dict[Any, Any],
        saved: dict[Any, Part],
        name: str,
        setter: Setter | None,
        can_grow: bool,
    ) -> None:
        plan = self._plan
        plan.report.missing += [join(name, key) for key in members if key not in saved]
        for key, part in saved.items():
            if key in members and (
                _is_live(members[key], set()) or self._is_twin(members[key], part)
            ):
                self._in_place(members[key], part, join(name, key))
            elif key not in members and (not can_grow or self._parts.has_tensors(part)):
                plan.report.unexpected.append(join(name, key))
            elif setter:
                plan.changes.append(functools.partial(setter, key, self._parts.build(part)))
            elif self._parts.build(part) != members[key]:
                plan.mismatch(join(name, key), "cannot be replaced; put it in a dict or a list")

    def _is_twin(self, live: Any, part: Part) -> bool:
        """An object of the target's class goes into the target's, and so needs no trust."""
        kind, name, _ = self._parts.message.kind(part)
        return (
            kind == Kind.OBJECT
            and name.rpartition(".")[2] == type(live).__name__
            and _is_its_attributes(live)
            and (self._parts.kind(part) in _TABLES or self._parts.pickled_state(part) == NONE)
            # One object of the target's cannot stand for two of the message's.
            and self._twins.setdefault(id(live), part) == part
        )

    def _is_state_dict_of(self, live: Any, part: Part) -> bool:
        kind = self._parts.message.kind(part)[0]
        if not hasattr(type(live), "load_state_dict"):
            return False
        if kind == Kind.DICT:
            return True
        # Few state dicts are lists or plain values, so the target's own must be one too.
        is_plain = kind in (*_SEQUENCES, Kind.SCALAR) and hasattr(live, "state_dict")
        return is_plain and not isinstance(live.state_dict(), Mapping)

    def _stateful(self, live: Any, part: Part, name: str) -> None:
        state = self._parts.build(part)
        if isinstance(live, torch.optim.lr_scheduler.LRScheduler):
            keys = [key for key in live.state_dict() if key[0] != "_" and key not in state]
            self._plan.report.missing += [join(name, key) for key in keys]
        self._plan.changes.append(functools.partial(live.load_state_dict, state))

    def _object(self, live: Any, part: Part, name: str) -> None:
        plan, parts = self._plan, self._parts
        is_object = parts.message.kind(part)[0] == Kind.OBJECT
        if _is_numpy_generator(live):
            self._set(live, _set_numpy_state, parts.build(parts.content(part)))
        elif isinstance(live, random.Random):
            self._set(
                live,
                random.Random.setstate,
                parts.build(parts.pickled_state(part) if is_object else part),
            )
        elif is_object and hasattr(live, "__setstate__") and not self._holds_models(part):
            state = parts.build(parts.pickled_state(part))
            plan.changes.append(functools.partial(live.__setstate__, state))
        elif is_object and parts.pickled_state(part) == NONE and _is_its_attributes(live):
            plan.report.missing += [join(name, key) for key in _attributes(live)]
        elif parts.kind(part) in _TABLES:
            members, saved = _attributes(live), parts.children(part)
            if isinstance(live, torch.optim.lr_scheduler.LRScheduler):
                ours, theirs = type(live).__name__, parts.message.kind(part)[1].rpartition(".")[2]
                if ours != theirs:
                    return plan.mismatch(name, f"is a {ours}, but the message has a {theirs}")
                del members["optimizer"]
                saved.pop("optimizer", NONE)
            self._members(members, saved, name, functools.partial(object.__setattr__, live), True)
        else:
            plan.mismatch(name, f"is a {type(live).__name__}, but the message has something else")

    def _set(self, live: Any, setter: Setter, state: Any) -> None:
        setter(copy.deepcopy(live), state)  # Raises if the state does not fit.
        self._plan.changes.append(functools.partial(setter, live, state))

    def _holds_models(self, part: Part) -> bool:
        found = self._parts.message.tensors_and_modules(part)
        kinds = [self._parts.message.kind(one) for _, one in found]
        return any(kind == Kind.MODULE or flags & PARAMETER for kind, _, flags in kinds)
