"""Answers the builder's questions while it puts objects together.

An untrusted message chooses the attributes of its objects, and so could put a callable under the
name of any method. So what a guarded load calls gets only inert arguments, or checks them itself.
"""

import collections
import functools
import sys
import types
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _core, _registry, _reviewed
from ._errors import UnsupportedError, UntrustedError, printable
from ._inert import require, require_inert

if TYPE_CHECKING:
    import torch

Device: TypeAlias = "str | int | torch.device | Mapping[Any, Any] | None"
Setter = Callable[[Any, Any], None]


class Assembler:
    """For one message."""

    def __init__(self, allowed: list[Any], trusted: bool, device: Device) -> None:
        self._allowed = allowed
        self.device = device
        self.is_guarded = not trusted
        self.self_checking: list[Any] = []  # The builders that check their own arguments.
        self.torch_version = ""
        self.is_from_python = True
        self.moves = device is not None
        if self.moves:
            self.placement.of_device("cpu")  # Refuses an absent device, whatever the message holds.

    @functools.cached_property
    def placement(self) -> _core.Placement:
        from ._torch import devices

        return devices.placement(self.device)

    def may_run_hooks_of(self, kind: Any) -> bool:
        return not self.is_guarded or kind in self._allowed

    def check_call(self, function: Any, arguments: tuple[Any, ...]) -> None:
        """Asked only by a guarded load."""
        function = function.func if type(function) is functools.partial else function
        if not (function in self.self_checking or function in self._allowed):
            require_inert(_reviewed.arguments_in_use(function, arguments))

    def converter(self, name: str) -> Callable[[dict[str, Any]], Any] | None:
        """For a record. Without one, the record becomes a dict."""
        if name == "torch.Generator":
            from ._torch.values import make_generator

            return functools.partial(make_generator, self.placement)
        return _registry.by_name[name].build if name in _registry.by_name else None

    def unbox(self, name: str, state: Any, is_record: bool) -> Any:
        registration = _registry.by_name.get(name)
        if registration is None and self.is_from_python:
            raise UnsupportedError(f"call sealift.register for the type '{printable(name)}'")
        if registration is None or (is_record and isinstance(state, registration.cls)):
            return state
        return registration.build(state)

    def state_setter(self, kind: Any) -> Setter | None:
        """None to update the object's __dict__ and slots."""
        torch = sys.modules.get("torch")
        if torch and issubclass(kind, torch.nn.Module):
            from ._torch.filling import module_setter

            return module_setter(kind, self)
        if self.may_run_hooks_of(kind):
            return getattr(kind, "__setstate__", None)
        return _reviewed.state_setter(kind)

    def set_slots(self, made: Any, state: Any) -> None:
        attributes, slots = state if type(state) is tuple and len(state) == 2 else (state, None)
        is_guarded = not self.may_run_hooks_of(type(made))
        for part in (attributes, slots) if is_guarded else ():
            require(part, dict, types.NoneType)
        if attributes:
            made.__dict__.update(attributes)
        for name, value in (slots or {}).items():
            # Through the slot itself, so that none of the class's code runs.
            is_slot = type(getattr(type(made), name, None)) is types.MemberDescriptorType
            if is_guarded and (not is_slot or name.startswith("__")):
                raise UntrustedError(f"{type(made).__qualname__} has no slot {printable(name)}")
            (object.__setattr__ if is_slot else setattr)(made, name, value)

    def _require_kind(self, made: Any, kinds: Any, name: str) -> None:
        if not issubclass(type(made), kinds) and not self.may_run_hooks_of(type(made)):
            raise UntrustedError(f"{type(made).__qualname__} is not a {name}")

    def check_takes_entries(self, made: Any) -> None:
        self._require_kind(made, dict, "dict")

    def extend(self, made: Any, items: list[Any]) -> None:
        self._require_kind(made, list | collections.deque, "list")
        require(items, list)
        if hasattr(type(made), "extend"):
            type(made).extend(made, items)
        else:
            for item in items:
                made.append(item)

    def reserve_hook_ids(self, modules: list[Any]) -> None:
        from ._torch.filling import reserve_hook_ids

        for module in modules:
            reserve_hook_ids(module)
