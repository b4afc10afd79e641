"""The updates of the model-free baselines: PEBBLE, RUNE and Meta-Reward-Net."""

from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.objectives import DiscreteSACLoss, SACLoss, SoftUpdate

from prefworld.data import PreferenceStore, Replay
from prefworld.modules import EnsembleStd, SACAgent, UncertaintyEstimator
from prefworld.modules.distributions import best_guess
from prefworld.modules.modes import evaluation_mode
from prefworld.modules.uncertainty import estimate_uncertainty
from prefworld.objectives import MetaRewardLoss, PreferenceLoss
from prefworld.trainers.learner import Learner
from prefworld.trainers.tasks.updates import Updates

KNN_K = 5
KNN_SAMPLE_COUNT = 2048  # replay states in the nearest-neighbour search


def state_entropy(states: Tensor, references: Tensor) -> Tensor:
    """PEBBLE's intrinsic reward, ``[N, 1]``: the distance to the 5th nearest neighbour.

    Args:
        states: ``[N, D]``. The distances are divided by their standard deviation over these.
        references: the candidate neighbours, ``[M, D]``.
    """
    distance = torch.cdist(states, references).topk(KNN_K, largest=False).values[:, -1:]
    return distance / distance.std(correction=0).clamp_min(1e-8)


class PebbleUpdates(Updates):
    """PEBBLE (Lee, Smith and Abbeel, 2021): SAC with rewards relabelled in every batch.

    The reward is :func:`state_entropy` until the first labels arrive. The critics are then reset.

    Args:
        agent: the policy and the reward model.
        sac: TorchRL's loss for that policy, which holds the critics.
        reward_loss: the loss of the reward model.
        lr: Adam's learning rate, for both losses.
        target_rate: the Polyak coefficient of the target critics.
        batch_size: transitions per SAC step.
        pairs: labelled pairs per reward step.
        reward_steps: reward steps per new label.
        target_every: SAC steps per target update.
        reset_steps: extra SAC steps immediately after the critics are reset.
        speed: see :class:`Learner`.
    """

    agent: SACAgent

    def __init__(
        self,
        agent: SACAgent,
        sac: SACLoss | DiscreteSACLoss,
        reward_loss: PreferenceLoss,
        *,
        lr: float,
        target_rate: float,
        batch_size: int,
        pairs: int,
        reward_steps: float,
        target_every: int = 2,
        reset_steps: int = 100,
        speed: str = "fast",
    ) -> None:
        _ = sac.target_entropy  # creates a lazy buffer that checkpoints contain
        self.target_updater, self.target_every = SoftUpdate(sac, tau=target_rate), target_every
        learners = {
            "sac": Learner(sac, lr=lr, speed=speed),
            "reward": Learner(reward_loss, lr=lr, speed=speed),
        }
        super().__init__(agent, learners)
        self.sac, self.reward_loss = sac, reward_loss
        self.batch_size, self.pairs, self.reward_steps = batch_size, pairs, reward_steps
        self.initial_critic_params = sac.qvalue_network_params.data.clone()
        self.reset_steps, self.labels_fitted = reset_steps, 0

    def reward(self, steps: TensorDictBase, replay: Replay) -> Tensor:
        """The reward that SAC maximises, ``[N, 1]``.

        Args:
            steps: transitions, ``[N]``.
            replay: gives the neighbours for :func:`state_entropy`.
        """
        if self.labels_fitted:
            return best_guess(self.agent.reward(steps.copy())["members"])
        return state_entropy(
            steps["observation"], replay.sample(KNN_SAMPLE_COUNT, 1)["observation"][:, 0]
        )

    @torch.no_grad()
    def sample_transitions(self, replay: Replay) -> TensorDictBase:
        """A relabelled batch from ``replay`` for ``SACLoss``. Truncated steps are not terminal."""
        steps = replay.sample(self.batch_size, 1)[:, 0].exclude("mask")
        steps["next", "done"] = steps["next", "terminated"]
        with evaluation_mode(self.agent.reward):
            return steps.set(("next", "reward"), self.reward(steps, replay))

    def fit_reward(self, store: PreferenceStore) -> None:
        for _ in range(round(self.reward_steps * (len(store) - self.labels_fitted))):
            self.learners["reward"](store.sample(self.pairs))
        self.labels_fitted = len(store)

    def reset_critics(self) -> None:
        critics = self.sac.qvalue_network_params
        critics.data.update_(self.initial_critic_params)
        self.sac.target_qvalue_network_params.data.update_(self.initial_critic_params)
        self.learners["sac"].reset(critics.parameters())

    def update_sac(self, step_index: int, replay: Replay) -> None:
        self.learners["sac"](self.sample_transitions(replay))
        if step_index % self.target_every == 0:
            self.target_updater.step()

    def steps(self, count: int, replay: Replay, store: PreferenceStore, spent: float) -> None:
        if len(store) > self.labels_fitted:
            is_first_fit = self.labels_fitted == 0
            self.fit_reward(store)
            if is_first_fit:
                self.reset_critics()
                for step_index in range(self.reset_steps):
                    self.update_sac(step_index, replay)
        for _ in range(count):
            self.update_sac(self.count, replay)
            self.count += 1

    def state_dict(self) -> dict[str, Any]:
        state = {"labels_fitted": self.labels_fitted, "policy": self.agent.policy.state_dict()}
        return super().state_dict() | state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.agent.policy.load_state_dict(state["policy"])
        self.labels_fitted = state["labels_fitted"]


class RuneUpdates(PebbleUpdates):
    """RUNE (Liang, Shu, Lee and Abbeel, 2022): PEBBLE with a bonus for reward uncertainty.

    Args:
        args, kwargs: the arguments of :class:`PebbleUpdates`.
        bonus, decay: after t decisions, the uncertainty has the weight ``bonus · (1 − decay)^t``.
        estimator: of the uncertainty; :class:`EnsembleStd` by default.
    """

    def __init__(
        self,
        *args: Any,
        bonus: float,
        decay: float,
        estimator: UncertaintyEstimator | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.bonus, self.decay, self.estimator = bonus, decay, estimator or EnsembleStd()

    def reward(self, steps: TensorDictBase, replay: Replay) -> Tensor:
        if not self.labels_fitted:
            return super().reward(steps, replay)
        members = self.agent.reward(steps.copy())["members"]
        uncertainty = estimate_uncertainty(self.estimator, steps, members).unsqueeze(-1)
        return best_guess(members) + self.bonus * (1 - self.decay) ** replay.added * uncertainty


class MrnUpdates(PebbleUpdates):
    """Meta-Reward-Net (Liu, Bai, Du and Yang, 2022): PEBBLE with meta-gradient reward steps.

    Args:
        args, kwargs: the arguments of :class:`PebbleUpdates`.
        meta_loss: the second loss of the reward model, used until the label budget is spent.
        meta_every: SAC steps per step on ``meta_loss``.
    """

    def __init__(
        self, *args: Any, meta_loss: MetaRewardLoss, meta_every: int, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.meta_every = meta_every
        self.learners["meta"] = Learner(
            meta_loss, lr=kwargs["lr"], parameters=self.agent.reward.parameters(), speed="eager"
        )

    def steps(self, count: int, replay: Replay, store: PreferenceStore, spent: float) -> None:
        super().steps(count, replay, store, spent)
        if self.labels_fitted and spent < 1 and self.count % self.meta_every < count:
            batch = TensorDict(
                steps=self.sample_transitions(replay), pairs=store.sample(self.pairs)
            )
            self.learners["meta"](batch)
