"""Modules from another version of torch, which may lack attributes that this version reads."""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .._errors import UnsupportedError, printable

_REQUIRED = object()


@functools.cache
def is_other_version(writer: str) -> bool:
    return bool(writer) and writer.split(".")[:2] != torch.__version__.split(".")[:2]


def _own_attribute(node: ast.AST) -> str | None:
    is_own = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self"
    return node.attr if is_own else None  # type: ignore[attr-defined]


@functools.cache
def _attributes(cls: type) -> tuple[dict[Any, Any], set[Any]]:
    """What a class always sets in __init__, each with its default; and what its methods use."""
    try:
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0]
    except OSError:  # Installed without its source.
        return {}, set()
    methods = {one.name: one for one in definition.body if isinstance(one, ast.FunctionDef)}
    constructor = methods.pop("__init__", None)
    read = {_own_attribute(node) for method in methods.values() for node in ast.walk(method)}
    needs = {}
    for statement in constructor.body if constructor else ():
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            parameters = inspect.signature(vars(cls)["__init__"]).parameters
            # A new option's default is how the layer behaved before it had the option.
            option = parameters.get(getattr(statement.value, "id", ""))
            has_default = option is not None and option.default is not option.empty
            needs[_own_attribute(target)] = option.default if option and has_default else _REQUIRED
    return needs, read - {None}


def checking(
    kind: Any, setter: Callable[[Any, Any], None], writer: str
) -> Callable[[Any, Any], None]:
    """The setter, and then each missing attribute is filled in or reported."""
    layers = [
        _attributes(cls)
        for cls in reversed(kind.__mro__)
        if cls is not nn.Module and cls.__module__.startswith("torch.nn.modules.")
    ]
    read = {name for _, names in layers for name in names}
    needs = {name: default for own, _ in layers for name, default in own.items() if name in read}
    runs_torchs_forward = kind.forward.__module__.startswith("torch.nn.modules.")

    def set_state(module: Any, state: Any) -> None:
        setter(module, state)
        own = vars(module)
        own.update({name: value for name, value in vars(nn.Module()).items() if name not in own})
        members = (own["_parameters"], own["_buffers"], own["_modules"])
        tables = [dict.keys(table) for table in (own, *members)]
        for name, default in needs.items():
            if hasattr(type(module), name) or any(name in table for table in tables):
                continue
            if default is not _REQUIRED:
                own[name] = default
            elif runs_torchs_forward:
                raise UnsupportedError(
                    f"this {kind.__name__} is from torch {printable(writer)} and lacks {name!r}, "
                    f"which torch {torch.__version__} needs; build the model and call "
                    "sealift.restore"
                )

    return set_state
