"""Builds the components of ``prefworld-reward`` from its recipe."""

from collections.abc import Callable
from pathlib import Path

import torch
from tensordict import TensorDictBase

from prefworld.data import PreferenceStore, Trajectories
from prefworld.data.pairs import group_repeated_pairs
from prefworld.data.tables import has_columns
from prefworld.modules import DistanceReward
from prefworld.modules.code_table import MAX_CODES
from prefworld.teachers import Clips, Teacher
from prefworld.teachers.teacher import NoTeacher
from prefworld.trainers.feedback import Feedback
from prefworld.trainers.rewards.recipe import RewardRecipe
from prefworld.trainers.runs.run import Run
from prefworld.trainers.runs.teachers import open_teacher


def load_trajectories(recipe: RewardRecipe) -> Trajectories:
    """Validate ``recipe`` and load the data set that ``recipe.data`` names."""
    if not recipe.data:
        raise ValueError(
            "data is required: set data=<file or directory> or data=minari:<dataset id>"
        )
    if recipe.clip_length < 1:
        raise ValueError(f"clip_length must be at least 1, got {recipe.clip_length}")
    if not 0 <= recipe.held_out < 1:
        raise ValueError(f"held_out must be in [0, 1), got {recipe.held_out}")
    if recipe.device != "cpu":
        raise ValueError(f"device must be cpu for prefworld-reward, got {recipe.device!r}")
    data = Trajectories(recipe.data, **recipe.reader)
    if recipe.relabel:
        data.check_archive()
    if data.pairs is not None:
        clip_length = get_clip_length(recipe, data)
        if recipe.given.get("clip_length", clip_length) != clip_length:
            raise ValueError(
                f"clip_length is {recipe.clip_length}, but the clips of {recipe.data} have "
                f"{clip_length} steps"
            )
        return data
    end_indices = data.done.nonzero().flatten()
    max_length = int(end_indices.diff(prepend=torch.tensor([-1])).max())
    if max_length < recipe.clip_length:
        raise ValueError(
            f"clip_length is {recipe.clip_length}, but the longest episode has {max_length} steps"
        )
    return data


def get_clip_length(recipe: RewardRecipe, data: Trajectories) -> int:
    """Return the length of the labelled clips of ``data`` if it has any, or else the recipe's."""
    return recipe.clip_length if data.pairs is None else data.pairs["segments"].shape[2]


def make_reward_model(recipe: RewardRecipe, data: Trajectories) -> DistanceReward:
    """Build a reward model for the observations and actions of ``data``, with ``recipe.model``."""
    observation, action = data.steps["observation"], data.steps["action"]
    if action.ndim > 1:
        return DistanceReward(observation.shape[1], action.shape[1], **recipe.model)
    action_values = action.unique().tolist() if action.max() >= MAX_CODES else []
    action_count = len(action_values) or int(action.max()) + 1
    return DistanceReward(
        observation.shape[1],
        action_count,
        discrete=True,
        action_values=action_values,
        **recipe.model,
    )


def split_pairs(pairs: TensorDictBase, held_out_fraction: float) -> PreferenceStore:
    """Shuffle ``pairs`` into a store, and hold out ``held_out_fraction`` of the distinct ones."""
    pairs = pairs[torch.randperm(len(pairs))]
    groups = group_repeated_pairs(pairs)
    is_held_out = groups < int(held_out_fraction * (int(groups.max()) + 1))
    store = PreferenceStore()
    store.held_out = PreferenceStore()
    store.extend(pairs[~is_held_out])
    store.held_out.extend(pairs[is_held_out])
    return store


def _is_exported_table(table: Path) -> bool:
    """Whether ``table`` names pairs of a ``segments.npz``, and not rows of the data set."""
    return has_columns(table, "pair", "label") and not has_columns(table, "first", "second")


def make_reward_feedback(recipe: RewardRecipe, run: Run, data: Trajectories) -> Feedback:
    """Build the teacher and load the stored labels.

    Args:
        recipe: names the teacher, the budget and ``stored_labels``. If that is a table of row
            indices, the fraction ``recipe.held_out`` of it is held out.
        run: owns the teacher and the stored labels.
        data: the data set to which the row indices refer. Without ``stored_labels``, its own
            labelled pairs are used, and held out likewise.
    """

    def make_view(render: Callable | None) -> Clips:
        if render is None and not data.cameras:
            raise ValueError(
                f"teacher={recipe.teacher} requires a render function in human.draw, "
                f"since {data.source} has no camera frame for each step"
            )
        if render is None:
            data.render_step(data.steps[0])  # an unreadable camera fails before the page opens
        return Clips(render or data.render_step)

    source = Path(str(recipe.stored_labels)).expanduser()
    is_table = recipe.stored_labels and not source.is_dir() and source.suffix != ".pt"
    if is_table and not _is_exported_table(source):
        pairs = data.labelled_pairs(source, get_clip_length(recipe, data))
        run.stored_labels = split_pairs(pairs, recipe.held_out)
    uses_own_labels = data.pairs is not None and not recipe.stored_labels
    if data.pairs is not None and uses_own_labels:
        run.stored_labels = split_pairs(data.pairs, recipe.held_out)
    if uses_own_labels and recipe.teacher == "none":
        teacher: Teacher = NoTeacher()
    else:
        teacher = open_teacher(run, {}, make_view)
    feedback = Feedback(teacher, recipe.labels, store=run.stored_labels)
    feedback.held_out = run.stored_labels.held_out or feedback.held_out
    return feedback
