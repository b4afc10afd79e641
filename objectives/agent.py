"""The combined loss that trains a UBP² agent on replayed transitions."""

from dataclasses import dataclass

from tensordict import TensorDictBase
from torch import Tensor

from prefworld.modules.agent import Agent
from prefworld.modules.bonuses import Bonuses
from prefworld.modules.distributions import CategoricalDistribution
from prefworld.objectives.dynamics import DynamicsLoss
from prefworld.objectives.keyed_loss import KeyedLoss, compute_weighted_mean
from prefworld.objectives.policy import PolicyLoss
from prefworld.objectives.value import ValueLoss


class AgentLoss(KeyedLoss):
    """The dynamics, value, policy and termination losses on windows of steps, ``[B, T]``.

    Args:
        agent: holds the networks. Its encoder runs once for all terms.
        discount, target_rate: see :class:`ValueLoss`.
        entropy, imitation: see :class:`PolicyLoss`.
        final_entropy_scale: multiplies ``entropy`` once ``bonus_decay`` is 0; must be above 0.
            Lower it if the policy reaches its goal only through action noise.
        bonuses: provides the dynamics bonus for ``curiosity``.
        curiosity: the weight of the dynamics bonus as an intrinsic reward in the TD target.
            Through the value, it guides the policy, and the planner beyond its horizon.
        dynamics_weight, value_weight: multiply ``"loss_dynamics"`` and ``"loss_value"``, and so
            balance their gradients in a shared encoder.

    Attributes:
        bonus_decay: a scalar in [0, 1] that multiplies ``curiosity``. Anneal it to 0 before the
            policy acts without the planner.
    """

    @dataclass
    class _AcceptedKeys(DynamicsLoss._AcceptedKeys, ValueLoss._AcceptedKeys): ...

    next_key_names = ValueLoss.next_key_names
    bonus_decay: Tensor

    def __init__(
        self,
        agent: Agent,
        *,
        discount: float,
        target_rate: float,
        entropy: float,
        final_entropy_scale: float = 1.0,
        imitation: float = 0.0,
        bonuses: Bonuses | None = None,
        curiosity: float = 0.0,
        dynamics_weight: float = 1.0,
        value_weight: float = 1.0,
    ) -> None:
        super().__init__()
        if final_entropy_scale <= 0:
            raise ValueError(f"final_entropy_scale must be above 0, got {final_entropy_scale}")
        self.dynamics = DynamicsLoss(agent.dynamics, encoder=agent.encoder)
        self.value = ValueLoss(
            agent.value, agent.policy, agent.reward, discount=discount, target_rate=target_rate
        )
        self.policy = PolicyLoss(agent.policy, agent.value, entropy=entropy, imitation=imitation)
        self.termination, self.final_entropy_scale = agent.termination, final_entropy_scale
        self.dynamics_weight, self.value_weight = dynamics_weight, value_weight
        self.curiosity = curiosity
        self.bonuses: Bonuses | None = None
        if curiosity and bonuses is not None and "dynamics" in bonuses.active:
            self.bonuses = bonuses
        self.register_buffer("bonus_decay", next(agent.parameters()).new_ones(()), persistent=False)
        self.register_target("value", agent.value, self.value.slow_value)
        self.out_keys = ["loss_policy", "loss_dynamics", "loss_value"]
        if agent.termination is not None:
            self.out_keys += ["loss_termination"]

    def forward(self, windows: TensorDictBase) -> TensorDictBase:
        keys = self.tensor_keys
        dynamics_loss, steps = self.dynamics.unroll_windows(windows)
        if self.bonuses is not None:
            centred = self.termination is not None
            bonus = self.bonuses("dynamics", steps, steps[keys.members], centred=centred).detach()
            steps["bonus"] = self.curiosity * self.bonus_decay * bonus.unsqueeze(-1)
        entropy_scale = self.final_entropy_scale + (1 - self.final_entropy_scale) * self.bonus_decay
        losses = self.policy(steps, entropy_scale)
        losses["loss_dynamics"] = self.dynamics_weight * dynamics_loss
        losses["loss_value"] = self.value_weight * self.value(steps)["loss_value"]
        if self.termination is not None:
            members = self.termination(steps.select(keys.observation, keys.action))[keys.members]
            terminated = steps["next", keys.terminated].long()
            log_probs = CategoricalDistribution(members).log_prob(terminated)
            losses["loss_termination"] = -compute_weighted_mean(log_probs, steps["weight"])
        return losses
