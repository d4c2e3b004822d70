"""Reductions for the modules that pickle refuses or breaks, and every module's state dict."""

import copy
import copyreg
import io
import types
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

from .._assembler import Assembler
from .._forms import Form, Reduced, reduced, with_setter
from .._inert import require, require_inert
from .filling import require_new, reserve_hook_ids

new_object = copyreg.__newobj__  # type: ignore[attr-defined]
_BACKENDS = ("inductor", "eager", "aot_eager", "cudagraphs")
_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


def persistent_buffers(attributes: dict[str, Any]) -> dict[str, Any]:
    left_out = attributes["_non_persistent_buffers_set"]
    return {name: one for name, one in attributes["_buffers"].items() if name not in left_out}


def state_dict(module: nn.Module) -> Any:
    """With the module's own tensor objects, where it can give them."""
    try:
        return module.state_dict(keep_vars=True)
    except TypeError:  # An override that takes no options.
        return module.state_dict()


def state_and_metadata(module: nn.Module) -> tuple[Any, Any]:
    try:
        state = state_dict(module)
    except Exception:  # The module can travel without one. Its tensors keep their plain names.
        return None, None
    return dict(state), dict(getattr(state, "_metadata", {}))


def _check_is_module(module: Any) -> None:
    if not issubclass(type(module), nn.Module):
        raise TypeError("a module's state needs a module")


def attributes_form(module: nn.Module) -> Form:
    """For a class whose own state forgets that it is a module, as quantized convolutions' does."""
    return Reduced(with_setter(new_object, (type(module),), vars(module), fill_attributes))


def fill_attributes(module: nn.Module, state: dict[str, Any]) -> None:
    _check_is_module(module)
    vars(module).update(require(state, dict))
    reserve_hook_ids(module)


def is_parametrized_class(kind: type) -> bool:
    return getattr(vars(kind).get("__getstate__"), "__module__", "") == parametrize.__name__


def parametrized_form(module: Any) -> Form:
    """torch makes a class for each such module, so the receiver makes its own."""
    base: Any = type(module).__bases__[0]
    state = (list(module.parametrizations), base.__getstate__(module))
    return Reduced(with_setter(new_object, (base,), state, fill_parametrized))


def fill_parametrized(assembler: Assembler, module: Any, saved: tuple[list[str], Any]) -> None:
    require_new(module, nn.Module)
    names, state = require(saved, tuple)
    set_state = assembler.state_setter(type(module)) or fill_attributes
    parametrize._inject_new_class(module)
    for name in require(names, list):
        is_special = require(name, str).startswith("__") or name in vars(nn.Module())
        if is_special or hasattr(type(module), name):
            raise TypeError("a parametrized tensor has the name of a method or a special attribute")
        parametrize._inject_property(module, name)
    set_state(module, state)


def weight_norm_hook_form(function: types.FunctionType) -> Form | None:
    """weight_norm's load hook is a closure, and would otherwise count as carried code."""
    if function.__globals__ is not vars(parametrizations):
        return None
    (cell,) = function.__closure__ or ()
    return Reduced((make_weight_norm_hook, (cell.cell_contents,)))


def make_weight_norm_hook(name: str) -> Any:
    holder = nn.Module()
    holder.register_parameter(name, nn.Parameter(torch.ones(1, 1)))
    (wrapped,) = parametrizations.weight_norm(holder, name)._load_state_dict_pre_hooks.values()
    return wrapped.hook


def compiled_form(module: Any) -> Form:
    """As the call of torch.compile, where that is plain: dynamo's objects suit one version only."""
    from torch._inductor import list_mode_options

    context = module.dynamo_ctx
    backend = getattr(context, "callback", None)
    while hasattr(backend, "_torchdynamo_orig_backend"):
        backend = backend._torchdynamo_orig_backend  # type: ignore[union-attr]
    name = getattr(backend, "compiler_name", None)
    options = getattr(backend, "config", None) or getattr(backend, "kwargs", {})
    modes = [mode for mode in _MODES if list_mode_options(mode) == options]
    if name not in _BACKENDS or not modes:
        return reduced(module)
    arguments = (name, modes[0], context.fullgraph, context._dynamic)
    hooks = {name: value for name, value in vars(module).items() if "hook" in name and value}
    return Reduced(
        with_setter(make_compiled, (module._orig_mod, *arguments), hooks, fill_attributes)
    )


def make_compiled(module: Any, backend: str, mode: str, fullgraph: bool, dynamic: Any) -> Any:
    _check_is_module(module)
    require_inert((backend, mode, fullgraph, dynamic))
    if backend not in _BACKENDS or mode not in _MODES:
        raise ValueError("the compiler is not one of torch's own")
    chosen = None if mode == "default" else mode
    # torch.compile looks at the module's attributes, so it sees it without those of the message.
    own = vars(module)
    state = dict(own)
    own.clear()
    own.update(vars(nn.Module()), training=state.get("training") is True)
    own.update({"_initialize_hook": None} if "_initialize_hook" in state else {})
    try:
        return torch.compile(
            module, backend=backend, mode=chosen, fullgraph=fullgraph, dynamic=dynamic
        )
    finally:
        own.clear()
        own.update(state)


def _bind(module: Any, tensors: dict[str, torch.Tensor]) -> None:
    for name, tensor in tensors.items():
        *path, leaf = name.split(".")
        owner = module._c
        for step in path:
            owner = owner.getattr(step)
        owner.setattr(leaf, tensor)


def script_module_form(module: Any) -> Form:
    """The tensors stay outside TorchScript's archive, so that they keep their identity."""
    tensors = dict(module.named_parameters(remove_duplicate=False))
    tensors |= module.named_buffers(remove_duplicate=False)
    device = next((tensor.device for tensor in tensors.values()), None)  # For its constants.
    hollow = types.SimpleNamespace(_c=copy.deepcopy(module._c))
    _bind(hollow, {name: torch.empty(0, device="cpu") for name in tensors})
    return Reduced((make_script_module, (hollow._c.save_to_buffer(), tensors, device)))


def make_script_module(archive: bytes, tensors: dict[str, torch.Tensor], device: Any) -> Any:
    load: Any = torch.jit.load
    module = load(io.BytesIO(archive), map_location=device)
    _bind(module, tensors)
    return module
