"""Reductions for torch's small values, storages and unusual tensors."""

from typing import Any

import torch

from .. import _core
from .._assembler import Assembler
from .._code.origins import imported
from .._forms import Form, Kind, Record, Reduced, reduced
from .._inert import require_inert
from .tensors import view

CONSTANT_TYPES = (torch.dtype, torch.layout, torch.memory_format, torch.qscheme)
GENERATOR = "torch.Generator"
_PACKED_WEIGHTS = "__torch__.torch.classes.quantized."


def constant_form(value: Any) -> Form:
    return imported("torch", str(value).removeprefix("torch."))


def device_form(device: torch.device) -> Form:
    return Reduced((make_device, (str(device),)), str(device))


def make_device(assembler: Assembler, name: str) -> torch.device:
    return torch.device(assembler.placement.of_device(name))


def size_form(size: torch.Size) -> Form:
    numbers = tuple(size)
    return Reduced((torch.Size, (numbers,)), numbers)


def version_form(version: str) -> Form:
    return Reduced((type(version), (str(version),)), str(version))


def generator_form(generator: torch.Generator) -> Form:
    fields = {"device": str(generator.device), "state": generator.get_state()}
    return Record(Kind.RECORD, GENERATOR, fields)


def make_generator(placement: _core.Placement, fields: dict[str, Any]) -> torch.Generator:
    require_inert(fields)
    generator, state = torch.Generator(placement.of_generator(fields["device"])), fields["state"]
    if generator.device.type == fields["device"].partition(":")[0]:
        return generator.set_state(state)
    # Another type's state cannot be continued, but has its seed before its offset.
    return generator.manual_seed(int.from_bytes(bytes(state[-16:-8].tolist()), "little"))


def storage_form(storage: Any) -> Form:
    """As a tensor over all of it, so that it stays shared with its views."""
    is_typed = isinstance(storage, torch.TypedStorage)
    untyped = storage._untyped_storage if is_typed else storage
    everything = view(untyped, torch.uint8, 0, [untyped.nbytes()], [1])
    return Reduced((make_storage, (everything, storage.dtype if is_typed else None)))


def make_storage(everything: torch.Tensor, dtype: torch.dtype | None) -> Any:
    untyped = torch.Tensor.untyped_storage(everything)
    typed: Any = torch.TypedStorage
    return untyped if dtype is None else typed(wrap_storage=untyped, dtype=dtype, _internal=True)


def lazy_form(tensor: Any) -> Form:
    """torch's own reduction forgets the device and dtype."""
    return Reduced((type(tensor), (tensor.requires_grad, tensor.data.device, tensor.data.dtype)))


def jagged_form(tensor: Any) -> Form:
    parts = (tensor._values.detach(), tensor._offsets, tensor._lengths)
    return Reduced((make_jagged, (*parts, tensor._ragged_idx, tensor.requires_grad)))


def make_jagged(values: Any, offsets: Any, lengths: Any, dim: int, requires_grad: bool) -> Any:
    if {offsets.dtype, getattr(lengths, "dtype", offsets.dtype)} - {torch.int32, torch.int64}:
        raise ValueError("a jagged tensor's offsets are not integers")
    if values.is_quantized:
        raise ValueError("a jagged tensor's values are quantized")
    starts, size = offsets[:-1], values.shape[dim - 1]
    ends = offsets[1:] if lengths is None else starts + lengths
    if ((offsets < 0) | (offsets > size)).any() or ((ends < starts) | (ends > size)).any():
        raise ValueError("a jagged tensor's offsets lie outside its values")
    tensor = torch.nested.nested_tensor_from_jagged(values, offsets, lengths, jagged_dim=dim)
    return tensor.detach().requires_grad_(requires_grad)


def script_object_form(value: Any) -> Form:
    """The weights of a quantized layer are data. Any other TorchScript object is code."""
    state, name = value.__getstate__()
    if not name.startswith(_PACKED_WEIGHTS):
        return reduced(value)
    return Reduced((make_packed_weights, (state, name.removeprefix(_PACKED_WEIGHTS))))


def make_packed_weights(state: Any, name: str) -> Any:
    made: Any = torch.ScriptObject.__new__(torch.ScriptObject)
    made.__setstate__((state, _PACKED_WEIGHTS + name))
    return made
