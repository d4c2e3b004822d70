"""Decides which classes and functions a message may use."""

import enum
import functools
import importlib
import sys
from collections.abc import Iterable
from typing import Any

from . import _builders, _reviewed
from ._assembler import Assembler, Device
from ._code import bytecode, classes
from ._code.carrier import About, Carrier
from ._errors import DamagedError, Error, UnsupportedError
from ._forms import Use
from ._refusal import Refusal

Answer = tuple[Any] | bool | None  # What to use; True to build it from the message; None to refuse.


def _is_importable(module: str) -> bool:
    try:
        return module not in ("__main__", "__mp_main__") and bool(importlib.import_module(module))
    except ImportError:
        return False


class Policy:
    """For one message. Nothing is built or run until conclude() has found no problem.

    With `data_only`, an untrusted message may hold nothing that can be called. That is for values
    that go on to hooks and methods that know nothing of where they came from.
    """

    def __init__(
        self, allow: Iterable[Any], trusted: bool, device: Device, data_only: bool = False
    ) -> None:
        self._trusted = trusted
        self._data_only = data_only and not trusted
        self._allowed: list[Any] = [allow] if isinstance(allow, type | str) else list(allow)
        for entry in self._allowed:
            if not (callable(entry) and hasattr(entry, "__qualname__")):
                raise Error(f"allow takes classes and functions, but got {entry!r}")
        self._carriers: dict[str, Carrier] = {}
        self._refusal: Refusal | None = None
        self.assembler = Assembler(self._allowed, trusted, device)
        # Whether a trusted load imports the user's files, and uses their code where it is the same.
        self.prefers_own_files = False
        self.shares_globals = False  # Whether some code in the message assigns to a global.

    def _is_kept_out(self, found: Any, use: int) -> bool:
        if not self._data_only or isinstance(found, enum.EnumMeta):
            return False
        if use & Use.HELD and callable(found) and not _reviewed.is_harmless_factory(found):
            return True
        return isinstance(found, type) and any("__call__" in vars(base) for base in found.__mro__)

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
        if (
            module == _builders.PACKAGE
            and name
            and name.partition(".")[0] not in vars(sys.modules[module])
        ):
            return self._builder(name, version, use, node)
        if self._allowed and (found := self._from_allowed(module, name)):
            return (found,)
        is_reviewed = not use & ~_reviewed.safe_uses(module, name)
        if self._trusted or is_reviewed:
            try:
                found = sys.modules.get(module) or importlib.import_module(module)
                for part in name.split(".") if name else ():
                    found = getattr(found, part)
                if not self._is_kept_out(found, use):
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
        builder = _builders.BUILDERS.get(name)
        if builder is None:
            error = UnsupportedError("upgrade sealift")
            self._refused().unavailable[node] = _builders.PACKAGE, name, version, error
            return None
        is_safe = not use & ~builder.safe_uses and not (self._data_only and builder.makes_code)
        if not (self._trusted or is_safe):
            self._refused().untrusted[_builders.describe(name)] = node
            return None
        function = _builders.find(name)
        if builder.checks_arguments:
            self.assembler.self_checking.append(function)
        return (
            functools.partial(function, self.assembler) if builder.takes_assembler else function,
        )

    def _if_safe(self, local: Any, label: str, name: str, use: int, node: int) -> Answer:
        if not use & ~_reviewed.safe_uses_of_class(local) and not self._is_kept_out(local, use):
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
            local = local or self._from_allowed(None, about.name) or self._equivalent(about, ids)
            return True if local is None else (local,)
        local = local or classes.received(ids, about.version) or self._twin(about, ids, False)
        label = f"the {about.kind} {about.module}.{about.name}"
        if local is None and about.kind == "class":
            label += ", which this process has not defined with the same code"
        return self._if_safe(local, label, about.name, use, node)

    def _equivalent(self, about: About, ids: list[str]) -> Any:
        """What is here already and will behave as the sender's did, so its globals count too."""
        is_own = self.prefers_own_files and _is_importable(about.module)
        if is_own and (twin := self._twin(about, ids, False)):
            return twin
        # What the message's code can change must be in one scope, and so be built anew.
        is_assigned = self.shares_globals and about.has_all_globals
        if about.is_partial or about.has_mutable_globals or is_assigned:
            return None
        return classes.received(ids, about.version) or self._twin(about, ids, True)

    def _twin(self, about: About, ids: list[str], with_same_data: bool) -> Any:
        mode = about.has_all_globals
        carrier = self._carriers.get(mode) or self._carriers.setdefault(mode, Carrier(bool(mode)))
        twin = carrier.twin(about, with_same_data)
        if isinstance(twin, type):
            classes.stand_in(twin, ids)
        return twin
