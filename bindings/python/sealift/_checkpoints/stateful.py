"""Objects that say what their state is, such as data loaders and gradient scalers."""

import sys
from collections.abc import Mapping
from typing import Any

_SCALARS = frozenset({int, float, str, bool, type(None)})


def _is_saved_whole(value: Any) -> bool:
    """`restore` checks these by their parts' names, which their state dicts would lose."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(
        value, torch.nn.Module | torch.optim.Optimizer | torch.optim.lr_scheduler.LRScheduler
    )


def with_state_dicts(value: Any, ancestors: tuple[int, ...] = ()) -> Any:
    """`value`, with each such object in its containers replaced by its state_dict().

    A loader holds its data set and its workers, neither of which belongs in a checkpoint.
    """
    if not isinstance(value, Mapping | list | tuple):
        is_stateful = hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict")
        return dict(value.state_dict()) if is_stateful and not _is_saved_whole(value) else value
    held = value.values() if isinstance(value, Mapping) else value
    if id(value) in ancestors or _SCALARS.issuperset(map(type, held)):
        return value
    old = dict(value) if isinstance(value, Mapping) else dict(enumerate(value))
    new = {key: with_state_dicts(one, (*ancestors, id(value))) for key, one in old.items()}
    if all(new[key] is one for key, one in old.items()):
        return value
    return new if isinstance(value, Mapping) else list(new.values())
