"""Optimizers, in the form that LibTorch reads too."""

import collections
import functools
import weakref
from typing import Any

import torch

from .._assembler import Assembler
from .._errors import UntrustedError
from .._forms import Form, Kind, Record, Reduced, with_setter
from .._inert import require
from .filling import inert_part, require_new, reserve_hook_ids
from .modules import new_object

Optimizer = torch.optim.Optimizer
_STANDARD = ("state", "param_groups")


def algorithm(optimizer: Optimizer) -> str:
    """The nearest of torch's own optimizers, or else the class's name."""
    for cls in type(optimizer).__mro__:
        if cls is not Optimizer and f"{cls.__module__}.".startswith("torch.optim."):
            return f"torch.optim.{cls.__name__}"
    return type(optimizer).__name__


def has_own_state_dict(optimizer: Optimizer) -> bool:
    hooks = getattr(optimizer, "_optimizer_state_dict_post_hooks", None)
    return type(optimizer).state_dict is not Optimizer.state_dict or bool(hooks)


def group_sizes(groups: list[dict[str, Any]]) -> list[int]:
    return [len(group["params"]) for group in groups]


def by_number(optimizer: Optimizer, saved_groups: list[dict[str, Any]]) -> dict[Any, Any]:
    """The parameters that the numbers in a state dict's groups stand for. Empty if they differ."""
    if group_sizes(optimizer.param_groups) != group_sizes(saved_groups):
        return {}
    return {
        number: parameter
        for group, saved in zip(optimizer.param_groups, saved_groups, strict=True)
        for number, parameter in zip(saved["params"], group["params"], strict=True)
    }


def _content(optimizer: Optimizer) -> Record:
    groups = [
        {
            "params": group["params"],
            "options": {name: value for name, value in group.items() if name != "params"},
        }
        for group in optimizer.param_groups
    ]
    fields = {
        "algorithm": algorithm(optimizer),
        "defaults": optimizer.defaults,
        "param_groups": groups,
        "state": dict(optimizer.state),
    }
    if has_own_state_dict(optimizer):
        saved = optimizer.state_dict()
        fields["extra"] = {k: v for k, v in saved.items() if k not in _STANDARD}
        # A wrapper's state is in the optimizer that it wraps.
        if "state" in saved and (live := by_number(optimizer, saved.get("param_groups", []))):
            fields["state"] = {live.get(key, key): one for key, one in saved["state"].items()}
    return Record(Kind.OPTIMIZER, str(fields["algorithm"]), fields)


def optimizer_form(optimizer: Any) -> Form:
    kind: Any = type(optimizer)
    content = _content(optimizer) if all(hasattr(optimizer, name) for name in _STANDARD) else None
    is_standard = (
        kind.__getstate__ is Optimizer.__getstate__ and kind.__reduce__ is object.__reduce__
    )
    if not is_standard:
        return Reduced(optimizer.__reduce_ex__(5), content)
    # Optimizer.__getstate__ drops hooks and a subclass's attributes, without which LBFGS fails.
    state = dict(vars(optimizer))
    is_scheduled = hasattr(state.get("step"), "_wrapped_by_lr_sched")
    if is_scheduled:
        del state["step"]
    return Reduced(with_setter(new_object, (kind,), (state, is_scheduled), fill_optimizer), content)


def fill_optimizer(
    assembler: Assembler, optimizer: Any, saved: tuple[dict[str, Any], bool]
) -> None:
    require_new(optimizer, Optimizer)
    state, is_scheduled = require(saved, tuple)
    if assembler.may_run_hooks_of(type(optimizer)):
        optimizer.__setstate__(state)
    else:
        _set_guarded(optimizer, require(state, dict))
    fit_to_devices(optimizer)
    reserve_hook_ids(optimizer)
    if is_scheduled is True:
        _report_steps(optimizer)


def _set_guarded(optimizer: Any, state: dict[str, Any]) -> None:
    """__setstate__ sees only the options, to which it adds those that an older torch lacked."""
    groups = [require(group, dict) for group in require(state["param_groups"], list)]
    bare = [inert_part(group | {"params": []}) for group in groups]
    defaults = inert_part(require(state["defaults"], dict))
    optimizer.__setstate__({"defaults": defaults, "state": {}, "param_groups": bare})
    for own, completed in zip([state["defaults"], *groups], [defaults, *bare], strict=True):
        own.update(completed | own)
    for group in groups:
        if not all(issubclass(type(one), torch.Tensor) for one in require(group["params"], list)):
            raise UntrustedError("an optimizer's parameter is not a tensor")
    for one in dict.values(require(state["state"], collections.defaultdict, dict)):
        require(one, dict)
    vars(optimizer).update(state)


def fit_to_devices(optimizer: Any) -> None:
    """Some options say where the step counters must be, and one exists only for accelerators."""
    for group in vars(optimizer).get("param_groups", ()):
        if group.get("capturable") is True and all(one.is_cpu for one in group["params"]):
            group["capturable"] = optimizer.defaults["capturable"] = False
            if group.get("foreach") is True and issubclass(type(group["lr"]), torch.Tensor):
                group["foreach"] = None  # It takes a tensor as the rate only when capturable.
        is_on_device = group.get("fused") is True or group.get("capturable") is True
        for parameter in group["params"] if is_on_device else ():
            state = optimizer.state.get(parameter, {})
            if issubclass(type(state.get("step")), torch.Tensor):
                state["step"] = torch.Tensor.to(state["step"], parameter.device)


def _report_steps(optimizer: Any) -> None:
    """A scheduler warns unless its optimizer's step() leaves this mark."""
    reference = weakref.ref(optimizer)

    @functools.wraps(type(optimizer).step)
    def step(*args: Any, **options: Any) -> Any:
        live: Any = reference()
        live._opt_called = True
        return type(live).step(live, *args, **options)

    vars(step)["_wrapped_by_lr_sched"] = True
    vars(optimizer)["step"] = step
