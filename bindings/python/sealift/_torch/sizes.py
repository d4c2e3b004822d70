"""How much memory torch's objects hold, for a scheduler to plan with."""

import sys
from collections.abc import Iterator
from typing import Any

import torch


def _tensors(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.nn.Module):
        for tensor in (*value.parameters(), *value.buffers()):
            yield from _tensors(tensor)
    elif isinstance(value, torch.optim.Optimizer):  # Its parameters count with their model.
        for state in value.state.values():
            yield from state.values() if isinstance(state, dict) else ()
    elif isinstance(value, torch.Tensor):
        if not torch.nn.parameter.is_lazy(value):
            yield from (value, value.grad if value.is_leaf else None)
    else:
        for held in vars(value).values():
            if isinstance(held, torch.nn.Module | torch.optim.Optimizer):
                yield from _tensors(held)


def _bytes_of(tensor: torch.Tensor) -> int:
    if tensor.is_sparse:
        return tensor._values().nbytes + tensor._indices().nbytes
    if tensor.layout != torch.strided and not tensor.is_mkldnn:
        return tensor.values().nbytes
    return 0 if tensor.is_meta else tensor.numel() * tensor.element_size()


def size_of(value: Any) -> int:
    """Of a tensor, a module, an optimizer, or an object that has those as attributes."""
    tensors = {id(one): one for one in _tensors(value) if isinstance(one, torch.Tensor)}
    return sum(map(_bytes_of, tensors.values())) + sys.getsizeof(value)
