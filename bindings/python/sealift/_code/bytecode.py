"""Code objects: what they refer to, and how they travel as both bytecode and source."""

import dis
import hashlib
import marshal
import platform
import sys
import weakref
from functools import cached_property
from importlib.util import MAGIC_NUMBER
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple

from .._errors import UnsupportedError, printable
from .._forms import Carried
from . import source

DIALECT = f"{sys.implementation.name} {MAGIC_NUMBER.hex()}"
# Version 2 does not depend on reference counts, so the bytes are repeatable. It has no slices.
_MARSHAL_VERSION = 2 if sys.version_info < (3, 14) else marshal.version
_GLOBAL_OPS = {"LOAD_GLOBAL", "LOAD_NAME", "DELETE_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"}
_ATTRIBUTE_OPS = {"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"}


class About(NamedTuple):
    """What a message says of a code object."""

    kind: str
    name: str
    dialect: str
    python: str
    has_source: str
    source: str


class Facts:
    """What sealift has learned about one code object, and the code nested in it."""

    def __init__(self, code: CodeType) -> None:
        self._code = weakref.ref(code)
        self.digest = source.digest(code)
        global_names: dict[str, None] = {}
        names: dict[str, None] = {}
        self.passed_on: set[str] = set()  # Names whose values are used other than before a dot.
        self.imports: list[str] = []  # With leading dots where they are relative.
        self.assigns_globals = False
        self.assigned_attributes: set[str] = set()
        for part in source.nested_code(code):
            names.update(dict.fromkeys(part.co_names))
            ops = [op for op in dis.get_instructions(part) if op.opname != "EXTENDED_ARG"]
            for i, (op, following) in enumerate(pairwise(ops)):
                if op.opname in _GLOBAL_OPS:
                    global_names[op.argval] = None
                is_read = op.opname in _GLOBAL_OPS or op.opname == "LOAD_ATTR"
                if is_read and following.opname not in _ATTRIBUTE_OPS:
                    self.passed_on.add(op.argval)
                self.assigns_globals |= op.opname == "STORE_GLOBAL"
                if op.opname == "STORE_ATTR":
                    self.assigned_attributes.add(op.argval)
                if op.opname == "IMPORT_NAME":
                    self.imports.append("." * ops[i - 2].argval + op.argval)
                    names.update(dict.fromkeys(op.argval.split(".")))
        self.global_names = tuple(global_names)
        self.names = tuple(names)

    @property
    def code(self) -> CodeType:
        code = self._code()
        assert code is not None
        return code

    @cached_property
    def source(self) -> source.Source | None:
        return source.find(self.code)

    @cached_property
    def source_digest(self) -> str:
        if self.source is None:
            return self.digest
        return hashlib.blake2b(self.source.text.encode(), digest_size=16).hexdigest()

    @cached_property
    def form(self) -> Carried:
        code, found = self.code, self.source
        text = found.text if found else ""
        about = About("code", code.co_name, DIALECT, platform.python_version(), text[:1], text)
        arguments = (
            DIALECT,
            marshal.dumps(code, _MARSHAL_VERSION),
            self.digest,
            found and tuple(found),
        )
        shape = (code.co_freevars, code.co_flags & source.FUTURE_FLAGS, code.co_filename)
        return Carried((make_code, (*arguments, *shape)), tuple(about))


# By identity, since code from two files can compare equal.
_facts: dict[int, Facts] = {}


def facts(code: CodeType) -> Facts:
    known = _facts.get(id(code))
    if known is None:
        known = _facts[id(code)] = Facts(code)
        weakref.finalize(code, _facts.pop, id(code), None)
    return known


def obstacle(about: About) -> str | None:
    """Why this Python cannot run the code, if it cannot."""
    if about.dialect == DIALECT or about.has_source:
        return None
    return (
        f"{printable(about.name)} was compiled by Python {printable(about.python)} and has no "
        f"source, and this is Python {platform.python_version()}"
    )


def make_code(
    dialect: str,
    bytecode: bytes,
    digest: str,
    fields: tuple[Any, ...] | None,
    free_names: tuple[str, ...],
    flags: int,
    filename: str,
) -> CodeType:
    found = source.Source(*fields) if fields else None
    if dialect == DIALECT:
        code: CodeType = marshal.loads(bytecode)
    elif found:
        code = source.rebuild(found, free_names, flags, f"<{filename}, carried as {digest[:8]}>")
    else:
        raise UnsupportedError("the code was compiled by another Python and has no source")
    # Sent on, it is still the sender's code, whatever a file of that name holds here.
    known = facts(code)
    known.digest, known.source = digest, found
    return code
