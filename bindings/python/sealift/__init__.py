"""Moves PyTorch models, optimizer state and your own classes between processes."""

import importlib
import types

from . import _core
from ._checkpoints.checkpointer import Checkpointer
from ._checkpoints.loader import ResumableLoader
from ._errors import (
    DamagedError,
    DeviceError,
    EndOfStreamError,
    Error,
    LeftOutError,
    LimitError,
    MismatchError,
    MissingPackageError,
    UnsupportedError,
    UntrustedError,
)
from ._parcel import Parcel, pack
from ._partial import partial
from ._parts import load_state_dict
from ._reading import deserialize, load, loads
from ._registry import register
from ._restore import RestoreReport, restore
from ._writing import dumps, save, serialize

__version__ = _core.VERSION
__all__ = [
    "Checkpointer",
    "DamagedError",
    "DeviceError",
    "EndOfStreamError",
    "Error",
    "LeftOutError",
    "LimitError",
    "MismatchError",
    "MissingPackageError",
    "Parcel",
    "RestoreReport",
    "ResumableLoader",
    "UnsupportedError",
    "UntrustedError",
    "deserialize",
    "dumps",
    "load",
    "load_state_dict",
    "loads",
    "pack",
    "partial",
    "register",
    "restore",
    "save",
    "serialize",
]


def __getattr__(name: str) -> types.ModuleType:
    """Each engine's module is imported when it is first used."""
    if name not in ("dask", "parsl"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")


# Tracebacks and pickles then have the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__
