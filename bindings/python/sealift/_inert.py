"""Values whose methods a message cannot replace, so that using them runs nothing of its choice."""

import datetime
import enum
import math
import sys
import types
from typing import Any

from ._errors import UntrustedError

_MOST_LEVELS = 100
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


def _is_modest(shape: Any, size: int) -> bool:
    """Whether going through an array takes time in proportion to its `size` in bytes."""
    return bool(math.prod(max(length, 1) for length in shape) <= max(size, 1 << 12))


def _is_leaf(value: Any, may_expand: bool) -> bool:
    kind = type(value)
    if kind in _LEAVES or issubclass(kind, enum.Enum | enum.EnumMeta):
        return True
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and kind in (torch.Tensor, torch.nn.Parameter):
        if vars(value) or value.is_nested or value.layout != torch.strided:
            return False
        size = 0 if value.is_meta else value.untyped_storage().nbytes()
        return may_expand or _is_modest(value.shape, size)
    if numpy and issubclass(kind, numpy.generic | numpy.ndarray):
        return not value.dtype.hasobject and _is_modest(value.shape, value.nbytes)
    if numpy and issubclass(kind, numpy.dtype):
        return True
    return torch is not None and kind in (torch.dtype, torch.device, torch.Size, torch.qscheme)


def _culprit(value: Any, may_expand: bool) -> type | None:
    """Whoever uses a value walks it as a tree, so it must also be a small and shallow one."""
    pending, seen, steps_left = [(value, 0)], set(), 1 << 12
    while pending:
        value, depth = pending.pop()
        if type(value) not in (tuple, list, dict, set, frozenset):
            if not _is_leaf(value, may_expand):
                return type(value)
            continue
        steps_left += -len(value) if id(value) in seen else 16 * len(value)
        if steps_left < 0 or depth == _MOST_LEVELS:
            return type(value)
        seen.add(id(value))
        parts = [*value, *value.values()] if type(value) is dict else value
        pending += [(part, depth + 1) for part in parts]
    return None


def is_inert(value: Any) -> bool:
    return _culprit(value, False) is None


def require_inert(value: Any, may_expand: bool = False) -> Any:
    """`may_expand` is for tensors whose full size has been charged to the load."""
    if kind := _culprit(value, may_expand):
        raise UntrustedError(
            f"a {kind.__qualname__} stands where only plain data of a modest size may without "
            "trusted=True"
        )
    return value
