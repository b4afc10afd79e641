"""The simulated teachers of B-Pref (Lee et al., 2021), which prefer the larger return."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from prefworld.modules.members import gumbel_like
from prefworld.teachers.teacher import SimulatedTeacher

REWARD_WINDOW_STEPS = 1000


class ReturnTeacher(SimulatedTeacher):
    """Prefers the larger sum of ``("privileged", "reward")``. ``B_PREF`` names six settings.

    R is the mean reward times the segment length. The mean is over the last 1,000 steps passed to
    :meth:`watch`, or over the current queries if there are none.

    Args:
        beta: the inverse temperature at which labels are sampled from a Bradley-Terry model.
            ``None`` always selects the larger return.
        myopia: the discount on earlier steps: step t of T has weight ``myopia ** (T − 1 − t)``.
        skip: give no label unless the largest return exceeds ``skip`` · R, or R is not positive.
        equal: label a tie where returns differ by less than ``equal`` · |R|.
        mistakes: the label noise, as in :class:`SimulatedTeacher`.

    >>> from tensordict import TensorDict
    >>> rewards = torch.tensor([3.0, 0, 0, 2]).view(1, 2, 2, 1)
    >>> queries = TensorDict(segments=TensorDict({("privileged", "reward"): rewards}, [1, 2, 2]))
    >>> queries.batch_size = [1]
    >>> ReturnTeacher()(queries)["best"], ReturnTeacher(myopia=0.5)(queries)["best"]
    (tensor([[ True, False]]), tensor([[False,  True]]))
    """

    def __init__(
        self,
        *,
        beta: float | None = None,
        myopia: float = 1.0,
        skip: float = 0.0,
        equal: float = 0.0,
        mistakes: float = 0.0,
    ) -> None:
        super().__init__(mistakes=mistakes)
        self.beta, self.myopia, self.skip, self.equal = beta, myopia, skip, equal
        self.recent_rewards = torch.zeros(0)

    def watch(self, steps: TensorDictBase) -> None:
        rewards = steps["privileged", "reward"].flatten().cpu()
        self.recent_rewards = torch.cat([self.recent_rewards, rewards])[-REWARD_WINDOW_STEPS:]

    def judge(self, segments: TensorDictBase) -> Tensor:
        if ("privileged", "reward") not in segments.keys(True):
            raise ValueError('ReturnTeacher needs the key ("privileged", "reward") in segments')
        mask = segments.get("mask", torch.ones(segments.shape, dtype=torch.bool))
        rewards = segments["privileged", "reward"].reshape(segments.shape).masked_fill(~mask, 0)
        reference_rewards = self.recent_rewards if len(self.recent_rewards) else rewards[mask]
        mean_return = reference_rewards.mean() * mask.shape[2]
        returns = rewards.sum(2)
        max_return = returns.amax(1, keepdim=True)

        remaining_steps = mask.sum(2, keepdim=True) - mask.cumsum(2)
        scores = (rewards * self.myopia**remaining_steps).sum(2)
        if self.beta is not None:
            scores = self.beta * scores + gumbel_like(scores)
        best = scores == scores.amax(1, keepdim=True)
        if self.equal:
            best = best | (max_return - returns < self.equal * mean_return.abs())
        if self.skip and mean_return > 0:
            best = best & (max_return > self.skip * mean_return)
        return best

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"recent": self.recent_rewards.clone()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.recent_rewards = state["recent"]
