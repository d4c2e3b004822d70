"""A saved module or state dict into a live module, through the module's own load_state_dict."""

import collections
import copy
import functools
from typing import Any

import torch
from torch import nn

from .. import _core
from .._errors import MismatchError
from .._forms import Kind
from .._parts import NONE, Part, join
from .._torch.modules import state_dict
from . import tensors
from .plan import RestorePlan, RestoreReport


class _Names:
    """Translates saved names to the target's, across DDP's and torch.compile's wrappers."""

    def __init__(self, saved: list[str], live: list[str], live_modules: list[str]) -> None:
        self._saved = saved
        self._is_same = set(saved) == set(live)
        names = live + [f"{module}." if module else "" for module in live_modules]
        # Of a wrapper and the module in it, the inner one comes later and wins.
        self._live = dict(zip(_core.unwrapped(live, names), names, strict=True))

    def of_tensors(self, names: list[str]) -> list[str]:
        if self._is_same:
            return names
        return [self._live.get(name, name) for name in _core.unwrapped(self._saved, names)]

    def of_modules(self, names: list[str]) -> list[str]:
        prefixes = self.of_tensors([f"{name}." if name else "" for name in names])
        return [prefix.removesuffix(".") for prefix in prefixes]


def _rewrites_keys(module: nn.Module) -> bool:
    """torch's plain layers mend no shape or name, though some have such methods."""
    hooks = [
        *module._load_state_dict_pre_hooks.values(),
        *module._load_state_dict_post_hooks.values(),
    ]
    methods = [type(module)._load_from_state_dict, type(module).load_state_dict]
    methods += [getattr(hook, "hook", hook) for hook in hooks]
    return any(
        not str(getattr(one, "__module__", "")).startswith("torch.nn.modules.") for one in methods
    )


