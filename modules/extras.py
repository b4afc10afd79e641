"""Imports by name, of optional dependencies and of the user's own code."""

import importlib
from pkgutil import resolve_name
from types import ModuleType
from typing import Any


def import_extra(module: str, extra: str) -> ModuleType:
    """Import ``module``. If it is missing, the error names the ``extra`` that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed: it comes with the {extra!r} extra, "
            f'so run pip install ".[{extra}]" in a clone of prefworld'
        ) from error


def import_object(name: str) -> Any:
    """The class or function with the dotted ``name``."""
    try:
        return resolve_name(name)
    except (AttributeError, ImportError) as error:
        raise ImportError(f"cannot import {name}: {error}") from error
