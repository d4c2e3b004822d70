"""What the extension needs from torch in order to take tensors apart and put them together."""

import math
import warnings
from typing import Any, NamedTuple

import torch

from .._errors import DamagedError, Error, UnsupportedError, printable
from .._inert import require, require_inert
from . import devices

EXCHANGE_API = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
if EXCHANGE_API is None:
    raise UnsupportedError(f"sealift needs torch 2.10 or later, but this is {torch.__version__}")
VERSION = str(torch.__version__)
CPU = torch.device("cpu")
Parameter = torch.nn.Parameter
empty_strided = torch.empty_strided
frombuffer = torch.frombuffer

REQUIRES_GRAD, PARAMETER, CONJUGATE, NEGATIVE, IS_META, COMPOSITE = (1 << bit for bit in range(6))
_DTYPES = {name: value for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
_QUANTIZED = {
    torch.qint8: torch.int8,
    torch.quint8: torch.uint8,
    torch.qint32: torch.int32,
    torch.quint4x2: torch.uint8,
    torch.quint2x4: torch.uint8,
}
_ELEMENTS_PER_BYTE = {torch.quint4x2: 2, torch.quint2x4: 4}
_QUANTIZER = ("scale", "zero_point", "scales", "zero_points", "axis")
_COMPRESSED = ("sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc")
_HOOKS: dict[str, Any] = {
    "_backward_hooks": torch.Tensor.register_hook,
    "_post_accumulate_grad_hooks": torch.Tensor.register_post_accumulate_grad_hook,
}


class Description(NamedTuple):
    dims: tuple[int, ...]  # The shape, then the strides.
    flags: int
    device: str
    dtype: torch.dtype
    storage: Any
    offset: int
    extras: dict[str, Any]


def describe(tensor: torch.Tensor) -> Description:
    with torch._C.DisableTorchFunctionSubclass():
        flags = REQUIRES_GRAD * tensor.requires_grad | PARAMETER * isinstance(tensor, Parameter)
        device, dtype, extras = devices.name_of(tensor), tensor.dtype, _attachments(tensor)
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
            shape = () if tensor.is_nested else tuple(tensor.shape)
            dims, extras = shape + (0,) * len(shape), _parts(tensor) | extras
            return Description(dims, flags | COMPOSITE, device, dtype, None, 0, extras)
        flags |= (
            CONJUGATE * tensor.is_conj() | NEGATIVE * tensor.is_neg() | IS_META * tensor.is_meta
        )
        if tensor._is_zerotensor():
            tensor = torch.zeros_like(tensor.detach())
        storage = None if tensor.is_meta or tensor.numel() == 0 else tensor.untyped_storage()
        if extras and storage is None and not tensor.is_meta:
            extras["device"] = device  # These extras replace the ones that would have said so.
        dims = (*tensor.shape, *tensor.stride())
        return Description(
            dims, flags, device, dtype, storage, int(tensor.storage_offset()), extras
        )


def _attachments(tensor: Any) -> dict[str, Any]:
    extras: dict[str, Any] = {}
    if type(tensor) not in (torch.Tensor, Parameter):
        extras["class"] = type(tensor)
    if vars(tensor):
        extras["attributes"] = vars(tensor)
    # Asking a tensor that is not a leaf for its gradient prints a warning.
    if (tensor.is_leaf or tensor.retains_grad) and tensor.grad is not None:
        extras["grad"] = tensor.grad
    hooks = [
        (name, hook)
        for name in (_HOOKS if tensor.is_leaf else ())
        for hook in (getattr(tensor, name) or {}).values()
        if not hasattr(hook, "__torch_unserializable__")
    ]
    return extras | {"hooks": hooks} if hooks else extras


def _parts(original: Any) -> dict[str, Any]:
    if original.is_quantized:
        return {"layout": "quantized", **_quantized_parts(original)}
    tensor = original.detach()
    layout = str(tensor.layout).removeprefix("torch.")
    if tensor.is_nested:
        return {"layout": "nested", "components": list(tensor.unbind())}
    if tensor.is_mkldnn:
        return {"layout": "mkldnn", "values": tensor.to_dense()}
    if tensor.is_sparse:
        parts = {"indices": tensor._indices(), "values": tensor._values()}
        return {"layout": layout, **parts, "coalesced": tensor.is_coalesced()}
    if layout not in _COMPRESSED:
        raise UnsupportedError(f"the layout {tensor.layout} is not supported")
    by_rows = layout.endswith("r")
    return {
        "layout": layout,
        "compressed_indices": tensor.crow_indices() if by_rows else tensor.ccol_indices(),
        "plain_indices": tensor.col_indices() if by_rows else tensor.row_indices(),
        "values": tensor.values(),
    }


def _quantized_parts(tensor: Any) -> dict[str, Any]:
    if tensor.dtype in _ELEMENTS_PER_BYTE:
        values = tensor.int_repr()
    else:
        geometry = tensor.storage_offset(), tensor.shape, tensor.stride()
        values = view(tensor.untyped_storage(), _QUANTIZED[tensor.dtype], *geometry)
    if tensor.qscheme() == torch.per_tensor_affine:
        return {"values": values, "scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}
    return {
        "values": values,
        "scales": tensor.q_per_channel_scales(),
        "zero_points": tensor.q_per_channel_zero_points(),
        "axis": tensor.q_per_channel_axis(),
    }


def dtype_named(name: str, item_size: int, is_composite: bool, writer: str) -> torch.dtype:
    if name not in _DTYPES:
        raise UnsupportedError(
            f"torch {VERSION} has no dtype {printable(name)}; the writer had {printable(writer)}"
        )
    dtype = _DTYPES[name]
    if dtype.itemsize != item_size or (dtype in _QUANTIZED and not is_composite):
        raise DamagedError(f"a tensor of {dtype} is malformed")
    return dtype


def new_storage(size: int, device: torch.device) -> Any:
    return torch.empty(size, dtype=torch.uint8, device=device).untyped_storage()


def storage_on(memory: memoryview) -> Any:
    return torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()


def view(storage: Any, dtype: torch.dtype, offset: int, shape: Any, strides: Any) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, strides)


def negated(tensor: torch.Tensor) -> torch.Tensor:
    return torch._neg_view(tensor).detach()


def assemble(dtype: torch.dtype, shape: tuple[int, ...], parts: dict[str, Any]) -> Any:
    """Checks the parts, since a bad index would read outside the tensor's memory."""
    require_inert(parts, may_expand=True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That these layouts are in beta, or deprecated.
            return _assemble(dtype, shape, **parts)
    except (Error, torch.OutOfMemoryError):
        raise
    except (RuntimeError, TypeError, KeyError, ValueError, AttributeError) as error:
        raise DamagedError(f"a tensor's parts do not fit: {printable(str(error))}") from error


def _own(indices: torch.Tensor) -> torch.Tensor:
    """Or a write to another tensor on the same memory could undo their check."""
    return indices.clone()


def _assemble(dtype: torch.dtype, shape: tuple[int, ...], layout: str, **parts: Any) -> Any:
    if layout == "nested":
        return torch.nested.nested_tensor(parts["components"], dtype=dtype, layout=torch.strided)
    values = parts["values"]
    options = {"device": values.device, "check_invariants": True}
    if layout == "quantized":
        return _assemble_quantized(dtype, shape, parts)
    if layout == "mkldnn":
        return values.cpu().to_mkldnn()
    if layout == "sparse_coo":
        options["is_coalesced"] = parts["coalesced"]
        return torch.sparse_coo_tensor(_own(parts["indices"]), values, shape, **options)
    if layout not in _COMPRESSED:
        raise UnsupportedError(f"the layout {printable(str(layout))} is not supported")
    indices = _own(parts["compressed_indices"]), _own(parts["plain_indices"])
    block = values.shape[indices[0].dim() :][:2] if layout.startswith("sparse_b") else ()
    if 0 in block:  # torch checks the indices as if it were 1.
        raise ValueError("the blocks are empty")
    options["layout"] = getattr(torch, layout)
    if not values.is_cpu and not values.is_meta:  # There a failed check would break the device.
        blank = torch.empty(values.shape, dtype=values.dtype, device=CPU)
        on_host: Any = (indices[0].cpu(), indices[1].cpu(), blank, shape)
        torch.sparse_compressed_tensor(*on_host, layout=options["layout"], check_invariants=True)
    return torch.sparse_compressed_tensor(*indices, values, shape, **options)


def _assemble_quantized(dtype: torch.dtype, shape: tuple[int, ...], parts: dict[str, Any]) -> Any:
    values = parts["values"]
    is_packed = dtype in _ELEMENTS_PER_BYTE
    fits = values.shape == shape
    if is_packed:
        fits = values.numel() * _ELEMENTS_PER_BYTE[dtype] >= math.prod(shape)
    if values.dtype != _QUANTIZED[dtype] or not fits:
        raise ValueError("the values have another dtype or shape")
    options: Any = {name: parts[name] for name in _QUANTIZER if name in parts}
    options |= {"dtype": dtype, "device": values.device}
    make: Any = torch._empty_affine_quantized
    if "axis" in parts:
        make = torch._empty_per_channel_affine_quantized
        if not len(parts["scales"]) == len(parts["zero_points"]) == shape[parts["axis"]]:
            raise ValueError("each channel needs one scale and zero point")
    if not is_packed:
        geometry = values.storage_offset(), shape, values.stride()
        return make((0,), **options).set_(values.untyped_storage(), *geometry)
    tensor = make(shape, **options)
    memory = view(
        tensor.untyped_storage(), torch.uint8, 0, [tensor.untyped_storage().nbytes()], [1]
    )
    memory.zero_()[: values.numel()] = values.flatten()
    return tensor


def attach(tensor: Any, extras: dict[str, Any]) -> None:
    if "grad" in extras:
        if not issubclass(type(extras["grad"]), torch.Tensor):
            raise DamagedError("a gradient is not a tensor")
        if extras["grad"].dtype != tensor.dtype:
            tensor.grad_dtype = None
        tensor.grad = extras["grad"]
    for name, hook in (require(pair, tuple) for pair in require(extras.get("hooks", []), list)):
        # A parameter can be frozen after it gets a hook, but not before.
        requires_grad = tensor.requires_grad
        _HOOKS[require(name, str)](tensor.requires_grad_(), hook)
        tensor.requires_grad_(requires_grad)
    vars(tensor).update(require(extras.get("attributes", {}), dict))
    if "class" in extras:
        tensor.__class__ = extras["class"]
