"""The base class of all recipes, and the settings that they share."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from prefworld import trainers
from prefworld.modules.lookup import lookup_option
from prefworld.trainers.options import (
    Options,
    default_factory,
    describe_unknown_setting,
    flatten_settings,
)
from prefworld.trainers.presets import load_presets
from prefworld.trainers.speeds import SPEEDS

PRESETS = {"default": False, "paper": True}  # whether each follows the paper


class Resolution(NamedTuple):
    """The record of one call of :meth:`Recipe.resolve`."""

    presets: list[str]  # in merge order
    derived: list[tuple[str, Any]]  # the settings that the user did not give


@dataclass
class Human(Options):
    """The settings of the labelling page."""

    host: str = "127.0.0.1"
    port: int = 0  # 0 reuses the run's previous port, or else takes a free one
    overlap: float = 0  # the fraction of queries that a second labeller also gets
    description: str = ""  # of the task, shown on the page
    draw: str | None = None  # a custom render function, as package.module.function


@dataclass
class VLM(Options):
    """The settings of ``teacher=vlm``, which also uses ``human.description`` and ``human.draw``."""

    base_url: str | None = None  # an OpenAI-compatible endpoint; its key is in OPENAI_API_KEY
    model: str | None = None  # the model's name at that endpoint
    concurrency: int = 4  # the maximum number of simultaneous requests
    max_tokens: int | None = None  # per reply; None leaves the limit to the endpoint


@dataclass
class Reader(Options):
    """How to read a data set whose arrays are ambiguous; see ``ReaderSettings``."""

    layout: str = "auto"  # steps, episodes or time_major
    autoreset: str = "auto"  # none, same_step or next_step
    action_timing: str = "auto"  # next or previous
    actions: str = "auto"  # discrete or continuous


@dataclass
class Recipe(Options):
    """All settings of a run. The user's values take precedence over defaults and presets.

    Assigning to a top-level setting of a resolved recipe, such as ``steps``, resolves it again.
    """

    presets_file: ClassVar[Path | None] = None
    _resolution = Resolution([], [])

    name: str = ""
    world: str = ""  # identifies the environment; stored labels must have the same value
    preset: str = "default"  # or paper
    teacher: str = "oracle"
    labels: int = 0  # the label budget
    stored_labels: str | None = None  # a run directory or an exported table of initial labels
    seed: int = 0
    device: str = "auto"  # CUDA if available
    speed: str = "auto"  # or eager < fast < compile < bfloat16, each including the previous
    long_run: int = 0  # the budget, in labels or steps, from which speed=auto compiles
    threads: int | None = None  # torch's CPU thread count
    output_dir: str | None = None  # by default under root, named after the settings
    root: str = "runs"
    logger: str = "csv"  # or tensorboard, wandb
    evaluations: int = 10  # evenly spaced over the run
    checkpoint_seconds: float = 60  # the minimum interval between checkpoints
    human: Human = default_factory(Human)
    vlm: VLM = default_factory(VLM)

    @property
    def follows_paper(self) -> bool:
        return lookup_option(PRESETS, self.preset, "preset")

    @property
    def simulated_teachers(self) -> list[str]:
        return []

    @property
    def renders_queries(self) -> bool:
        """Whether the teacher judges pictures: a human or a vision-language model."""
        return self.teacher in ("human", "vlm")

    def check(self) -> None:
        """Validate the settings that have a fixed set of values, without importing torch."""
        lookup_option(PRESETS, self.preset, "preset")
        lookup_option(dict.fromkeys(["auto", *SPEEDS]), self.speed, "speed")
        lookup_option(
            dict.fromkeys([*self.simulated_teachers, "human", "vlm", "none"]),
            self.teacher,
            "teacher",
        )

    def infer_settings(self) -> None:
        """Derive settings from the env or the task, before any preset is matched."""

    def link_settings(self) -> None:
        """Copy each value that several components share, after all presets are merged."""

    def resolve(self, given: Mapping[str, Any], stored: Mapping[str, Any] | None = None) -> Self:
        """Replace all settings by the defaults, the presets that apply, and the fixed values.

        Args:
            given: the user's settings, by their dotted names.
            stored: the settings of the run that is being resumed. ``given`` takes precedence.
        """
        given = {
            key: value
            for key, value in given.items()
            if not (key in ("device", "speed") and value == "auto")
        }
        fixed = {**(stored or {}), **given}
        recipe = type(self)(device=str(trainers.hardware.select_device("auto")))
        # Each stage reads the fixed values and may overwrite them, so they are reapplied after it.
        recipe.update(**fixed)
        recipe.infer_settings()
        recipe.update(**fixed)
        preset_names = []
        for preset in load_presets(self.presets_file) if self.presets_file else ():
            if preset.applies_to(recipe):
                recipe.update(**deepcopy(preset.overrides))
                recipe.update(**fixed)
                preset_names.append(preset.name)
        recipe.link_settings()
        recipe.update(**fixed)
        derived = [(key, value) for key, value in flatten_settings(recipe) if key not in given]
        self.__dict__ = vars(recipe) | {"_resolution": Resolution(preset_names, derived)}
        return self

    @property
    def presets(self) -> list[str]:
        """The names of the presets that were merged, in that order."""
        return self._resolution.presets

    def __setattr__(self, name: str, value: Any) -> None:
        if "_resolution" in vars(self) and name != "__dict__":
            self.resolve(self.given | self.validate_names({name: value}))
        else:
            super().__setattr__(name, value)

    @property
    def given(self) -> dict[str, Any]:
        """The settings that the user gave or assigned, by their dotted names."""
        derived = self._resolution.derived
        return dict(item for item in flatten_settings(self) if item not in derived)

    @property
    def settings(self) -> dict[str, Any]:
        """All settings as serialisable values, by their dotted names."""
        return {key: _to_serializable(value) for key, value in flatten_settings(self)}

    def validate_names(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return ``settings`` by their dotted names. Raises ``ValueError`` for an unknown name."""
        prefixes = tuple(f"{key.removesuffix('._target_')}." for key in self.settings)
        for key, _ in flatten_settings(settings):
            if not f"{key}.".startswith(prefixes):
                raise ValueError(describe_unknown_setting(type(self).__name__, key, self.settings))
        return dict(flatten_settings(settings))

    def select_speed(self, budget: int) -> None:
        """Replace ``speed="auto"`` by the level that suits a run of ``budget`` labels or steps."""
        if self.speed != "auto":
            return
        device = trainers.hardware.select_device(self.device)
        if budget >= self.long_run:
            self.speed = trainers.hardware.detect_fastest_speed(device)
        else:
            self.speed = "fast"


def _to_serializable(value: Any) -> Any:
    if callable(value):  # a user-supplied function or component
        return getattr(value, "__qualname__", None) or repr(value)
    if isinstance(value, Path):
        return str(value)
    if type(value) in (list, tuple):
        return list(map(_to_serializable, value))
    return value
