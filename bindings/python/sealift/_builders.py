"""The functions of ours that messages name. Stored files depend on these names and arguments."""

import importlib
from typing import Any

from ._forms import Use

PACKAGE = "sealift"
_CODE = 0  # Only for a trusted message.

# Name: the module that has the function, and the uses that are safe with any arguments.
_BUILDERS = {
    "make_code": ("_code.bytecode", _CODE),
    "make_class": ("_code.classes", _CODE),
    "fill_class": ("_code.classes", _CODE),
    "make_function": ("_code.functions", _CODE),
    "fill_function": ("_code.functions", _CODE),
    "make_module": ("_code.scopes", _CODE),
    "same_module": ("_code.scopes", _CODE),
    "fill_module": ("_code.scopes", _CODE),
    "make_left_out": ("_code.scopes", _CODE),
    "fill_cell": ("_standard", _CODE),
    "make_cached_function": ("_standard", _CODE),
    "fill_nested": ("_nested", _CODE),
    "make_parcel": ("_parcel", _CODE),
    "make_enum_member": ("_standard", Use.CALLED),
    "make_array": ("_numpy", Use.CALLED),
    "make_object_array": ("_numpy", Use.CALLED | Use.FILLED),
    "fill_object_array": ("_numpy", Use.CALLED),
    "make_scalar": ("_numpy", Use.CALLED),
    "make_dtype": ("_numpy", Use.CALLED),
    "make_device": ("_torch.values", Use.CALLED),
    "make_storage": ("_torch.values", Use.CALLED),
    "make_jagged": ("_torch.values", Use.CALLED),
    "make_packed_weights": ("_torch.values", Use.CALLED),
    "fill_optimizer": ("_torch.optimizers", Use.CALLED),
    "fill_attributes": ("_torch.modules", Use.CALLED),
    "fill_parametrized": ("_torch.modules", Use.CALLED),
    "make_weight_norm_hook": ("_torch.modules", Use.CALLED),
    "make_compiled": ("_torch.modules", Use.CALLED),
    "make_script_module": ("_torch.modules", _CODE),
}


def is_builder(module: str, name: str) -> bool:
    return name in _BUILDERS and module == f"{PACKAGE}.{_BUILDERS[name][0]}"


def find(name: str) -> tuple[Any, int] | None:
    """The function and its safe uses."""
    if name not in _BUILDERS:
        return None
    module, uses = _BUILDERS[name]
    return getattr(importlib.import_module(f"{PACKAGE}.{module}"), name), uses


def describe(name: str) -> str:
    """What a message that calls an unsafe builder holds."""
    known = {
        "make_script_module": "a TorchScript module",
        "make_parcel": "a parcel",
        "fill_nested": "an object that nests a pickle",
    }
    return known.get(name, f"carried code ({name})")
