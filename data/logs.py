"""The arrays of a log under canonical names, and the settings for parsing them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from prefworld.modules.lookup import lookup_option

ARRAY_NAMES_BY_ROLE = {  # in lower case, and without a final s
    "observation": ("observation", "ob"),
    "action": ("action", "act"),
    "next_observation": ("next_observation", "next_ob", "next/observation"),
    "end": (
        *("terminal", "termination", "terminated", "is_terminal", "next/terminated"),
        *("timeout", "truncation", "truncated", "next/truncated", "done", "next/done"),
    ),
    "is_first": ("episode_start", "is_first"),
    "is_last": ("is_last",),
    "valid": ("valid", "collector/mask"),
    "lengths": ("length", "episode_length"),
    "episode_ends": ("episode_end",),
    "split_indices": ("indice",),
}
REWARD_NAMES = ("reward", "rew")
FRAME_NAMES = ("image", "frame", "pixel")
SETTING_CHOICES = {
    "layout": ("auto", "steps", "episodes", "time_major"),
    "autoreset": ("auto", "none", "same_step", "next_step"),
    "action_timing": ("auto", "next", "previous"),
    "actions": ("auto", "discrete", "continuous"),
}

type Camera = Callable[[tuple[int, ...]], np.ndarray]  # from a step's batch index to its frame


@dataclass(frozen=True)
class ReaderSettings:
    """How to parse a log. ``"auto"`` infers a setting from the data, or raises if it is ambiguous.

    Args:
        layout: ``"steps"`` is ``[N, ...]``, ``"episodes"`` is ``[episodes, T, ...]``, and
            ``"time_major"`` is ``[T, envs, ...]``.
        autoreset: what follows a step with an end flag. With ``"same_step"``, its logged next
            observation is the reset observation. With ``"next_step"``, an extra row holds the
            reset. With ``"none"``, termination flags do not reset the environment.
        action_timing: whether a row's action leads to the ``"next"`` row's observation, or is the
            ``"previous"`` action, which led to the observation in the same row.
        actions: whether one column of integers is ``"discrete"`` or ``"continuous"``.
    """

    layout: str = "auto"
    autoreset: str = "auto"
    action_timing: str = "auto"
    actions: str = "auto"

    def __post_init__(self) -> None:
        for name, choices in SETTING_CHOICES.items():
            lookup_option(dict.fromkeys(choices), getattr(self, name), f"reader.{name}")


@dataclass
class Log:
    """The arrays of a log, in their original layout.

    Attributes:
        observation, action: the logged observations and actions.
        next_observation: the next observations, or None if they were not logged.
        end_flags: per-step flags, such as terminals or timeouts, by array name.
        markers: the other arrays that delimit episodes, by their key in ``ARRAY_NAMES_BY_ROLE``.
        cameras: a function for each logged camera, which reads one step's frame.
        pair_labels: if consecutive episodes are labelled pairs of clips, their labels, ``[pairs]``.
    """

    observation: np.ndarray
    action: np.ndarray
    next_observation: np.ndarray | None = None
    end_flags: dict[str, np.ndarray] = field(default_factory=dict)
    markers: dict[str, np.ndarray] = field(default_factory=dict)
    cameras: list[Camera] = field(default_factory=list)
    pair_labels: np.ndarray | None = None

    def has_frame_per_step(self, shape: tuple[int, ...]) -> bool:
        """Whether an array of ``shape`` holds one three-dimensional frame for each action."""
        return len(shape) > 3 and shape[:-3] == self.action.shape[: len(shape) - 3]

    def get_shapes(self) -> dict[str, list[int]]:
        """Return the shape of each array, by name."""
        arrays = {"observations": self.observation, "actions": self.action}
        if self.next_observation is not None:
            arrays["next_observations"] = self.next_observation
        arrays |= self.end_flags | self.markers
        return {name: list(values.shape) for name, values in arrays.items()}

    def get_step_flags(self) -> list[np.ndarray]:
        """Return the end flags and the markers that have one entry per step."""
        roles = [role for role in ("is_first", "is_last", "valid") if role in self.markers]
        return [*self.end_flags.values(), *(self.markers[role] for role in roles)]


def get_array_role(name: str) -> str:
    """Return the key of ``ARRAY_NAMES_BY_ROLE`` that lists ``name``, or "" if none does."""
    stem = name.lower().removesuffix("s")
    return next((role for role, stems in ARRAY_NAMES_BY_ROLE.items() if stem in stems), "")


def is_reward_name(name: str) -> bool:
    """Whether an array called ``name`` holds rewards."""
    return name.lower().removesuffix("s") in REWARD_NAMES


def is_frame_name(name: str) -> bool:
    """Whether an array called ``name``, such as ``wrist_images``, may hold camera frames."""
    return name.lower().removesuffix("s").endswith(FRAME_NAMES) and not name.startswith("next")


def make_log(arrays: dict[str, np.ndarray], path: Path) -> Log:
    """Assign ``arrays``, which were read from the file ``path``, to their roles by name."""
    arrays_by_role: dict[str, np.ndarray] = {}
    end_flags = {}
    for name, values in arrays.items():
        role = get_array_role(name)
        if values.dtype.kind not in "biuf" or not values.ndim:
            raise ValueError(
                f"{name} in {path} must be a numeric array, got {values.dtype} {list(values.shape)}"
            )
        if role == "episode_ends" and values.size > 1 and values.max() <= 1:
            role = "end"  # per-step flags, not row indices
        if role == "end":
            end_flags[name] = values
        elif not np.array_equal(arrays_by_role.setdefault(role, values), values, equal_nan=True):
            raise ValueError(f"{path} has two different arrays for the {role}; one is {name}")
    if not {"observation", "action"} <= arrays_by_role.keys():
        shapes = {name: list(values.shape) for name, values in arrays.items()}
        raise ValueError(
            f"{path} needs observations, actions, and next_observations or terminals, "
            f"and has {shapes}"
        )
    observation, action = arrays_by_role.pop("observation"), arrays_by_role.pop("action")
    next_observation = arrays_by_role.pop("next_observation", None)
    if arrays_by_role.keys() & {"lengths", "episode_ends", "split_indices"}:
        # Drop per-episode flags: they give the cause of an episode's end, not its row index.
        end_flags = {
            name: flags
            for name, flags in end_flags.items()
            if flags.ndim > 1
            or (len(flags) == len(action) and not has_padded_episodes(arrays_by_role, action))
        }
    return Log(observation, action, next_observation, end_flags, arrays_by_role)


def has_padded_episodes(markers: dict[str, np.ndarray], action: np.ndarray) -> bool:
    """Whether ``markers["lengths"]`` implies that ``action`` is ``[episodes, T, ...]``."""
    lengths = markers.get("lengths")
    if lengths is None or action.ndim < 2:
        return False
    return len(lengths) == len(action) and lengths.sum() > len(action)
