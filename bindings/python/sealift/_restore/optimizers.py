"""Saved state into a live optimizer. State follows each parameter, never its position."""

import collections
import copy
from typing import Any

import torch

from .. import _core
from .._forms import Kind
from .._parts import NONE, Part, join
from .._torch.optimizers import Optimizer, algorithm, by_number, fit_to_devices, group_sizes
from . import tensors
from .plan import RestorePlan

# Options that torch has added over time, which an older state dict may lack.
_SWITCHES = {
    "foreach",
    "fused",
    "capturable",
    "differentiable",
    "maximize",
    "decoupled_weight_decay",
}


def plan_optimizer(plan: RestorePlan, optimizer: Optimizer, part: Part, name: str) -> None:
    parts = plan.parts
    fields = parts.children(part)
    if parts.kind(part) != Kind.OPTIMIZER:
        if not {"state", "param_groups"} <= fields.keys():
            return plan.mismatch(name, "is an optimizer, but the message has something else")
        return _plan_by_position(plan, optimizer, parts.build(part), name)
    saved_algorithm = parts.build(fields["algorithm"])
    if saved_algorithm != algorithm(optimizer):
        return plan.mismatch(
            name, f"is a {algorithm(optimizer)}, but the message has a {saved_algorithm}"
        )

    groups = [parts.children(group) for group in parts.children(fields["param_groups"]).values()]
    places = {
        parameter: (number, position)
        for number, group in enumerate(groups)
        for position, parameter in parts.children(group["params"]).items()
    }
    saved_states = parts.children(fields["state"])
    finder = _Finder(plan, places, saved_states)
    states: dict[Any, Any] = {
        k: parts.build(v) for k, v in saved_states.items() if type(k) is not tuple
    }
    options = []
    for number, group in enumerate(optimizer.param_groups):
        label = join(name, f"param_groups[{number}]")
        found = {p: finder.take(p, f"{label}.params[{i}]") for i, p in enumerate(group["params"])}
        matched = [places[one] for one in found.values() if one]
        sources = {source for source, _ in matched} or ({number} if not found else set())
        if len(sources) > 1:
            plan.mismatch(label, "has parameters that the message has in different groups")
        if isinstance(optimizer, torch.optim.LBFGS) and matched != sorted(matched):
            return plan.mismatch(label, "has its parameters in another order than LBFGS's history")
        has_options = len(sources) == 1 and max(sources) < len(groups)
        options.append(parts.build(groups[max(sources)]["options"]) if has_options else {})
        for parameter, one in found.items():
            if one in saved_states:
                states[parameter] = parts.build(saved_states[one])
            elif one is None and parameter in optimizer.state:
                states[parameter] = optimizer.state[parameter]
    plan.report.unexpected += [
        join(name, f"param_groups[{number}].params[{position}]")
        for parameter, (number, position) in places.items()
        if parameter not in finder.taken
    ]
    if parts.is_cpp:  # LibTorch has a field for each optional tensor.
        states = {k: {f: v for f, v in s.items() if v is not None} for k, s in states.items()}
    defaults = parts.build(fields["defaults"])
    extra = {} if parts.is_cpp else parts.build(fields.get("extra", NONE)) or {}
    plan.changes.append(lambda: _load(optimizer, states, options, defaults, extra))


