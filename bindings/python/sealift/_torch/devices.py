"""What this process's torch knows of its devices."""

from collections.abc import Mapping
from typing import Any

import torch

from .. import _core
from .._errors import Error

# The extension takes the CUDA runtime from this library, if torch has loaded it.
CUDA_LIBRARY = "libtorch_cuda.so"
named = torch.device


def name_of(tensor: torch.Tensor) -> str:
    return str(tensor.device)


def count(kind: str) -> int:
    try:
        backend = torch.get_device_module(kind)
    except RuntimeError:  # This torch has no such type.
        return 0
    return int(backend.device_count()) if backend.is_available() else 0


def current(kind: str) -> int:
    backend = torch.get_device_module(kind)
    return int(backend.current_device()) if hasattr(backend, "current_device") else 0


def _name(device: Any) -> str:
    if isinstance(device, bool) or not isinstance(device, str | int | torch.device):
        raise Error(f"a device is a name, an index or a torch.device, but got {device!r}")
    return f"cuda:{device}" if isinstance(device, int) else str(device)


def placement(device: Any) -> _core.Placement:
    pairs = device if isinstance(device, Mapping) else {} if device is None else {"*": device}
    return _core.Placement({_name(old): _name(new) for old, new in pairs.items()}, count, current)


def wait_for_current_stream(ordinal: int) -> None:
    torch.cuda.current_stream(ordinal).synchronize()


def host_copy(storage: Any, copies: dict[int, Any]) -> Any:
    """One for each storage, so that its views stay views."""
    if storage._cdata not in copies:
        copies[storage._cdata] = storage, storage.cpu()
    return copies[storage._cdata][1]


def copy_to(storage: Any, device: torch.device) -> Any:
    everything = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
    return everything.to(device).untyped_storage()