class ModulePlan:
    def __init__(self, plan: RestorePlan, module: nn.Module, part: Part, name: str) -> None:
        self._plan, self._module, self._part, self._name = plan, module, part, name
        self._live = state_dict(module)
        self._modules = dict(module.named_modules(remove_duplicate=False))
        self._hooked = {name for name, child in self._modules.items() if _rewrites_keys(child)}
        if any(tensors.is_meta(one) or tensors.is_lazy(one) for one in self._live.values()):
            self._hooked = set()  # Giving those memory could not be undone after a trial.
        self.saved_modules: dict[str, Part] = {}
        self._aliases: set[str] = set()
        self._doubts = RestoreReport()
        self._doubtful_shapes: dict[str, str] = {}

        entries, metadata = plan.parts.flat_state(part)
        self._names = _Names(list(entries), list(self._live), list(self._modules))
        self._parts = dict(
            zip(self._names.of_tensors(list(entries)), entries.values(), strict=True)
        )
        state: Any = collections.OrderedDict(zip(self._parts, self._build(), strict=True))
        names = self._names.of_modules(list(metadata))
        # LibTorch has no versions, and its modules are like the present ones.
        state._metadata = getattr(self._live, "_metadata", {}) if plan.parts.is_cpp else {}
        state._metadata.update(zip(names, metadata.values(), strict=True))
        self._state = state

    def _build(self) -> list[Any]:
        """Whatever a module might keep, such as its extra state, has memory of its own."""
        parts = self._plan.parts
        built = {
            name: parts.build(part)
            for name, part in self._parts.items()
            if parts.message.kind(part)[0] != Kind.TENSOR
        }
        on_meta = [name for name in self._parts if tensors.is_meta(self._live.get(name))]
        owned = tensors.values_for_meta(self._plan, [self._parts[name] for name in on_meta])
        built |= zip(on_meta, owned, strict=True)
        borrowed = [NONE if name in built else part for name, part in self._parts.items()]
        for name, tensor in zip(self._parts, tensors.values(self._plan, borrowed), strict=True):
            live = self._live.get(name)
            is_member = isinstance(live, nn.Parameter) or self._is_buffer(name)
            is_copied_from = is_member and not self._may_be_rewritten(name)
            if name not in built:
                built[name] = tensor if is_copied_from else tensor.clone()
        return [built[name] for name in self._parts]

    def _is_buffer(self, name: str) -> bool:
        owner, _, leaf = name.rpartition(".")
        return owner in self._modules and leaf in self._modules[owner]._buffers

    def _may_be_rewritten(self, name: str) -> bool:
        steps = name.split(".")
        return any(".".join(steps[:count]) in self._hooked for count in range(len(steps)))

    def _report_for(self, name: str) -> RestoreReport:
        return self._doubts if self._may_be_rewritten(name) else self._plan.report

    def check(self) -> None:
        plan, state = self._plan, self._state
        # A tied tensor needs only one of its names, which is all that a safetensors file has.
        found = {id(one) for name, one in self._live.items() if name in state}
        for name, live in self._live.items():
            is_optional = name.endswith("num_batches_tracked") and not state._metadata
            if isinstance(live, torch.Tensor) and id(live) in found and name not in state:
                self._aliases.add(name)
            elif name not in state and not is_optional:
                self._report_for(name).missing.append(join(self._name, name))
        first_names: dict[int, str] = {}
        for name, saved in list(state.items()):
            live = self._live.get(name)
            if name not in self._live:
                self._report_for(name).unexpected.append(join(self._name, name))
            elif isinstance(live, torch.Tensor) and not name.endswith("_extra_state"):
                first = first_names.setdefault(id(live), name)
                if problem := self._problem(name, live, saved, first):
                    plan.mismatch(join(self._name, name), problem)
                    state[name] = live  # So that it is left as it is.
                else:
                    plan.sources[id(live)] = self._parts[name]
        for field in ("missing", "unexpected", "mismatched"):
            getattr(plan.doubts, field).extend(getattr(self._doubts, field))
        saved_modules = list(plan.parts.modules(self._part))
        names = self._names.of_modules([name for name, _, _ in saved_modules])
        saved = {name: found[1:] for name, found in zip(names, saved_modules, strict=True)}
        self.saved_modules = {name: part for name, (part, _) in saved.items()}
        self._plan_rest_of_meta()
        (plan.trials if self._doubts else plan.changes).append(
            self._try if self._doubts else self._load
        )
        if saved:
            self._plan_modes(saved)

    def _problem(self, name: str, live: torch.Tensor, saved: Any, first: str) -> str | None:
        if problem := tensors.dtype_problem(live, saved):
            return problem
        if problem := tensors.shape_problem(live, saved):
            if not self._may_be_rewritten(name):
                return problem
            self._doubtful_shapes[name] = f"{join(self._name, name)} {problem}"
            self._doubts.mismatched.append(self._doubtful_shapes[name])
            return None
        return tensors.tie_problem(self._state[first], saved, first)

    def saved_attributes(self, path: str) -> dict[str, Part]:
        """Empty unless the message has that module from Python."""
        parts = self._plan.parts
        return parts.children(parts.pickled_state(self.saved_modules.get(path, NONE)))

    def _plan_rest_of_meta(self) -> None:
        """Tensors outside the state dict are restored only if they would stay without values."""
        parts = self._plan.parts
        for path, module in self._modules.items():
            for name, live in (dict(module._buffers.items()) | vars(module)).items():
                if not tensors.is_meta(live) or join(path, name) in self._live:
                    continue
                attributes = self.saved_attributes(path)
                part = (parts.children(attributes.get("_buffers", NONE)) | attributes).get(name)
                place = join(self._name, join(path, name))
                if part is None:
                    self._plan.mismatch(place, "is on the meta device, and not in the message")
                else:
                    tensors.plan_tensors(self._plan, [(live, part, place)])

    def _plan_modes(self, saved: dict[str, Any]) -> None:
        modes = [
            (self._modules[name], bool(self._plan.parts.build(fields["training"])))
            for name, (_, fields) in saved.items()
            if name in self._modules and "training" in fields
        ]
        if modes:  # A wrapper that the message lacks follows what it wraps.
            modes.insert(0, (self._module, modes[0][1]))
        # Not through train(), which a LoRA layer overrides to merge weights that are saved merged.
        self._plan.changes += [
            functools.partial(setattr, one, "training", mode) for one, mode in modes
        ]
        for name, live in self._live.items():
            if id(live) in self._plan.sources and name in self._parts:
                tensors.plan_gradient(self._plan, live, self._parts[name])

    def _load(self) -> Any:
        for name, live in self._live.items():
            if id(live) in self._plan.sources:
                tensors.materialize(self._plan, live, self._state.get(name, live))
        return self._module.load_state_dict(self._state, strict=False)

    def _try(self) -> None:
        """Load hooks may rename or resize what seems not to fit, so this keeps a way back."""
        plan, module = self._plan, self._module
        before = copy.deepcopy(module.state_dict())
        plan.undo.callback(module.load_state_dict, before, strict=False)
        try:
            outcome = self._load()
        except RuntimeError:
            now = state_dict(module)
            unfit = [n for n in self._doubtful_shapes if now[n].shape != self._state[n].shape]
            if not unfit:
                raise
            plan.report.mismatched += [self._doubtful_shapes[name] for name in unfit]
            self._state.update({name: now[name] for name in unfit})
            outcome = self._load()
        if outcome is None:
            raise MismatchError("; ".join(self._doubts.lines()))
        for found, listed in zip(
            outcome, (plan.report.missing, plan.report.unexpected), strict=True
        ):
            listed += [
                join(self._name, name)
                for name in found
                if self._may_be_rewritten(name) and name not in self._aliases
            ]
