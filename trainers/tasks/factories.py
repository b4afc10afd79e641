"""Factories for the components that a task recipe names."""

import sys
from collections.abc import Callable
from functools import partial

from PIL import Image
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torchrl.objectives import DiscreteSACLoss, SACLoss

from prefworld.data import Replay
from prefworld.envs import META_WORLD_TASKS, GymnasiumBatch, MetaWorldTask, Reenactment, make_task
from prefworld.envs.gymnasium.catalog import get_env_description
from prefworld.envs.meta_world.catalog import APPROACH_HINT, get_default_action_repeat
from prefworld.envs.meta_world.renderer import LEGEND
from prefworld.envs.tasks import get_env_factory
from prefworld.modules import DiscretePolicy, SACAgent
from prefworld.objectives import TrueRewardLoss
from prefworld.teachers import (
    B_PREF,
    Clips,
    ReenactedClips,
    ReturnTeacher,
    TaskPersonTeacher,
    Teacher,
)
from prefworld.trainers.feedback import Feedback
from prefworld.trainers.reward_fitters import TrueRewardFitter
from prefworld.trainers.runs.run import Run
from prefworld.trainers.runs.teachers import open_teacher
from prefworld.trainers.tasks.loop import TaskTrainer
from prefworld.trainers.tasks.recipe import TaskRecipe
from prefworld.trainers.tasks.report import TaskReport


def make_env(recipe: TaskRecipe, run: Run) -> GymnasiumBatch:
    """The batched training env.

    Args:
        recipe: gives ``task`` and the ``env`` options. Training seeds are even, and evaluation
            seeds odd.
        run: closes the env when it ends.
    """
    env = make_task(recipe.task, seed=2 * recipe.seed, **recipe.env)
    run.callback(env.close)
    return env


def make_task_teacher(recipe: TaskRecipe, run: Run) -> Teacher:
    """The teacher that labels pairs of trajectory segments.

    Args:
        recipe: its ``teacher`` names the teacher, and its ``task`` selects the renderer.
        run: closes the teacher when it ends.
    """
    action_repeat = recipe.env.action_repeat or get_default_action_repeat(recipe.task)
    goal = META_WORLD_TASKS.get(recipe.task) or get_env_description(recipe.task).goal

    def make_clips(render: Callable[[TensorDictBase], Image.Image] | None) -> Clips:
        if not (recipe.human.description or goal):
            print(
                f"The labeller is not told the goal of {recipe.world}: "
                'state it with human.description="..."',
                file=sys.stderr,
            )
        if render is not None:
            return Clips(render)
        if not recipe.is_meta_world:
            return ReenactedClips(Reenactment(get_env_factory(recipe.task), action_repeat))
        task = MetaWorldTask(recipe.task)
        return Clips(lambda step: task.draw(step["privileged", "state"]))

    simulated: dict[str, Callable[[], Teacher]] = {
        name: partial(ReturnTeacher, **options) for name, options in B_PREF.items()
    }
    simulated["myopic"] = partial(ReturnTeacher, myopia=B_PREF["myopic"]["myopia"] ** action_repeat)
    simulated["person"] = TaskPersonTeacher
    description = f"Task: {recipe.world}. {goal}".strip()
    if recipe.is_meta_world:
        description += f" {APPROACH_HINT}"
        if not recipe.human.draw:
            description += f" {LEGEND}"
    return open_teacher(run, simulated, make_clips, description)


def make_task_feedback(recipe: TaskRecipe, run: Run) -> Feedback:
    """The teacher of :func:`make_task_teacher`, with its label budget and any stored labels.

    Args:
        recipe: gives ``teacher`` and the budget, ``labels``.
        run: gives the stored labels.
    """
    return Feedback(make_task_teacher(recipe, run), recipe.labels, store=run.stored_labels)


def make_true_reward_fitter(
    recipe: TaskRecipe, reward_model: TensorDictModuleBase, replay: Replay
) -> TrueRewardFitter:
    """The fitter of ``method=true_reward``, which sees as many transitions as the agent."""
    updates = recipe.updates
    return TrueRewardFitter(
        TrueRewardLoss(reward_model, **recipe.true_reward),
        replay,
        batch_size=updates.reward_every * updates.batch_size,
        recent=updates.recent,
        lr=updates.reward_lr,
        max_norm=updates.max_norm,
        speed=updates.speed,
    )


def make_sac_loss(recipe: TaskRecipe, agent: SACAgent) -> SACLoss | DiscreteSACLoss:
    """TorchRL's SAC loss, with two new critics.

    Args:
        recipe: gives ``discount`` and the initial temperature, ``sac.alpha``.
        agent: gives the policy. A :class:`DiscretePolicy` gets ``DiscreteSACLoss``.
    """
    make_loss: Callable[..., SACLoss | DiscreteSACLoss] = SACLoss
    if isinstance(agent.policy, DiscretePolicy):
        make_loss = partial(DiscreteSACLoss, action_space="categorical")
    sac = make_loss(
        agent.actor(),
        agent.critics(),
        loss_function="l2",
        alpha_init=recipe.sac.alpha,
        target_entropy=agent.target_entropy,
    )
    sac.make_value_estimator(gamma=recipe.discount)
    return sac


def make_report(recipe: TaskRecipe, run: Run, trainer: TaskTrainer) -> TaskReport:
    """The evaluator, on a separate env with different seeds from training.

    Args:
        recipe: gives the task and the ``report`` options.
        run: closes that env when it ends.
        trainer: holds the agent to evaluate.
    """
    render = MetaWorldTask(recipe.task).draw if recipe.video and recipe.is_meta_world else None
    env = make_env(recipe, run)
    return TaskReport(trainer, env, seed=2 * recipe.seed + 1, draw=render, **recipe.report)
