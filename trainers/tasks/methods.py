"""Assembles the trainer of each method from a recipe."""

from torchrl.envs import EnvBase

from prefworld.collectors import PairSelector
from prefworld.data import Replay
from prefworld.modules import Agent, Bonuses, SACAgent
from prefworld.objectives import AgentLoss, BonusLoss, MetaRewardLoss, PreferenceLoss
from prefworld.planners import OptimisticScore, UBP2Planner
from prefworld.teachers.teacher import NoTeacher
from prefworld.trainers.feedback import Feedback
from prefworld.trainers.runs.run import Run
from prefworld.trainers.tasks.baselines import MrnUpdates, PebbleUpdates, RuneUpdates
from prefworld.trainers.tasks.factories import (
    make_env,
    make_sac_loss,
    make_task_feedback,
    make_true_reward_fitter,
)
from prefworld.trainers.tasks.loop import TaskTrainer
from prefworld.trainers.tasks.recipe import TaskRecipe
from prefworld.trainers.tasks.ubp2 import AgentUpdates, UBP2Trainer


def make_trainer(recipe: TaskRecipe, run: Run) -> TaskTrainer:
    """The trainer of ``recipe.method``, with all of its components.

    Args:
        recipe: gives the options of each component.
        run: gives the device and any stored labels, and closes the env and the teacher.
    """
    env = make_env(recipe, run)
    if recipe.plans:
        return make_model_based_trainer(recipe, run, env)
    return make_model_free_trainer(recipe, run, env)


def make_model_based_trainer(recipe: TaskRecipe, run: Run, env: EnvBase) -> TaskTrainer:
    agent = Agent(env, **recipe.agent).to(run.device)
    reward = agent.on_observations(agent.reward)
    bonuses = Bonuses(**recipe.bonuses).to(run.device)
    score = OptimisticScore(
        agent.reward,
        agent.value,
        discount=recipe.discount,
        bonuses=bonuses,
        termination=agent.termination,
    )
    planner = UBP2Planner(
        agent.dynamics,
        score,
        env.action_spec,
        policy=agent.policy,
        encoder=agent.encoder,
        **recipe.planner,
    )
    replay = Replay(recipe.replay, device=run.device)
    selector = PairSelector(reward, replay, **recipe.selector)
    if recipe.method == "true_reward":
        feedback, fitter = Feedback(NoTeacher(), 0), make_true_reward_fitter(recipe, reward, replay)
    else:
        feedback, fitter = make_task_feedback(recipe, run), None
    updates = AgentUpdates(
        agent,
        AgentLoss(agent, bonuses=bonuses, **recipe.agent_loss),
        PreferenceLoss(reward, **recipe.reward_loss),
        BonusLoss(bonuses, agent, **recipe.bonus_loss),
        reward_fitter=fitter,
        **recipe.updates,
    )
    return UBP2Trainer(env, planner, updates, selector, feedback, **recipe.trainer)


def make_model_free_trainer(recipe: TaskRecipe, run: Run, env: EnvBase) -> TaskTrainer:
    agent = SACAgent(env, **recipe.sac.agent).to(run.device)
    sac = make_sac_loss(recipe, agent)
    reward_loss = PreferenceLoss(agent.reward, step_cost=recipe.reward_loss.step_cost)
    components, options = (agent, sac, reward_loss), recipe.sac.updates
    updates: PebbleUpdates
    if recipe.method == "rune":
        updates = RuneUpdates(*components, **recipe.rune, **options)
    elif recipe.method == "mrn":
        meta_loss = MetaRewardLoss(sac, agent.reward, **recipe.mrn.loss)
        updates = MrnUpdates(
            *components, meta_loss=meta_loss, meta_every=recipe.mrn.every, **options
        )
    else:
        updates = PebbleUpdates(*components, **options)
    replay = Replay(recipe.replay, device=run.device)
    selector = PairSelector(agent.reward, replay, **recipe.selector)
    return TaskTrainer(env, updates, selector, make_task_feedback(recipe, run), **recipe.trainer)
