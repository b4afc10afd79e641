"""Evaluates a policy on complete episodes."""

from collections.abc import Callable

import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.envs import EnvBase

MAX_DECISIONS = 10_000


@torch.no_grad()
def play(
    env: EnvBase,
    policy: Callable[[TensorDictBase], TensorDictBase],
    num_episodes: int,
    *,
    max_steps: int = MAX_DECISIONS,
) -> list[TensorDictBase]:
    """Roll out complete episodes.

    Each sub-environment contributes one episode per reset of the batch, so the sample is not
    biased towards short episodes.

    Args:
        env: a batched environment.
        policy: writes ``"action"`` to a TensorDict of observations.
        num_episodes: the number of episodes to return.
        max_steps: the episode length beyond which a ``ValueError`` is raised.

    Returns:
        For each episode, ``[T]`` ``"next"`` entries, with the ``"action"`` that led to each.
    """
    episodes: list[TensorDictBase] = []
    while len(episodes) < num_episodes:
        state = env.reset()
        next_steps: list[TensorDictBase] = []
        has_ended = torch.zeros(env.batch_size, dtype=torch.bool)
        while not has_ended.all():
            if len(next_steps) == max_steps:
                raise ValueError(f"an episode exceeded max_steps={max_steps}: add a time limit")
            step, state = env.step_and_maybe_reset(policy(state))
            next_steps.append(step["next"].copy().set("action", step["action"]))
            has_ended |= step["next", "done"].squeeze(-1)
        for trajectory in TensorDict.stack(next_steps, 1).unbind(0):
            first_done_index = int(trajectory["done"].byte().argmax())
            episodes.append(trajectory[: first_done_index + 1])
    return episodes[:num_episodes]


def episode_scores(episodes: list[TensorDictBase]) -> dict[str, float]:
    """Return the success rates at any step and at the last step, and the mean return.

    Args:
        episodes: the result of :func:`play`, with ``"success"`` and ``"reward"``, ``[T, 1]``.
    """
    scores = [
        [episode["success"].any(), episode["success"][-1, 0], episode["reward"].sum()]
        for episode in episodes
    ]
    means = torch.tensor(scores, dtype=torch.float64).mean(0).tolist()
    return dict(zip(("success", "success_at_end", "return"), means, strict=True))
