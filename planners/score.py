"""The objective that a planner maximises."""

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.envs import ExplorationType, exploration_type

from prefworld.modules.bonuses import Bonuses
from prefworld.modules.distributions import CategoricalDistribution, best_guess
from prefworld.modules.keys import Keyed


def compute_discounted_return(rewards: Tensor, continues: Tensor | None, discount: float) -> Tensor:
    """Σ γ^t r_t over the last dimension, each term weighted by the probability of reaching it.

    Args:
        rewards: ``[*batch, H]``, or ``[*batch, H + 1]`` with a terminal value.
        continues: the probability that each step does not terminate, ``[*batch, H]``, or None.
        discount: γ, per step.
    """
    weight = discount ** torch.arange(rewards.shape[-1], device=rewards.device)
    if continues is not None:
        survival = torch.cat([torch.ones_like(continues[..., :1]), continues], -1).cumprod(-1)
        weight = weight * survival[..., : rewards.shape[-1]]
        rewards = rewards.masked_fill(weight == 0, 0)
    return (weight * rewards).sum(-1)


class OptimisticScore(Keyed, nn.Module):
    """Eq. 1 of UBP²: Σ γ^t (μ_r + λ_r σ_r + λ_d σ_d) + γ^H (μ_q + λ_q σ_q).

    A score takes imagined rollouts, ``[*batch]``, and returns ``[*batch]``. Their ``"steps"``,
    ``[*batch, H]``, hold the observation, the action, the dynamics' members and the next
    observation; ``"final"`` holds the last state, and the policy's action there.

    The bonuses are off in evaluation, under ``set_exploration_type(DETERMINISTIC)``.

    Args:
        reward: writes ``"members"``, or ``"reward"`` of shape ``[*batch, 1]``.
        value: writes ``"members"``. Without it the last term is omitted.
        discount: γ, per step.
        bonuses: provides each λσ. Without it the score is the expected return.
        termination: writes the ``"members"`` of a :class:`TerminationEnsemble`, or
            ``("next", "terminated")``, as the dynamics may too. With it the bonuses are centred.
    """

    def __init__(
        self,
        reward: TensorDictModuleBase,
        value: TensorDictModuleBase | None = None,
        *,
        discount: float = 0.95,
        bonuses: Bonuses | None = None,
        termination: TensorDictModuleBase | None = None,
    ) -> None:
        super().__init__()
        self.reward, self.value, self.termination = reward, value, termination
        self.discount, self.bonuses = discount, bonuses

    def compute_bonus(
        self, kind: str, inputs: TensorDictBase, members: TensorDictBase
    ) -> Tensor | float:
        """λσ of the bonus ``kind`` for ``inputs``, ``[*batch]``, or 0 if that bonus is off."""
        exploring = exploration_type() in (None, ExplorationType.RANDOM)
        if exploring and self.bonuses is not None and kind in self.bonuses.active:
            return self.bonuses(kind, inputs, members, centred=self.termination is not None)
        return 0.0

    def predict_upper_bound(
        self, kind: str, model: TensorDictModuleBase, inputs: TensorDictBase
    ) -> Tensor:
        """μ + λσ of ``model``, the reward or the value, for ``inputs``, ``[*batch]``."""
        output = model(inputs.exclude(self.tensor_keys.members))
        members = output.get(self.tensor_keys.members, None)
        if members is None:
            return output["reward"].squeeze(-1)
        mean = best_guess(members).reshape(inputs.shape)
        return mean + self.compute_bonus(kind, inputs, members)

    def predict_continuation(self, steps: TensorDictBase) -> Tensor | None:
        """The probability that each of ``steps`` does not terminate, or None without a model."""
        if self.termination is not None:
            steps = self.termination(steps.exclude(self.tensor_keys.members))
            if (members := steps.get(self.tensor_keys.members, None)) is not None:
                return CategoricalDistribution(members).mean_probs()[..., 0, 0]
        terminated = steps.get(("next", "terminated"), None)
        return None if terminated is None else 1 - terminated.squeeze(-1).float()

    def forward(self, rollouts: TensorDictBase) -> Tensor:
        steps = rollouts["steps"]
        rewards = self.predict_upper_bound("reward", self.reward, steps)
        if (members := steps.get(self.tensor_keys.members, None)) is not None:
            rewards = rewards + self.compute_bonus("dynamics", steps, members)
        if self.value is not None:
            final_value = self.predict_upper_bound("value", self.value, rollouts["final"])
            rewards = torch.cat([rewards, final_value.unsqueeze(-1)], -1)
        return compute_discounted_return(rewards, self.predict_continuation(steps), self.discount)
