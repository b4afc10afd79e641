"""Trains a policy on offline transitions with TorchRL's ``IQLLoss``."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torchrl.modules import MLP
from torchrl.objectives import IQLLoss, SoftUpdate
from tqdm import trange

from prefworld.modules import DiscretePolicy, Normalizer, Policy
from prefworld.modules.layers import one_hot
from prefworld.trainers.learner import Learner

MAX_SQUASHED_ACTION = 0.999  # an action on its bound has an infinite preimage under tanh
MIN_ACTION_RANGE = 1e-3
CRITIC_HIDDEN = (64, 64)
TARGET_UPDATE_RATE = 0.02
CHECK_INTERVAL = 500  # steps between checks for non-finite losses and weights


def make_offline_policy(
    transitions: TensorDictBase, hidden: Sequence[int] = (128, 128)
) -> Policy | DiscretePolicy:
    """Build a policy that standardises observations, and whose actions stay in the data's range.

    Args:
        transitions: ``[N]``, with vector observations, and actions that are vectors or indices.
        hidden: the width of each hidden layer.
    """
    observation, action = transitions["observation"], transitions["action"]
    normalizer = Normalizer(observation.shape[1], floor=1e-3)
    normalizer.update(observation)
    network: dict[str, Any] = {
        "hidden": list(hidden),
        "activation": "relu",
        "normalizer": normalizer,
    }
    if not action.is_floating_point():
        return DiscretePolicy(observation.shape[1], int(action.max()) + 1, **network)
    low, high = action.aminmax(dim=0)
    margin = (MIN_ACTION_RANGE - (high - low)).relu() / 2
    return Policy(observation.shape[1], low - margin, high + margin, **network)


def clamp_actions(transitions: TensorDictBase, policy: Policy | DiscretePolicy) -> TensorDictBase:
    """Return ``transitions`` with actions to which ``policy`` assigns a finite log-density."""
    if isinstance(policy, DiscretePolicy):
        return transitions
    limit = MAX_SQUASHED_ACTION * policy.radius
    action = transitions["action"].clamp(policy.center - limit, policy.center + limit)
    return transitions.copy().set("action", action)


class _Critic(nn.Module):
    """An MLP from a standardised observation, and optionally an action, to a value."""

    def __init__(self, transitions: TensorDictBase, *, takes_action: bool) -> None:
        super().__init__()
        action = transitions["action"]
        self.action_count = 0 if action.is_floating_point() else int(action.max()) + 1
        inputs = self._concatenate(transitions["observation"], action if takes_action else None)
        self.normalizer = Normalizer(inputs.shape[1], floor=1e-3)
        self.normalizer.update(inputs)
        self.mlp = MLP(inputs.shape[1], 1, num_cells=CRITIC_HIDDEN, activation_class=nn.ReLU)

    def _concatenate(self, observation: Tensor, action: Tensor | None) -> Tensor:
        if action is None:
            return observation
        if self.action_count:
            action = one_hot(action, self.action_count)
        return torch.cat([observation, action], -1)

    def forward(self, observation: Tensor, action: Tensor | None = None) -> Tensor:
        return self.mlp(self.normalizer(self._concatenate(observation, action)))


def run_updates(learner: Learner, transitions: TensorDictBase, steps: int, batch_size: int) -> None:
    """Take ``steps`` steps on uniform batches. The learning rate decays to 0 in the second half."""
    for step in trange(steps, unit=" updates"):
        learner.scale_lr(min(1, 2 * (1 - step / steps)))
        learner(transitions[torch.randint(len(transitions), (batch_size,))])
        if (steps - 1 - step) % CHECK_INTERVAL == 0:
            learner.report()


def train_iql(
    policy: Policy | DiscretePolicy,
    transitions: TensorDictBase,
    *,
    steps: int = 6000,
    batch_size: int = 512,
    lr: float = 2e-3,
    gamma: float = 0.99,
    expectile: float = 0.9,
    temperature: float = 1.0,
) -> None:
    """Train ``policy`` in place by implicit Q-learning (Kostrikov et al., 2022).

    Args:
        policy: such as the result of :func:`make_offline_policy`.
        transitions: ``[N]``, from :func:`make_offline_transitions`.
        steps: the number of gradient steps.
        batch_size: the number of transitions per step.
        lr: the initial learning rate of all networks.
        gamma: the discount per step, which must be that of ``transitions``.
        expectile: the expectile of the action values that the state value estimates.
        temperature: multiplies the advantage in the exponent of each action's weight. With 0 the
            policy is trained by behaviour cloning.
    """
    q_network = TensorDictModule(
        _Critic(transitions, takes_action=True), ["observation", "action"], ["state_action_value"]
    )
    value_network = TensorDictModule(
        _Critic(transitions, takes_action=False), ["observation"], ["state_value"]
    )
    loss = IQLLoss(
        policy,
        q_network,
        value_network,
        loss_function="l2",
        temperature=temperature,
        expectile=expectile,
    )
    loss.make_value_estimator(gamma=gamma)
    update_target = SoftUpdate(loss, tau=TARGET_UPDATE_RATE).step
    learner = Learner(loss, lr=lr, after_step=update_target, speed="eager")
    run_updates(learner, clamp_actions(transitions, policy), steps, batch_size)
