"""Collects all that stands in the way of a load, for one error."""

import importlib.util
import platform
import sys

from . import _core
from ._code.origins import version_of
from ._errors import Error, MissingPackageError, UnsupportedError, UntrustedError, printable

_MOST_LISTED = 40


class Refusal(Exception):
    """Each problem has the node that it was found at."""

    def __init__(self) -> None:
        self.untrusted: dict[str, int | None] = {}
        self.obstacles: dict[str, int] = {}
        self.unavailable: dict[int, tuple[str, str, str, Exception]] = {}

    def explain(self, message: _core.Message, is_whole: bool) -> Error:
        def at(node: int | None) -> str:
            name = "" if node is None else message.name_of(node).removesuffix(".class")
            return f" (at {printable(name)})" if name not in ("", "class") else ""

        # A refused class hides what it imports, so a whole load looks at every import.
        imports = (
            message.imports() if is_whole else [(n, [*u[:3]]) for n, u in self.unavailable.items()]
        )
        missing: dict[str, str] = {}
        for node, (module, name, version, *_) in (one for one in imports if len(one[1]) >= 3):
            package = module.partition(".")[0]
            if package not in missing and _is_missing(package):
                need = f"{module}.{name}".rstrip(".")
                missing[package] = printable(f"{_versioned(package, version)}, for {need}") + at(
                    node
                )
        broken = []
        for node, (module, name, version, error) in self.unavailable.items():
            package = module.partition(".")[0]
            if package not in missing:
                theirs, ours = (
                    _versioned(package, version),
                    _versioned(package, version_of(package)),
                )
                if package in sys.stdlib_module_names:
                    theirs, ours = f"Python {message.note('python')}", platform.python_version()
                versions = f"the sender had {theirs}, and this is {ours}"
                broken.append(printable(f"{module}.{name}: {error}; {versions}") + at(node))
        obstacles = [text + at(node) for text, node in self.obstacles.items()]
        untrusted = [printable(text) + at(node) for text, node in self.untrusted.items()]
        text = (
            _section("it needs packages that are not installed", list(missing.values()))
            + _section("it needs what this program cannot import", broken)
            + _section("it has code that this Python cannot run", obstacles)
            + _section("it needs code that you have not allowed", untrusted)
        )
        if untrusted:
            text += (
                "Pass allow=[...] with your own classes and functions of those names, or "
                "trusted=True to run the sender's code as pickle would. "
            )
        text += "sealift.load_state_dict reads the weights alone."
        if missing:
            return MissingPackageError(text)
        return UnsupportedError(text) if broken or obstacles else UntrustedError(text)


def _is_missing(package: str) -> bool:
    """Without importing it."""
    if package in sys.modules:
        return sys.modules[package] is None
    return not package.isidentifier() or importlib.util.find_spec(package) is None


def _versioned(package: str, version: str) -> str:
    return f"{package} {version}".strip()


def _section(heading: str, lines: list[str]) -> str:
    if len(lines) > _MOST_LISTED:
        lines = [*lines[:_MOST_LISTED], f"and {len(lines) - _MOST_LISTED} more"]
    return f"{heading}:\n" + "".join(f"  {line}\n" for line in lines) if lines else ""
