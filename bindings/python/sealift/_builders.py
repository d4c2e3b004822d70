"""The functions of ours that messages name. Stored files depend on these names and arguments."""

import importlib
from typing import Any, NamedTuple

from ._forms import Use

PACKAGE = "sealift"
_CODE = 0  # Only for a trusted message.


class Builder(NamedTuple):
    module: str
    safe_uses: int = _CODE
    checks_arguments: bool = False  # Else a guarded load gives it only inert ones.
    takes_assembler: bool = False  # As its first argument.
    makes_code: bool = False


_MADE = Use.CALLED | Use.FILLED
BUILDERS = {
    "make_code": Builder("_code.bytecode"),
    "make_class": Builder("_code.classes"),
    "fill_class": Builder("_code.classes"),
    "make_function": Builder("_code.functions"),
    "fill_function": Builder("_code.functions"),
    "make_module": Builder("_code.scopes"),
    "same_module": Builder("_code.scopes"),
    "fill_module": Builder("_code.scopes"),
    "make_left_out": Builder("_code.left_out"),
    "fill_cell": Builder("_standard"),
    "make_cached_function": Builder("_standard"),
    "fill_nested": Builder("_nested"),
    "open_snapshot": Builder("_nested", takes_assembler=True),
    "make_parcel": Builder("_parcel"),
    "make_enum_member": Builder("_standard", Use.CALLED),
    "make_fraction": Builder("_standard", Use.CALLED),
    "make_array": Builder("_numpy", Use.CALLED),
    "make_object_array": Builder("_numpy", _MADE),
    "fill_object_array": Builder("_numpy", Use.CALLED, checks_arguments=True),
    "make_scalar": Builder("_numpy", Use.CALLED),
    "make_dtype": Builder("_numpy", Use.CALLED),
    "make_rng": Builder("_numpy", Use.CALLED),
    "make_device": Builder("_torch.values", Use.CALLED, takes_assembler=True),
    "make_storage": Builder("_torch.values", Use.CALLED),
    "make_jagged": Builder("_torch.values", Use.CALLED),
    "make_packed_weights": Builder("_torch.values"),  # A bad state crashes torch.
    "fill_optimizer": Builder("_torch.optimizers", Use.CALLED, True, takes_assembler=True),
    "fill_attributes": Builder("_torch.modules", Use.CALLED, checks_arguments=True),
    "fill_parametrized": Builder("_torch.modules", Use.CALLED, True, takes_assembler=True),
    "make_weight_norm_hook": Builder("_torch.modules", Use.CALLED, makes_code=True),
    "make_compiled": Builder("_torch.modules", _MADE, checks_arguments=True, makes_code=True),
    "make_script_module": Builder("_torch.modules"),
}


def is_builder(module: str, name: str) -> bool:
    return name in BUILDERS and module == f"{PACKAGE}.{BUILDERS[name].module}"


def find(name: str) -> Any:
    return getattr(importlib.import_module(f"{PACKAGE}.{BUILDERS[name].module}"), name)


def describe(name: str) -> str:
    """What a message that calls an unsafe builder holds."""
    known = {
        "make_script_module": "a TorchScript module",
        "make_packed_weights": "a quantized layer's packed weights",
        "make_parcel": "a parcel",
        "fill_nested": "an object that nests a pickle",
    }
    return known.get(name, f"carried code ({name})")
