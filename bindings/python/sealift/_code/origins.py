"""Tells installed code, which travels by name, from the user's own."""

import enum
import functools
import json
import sys
import sysconfig
import types
from pathlib import Path
from typing import Any

import cloudpickle

from .. import _builders
from .._forms import Imported

_TYPES = {kind: name for name, kind in vars(types).items() if isinstance(kind, type)}
_by_value = cloudpickle.list_registry_pickle_by_value
_judged: dict[str, tuple[types.ModuleType, bool]] = {}
_homes: dict[int, tuple[str, str, Imported]] = {}  # Where each thing was last found, by its id.


def is_installed(name: str) -> bool:
    """Whether the loaded module of that name can be expected in other processes."""
    module = sys.modules.get(name)
    if module is None or name in ("__main__", "__mp_main__"):
        return False
    for wanted in _by_value():
        if f"{name}.".startswith(f"{wanted}."):
            return False
    known = _judged.get(name)
    if known is None or known[0] is not module:
        known = _judged[name] = module, _judge(name, getattr(module, "__dict__", {}))
    return known[1]


def _judge(name: str, names: dict[str, Any]) -> bool:
    file = names.get("__file__")
    if isinstance(file, str):
        return _is_installed_file(name, file)
    if "." in name:
        return is_installed(name.rpartition(".")[0])
    folders = names.get("__path__", ())
    return name in sys.stdlib_module_names or any(_is_installed_file(name, f) for f in folders)


def is_installed_module(module: types.ModuleType) -> bool:
    name = getattr(module, "__name__", "")
    return sys.modules.get(name) is module and is_installed(name)


def _is_installed_file(module: str, file: str) -> bool:
    package, path = module.partition(".")[0], Path(file)
    if package == _builders.PACKAGE or path.suffix in (".so", ".pyd"):
        return True
    if {"site-packages", "dist-packages"} & set(path.parts):
        return True
    if package in sys.stdlib_module_names and path.is_relative_to(sysconfig.get_path("stdlib")):
        return True
    homes = [root / name for root in _install_roots(package) for name in (package, f"{package}.py")]
    return any(path.is_relative_to(home) for home in homes)


@functools.cache
def _install_roots(package: str) -> list[Path]:
    """Where `pip install --target` or `pip install --editable` may have put a package."""
    import importlib.metadata  # Slow to import, and seldom needed.

    roots = []
    for entry in sys.path:
        for folder in Path(entry).glob("*.dist-info"):
            if folder.parent.name not in ("site-packages", "dist-packages"):
                files = importlib.metadata.PathDistribution(folder).files or ()
                roots += [folder.parent for file in files if Path(file.parts[0]).stem == package][
                    :1
                ]
            elif (folder / "direct_url.json").exists():
                roots += _editable_roots(folder, package)
    return roots


def _editable_roots(folder: Path, package: str) -> list[Path]:
    import importlib.metadata
    from urllib.parse import unquote, urlparse

    origin = json.loads((folder / "direct_url.json").read_text())
    distribution = importlib.metadata.PathDistribution(folder)
    provided = (distribution.read_text("top_level.txt") or "").split()
    provided.append(folder.name.partition("-")[0].lower())
    if not origin.get("dir_info", {}).get("editable") or package not in provided:
        return []
    project = Path(unquote(urlparse(origin["url"]).path))
    return [project, *(path for path in project.iterdir() if path.is_dir())]


@functools.cache
def version_of(package: str) -> str:
    """Of a loaded top-level package. Empty for the standard library, and if it has none."""
    if package in sys.stdlib_module_names:
        return ""
    version = getattr(sys.modules.get(package), "__dict__", {}).get("__version__")
    if version is not None:
        return str(version)
    import importlib.metadata

    return next((found.version for found in importlib.metadata.distributions(name=package)), "")


@functools.lru_cache(maxsize=4096)
def imported(module: str, name: str = "") -> Imported:
    return Imported(module, name, version_of(module.partition(".")[0]))


def look_up(owner: Any, dotted: str) -> Any:
    """None if there is no such attribute."""
    for part in dotted.split("."):
        owner = getattr(owner, part, None)
    return owner


def by_name(value: Any) -> Imported | None:
    """How to import a class or function, unless it must travel by value."""
    if (home := _homes.get(id(value))) and not _by_value():
        module, name, found = home
        if getattr(sys.modules.get(module), name, None) is value:
            return found
    return _find_by_name(value)


def _find_by_name(value: Any) -> Imported | None:
    if value is enum.EnumMeta:  # The name that every version has.
        return imported("enum", "EnumMeta")
    module = getattr(value, "__module__", None)
    if isinstance(module, str) and is_installed(module):
        if _builders.is_builder(module, value.__name__):
            return _remember(value, module, value.__name__, _builders.PACKAGE)
        # The standard library moves things between its private modules.
        package = module.partition(".")[0]
        for home in (package, module) if package in sys.stdlib_module_names else (module,):
            for name in (getattr(value, "__qualname__", value.__name__), value.__name__):
                if look_up(sys.modules.get(home), name) is value:
                    return _remember(value, home, name, home)
    if type(value) is type and value in _TYPES:
        return _remember(value, "types", _TYPES[value], "types")
    return None


def _remember(value: Any, module: str, name: str, public_module: str) -> Imported:
    found = imported(public_module, name)
    _homes[id(value)] = module, name, found
    return found
