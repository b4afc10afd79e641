"""The automatic tuning of UBP²'s λ, by the rule of MaxInfoRL (Sukhija et al., 2024)."""

from typing import TypedDict

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from prefworld.modules.agent import Agent
from prefworld.modules.bonuses import KINDS, Bonuses
from prefworld.modules.distributions import best_guess
from prefworld.modules.modes import evaluation_mode
from prefworld.objectives.keyed_loss import KeyedLoss, make_target_network, polyak_update


class _BatchStatistics(TypedDict, total=False):
    """Predictions for the replayed actions of one batch."""

    uncertainties: dict[str, Tensor]
    reward_members: TensorDictBase


class BonusLoss(KeyedLoss):
    """``"loss_bonus"``, the sum of ``log λ · mean(σ(s, a ~ π) − σ(s, a ~ π̄))`` over the bonuses.

    π̄ is a Polyak average of the policy π, so a λ rises while π selects actions of lower
    uncertainty σ than π̄ does. Call :meth:`after_step` after each optimiser step.

    Args:
        bonuses: holds each λ. Only its ``log_gain`` gets a gradient.
        agent: provides the policy and the reward, dynamics and value ensembles.
        target_rate: the Polyak coefficient of π̄, per optimiser step.
    """

    def __init__(self, bonuses: Bonuses, agent: Agent, *, target_rate: float = 0.005) -> None:
        super().__init__()
        self.bonuses, self.agent, self.target_rate = bonuses, agent, target_rate
        self.slow_policy = make_target_network(agent.policy)
        self.register_target("policy", agent.policy, self.slow_policy)
        self.out_keys = ["loss_bonus", *(f"lambda_{kind}" for kind in KINDS)]
        self._last_batch: _BatchStatistics = {}

    def after_step(self) -> None:
        """Update the running scales, centre the reward's members, clip each λ, and update π̄."""
        if self._last_batch:
            for kind, uncertainty in self._last_batch["uncertainties"].items():
                self.bonuses.observe(kind, uncertainty)
            if recenter := getattr(self.agent.reward, "recenter", None):
                recenter(self._last_batch["reward_members"])
        self.bonuses.bound()
        polyak_update(self.slow_policy, self.agent.policy, self.target_rate)

    def forward(self, steps: TensorDictBase) -> TensorDictBase:
        keys, agent, bonuses = self.tensor_keys, self.agent, self.bonuses
        differences, scales = torch.zeros_like(bonuses.scale), bonuses.scale.clone()
        uncertainties = {}
        with torch.no_grad(), evaluation_mode(self):
            state = steps[keys.observation]
            if agent.encoder is not None:
                state = agent.encoder(state)
            online_action = agent.policy.sample(state)[0]
            target_action = self.slow_policy.sample(state)[0]
            actions = torch.stack([steps[keys.action], online_action, target_action])
            inputs = TensorDict(
                {keys.observation: state.expand(3, *state.shape), keys.action: actions},
                [3, *steps.shape],
            )
            members = {"dynamics": agent.dynamics(inputs.copy())[keys.members]}
            inputs["next", keys.observation] = best_guess(members["dynamics"])
            for kind in ("reward", "value"):
                members[kind] = getattr(agent, kind)(inputs.copy())[keys.members]
            for kind in bonuses.active:
                replayed, online, target = bonuses.uncertainty(kind, inputs, members[kind])
                uncertainties[kind] = replayed
                scales[KINDS.index(kind)] = bonuses.get_running_scale(kind, replayed)
                differences[KINDS.index(kind)] = (online - target).mean()
        self._last_batch["uncertainties"] = uncertainties
        self._last_batch["reward_members"] = members["reward"][0]
        weights = {f"lambda_{kind}": bonuses.weight(kind) for kind in KINDS}
        loss = (bonuses.log_gain * differences / scales).sum()
        return TensorDict({"loss_bonus": loss, **weights}, [])
