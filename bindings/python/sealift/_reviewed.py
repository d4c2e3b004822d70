"""What an untrusted message may use. A guarded load never calls what is only held."""

import collections
import dataclasses
import enum
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from ._code import generated
from ._code.origins import is_installed
from ._forms import Use
from ._inert import require, require_inert

_GROUPS = [
    (Use.HELD, "builtins", "bool int float str list tuple dict set frozenset"),
    (Use.HELD, "builtins", "Ellipsis NotImplemented"),
    (Use.CALLED, "builtins", "complex range slice"),
    (Use.CALLED, "datetime", "date datetime time timedelta timezone"),
    (Use.CALLED, "decimal", "Decimal"),
    (Use.CALLED, "pathlib", "PosixPath PurePosixPath PureWindowsPath"),
    (Use.CALLED, "re", "_compile"),
    (Use.CALLED, "types", "MethodType"),
    (Use.ANY, "argparse", "Namespace"),
    (Use.ANY, "collections", "Counter OrderedDict defaultdict deque"),
    (Use.ANY, "functools", "partial"),
    (Use.ANY, "random", "Random"),
    (Use.ANY, "types", "SimpleNamespace"),
    (Use.FILLED, "uuid", "UUID"),
    (Use.HELD, "numpy", "bool bool_ uint8 int8 int16 int32 int64 float16 float32 float64"),
]
_NAMED = {(module, name): uses for uses, module, names in _GROUPS for name in names.split()}
_HOOKS = ("__setstate__", "__new__", "__del__", "__getattribute__", "_missing_", "__hash__")
_CONTAINER_HOOKS = ("__setitem__", "append", "extend")


@functools.lru_cache(maxsize=4096)
def safe_uses(module: str, name: str) -> int:
    """Of something by name. It may be imported if there are any."""
    if module.partition(".")[0] != "torch":
        return _NAMED.get((module, name), 0)
    try:
        from ._torch import reviewed
    except ImportError:
        return 0
    return reviewed.safe_uses(module, name)


def arguments_in_use(function: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Those that a reviewed callable does more with than to keep them."""
    if function in (functools.partial, types.MethodType, slice):
        return ()
    return arguments[1:] if function is collections.defaultdict else arguments


def is_harmless_factory(found: Any) -> bool:
    """What a defaultdict commonly holds."""
    return found.__module__ in ("builtins", "numpy", "torch.amp.grad_scaler")


def state_setter(kind: Any) -> Callable[[Any, Any], None] | None:
    """For a guarded load, of what is not a module. None to update the object's __dict__."""
    name = f"{kind.__module__}.{kind.__qualname__}"
    setter: Any = getattr(kind, "__setstate__", None)
    if kind is functools.partial:
        return setter  # type: ignore[no-any-return]
    if name in ("random.Random", "uuid.UUID"):
        return lambda made, state: setter(made, require_inert(state))
    if getattr(setter, "__module__", None) == "dataclasses":
        return lambda made, state: setter(made, require(state, list))
    if name in ("torch.utils.hooks.RemovableHandle", "torch.nn.modules.module._WrappedHook"):
        from ._torch import filling

        return filling.set_handle if name.endswith("Handle") else filling.set_wrapped_hook
    return None


def _is_named_tuple(cls: type) -> bool:
    return any(map(generated.is_named_tuple, cls.__mro__))


def safe_uses_of_class(cls: Any) -> int:
    """Of a class that this process has defined."""
    if not isinstance(cls, type) or loading_hook(cls):
        return 0
    if issubclass(cls, enum.Enum):
        return Use.HELD  # Its members are shared, so their state is not the message's to set.
    torch = sys.modules.get("torch")
    if torch and issubclass(cls, torch.nn.Module):
        # TorchScript and torch.fx modules hold code, and have hooks that say so.
        return Use.HELD | Use.FILLED
    is_data = dataclasses.is_dataclass(cls) or _is_named_tuple(cls)
    return Use.HELD | Use.FILLED if is_data else 0


def loading_hook(cls: type) -> str | None:
    """A method that would run while an object is loaded or freed, and that nobody has reviewed."""
    hooks: tuple[str, ...] = _HOOKS + _CONTAINER_HOOKS if issubclass(cls, list | dict) else _HOOKS
    if issubclass(cls, enum.Enum):  # Its members exist already.
        hooks = ("_missing_",)
    elif cls.__hash__ is not None:  # It can be a key.
        hooks = (*hooks, "__eq__")
    is_constant = issubclass(cls, str | bytes | int | float | complex | frozenset | tuple)
    if is_constant and not (issubclass(cls, enum.Enum) or _is_named_tuple(cls)):
        return "__new__"  # Which converts its argument.
    for base in cls.__mro__:
        module = str(base.__module__)
        is_reviewed = module in ("builtins", "enum") or safe_uses(module, base.__qualname__)
        if is_reviewed and is_installed(module):
            continue
        for name in hooks:
            method = vars(base).get(name)
            if method is None or generated.is_generated(base, name, method):
                continue
            if getattr(method, "__module__", None) != "dataclasses":
                return f"{base.__qualname__}.{name}"
    return None
