"""Hashes of the user's code."""

import ast
import hashlib
import linecache
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Any

STDLIB = sysconfig.get_path("stdlib")


def hash_script(module_globals: Mapping[str, Any], file: str) -> str:
    """Hash the running script and the code that starts a run. Returns "" for a built-in command.

    Args:
        module_globals: the globals of the code that starts the run.
        file: the source file or notebook cell of that code.
    """
    files = [getattr(sys.modules["__main__"], "__file__", "")]
    if not module_globals.get("__name__", "").startswith("prefworld."):
        files.append(file)
    return _hash_sources(files)


def hash_module(module: ModuleType | None) -> str:
    """Hash the source of ``module``. Returns "" for prefworld and for installed libraries."""
    if getattr(module, "__name__", "").startswith("prefworld."):
        return ""
    return _hash_sources([getattr(module, "__file__", None) or ""])


def _hash_sources(files: list[str]) -> str:
    """Hash ``files`` and their transitive local imports, ignoring comments and formatting."""
    sources: dict[Path, str] = {}
    queue = [Path(file) for file in files if file.endswith(".py")]
    while queue:
        file = queue.pop().absolute()
        if file not in sources and not _is_library_file(file):
            linecache.checkcache(str(file))
            tree = ast.parse("".join(linecache.getlines(str(file))))
            sources[file] = ast.unparse(tree)
            queue += [path for path in _list_import_candidates(tree, file) if path.is_file()]
    code = "\n".join(sorted(filter(None, sources.values())))
    return hashlib.sha256(code.encode()).hexdigest()[:16] if code else ""


def _is_library_file(file: Path) -> bool:
    is_installed = "site-packages" in file.parts or "dist-packages" in file.parts
    return is_installed or file.is_relative_to(STDLIB)


def _list_import_candidates(tree: ast.AST, file: Path) -> Iterator[Path]:
    """Yield the possible local paths of each import: next to ``file``, or next to its package."""
    package_parent = next(path for path in file.parents if not (path / "__init__.py").exists())
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
            search_roots = [file.parents[level - 1]] if level else [file.parent, package_parent]
            names = [package, *(f"{package}.{alias.name}" for alias in node.names)]
            for root, name in product(search_roots, filter(None, names)):
                path = root.joinpath(*name.split("."))
                yield from (Path(f"{path}.py"), path / "__init__.py")
