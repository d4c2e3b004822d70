"""Picks the way in which each of torch's types is written."""

from collections.abc import Callable
from copyreg import dispatch_table
from typing import Any

import torch
from torch import nn

from .._forms import Ask, Plan, Replaced, Way
from . import modules, values
from .optimizers import optimizer_form

_ASKS: dict[type, Ask] = dict.fromkeys(values.CONSTANT_TYPES, values.constant_form) | {
    torch.device: values.device_form,
    torch.Size: values.size_form,
    torch.torch_version.TorchVersion: values.version_form,
    torch.Generator: values.generator_form,
    torch.UntypedStorage: values.storage_form,
    torch.TypedStorage: values.storage_form,
    torch.ScriptObject: values.script_object_form,
    nn.UninitializedParameter: values.lazy_form,
    nn.UninitializedBuffer: values.lazy_form,
}
# By name, since importing some of these takes a second.
_SPECIAL: dict[str, Ask] = {
    "torch.nn.parallel.data_parallel.DataParallel": lambda wrapper: Replaced(wrapper.module),
    "torch.nn.parallel.distributed.DistributedDataParallel": lambda ddp: Replaced(ddp.module),
    "torch._dynamo.eval_frame.OptimizedModule": modules.compiled_form,
    "torch.jit._script.ScriptModule": modules.script_module_form,
    "torch.ao.nn.quantized.modules.conv._ConvNd": modules.attributes_form,
    "torch.nested._internal.nested_tensor.NestedTensor": values.jagged_form,
    "torch.optim.optimizer.Optimizer": optimizer_form,
}
_PICKLING = {"__reduce_ex__", "__reduce__", "__getstate__", "__getnewargs__", "__getnewargs_ex__"}
_OWN_MODULE_STATE = _PICKLING | {"__slots__"}
_OWN_TENSOR_STATE = _PICKLING | {"__slots__", "__setstate__", "__torch_dispatch__"}
_OWN_STATE_DICT = {"state_dict", "_save_to_state_dict", "get_extra_state"}
_BASES = {*nn.Parameter.__mro__, nn.Module}


def plan_for(kind: Any, name: str, ask_for: Callable[[type], Ask | None]) -> Plan | None:
    if kind is torch.Tensor or kind is nn.Parameter:
        return Plan(Way.TENSOR if kind is torch.Tensor else Way.PARAMETER, name)
    ask = _ASKS.get(kind)
    own = [cls for cls in kind.__mro__ if cls not in _BASES]
    for cls in own:
        ask = ask or _SPECIAL.get(f"{cls.__module__}.{cls.__name__}")

    def defines(names: set[str]) -> bool:
        return any(not vars(cls).keys().isdisjoint(names) for cls in own)

    if issubclass(kind, nn.Module):
        ask = modules.parametrized_form if modules.is_parametrized_class(kind) else ask
        has_own_state = defines(_OWN_MODULE_STATE) or issubclass(kind, list | dict)
        ask = ask or (ask_for(kind) if has_own_state or kind in dispatch_table else None)
        way = Way.ASK if ask else Way.REDUCE if has_own_state else Way.ATTRIBUTES
        has_own_state_dict = defines(_OWN_STATE_DICT) or issubclass(kind, torch.jit.ScriptModule)
        return Plan(way, name, ask, True, has_own_state_dict, kind._version)
    if ask:
        return Plan(Way.ASK, name, ask)
    if issubclass(kind, torch.Tensor) and not defines(_OWN_TENSOR_STATE):
        return Plan(Way.DESCRIBED_TENSOR, name)
    return None
