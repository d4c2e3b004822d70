"""Looks into a message without building it, and finds the state dicts there."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

from . import _core, _files
from ._assembler import Device
from ._errors import LimitError, UnsupportedError
from ._forms import Kind, Memory
from ._policy import Policy
from ._reading import read
from ._refusal import Refusal

Part = tuple[int, int]
NONE: Part = (0, 0)
_MOST_MODULE_NAMES = 1 << 22


class State(NamedTuple):
    entries: dict[str, Part]  # As in a state dict: tensors, and what else modules put there.
    metadata: dict[str, Any]


def join(prefix: str, name: Any) -> str:
    return f"{prefix}.{name}" if prefix and name != "" else prefix or str(name)


class Parts:
    def __init__(self, message: _core.Message) -> None:
        self.message = message
        self.is_cpp = not message.note("python")

    def find(self, at: str) -> Part:
        return self.message.find(at) if at else self.message.root()

    def content(self, part: Part) -> Part:
        """Sees through a Python object, or a C++ pointer, to what it holds."""
        for _ in range(8):
            if self.message.kind(part)[0] not in (Kind.OBJECT, Kind.BOX, Kind.VARIANT):
                break
            held = next(iter(self.message.children(part).values()))
            if held == NONE:
                break
            part = held
        return part

    def kind(self, part: Part) -> int:
        return self.message.kind(self.content(part))[0]

    def children(self, part: Part) -> dict[Any, Part]:
        return self.message.children(self.content(part))

    def pickled_state(self, part: Part) -> Part:
        is_object = self.message.kind(part)[0] == Kind.OBJECT
        return self.message.children(part).get("state", NONE) if is_object else NONE

    def build(self, part: Part) -> Any:
        return self.message.build([part], True, Memory.OWNED)[0]

    def has_tensors(self, part: Part) -> bool:
        return bool(self.message.tensors_and_modules(part))

    def modules(self, root: Part) -> Iterator[tuple[str, Part, dict[str, Part]]]:
        """A module and its descendants, each with its name and fields, as often as it is named."""
        pending: list[tuple[str, Part, tuple[Part, ...]]] = [("", root, ())]
        for _ in range(_MOST_MODULE_NAMES):
            if not pending:
                return
            name, part, ancestors = pending.pop()
            content = self.content(part)
            if content in ancestors or self.message.kind(content)[0] != Kind.MODULE:
                continue
            fields = self.message.children(content)
            yield name, part, fields
            children = self.children(fields.get("modules", NONE)).items()
            ancestors = (*ancestors, content)
            pending += [(join(name, key), child, ancestors) for key, child in reversed(children)]
        raise LimitError("the message's shared modules expand to too many names")

    def state(self, root: Part) -> State:
        state = State({}, {})
        for name, part in self.message.tensors_and_modules(root):
            if self.message.kind(part)[0] == Kind.MODULE:
                self._add_module(state, name, part)
            else:
                _add(state.entries, name, part)
        return state

    def flat_state(self, part: Part) -> State:
        """A saved state dict as it was, with its entries that are not tensors; else state()."""
        metadata = self.children(self.pickled_state(part)).get("_metadata")
        if metadata:
            return State(self.children(part), self.build(metadata))
        state = self.state(part)
        if self.kind(part) == Kind.DICT:
            children = self.children(part).items()
            extra = {key: one for key, one in children if str(key).endswith("_extra_state")}
            nested = tuple(f"{key}." for key in extra)
            kept = {name: one for name, one in state.entries.items() if not name.startswith(nested)}
            return State(kept | extra, state.metadata)
        return state

    def _add_module(self, state: State, prefix: str, module: Part) -> None:
        fields = self.children(module)
        if fields.get("state_dict", NONE) != NONE:
            for name, part in self.children(fields["state_dict"]).items():
                _add(state.entries, join(prefix, name), part)
            for name, part in self.children(fields.get("metadata", NONE)).items():
                state.metadata[join(prefix, name)] = self.build(part)
            return
        for path, _, fields in self.modules(module):
            path = join(prefix, path)
            for table in ("parameters", "buffers"):
                for name, part in self.children(fields.get(table, NONE)).items():
                    if part != NONE:
                        _add(state.entries, join(path, name), part)
            if "version" in fields:
                state.metadata[path] = {"version": self.build(fields["version"])}

    def state_dict(self, root: Part) -> Any:
        entries, metadata = self.flat_state(root)
        tensors: dict[str, Part] = {}
        others = {}
        for name, part in entries.items():
            if self.message.kind(part)[0] == Kind.TENSOR:
                tensors[name] = part
                continue
            try:
                others[name] = self.message.build([part], False, Memory.ADOPTED)[0]
                tensors[name] = NONE
            except (Refusal, UnsupportedError):  # It needs a class, but the tensors in it don't.
                below = self.message.tensors_and_modules(part)
                tensors |= {join(name, key): one for key, one in below if self.kind(one) < 0}
        built = self.message.build(list(tensors.values()), False, Memory.ADOPTED)
        if not tensors:
            self.message.verify()  # Which brings a stream to the end of the message.
        result: Any = collections.OrderedDict(zip(tensors, built, strict=True))
        result.update(others)
        if metadata:
            result._metadata = collections.OrderedDict(metadata)
        return result


def _add(entries: dict[str, Part], name: str, part: Part) -> None:
    """Keys such as "a.b" and "a" > "b" have one name, so the later gets a number."""
    unique, count = name, 1
    while entries.setdefault(unique, part) != part:
        count += 1
        unique = f"{name}#{count}"


def load_state_dict(
    source: _files.Source,
    *,
    at: str = "",
    device: Device = None,
    mmap: bool = False,
    verify: bool = True,
    max_bytes: int = 0,
) -> dict[str, Any]:
    """Returns the tensors of any message by their dotted names. It needs none of the message's
    classes and runs none of its code. For a module, that is its `state_dict()`.

    `source` is a path, a binary file, bytes or frames, with a message or safetensors. `at` picks
    a part, such as "model".
    """

    def work(message: _core.Message) -> dict[str, Any]:
        parts = Parts(message)
        result: dict[str, Any] = parts.state_dict(parts.find(at))
        return result

    zero_copy = mmap and _files.is_path(source)
    return read(
        source,
        _files.any_source,
        work,
        Policy((), False, device, data_only=True),
        zero_copy,
        verify,
        max_bytes,
        at,
    )
