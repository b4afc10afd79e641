"""Presets: named, conditional overrides of a recipe's defaults."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from prefworld.trainers.options import flatten_settings


@dataclass(frozen=True)
class Preset:
    """One entry of a ``presets.yaml``.

    Attributes:
        name: the name that ``Recipe.presets`` reports.
        when: for each attribute of the recipe, the required value or a list of allowed values.
        overrides: the settings, by their dotted names.
    """

    name: str
    when: Mapping[str, Any]
    overrides: Mapping[str, Any]

    def applies_to(self, recipe: object) -> bool:
        """Return whether ``recipe`` meets every condition in ``when``."""
        return all(
            getattr(recipe, name) in (allowed if isinstance(allowed, list) else [allowed])
            for name, allowed in self.when.items()
        )


@cache
def load_presets(path: Path) -> tuple[Preset, ...]:
    """Load the presets of the YAML file ``path``, in merge order."""
    entries = yaml.safe_load(path.read_bytes())
    return tuple(
        Preset(name, entry["when"], dict(flatten_settings(entry["set"])))
        for name, entry in entries.items()
    )
