"""Answers the walker's questions about each type that it meets."""

import copyreg
import pickle
import sys
import types
from functools import cached_property
from typing import Any

from . import _nested, _registry, _standard
from ._code.carrier import Carrier
from ._code.origins import by_name, imported, look_up
from ._errors import Error, printable
from ._forms import Ask, Form, Plan, Reduced, Way

_MEMBER_TABLES = ("_modules", "_parameters", "_buffers")


class Reducer:
    """For one message. After a failure, `path` has the walker's steps to the culprit."""

    def __init__(self, capture_globals: bool) -> None:
        self.capture_globals = capture_globals
        self.path: list[tuple[bool, Any]] = []

    @cached_property
    def _carrier(self) -> Carrier:
        return Carrier(self.capture_globals)

    @property
    def assigns_globals(self) -> bool:
        """Whether any code that was carried does."""
        return "_carrier" in vars(self) and self._carrier.assigns_globals

    def _fresh(self) -> "Reducer":
        return Reducer(self.capture_globals)

    def plan(self, kind: type) -> Plan:
        name = f"{kind.__module__}.{kind.__qualname__}"
        if kind in _registry.by_type:
            return Plan(Way.ASK, name, _registry.by_type[kind].form)
        if issubclass(kind, type):
            return Plan(Way.ASK, name, self._class)
        if kind is types.FunctionType:
            return Plan(Way.ASK, name, self._function)
        if kind in _standard.ASKS:
            return Plan(Way.ASK, name, _standard.ASKS[kind])
        packages = {str(cls.__module__).partition(".")[0] for cls in kind.__mro__}
        if "torch" in packages:
            from ._torch.plans import plan_for

            if plan := plan_for(kind, name, self._ask_for):
                return plan
        ask = None
        if "numpy" in packages:
            from ._numpy import ask_for

            ask = ask_for(kind)
        ask = ask or self._ask_for(kind)
        return Plan(Way.ASK if ask else Way.REDUCE, name, ask)

    def _ask_for(self, kind: type) -> Ask | None:
        if issubclass(kind, types.ModuleType):
            return self._carrier.module_form
        if ask := _standard.ask_for(kind):
            return ask
        reducer: Any = copyreg.dispatch_table.get(kind)
        if reducer is None:
            return _nested.ask_for(kind, self._fresh)

        def ask_copyreg(value: Any) -> Form:
            result = reducer(value)
            return self.global_named(value, result) if isinstance(result, str) else Reduced(result)

        return ask_copyreg

    def _class(self, cls: type) -> Form:
        if found := by_name(cls):
            return found
        if not cls.__flags__ & 1 << 9:  # Not a heap type, so it is written in C.
            raise Error(f"the class {cls.__module__}.{cls.__qualname__} cannot be imported")
        return self._carrier.class_form(cls)

    def _function(self, function: types.FunctionType) -> Form:
        if found := by_name(function):
            return found
        if function.__name__ == "_weight_norm_compat_hook" and "torch" in sys.modules:
            from ._torch.modules import weight_norm_hook_form

            if form := weight_norm_hook_form(function):
                return form
        return self._carrier.function_form(function)

    def global_named(self, value: Any, name: str) -> Form:
        """For an object whose __reduce__ returned its name."""
        module = pickle.whichmodule(value, name)  # type: ignore[attr-defined]
        if look_up(sys.modules.get(module), name) is not value:
            raise Error(f"it claims to be {module}.{name}, which is another object")
        return imported(module, name)

    def location(self) -> str:
        """The path as it would be typed, such as model.encoder.layers[3].lock."""
        text = ""
        is_member = False
        for is_attribute, key in self.path:
            if is_attribute and key in _MEMBER_TABLES:
                is_member = True
                continue
            if (
                isinstance(key, str)
                and key.isidentifier()
                and (is_attribute or is_member or not text)
            ):
                text += f".{key}" if text else key
            else:
                text += f"[{key}]" if is_member and str(key).isdigit() else f"[{key!r:.80}]"
            is_member = False
        return printable(text if len(text) < 400 else f"{text[:200]} ... {text[-200:]}")
