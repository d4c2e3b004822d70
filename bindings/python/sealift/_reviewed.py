"""What an untrusted message may use.

A message can put anything that it holds where a loading hook will call it. So even a function that
is only held must be harmless whatever its arguments.
"""

import dataclasses
import enum
import functools
import sys
from typing import Any

from ._code import generated
from ._code.origins import is_installed
from ._forms import Use

_GROUPS = [
    (Use.HELD, "builtins", "bool int float str list tuple dict set frozenset"),
    (Use.HELD, "builtins", "Ellipsis NotImplemented"),
    (Use.CALLED, "builtins", "bytes complex range slice"),
    (Use.CALLED, "datetime", "date datetime time timedelta timezone"),
    (Use.CALLED, "decimal", "Decimal"),
    (Use.CALLED, "fractions", "Fraction"),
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
_HOOKS = ("__setstate__", "__new__", "__del__", "__getattribute__", "_missing_")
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
    is_data = dataclasses.is_dataclass(cls) or any(map(generated.is_named_tuple, cls.__mro__))
    return Use.HELD | Use.FILLED if is_data else 0


def loading_hook(cls: type) -> str | None:
    """A method that would run while an object is loaded or freed, and that nobody has reviewed."""
    hooks = _HOOKS + _CONTAINER_HOOKS if issubclass(cls, list | dict) else _HOOKS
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