class _Finder:
    """Finds the saved parameter that a live one has come from."""

    def __init__(self, plan: RestorePlan, places: dict[Part, Any], states: dict[Any, Part]) -> None:
        self._plan, self._places, self._states = plan, places, states
        self._by_values: dict[Any, collections.deque[Part]] | None = None
        self.taken: dict[Part, int] = {}

    def take(self, parameter: torch.Tensor, name: str) -> Part | None:
        plan = self._plan
        source = plan.sources.get(id(parameter))
        part = source
        if source not in self._places:
            # A state dict's tensors are not the optimizer's own, but have the same values.
            part = self._with_values(tensors.values(plan, [source])[0] if source else parameter)
        if part is None and source:
            plan.report.missing.append(name)
        elif part is None:
            plan.mismatch(
                name,
                "is not restored in this call, and its values single out no saved parameter; "
                "restore the model together with its optimizer, or before it",
            )
        elif self.taken.setdefault(part, id(parameter)) != id(parameter):
            plan.mismatch(
                name, "is tied to another parameter in the message, but not in the target"
            )
            return None
        return part

    def _with_values(self, tensor: torch.Tensor) -> Part | None:
        """Equal parameters are taken in order, unless that could mix up their state."""
        if self._by_values is None:
            self._by_values = collections.defaultdict(collections.deque)
            claimed = set(self._plan.sources.values())
            free = [part for part in self._places if part not in claimed]
            for part, saved in zip(free, tensors.values(self._plan, free), strict=True):
                self._by_values[_fingerprint(saved)].append(part)
        equal = self._by_values[_fingerprint(tensor)]
        is_clear = len(equal) == 1 or (equal and not any(part in self._states for part in equal))
        return equal.popleft() if is_clear else None


def _fingerprint(tensor: torch.Tensor) -> Any:
    if tensors.is_lazy(tensor) or tensor.is_meta:
        return None
    data = tensors.bits(tensor)
    return tensor.dtype, tensor.shape, _core.hash(data.data_ptr(), data.numel())


def _broadcasts(shape: torch.Size, to: torch.Size) -> bool:
    return not shape or (
        len(shape) == len(to) and all(a in (1, b) for a, b in zip(shape, to, strict=True))
    )


def _plan_by_position(plan: RestorePlan, optimizer: Optimizer, saved: Any, name: str) -> None:
    """An optimizer's state_dict() has only positions."""
    sizes, saved_sizes = group_sizes(optimizer.param_groups), group_sizes(saved["param_groups"])
    if sizes != saved_sizes:
        return plan.mismatch(name, f"has groups of {sizes}, but the message has {saved_sizes}")
    live = by_number(optimizer, saved["param_groups"])
    states = {live.get(key, key): state for key, state in saved["state"].items()}
    lacking = optimizer.defaults.keys() - _SWITCHES - saved["param_groups"][0].keys()
    if lacking:
        return plan.mismatch(
            name, f"has options that the message lacks: {', '.join(sorted(lacking))}"
        )
    is_elementwise = algorithm(optimizer).startswith("torch.optim.") and not isinstance(
        optimizer, torch.optim.LBFGS
    )
    for number, parameter in live.items() if is_elementwise else ():
        for key, value in states.get(parameter, {}).items():
            if isinstance(value, torch.Tensor) and not _broadcasts(value.shape, parameter.shape):
                problem = (
                    f"has shape {list(parameter.shape)}, but the message has {list(value.shape)}"
                )
                plan.mismatch(join(name, f"state[{number}].{key}"), problem)
    plan.changes.append(lambda: _load(optimizer, states, saved["param_groups"], {}, saved))


def _load(
    optimizer: Any, states: dict[Any, Any], options: list[Any], defaults: Any, extra: Any
) -> None:
    """Through load_state_dict, for its hooks and for what a subclass adds."""
    numbers: dict[Any, int] = {}
    groups = []
    for group, saved in zip(optimizer.param_groups, options, strict=True):
        own = {"params": [numbers.setdefault(p, len(numbers)) for p in group["params"]]}
        if "param_names" in group:
            own["param_names"] = group["param_names"]
        groups.append(group | {k: v for k, v in saved.items() if k != "param_names"} | own)
    numbered = {numbers.get(key, key): copy.copy(state) for key, state in states.items()}
    optimizer.load_state_dict(extra | {"state": numbered, "param_groups": groups})
    optimizer.defaults.update(defaults)
    # It casts all state to the parameter's dtype, which would round fp32 moments to half.
    for parameter in numbers:
        loaded = optimizer.state.get(parameter, {})
        for key, value in states.get(parameter, {}).items():
            now = loaded.get(key)
            if isinstance(value, str):
                loaded[key] = value
            elif isinstance(value, torch.Tensor) and now is not None and now.dtype != value.dtype:
                loaded[key] = value.to(now.device)
    fit_to_devices(optimizer)
