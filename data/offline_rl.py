"""Converts a data set and learned rewards to the n-step transitions that offline RL trains on."""

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from prefworld.data.trajectories import Trajectories

NO_SUCCESSOR = -1
REWARD_STD = 0.1  # keeps values within the range that a network reaches in a few thousand steps
GOAL_THRESHOLD = 0.5  # ends are goals if their mean standardised reward exceeds this


def link_steps(data: Trajectories) -> tuple[Tensor, Tensor]:
    """Return the rows to train on, and the row that follows each row or ``NO_SUCCESSOR``, ``[N]``.

    One-step episodes, which include padding, are omitted. The clips of a pair file may overlap:
    with continuous actions, identical rows are one logged step, which is kept once and continues
    as it does in any clip.
    """
    row_count = len(data.steps)
    successors = torch.arange(1, row_count + 1).masked_fill(data.done, NO_SUCCESSOR)
    is_used = ~(data.done & data.done.roll(1))
    if data.pairs is not None and data.steps["action"].is_floating_point():
        inputs = torch.column_stack([data.steps["observation"], data.steps["action"]]).numpy()
        _, first_rows, groups = map(
            torch.from_numpy, np.unique(inputs, axis=0, return_index=True, return_inverse=True)
        )
        is_used &= first_rows[groups] == torch.arange(row_count)
        group_successors = torch.full_like(first_rows, NO_SUCCESSOR)
        group_successors.scatter_reduce_(0, groups, successors, "amax")
        successors = group_successors[groups].where(data.done, successors)
    return is_used.nonzero().flatten(), successors


def make_offline_transitions(
    data: Trajectories,
    rewards: Tensor,
    *,
    n_step: int = 5,
    gamma: float = 0.99,
    reward_offset: float = 2.0,
) -> TensorDictBase:
    """Return n-step transitions, ``[N]``, in the format of TorchRL's offline losses.

    A step from which the data never continue is terminal, so no value is extrapolated beyond the
    data. Comparisons of equally long clips determine neither the scale nor the offset of a reward.
    The rewards are therefore scaled to a standard deviation of 0.1, centred, and shifted by
    ``reward_offset``: upwards, which makes an early end costly, or downwards if the terminal steps
    have high rewards and thus are goals.

    Args:
        data: the data set. Padding, and repeated steps of overlapping clips, are omitted.
        rewards: one reward per row of ``data.steps``, ``[N]`` or ``[N, 1]``.
        n_step: the number of steps whose discounted rewards a transition sums.
        gamma: the discount per step.
        reward_offset: the size of the shift, in standard deviations of ``rewards``.

    Returns:
        ``"observation"``, ``"action"``, ``"steps_to_next_obs"``, and under ``"next"`` the
        ``"observation"``, ``"reward"``, ``"terminated"`` and ``"done"``.
    """
    if rewards.numel() != len(data.steps) or not rewards.isfinite().all():
        raise ValueError(f"rewards must be {len(data.steps)} finite numbers, one per row of data")
    if n_step < 1 or not 0 <= gamma < 1:
        raise ValueError(f"n_step must be at least 1 and gamma in [0, 1), got {n_step} and {gamma}")
    rows, successors = link_steps(data)
    if len(rows) < 2:
        raise ValueError(f"{data.source} has no episode of at least 2 distinct steps")

    rewards = rewards.detach().flatten().double()
    rewards = (rewards - rewards[rows].mean()) / rewards[rows].std().clamp_min(1e-12)
    ends_are_goals = rewards[rows[successors[rows] == NO_SUCCESSOR]].mean() > GOAL_THRESHOLD
    rewards += -reward_offset if ends_are_goals else reward_offset

    next_rows, returns = rows, torch.zeros(len(rows))
    is_terminal = torch.zeros(len(rows), dtype=torch.bool)
    for step in range(n_step):
        returns += gamma**step * rewards[next_rows] * ~is_terminal
        is_terminal |= successors[next_rows] == NO_SUCCESSOR
        next_rows = next_rows.where(is_terminal, successors[next_rows])

    transitions = data.steps.select("observation", "action")[rows]
    transitions["steps_to_next_obs"] = torch.full((len(rows), 1), n_step)
    transitions["next"] = TensorDict(
        observation=data.steps["observation"][next_rows],
        reward=REWARD_STD * returns.unsqueeze(1),
        terminated=is_terminal.unsqueeze(1),
        done=is_terminal.unsqueeze(1),
        batch_size=[len(rows)],
    )
    return transitions
