"""The policy stage of ``prefworld-reward``: validation, training and evaluation."""

from contextlib import closing

import torch
from torch import Tensor
from torchrl.data import Categorical
from torchrl.envs import ExplorationType, set_exploration_type

from prefworld.data import Trajectories, make_offline_transitions
from prefworld.envs import make_task
from prefworld.evaluation import episode_scores, play
from prefworld.modules import DiscretePolicy, Policy
from prefworld.modules.code_table import MAX_CODES
from prefworld.trainers.rewards.iql import make_offline_policy, train_iql
from prefworld.trainers.rewards.recipe import RewardRecipe

MAX_PARALLEL_EPISODES = 20


def validate_policy_inputs(recipe: RewardRecipe, data: Trajectories) -> None:
    """Raise if a policy cannot be trained on ``data``, or be evaluated on ``recipe.task``."""
    observation, action = data.steps["observation"], data.steps["action"]
    if torch.float64 in (observation.dtype, action.dtype):
        raise ValueError(
            f"{data.source} has a feature whose offset is too large for its variation in float32, "
            "the dtype of policies: subtract that offset"
        )
    is_discrete = not action.is_floating_point()
    if is_discrete and action.max() >= MAX_CODES:
        raise ValueError(
            f"a policy needs action indices below {MAX_CODES}, got {int(action.max())}"
        )
    if not recipe.task:
        return
    with closing(make_task(recipe.task)) as env:
        action_spec = env.action_spec_unbatched
        env_shapes = [list(env.observation_spec_unbatched["observation"].shape)]
        env_shapes.append(list(action_spec.shape))
    data_shapes = [list(observation.shape[1:]), list(action.shape[1:])]
    if env_shapes != data_shapes:
        raise ValueError(
            f"task={recipe.task} has observations and actions of shapes {env_shapes}, "
            f"but those of {data.source} are {data_shapes}"
        )
    if isinstance(action_spec, Categorical) and action.max() >= action_spec.n:
        raise ValueError(
            f"task={recipe.task} has {action_spec.n} actions, "
            f"but {data.source} has the action {int(action.max())}"
        )


def train_policy(
    recipe: RewardRecipe, data: Trajectories, rewards: Tensor
) -> Policy | DiscretePolicy:
    """Train a policy on ``data`` and its per-row ``rewards``, with the settings ``recipe.iql``."""
    torch.manual_seed(recipe.seed)  # so that a resumed run trains the same policy
    options = dict(recipe.iql)
    transitions = make_offline_transitions(
        data,
        rewards,
        n_step=options.pop("n_step"),
        gamma=options["gamma"],
        reward_offset=options.pop("reward_offset"),
    )
    policy = make_offline_policy(transitions, options.pop("hidden"))
    train_iql(policy, transitions, **options)
    return policy


def evaluate_policy(recipe: RewardRecipe, policy: Policy | DiscretePolicy) -> dict[str, float]:
    """Return the mean scores of ``policy`` over ``recipe.episodes`` episodes of ``recipe.task``."""
    env_count = min(recipe.episodes, MAX_PARALLEL_EPISODES)
    env = make_task(str(recipe.task), num_envs=env_count, seed=recipe.seed)
    with closing(env), set_exploration_type(ExplorationType.DETERMINISTIC):
        episodes = play(env, policy, recipe.episodes)
    scores = episode_scores(episodes)
    if not env.reports_success:
        scores = {"return": scores["return"]}
    return scores | {"length": sum(map(len, episodes)) / len(episodes)}
