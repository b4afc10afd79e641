"""Construction of the env for ``task=<name>`` on the command line."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium

from prefworld.envs.gymnasium.batch import GymnasiumBatch
from prefworld.envs.meta_world.catalog import META_WORLD_TASKS, get_default_action_repeat
from prefworld.envs.meta_world.task import MetaWorldTask
from prefworld.modules.extras import import_object


def get_env_factory(task: str) -> str | Callable[[], gymnasium.Env]:
    """Return the Gymnasium id of ``task``, or the function that builds one instance of it."""
    if task in META_WORLD_TASKS:
        return partial(MetaWorldTask, task)
    if task.startswith("call:"):
        return import_object(task.removeprefix("call:"))
    return task


def make_task(task: str, *, action_repeat: int | None = None, **options: Any) -> GymnasiumBatch:
    """Build a batch of envs for a task.

    Args:
        task: one of the 50 Meta-World tasks, such as ``"door-close"``; a Gymnasium id; or
            ``"call:package.module.function"``, which builds a Gymnasium or TorchRL env.
        action_repeat: simulator steps per action. By default 2 for Meta-World and 1 otherwise.
        options: keyword arguments of :class:`GymnasiumBatch`.
    """
    options["action_repeat"] = action_repeat or get_default_action_repeat(task)
    try:
        return GymnasiumBatch(get_env_factory(task), **options)
    except gymnasium.error.DependencyNotInstalled as error:
        raise ModuleNotFoundError(str(error)) from error
    except gymnasium.error.Error as error:
        raise ValueError(
            f"unknown task {task!r}. {error} Meta-World's tasks are {', '.join(META_WORLD_TASKS)}"
        ) from error
