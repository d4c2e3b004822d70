"""Decides what a message may use, and answers the builder's questions about each type."""

import collections
import functools
import importlib
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _builders, _core, _registry, _reviewed
from ._code import bytecode, classes
from ._code.carrier import About, Carrier
from ._errors import DamagedError, Error, UnsupportedError, UntrustedError, printable
from ._refusal import Refusal

if TYPE_CHECKING:
    import torch

Device: TypeAlias = "str | int | torch.device | Mapping[Any, Any] | None"
Answer = tuple[Any] | bool | None  # What to use; True to build it from the message; None to refuse.


class Policy:
    """For one message. Nothing is built or run until conclude() has found no problem."""

    def __init__(self, allow: Iterable[Any], trusted: bool, device: Device) -> None:
        self._device = device
        self.moves = device is not None
        if self.moves:
            self.placement.of_device("cpu")  # Refuses an absent device, whatever the message holds.
        self._trusted = trusted
        self._allowed: list[Any] = [allow] if isinstance(allow, type | str) else list(allow)
        for entry in self._allowed:
            if not (callable(entry) and hasattr(entry, "__qualname__")):
                raise Error(f"allow takes classes and functions, but got {entry!r}")
        self._carriers: dict[str, Carrier] = {}
        self._refusal: Refusal | None = None
        self.torch_version = ""
        self.is_from_python = True

    @functools.cached_property
    def placement(self) -> _core.Placement:
        from ._torch import devices

        return devices.placement(self._device)

    def _refused(self) -> Refusal:
        self._refusal = self._refusal or Refusal()
        return self._refusal

    def conclude(self) -> None:
        refusal, self._refusal = self._refusal, None
        if refusal:
            raise refusal

    def computed_call(self) -> None:
        if not self._trusted:
            self._refused().untrusted["a call of something that the message computes"] = None

    def _from_allowed(self, module: str | None, name: str) -> Any:
        """The caller's class or function of that name, or a method of such a class."""
        wanted = name.rpartition("<locals>.")[2]
        for entry in self._allowed:
            own = entry.__qualname__.rpartition("<locals>.")[2]
            if module in (None, entry.__module__) and own == wanted:
                return entry
            owner, _, method = wanted.rpartition(".")
            if module in (None, entry.__module__) and own == owner and method in vars(entry):
                found = vars(entry)[method]
                return None if isinstance(found, type) else getattr(found, "__func__", found)
        return None

    def imported(self, words: list[str], use: int, node: int) -> Answer:
        if len(words) < 3:
            raise DamagedError("an import is malformed")
        module, name, version = words[:3]
        if module == _builders.PACKAGE and name not in vars(sys.modules[module]) and name:
            return self._builder(name, version, use, node)
        if self._allowed and (found := self._from_allowed(module, name)):
            return (found,)
        is_reviewed = not use & ~_reviewed.safe_uses(module, name)
        if self._trusted or is_reviewed:
            try:
                found = sys.modules.get(module) or importlib.import_module(module)
                for part in name.split(".") if name else ():
                    found = getattr(found, part)
                return (found,)
            except Exception as error:
                if found := self._from_allowed(None, name):
                    return (found,)
                self._refused().unavailable[node] = module, name, version, error
                return None
        # Without attribute lookup on the module, which could import what the message names.
        found = sys.modules.get(module)
        for part in name.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        return self._if_safe(found, f"{module}.{name}".rstrip("."), name, use, node)

    def _builder(self, name: str, version: str, use: int, node: int) -> Answer:
        found = _builders.find(name)
        if found is None:
            error = UnsupportedError("upgrade sealift")
            self._refused().unavailable[node] = _builders.PACKAGE, name, version, error
        elif self._trusted or not use & ~found[1]:
            return (
                (functools.partial(found[0], self.placement),)
                if name == "make_device"
                else found[:1]
            )
        else:
            self._refused().untrusted[_builders.describe(name)] = node
        return None

    def _if_safe(self, local: Any, label: str, name: str, use: int, node: int) -> Answer:
        if not use & ~_reviewed.safe_uses_of_class(local):
            return (local,)
        if found := self._from_allowed(None, name):
            return (found,)
        hook = isinstance(local, type) and _reviewed.loading_hook(local)
        self._refused().untrusted[f"{label}, which runs {hook}" if hook else label] = node
        return None

    def carried(self, words: list[str], use: int, node: int) -> Answer:
        kind = words[0] if words else ""
        if kind in ("class", "function") and len(words) >= len(About._fields):
            return self._definition(About(*words[: len(About._fields)]), use, node)
        if not self._trusted:
            self._refused().untrusted[f"the carried {' '.join(words[:2])}"] = node
            return None
        if kind == "code" and len(words) >= len(bytecode.About._fields):
            about = bytecode.About(*words[: len(bytecode.About._fields)])
            if obstacle := bytecode.obstacle(about):
                self._refused().obstacles[obstacle] = node
                return None
        return True

    def _definition(self, about: About, use: int, node: int) -> Answer:
        if self._allowed and (found := self._from_allowed(about.module, about.name)):
            return (found,)
        ids = about.ids.split() or [""]
        local = classes.native(ids)
        if self._trusted:
            local = local or self._from_allowed(None, about.name)
            if local is None and not about.is_partial:
                local = classes.received(ids, about.version) or self._twin(about, ids)
            return True if local is None else (local,)
        local = local or classes.received(ids, about.version) or self._twin(about, ids)
        label = f"the {about.kind} {about.module}.{about.name}"
        if local is None and about.kind == "class":
            label += ", which this process has not defined with the same code"
        return self._if_safe(local, label, about.name, use, node)

    def _twin(self, about: About, ids: list[str]) -> Any:
        mode = about.has_all_globals
        carrier = self._carriers.get(mode) or self._carriers.setdefault(mode, Carrier(bool(mode)))
        # A trusted load must behave as the sender's object did, so its globals count too.
        twin = carrier.twin(about, with_same_data=self._trusted)
        if isinstance(twin, type):
            classes.stand_in(twin, ids)
        return twin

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

    def state_setter(self, kind: Any) -> Callable[[Any, Any], None] | None:
        """None to update the object's __dict__."""
        setter: Any = getattr(kind, "__setstate__", None)
        torch = sys.modules.get("torch")
        if torch is None or not issubclass(kind, torch.nn.Module):
            return setter  # type: ignore[no-any-return]
        if self.torch_version != str(torch.__version__):
            from ._torch import versions

            if versions.is_other_version(self.torch_version):
                return versions.checking_setter(kind, self.torch_version)
        return None if setter is torch.nn.Module.__setstate__ else setter

    def set_slots(self, made: Any, state: Any) -> None:
        attributes, slots = state if isinstance(state, tuple) and len(state) == 2 else (state, None)
        if attributes:
            made.__dict__.update(attributes)
        for name, value in (slots or {}).items():
            # Through the slot itself, so that none of the class's code runs.
            is_slot = type(getattr(type(made), name, None)).__name__ == "member_descriptor"
            if not is_slot:
                self._require_leave(made, f"has no slot {printable(str(name))}")
            (object.__setattr__ if is_slot else setattr)(made, name, value)

    def check_container(self, made: Any) -> None:
        if not isinstance(made, list | dict | collections.deque):
            self._require_leave(made, "is not a list or dict")

    def _require_leave(self, made: Any, problem: str) -> None:
        if not self._trusted and type(made) not in self._allowed:
            raise UntrustedError(f"{type(made).__qualname__} {problem}")

    def extend(self, made: Any, items: list[Any]) -> None:
        if hasattr(type(made), "extend"):
            type(made).extend(made, items)
        else:
            for item in items:
                made.append(item)

    def reserve_hook_ids(self, modules: list[Any]) -> None:
        """Or the next hook to be registered could take the number of a loaded one."""
        from torch.utils.hooks import RemovableHandle

        for module in modules:
            for name, hooks in vars(module).items():
                for number in hooks if name.endswith("_hooks") and isinstance(hooks, dict) else ():
                    if type(number) is int:
                        RemovableHandle.next_id = max(RemovableHandle.next_id, number + 1)
