"""Objects that say what their state is, such as data loaders and gradient scalers."""

import copyreg
import sys
import types
from collections.abc import Mapping
from typing import Any

from .. import _registry
from .._errors import UnsupportedError

_SCALARS = frozenset({int, float, str, bool, type(None)})
_PICKLING = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__slots__")


def _is_saved_whole(value: Any) -> bool:
    """`restore` checks these by their parts' names, which their state dicts would lose."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.optim.lr_scheduler.LRScheduler):
        return bool(type(value).state_dict.__module__.startswith("torch."))
    return torch is not None and isinstance(value, torch.nn.Module | torch.optim.Optimizer)


def _state_of(value: Any) -> Any:
    state = value.state_dict()
    if isinstance(state, Mapping):
        return dict(state)
    if type(state) not in (list, tuple, *_SCALARS):
        raise UnsupportedError(
            f"{type(value).__qualname__}.state_dict() gave a {type(state).__qualname__}, but must "
            "give a dict, a list or a plain value"
        )
    return state


def _is_holder(value: Any) -> bool:
    """Whether an object is just its attributes."""
    kind: Any = type(value)
    if kind in _registry.by_type or kind in copyreg.dispatch_table:
        return False
    is_plain = kind.__new__ is object.__new__ and not any(
        name in vars(base) for base in kind.__mro__[:-1] for name in _PICKLING
    )
    return kind is types.SimpleNamespace or (is_plain and hasattr(value, "__dict__"))


def with_state_dicts(value: Any, done: dict[int, Any] | None = None) -> Any:
    """`value`, with each such object in it replaced by its state_dict(), and whatever holds one by
    a plain dict or list.

    A loader holds its data set and its workers, neither of which belongs in a checkpoint.
    """
    done = {} if done is None else done
    if id(value) not in done:
        done[id(value)] = value, value  # For a cycle.
        done[id(value)] = value, _replaced(value, done)
    return done[id(value)][1]


def _replaced(value: Any, done: dict[int, Any]) -> Any:
    kind = type(value)
    if hasattr(kind, "state_dict") and hasattr(kind, "load_state_dict"):
        return value if _is_saved_whole(value) else _state_of(value)
    is_sequence = isinstance(value, list | tuple)
    if not (is_sequence or isinstance(value, Mapping) or _is_holder(value)):
        return value
    parts = value if is_sequence or isinstance(value, Mapping) else vars(value)
    if _SCALARS.issuperset(map(type, parts if is_sequence else parts.values())):
        return value
    old = dict(enumerate(parts) if is_sequence else parts)
    new = {key: with_state_dicts(one, done) for key, one in old.items()}
    if all(new[key] is one for key, one in old.items()):
        return value
    return list(new.values()) if is_sequence else new
