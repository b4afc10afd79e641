"""Teach a task with discrete actions, and use the saved policy in the plain Gymnasium env.

python examples/discrete_actions.py [seed=1] [method=pebble] [task=Acrobot-v1]
"""

import gymnasium
import torch
from tensordict import TensorDict

from prefworld.modules import load_policy
from prefworld.trainers import command, make_report, make_trainer


def run_episode(policy, env, seed):
    observation, total, done = env.reset(seed=seed)[0], 0, False
    while not done:
        step = policy(TensorDict(observation=torch.as_tensor(observation)))
        observation, reward, terminated, truncated, _ = env.step(int(step["action"]))
        total, done = total + reward, terminated or truncated
    return total


@command("ubp2", "task=CartPole-v1", "teacher=person", "labels=200", "steps=15000")
def main(recipe, run):
    # The env's action space decides: the policy is a softmax, and the planner samples indices.
    trainer = make_trainer(recipe, run)
    report = make_report(recipe, run, trainer)
    run.train(trainer, report.evaluate)
    report.write(run)

    policy, env = load_policy(run.folder), gymnasium.make(recipe.task)
    print("Returns in Gymnasium:", *(run_episode(policy, env, seed) for seed in range(5)))


if __name__ == "__main__":
    main()
