"""Saved values into live tensors."""

from typing import Any

import torch
from torch import nn

from .._forms import Kind, Memory
from .._parts import Part
from .._torch.tensors import REQUIRES_GRAD
from .plan import RestorePlan

is_lazy: Any = nn.parameter.is_lazy


def is_meta(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not is_lazy(value) and value.is_meta


def values(plan: RestorePlan, parts: list[Part]) -> list[Any]:
    """Tensors that may point into the mapped file: to be copied, and never kept."""
    return plan.parts.message.build(parts, False, Memory.BORROWED)


def values_for_meta(plan: RestorePlan, parts: list[Part]) -> list[Any]:
    """Tensors with memory of their own, on the devices that a load would give them."""
    return plan.parts.message.build(parts, False, Memory.OWNED)


def _is_expanded(tensor: torch.Tensor) -> bool:
    if tensor.layout != torch.strided or tensor.is_nested or 0 not in tensor.stride():
        return False
    return any(
        size > 1 and step == 0 for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )


def dtype_problem(live: torch.Tensor, saved: Any) -> str | None:
    if not isinstance(saved, torch.Tensor):
        return f"is a tensor, but the message has {type(saved).__name__}"
    has_no_shape = is_lazy(live)
    if is_lazy(saved):
        return None if has_no_shape else "has values, but was uninitialized when it was saved"
    if live.dtype != saved.dtype:
        return f"has dtype {live.dtype}, but the message has {saved.dtype}"
    if not has_no_shape and live.layout != saved.layout:
        return f"has layout {live.layout}, but the message has {saved.layout}"
    if not has_no_shape and _is_expanded(live) and not live.is_meta:
        return "is expanded, so it cannot be written to"
    return "has values, but was saved as meta" if saved.is_meta and not is_meta(live) else None


def shape_problem(live: torch.Tensor, saved: torch.Tensor) -> str | None:
    if is_lazy(live) or live.is_nested or live.shape == saved.shape:
        return None
    return f"has shape {list(live.shape)}, but the message has {list(saved.shape)}"


def tie_problem(first: torch.Tensor, saved: torch.Tensor, first_name: str) -> str | None:
    """For what a message has under two names of one live tensor."""
    if first is saved or same_values(first, saved):
        return None
    return f"is tied to {first_name}, but differs from it in the message"


def same_values(one: torch.Tensor, other: torch.Tensor) -> bool:
    if (one.dtype, one.shape, one.layout) != (other.dtype, other.shape, other.layout):
        return False
    if one.is_meta or other.is_meta or one.is_quantized:
        return one.is_meta == other.is_meta and (one.is_meta or torch.equal(one, other))
    return torch.equal(bits(one), bits(other))


def bits(tensor: torch.Tensor) -> torch.Tensor:
    dense = tensor.detach().to_dense().cpu().resolve_conj().resolve_neg()
    return dense.contiguous().view(-1).view(torch.uint8)


def materialize(plan: RestorePlan, live: torch.Tensor, saved: torch.Tensor) -> None:
    """Gives a meta tensor memory. It stays the same object, so ties and optimizers hold."""
    if is_meta(live) and not saved.is_meta:
        is_taken = id(saved) in plan.taken
        plan.taken.add(id(saved))
        real = (saved.clone() if is_taken else saved).detach().requires_grad_(live.requires_grad)
        real.__class__ = type(live)
        vars(real).update(vars(live))
        torch.utils.swap_tensors(live, real)  # type: ignore[no-untyped-call]


def plan_gradient(plan: RestorePlan, live: torch.Tensor, part: Part) -> None:
    """A parameter of a saved module also has its requires_grad and its gradient."""
    kind, _, flags = plan.parts.message.kind(part)
    if kind != Kind.TENSOR or not isinstance(live, nn.Parameter):
        return
    grad = plan.parts.message.children(part).get("grad")
    saved = values(plan, [grad])[0] if grad else None

    def change() -> None:
        live.requires_grad_(bool(flags & REQUIRES_GRAD))
        live.grad = None if saved is None else saved.to(live.device, copy=True)

    plan.changes.append(change)


def plan_tensors(plan: RestorePlan, wanted: list[tuple[torch.Tensor, Part, str]]) -> None:
    """Each live tensor with its part and its name. They are read in one pass, on all threads."""
    meta = {id(live) for live, _, _ in wanted if is_meta(live)}
    owned = iter(values_for_meta(plan, [part for live, part, _ in wanted if id(live) in meta]))
    borrowed = iter(values(plan, [part for live, part, _ in wanted if id(live) not in meta]))
    copies: dict[int, tuple[torch.Tensor, torch.Tensor, str]] = {}
    for live, part, name in wanted:
        saved = next(owned if id(live) in meta else borrowed)
        if problem := dtype_problem(live, saved) or shape_problem(live, saved):
            plan.mismatch(name, problem)
            continue
        _, first, first_name = copies.setdefault(id(live), (live, saved, name))
        if first is saved:
            plan.sources[id(live)] = part
        elif problem := tie_problem(first, saved, first_name):
            plan.mismatch(name, problem)

    def change() -> None:
        with torch.no_grad():
            for live, saved, _ in copies.values():
                if id(live) in meta:
                    materialize(plan, live, saved)
                live.copy_(saved)

    plan.changes.append(change)
