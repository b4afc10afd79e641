"""Settings that select one of several components by name."""

from collections.abc import Mapping
from typing import Any


def lookup_option(table: Mapping[str, Any], choice: Any, setting: str) -> Any:
    """``table[choice]``, or ``choice`` itself if it is callable, such as a user's component.

    Args:
        table: the options, by name.
        choice: the value of the setting.
        setting: the name of the setting, for the error message.
    """
    if callable(choice):
        return choice
    if choice not in table:
        raise ValueError(f"{setting} must be one of {list(table)}, got {choice!r}")
    return table[choice]
