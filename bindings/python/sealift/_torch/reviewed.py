"""What of torch's an untrusted message may name."""

import importlib
from typing import Any

import torch
from torch import nn

from .._forms import Use
from .values import CONSTANT_TYPES

_BUILT = Use.HELD | Use.FILLED
_CLASS_PACKAGES = ("torch.nn.modules.", "torch.ao.nn.", "torch.optim.")
_REPARAMETRIZERS = ("parametrize", "parametrizations", "prune", "weight_norm", "spectral_norm")
_OPTIMIZERS = (torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)
_NAMED = {
    ("torch", "Size"): Use.CALLED,
    ("torch.torch_version", "TorchVersion"): Use.CALLED,
    ("torch.optim.swa_utils", "SWALR._cosine_anneal"): Use.HELD,
    ("torch.optim.swa_utils", "SWALR._linear_anneal"): Use.HELD,
    ("torch.nn.parameter", "UninitializedParameter"): Use.CALLED,
    ("torch.nn.parameter", "UninitializedBuffer"): Use.CALLED,
    ("torch.nn.modules.module", "_WrappedHook"): Use.FILLED,
    ("torch.nn.modules.lazy", "LazyModuleMixin._infer_parameters"): Use.HELD,
    ("torch.nn.modules.lazy", "LazyModuleMixin._lazy_load_hook"): Use.HELD,
    ("torch.utils.hooks", "RemovableHandle"): Use.FILLED,
    ("torch.amp.grad_scaler", "GradScaler"): Use.FILLED,
    ("torch.amp.grad_scaler", "_refresh_per_optimizer_state"): Use.HELD,
    ("torch.cuda.amp.grad_scaler", "GradScaler"): Use.FILLED,
    ("torch.optim.lr_scheduler", "CyclicLR._triangular_scale_fn"): Use.HELD,
    ("torch.optim.lr_scheduler", "CyclicLR._triangular2_scale_fn"): Use.HELD,
    ("torch.optim.lr_scheduler", "CyclicLR._exp_range_scale_fn"): Use.HELD,
}
_FUNCTION_MODULES = ("torch", "torch._C._nn", "torch.nn.functional", "torch.nn.init")
# What only computes with tensors.
_FUNCTIONS = {
    id(function)
    for owner in (nn.functional, nn.init, torch._C._VariableFunctions)
    for name in dir(owner)
    if not name.startswith(("_", "handle_", "has_", "from"))
    and not isinstance(function := getattr(owner, name), type)
    and getattr(function, "__module__", "") in _FUNCTION_MODULES
}


def safe_uses(module: str, name: str) -> int:
    if (module, name) in _NAMED:
        return _NAMED[module, name]
    is_reparametrizer = module.removeprefix("torch.nn.utils.") in _REPARAMETRIZERS
    has_classes = is_reparametrizer or f"{module}.".startswith(_CLASS_PACKAGES)
    if not has_classes and module not in _FUNCTION_MODULES:
        return 0
    try:
        found: Any = vars(importlib.import_module(module)).get(name)
    except ImportError:
        return 0
    if isinstance(found, CONSTANT_TYPES) or id(found) in _FUNCTIONS:
        return Use.HELD
    if not has_classes or not isinstance(found, type) or found.__module__ != module:
        return 0
    return _BUILT if is_reparametrizer or issubclass(found, (nn.Module, *_OPTIMIZERS)) else 0
