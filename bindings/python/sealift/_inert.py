"""Values whose methods a message cannot replace, so that using them runs nothing of its choice."""

import datetime
import enum
import sys
import types
from typing import Any

from ._errors import UntrustedError

_LEAVES = {
    *(types.NoneType, bool, int, float, complex, str, bytes, memoryview),
    *(datetime.timedelta, datetime.timezone),
}


def require(value: Any, *kinds: type) -> Any:
    """Of exactly one of the types."""
    if type(value) not in kinds:
        raise UntrustedError(
            f"expected {kinds[0].__name__}, but the message has {type(value).__qualname__}"
        )
    return value


def _is_leaf(value: Any) -> bool:
    kind = type(value)
    if kind in _LEAVES or issubclass(kind, enum.Enum | enum.EnumMeta):
        return True
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and kind in (torch.Tensor, torch.nn.Parameter):
        return not vars(value)
    if numpy and issubclass(kind, numpy.dtype | numpy.generic | numpy.ndarray):
        return issubclass(kind, numpy.dtype) or not value.dtype.hasobject
    return torch is not None and kind in (torch.dtype, torch.device, torch.Size, torch.qscheme)


def _culprit(value: Any) -> type | None:
    pending, seen = [value], set()
    while pending:
        value = pending.pop()
        if type(value) not in (tuple, list, dict, set, frozenset):
            if not _is_leaf(value):
                return type(value)
        elif id(value) not in seen:
            seen.add(id(value))
            pending += [*value, *value.values()] if type(value) is dict else value
    return None


def is_inert(value: Any) -> bool:
    return _culprit(value) is None


def require_inert(value: Any) -> Any:
    if kind := _culprit(value):
        raise UntrustedError(
            f"a {kind.__qualname__} stands where only plain data may without trusted=True"
        )
    return value
