"""The imitation library's preference comparisons on Pendulum-v1, for until_learned.py.

It needs a separate virtual environment, and reads only the arguments seed= and output_dir=. It uses
500 labels, and like prefworld logs the mean return of 8 episodes after each round of labels.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from imitation.algorithms import preference_comparisons as comparisons
from imitation.policies.base import FeedForward32Policy, NormalizeFeaturesExtractor
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util.networks import RunningNorm
from imitation.util.util import make_vec_env
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

overrides = dict(argument.split("=") for argument in sys.argv[1:])
seed = int(overrides["seed"])
curve_path = Path(overrides["output_dir"], "curves", "scalars", "return.csv")
curve_path.parent.mkdir(parents=True)
torch.set_num_threads(1)
torch.manual_seed(seed)
rng = np.random.default_rng(seed)
env, evaluation_env = (make_vec_env("Pendulum-v1", rng=rng, n_envs=8) for _ in range(2))

reward = BasicRewardNet(env.observation_space, env.action_space, normalize_input_layer=RunningNorm)
policy_options = {
    "features_extractor_class": NormalizeFeaturesExtractor,
    "features_extractor_kwargs": {"normalize_class": RunningNorm},
}
agent = PPO(
    FeedForward32Policy,
    env,
    policy_kwargs=policy_options,
    n_steps=2048 // 8,
    learning_rate=2e-3,
    gamma=0.97,
    clip_range=0.1,
    ent_coef=0.01,
    seed=seed,
    device="cpu",
)
loss = comparisons.CrossEntropyRewardLoss()
algorithm = comparisons.PreferenceComparisons(
    comparisons.AgentTrainer(agent, reward, env, rng, exploration_frac=0.05),
    reward,
    num_iterations=24,
    fragmenter=comparisons.RandomFragmenter(rng, warning_threshold=0),
    preference_gatherer=comparisons.SyntheticGatherer(temperature=0, rng=rng),
    reward_trainer=comparisons.BasicRewardTrainer(
        comparisons.PreferenceModel(reward), loss, rng, epochs=3
    ),
    fragment_length=100,
    initial_epoch_multiplier=4,
)


def log_return(_):
    evaluation_env.seed(seed + 1000)
    with curve_path.open("a") as file:
        print(f"{agent.num_timesteps},{evaluate_policy(agent, evaluation_env, 8)[0]}", file=file)


algorithm.train(total_timesteps=200_000, total_comparisons=500, callback=log_return)
