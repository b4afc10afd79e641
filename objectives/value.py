"""Temporal-difference learning on a learned reward."""

from dataclasses import dataclass

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.objectives.tdmpc2 import symlog_two_hot

from prefworld.modules.distributions import best_guess
from prefworld.modules.heads import VALUE_RANGE
from prefworld.modules.modes import evaluation_mode
from prefworld.modules.policy import PolicyNetwork
from prefworld.objectives.keyed_loss import (
    KeyedLoss,
    compute_weighted_mean,
    make_target_network,
    polyak_update,
)


def compute_td_target(
    reward: Tensor, next_value: Tensor, terminated: Tensor, discount: float
) -> Tensor:
    """``r + γ Q(s′, a′)``. Only a termination stops bootstrapping; a truncation does not."""
    return reward + discount * next_value.masked_fill(terminated, 0)


def compute_clipped_double_q(values: Tensor) -> Tensor:
    """Clipped double Q-learning: ``[*batch, E, 1] -> [*batch, 1]``, over two random members."""
    indices = torch.rand_like(values).topk(min(values.shape[-2], 2), -2).indices
    return values.take_along_dim(indices, -2).amin(-2)


class ValueLoss(KeyedLoss):
    """``"loss_value"``: the TD loss on transitions, relabelled by the current ``reward``.

    The next value is the minimum of two distinct random members of a target ensemble. After each
    step, call :meth:`update_target` or step one of TorchRL's target updaters. An optional
    ``"weight"`` weighs transitions, and an optional ``"bonus"`` adds to their rewards. Move the
    models to their device before building the loss.

    Args:
        value: the ensemble of Q-functions to train, which writes ``"members"``.
        policy: samples the next action.
        reward: writes ``"members"``.
        discount: γ, per transition.
        target_rate: the Polyak coefficient of :meth:`update_target`.
    """

    @dataclass
    class _AcceptedKeys(KeyedLoss._AcceptedKeys):
        terminated: NestedKey = "terminated"

    next_key_names = ("observation", "terminated")

    def __init__(
        self,
        value: TensorDictModuleBase,
        policy: PolicyNetwork,
        reward: TensorDictModuleBase,
        *,
        discount: float = 0.95,
        target_rate: float = 0.01,
    ) -> None:
        super().__init__()
        self.value, self.policy, self.reward = value, policy, reward
        self.slow_value = make_target_network(value)
        self.register_target("value", value, self.slow_value)
        self.discount, self.target_rate = discount, target_rate
        self.out_keys = ["loss_value"]

    def update_target(self) -> None:
        """Move the target ensemble towards ``value`` by ``target_rate``."""
        polyak_update(self.slow_value, self.value, self.target_rate)

    @torch.no_grad()
    def compute_target(self, steps: TensorDictBase) -> Tensor:
        """The TD target of each of ``steps``, ``[*batch, 1]``."""
        keys = self.tensor_keys
        step = steps.select(keys.observation, keys.action, ("next", keys.observation))
        reward = best_guess(self.reward(step)[keys.members])
        reward = reward + steps.get("bonus", 0.0)
        next_state = steps["next", keys.observation]
        next_action = self.policy.sample(next_state)[0]
        next_step = TensorDict(
            {keys.observation: next_state, keys.action: next_action}, steps.shape
        )
        members = self.slow_value(next_step)[keys.members]
        next_value = compute_clipped_double_q(members["loc"])
        return compute_td_target(reward, next_value, steps["next", keys.terminated], self.discount)

    def forward(self, steps: TensorDictBase) -> TensorDictBase:
        keys = self.tensor_keys
        with evaluation_mode(self.reward, self.policy, self.slow_value):
            target = self.compute_target(steps).unsqueeze(-2)
        members = self.value(steps.select(keys.observation, keys.action))[keys.members]
        if "bins" in members.keys():  # noqa: SIM118
            two_hot = symlog_two_hot(target, *VALUE_RANGE, members["bins"].shape[-1])
            losses = -(two_hot * members["bins"].log_softmax(-1)).sum(-1)
        else:
            losses = (members["loc"] - target).square()
        loss = compute_weighted_mean(losses, steps.get("weight", None))
        return TensorDict({"loss_value": loss}, [])
