"""Gives modules and optimizers their state. A guarded load keeps torch's own __setstate__ methods
from the message's objects, and does what matters of their work here."""

import functools
import weakref
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from .._errors import UntrustedError
from .._inert import is_inert, require
from . import versions

if TYPE_CHECKING:
    from .._assembler import Assembler, Setter

_MOST_HOOKS = 1 << 48


def require_new(made: Any, base: type) -> None:
    """For a builder that the message could also call on something that it has built already."""
    if not issubclass(type(made), base) or vars(made):
        raise UntrustedError(f"the state is for a new {base.__name__}")


def inert_part(state: dict[Any, Any]) -> dict[str, Any]:
    return {name: value for name, value in state.items() if type(name) is str and is_inert(value)}


def _set_guarded(is_other_version: bool, module: Any, state: Any) -> None:
    own = vars(module)
    if is_other_version and not issubclass(type(module), nn.RNNBase):
        # For the attributes that it adds to an older layer.
        tables: dict[str, Any] = {"_parameters": {}, "_buffers": {}, "_modules": {}}
        type(module).__setstate__(module, inert_part(require(state, dict)) | tables)
    own.update(require(state, dict))
    if issubclass(type(module), nn.RNNBase):
        weights = require(own["_flat_weights"], list)
        own["_flat_weight_refs"] = [None if one is None else weakref.ref(one) for one in weights]


def module_setter(kind: Any, assembler: "Assembler") -> "Setter | None":
    """None to update the module's __dict__."""
    writer = assembler.torch_version
    is_other_version = versions.is_other_version(writer)
    setter: Any = kind.__setstate__
    if setter is nn.Module.__setstate__ and not is_other_version:
        return None
    if not assembler.may_run_hooks_of(kind):
        setter = functools.partial(_set_guarded, is_other_version)
    return versions.checking(kind, setter, writer) if is_other_version else setter


def _reserve(number: Any) -> None:
    """Or the next hook to be registered could take the number of a loaded one."""
    if type(number) is int and number < _MOST_HOOKS:
        RemovableHandle.next_id = max(RemovableHandle.next_id, number + 1)


def reserve_hook_ids(owner: Any) -> None:
    for name, hooks in vars(owner).items():
        if type(name) is str and name.endswith("_hooks") and issubclass(type(hooks), dict):
            for number in dict.keys(hooks):
                _reserve(number)


def set_handle(handle: RemovableHandle, state: Any) -> None:
    if not 0 <= require(require(state, tuple)[1], int) < _MOST_HOOKS:
        raise UntrustedError("a hook's number is out of range")
    RemovableHandle.__setstate__(handle, (*state[:2], require(state[2], tuple)))


def set_wrapped_hook(hook: Any, state: Any) -> None:
    require(require(state, dict)["with_module"], bool)
    torch.nn.modules.module._WrappedHook.__setstate__(hook, state)
