"""The outer objective of Meta-Reward-Net (Liu, Bai, Du and Yang, 2022)."""

from dataclasses import dataclass

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.objectives import DiscreteSACLoss, SACLoss

from prefworld.modules.distributions import best_guess
from prefworld.objectives.bradley_terry import bradley_terry_loss
from prefworld.objectives.keyed_loss import KeyedLoss


class MetaRewardLoss(KeyedLoss):
    """``"loss_meta"``: the critics' Bradley-Terry loss on the labels after one more TD step.

    That step is differentiable in the learned reward, which alone gets a gradient. A segment's
    score is the Q-value of its first step. The input holds ``"pairs"``, and the ``"steps"`` of the
    TD step as ``sac`` takes them, with the reward model's current rewards.

    Args:
        sac: provides the critics, and must use ``loss_function="l2"``.
        reward_model: writes ``"members"``.
        lr: the learning rate of the TD step.
        weight: multiplies the loss.
    """

    @dataclass
    class _AcceptedKeys(KeyedLoss._AcceptedKeys):
        segments: NestedKey = "segments"
        label: NestedKey = "label"

    def __init__(
        self,
        sac: SACLoss | DiscreteSACLoss,
        reward_model: TensorDictModuleBase,
        *,
        lr: float,
        weight: float = 0.1,
    ) -> None:
        super().__init__()
        if sac.loss_function != "l2":
            raise ValueError(f'sac must use loss_function="l2", got {sac.loss_function!r}')
        self.sac, self.reward_model, self.lr, self.weight = sac, reward_model, lr, weight
        self.out_keys = ["loss_meta"]

    @property
    def in_keys(self) -> list[NestedKey]:
        return ["pairs", "steps"]

    def values(self, weights: TensorDictBase, steps: TensorDictBase) -> Tensor:
        """The Q-values of ``steps`` under each critic's ``weights``: ``[*batch, critics]``."""
        critic, values = self.sac.qvalue_network, []
        for critic_weights in weights.unbind(0):
            with critic_weights.to_module(critic):
                value = critic(steps.select(*critic.in_keys))[critic.out_keys[-1]]
            if isinstance(self.sac, DiscreteSACLoss):
                value = value.take_along_dim(steps[self.tensor_keys.action].unsqueeze(-1), -1)
            values.append(value)
        return torch.cat(values, -1)

    def compute_updated_critics(self, steps: TensorDictBase) -> TensorDictBase:
        """The critics' weights after a TD step on ``steps``, differentiable in the reward."""
        sac, weights = self.sac, self.sac.qvalue_network_params
        reward = best_guess(self.reward_model(steps.copy())[self.tensor_keys.members])
        # SACLoss detaches its target, so add the Q·r term of (Q − r − γV)², with a value of 0.
        cross_term = -2 * ((reward - reward.detach()) * self.values(weights, steps)).sum(-1).mean()
        critic_loss = sac.qvalue_loss if isinstance(sac, DiscreteSACLoss) else sac.qvalue_v2_loss
        td_loss = critic_loss(steps)[0].mean() + cross_term
        keys, parameters = zip(*weights.items(True, True), strict=True)
        gradients = torch.autograd.grad(td_loss, parameters, create_graph=True)
        updated = {
            key: parameter - self.lr * gradient
            for key, parameter, gradient in zip(keys, parameters, gradients, strict=True)
        }
        return TensorDict(updated, weights.batch_size)

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        keys, pairs = self.tensor_keys, batch["pairs"]
        updated_weights = self.compute_updated_critics(batch["steps"])
        scores = self.values(updated_weights, pairs[keys.segments][:, :, 0])
        loss = bradley_terry_loss(scores, pairs[keys.label].unsqueeze(-1)).mean()
        return TensorDict({"loss_meta": self.weight * loss}, [])
