"""Importing the user's modules, and fingerprinting their source for the run record."""

import ast
import functools
import hashlib
import importlib
import importlib.machinery
import inspect
import site
import sys
import sysconfig
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from atari_dqn.runtime.errors import UserError

_LIBRARY_DIRECTORIES = [
    Path(path).resolve()
    for path in (
        str(Path(__file__).parents[1]),
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
]


def import_user_module(name: str, directory: Path) -> ModuleType:
    """Imports `name` from `directory` if it is there, and otherwise from `sys.path`."""
    search_path = [str(directory.resolve())]
    package_name = name.partition(".")[0]
    importlib.invalidate_caches()
    sys.path.extend(search_path)
    try:
        module = importlib.import_module(name)
    except (ImportError, ValueError) as error:
        raise UserError(f"{str(error).splitlines()[0]}.") from error
    finally:
        for entry in search_path:
            sys.path.remove(entry)
    expected = importlib.machinery.PathFinder.find_spec(package_name, search_path)
    actual = getattr(sys.modules[package_name], "__file__", None)
    if expected and expected.origin and not (actual and Path(expected.origin).samefile(actual)):
        raise UserError(
            f"Cannot import {expected.origin}, because the name {package_name} already belongs to "
            f"{actual or 'a built-in module'}. Rename the file."
        )
    return module


def fingerprint_code(definitions: Iterable[Any]) -> dict[str, str]:
    """Returns a hash by name for the user's modules that hold `definitions`, and their imports.

    A script or notebook also holds the call that trains, so there only the definitions count.
    """
    hashes: dict[str, str] = {}
    pending = list(definitions)
    while pending:
        definition = pending.pop()
        if (module := inspect.getmodule(definition)) is None:
            continue
        if module.__name__ == "__main__":
            source, name = definition, f"__main__.{definition.__name__}"
        else:
            source, name = module, module.__name__
        if name not in hashes and not _is_library(module) and (tree := _parse_source(source)):
            hashes[name] = hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:16]
            pending += filter(None, map(sys.modules.get, _list_imports(tree, module)))
    return dict(sorted(hashes.items()))


def _is_library(module: ModuleType) -> bool:
    path = getattr(module, "__file__", None)
    return path is not None and any(map(Path(path).resolve().is_relative_to, _LIBRARY_DIRECTORIES))


@functools.cache  # An edit after the import does not change the code that runs.
def _parse_source(definition: Any) -> ast.Module | None:
    """The syntax tree has no comments or formatting, so changes to those do not count."""
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(definition)))
    except OSError, TypeError, SyntaxError:
        return None


def _list_imports(tree: ast.Module, module: ModuleType) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = (module.__package__ or "").rsplit(".", node.level - 1)[:1] * bool(node.level)
            name = ".".join(filter(None, [*parents, node.module]))
            yield from (name, *(f"{name}.{alias.name}" for alias in node.names))


def find_import_root(module: ModuleType) -> str:
    """Returns the directory from which the user's `module` was imported, or "" for a library."""
    if _is_library(module) or not (file := getattr(module, "__file__", None)):
        return ""
    depth = module.__name__.count(".") + hasattr(module, "__path__")
    return str(Path(file).parents[depth].resolve())
