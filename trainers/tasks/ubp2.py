"""UBP²'s Algorithm 1: a planner acts while labels remain, and line 11 updates all models."""

from functools import partial
from typing import Any

from tensordict.nn import TensorDictModuleBase
from torchrl.envs import EnvBase

from prefworld.collectors import PairSelector
from prefworld.data import PreferenceStore, Replay
from prefworld.modules import Agent, DistanceReward
from prefworld.objectives import AgentLoss, BonusLoss, PreferenceLoss
from prefworld.planners import UBP2Planner
from prefworld.trainers.feedback import Feedback
from prefworld.trainers.learner import Learner
from prefworld.trainers.reward_fitters import (
    FullBatchRewardFitter,
    GradientRewardFitter,
    RewardFitter,
)
from prefworld.trainers.tasks.actor import add_planner_transforms
from prefworld.trainers.tasks.loop import TaskTrainer
from prefworld.trainers.tasks.updates import Updates


class AgentUpdates(Updates):
    """Trains a UBP² agent, its reward model and its bonus weights, with separate optimisers.

    Args:
        agent: the models to train.
        agent_loss: the loss of all of them but the reward model.
        reward_loss: the preference loss of the reward model. It also scores held-out labels.
        bonus_loss: tunes the bonus weights λ until the label budget is spent.
        lr, reward_lr, bonus_lr: Adam's learning rates for those three losses.
        batch_size: windows per agent step.
        window: consecutive transitions per window.
        recent: half of each batch comes from this many of the newest transitions.
        pairs, stride: see :class:`GradientRewardFitter`.
        reward_every: agent steps per update of the reward model and of λ.
        refit_every, reward_size: the ``interval`` and ``size`` of :class:`FullBatchRewardFitter`.
        reward_fitter: trains the reward model. The default is a :class:`FullBatchRewardFitter`
            for a :class:`DistanceReward`, and otherwise a :class:`GradientRewardFitter`.
        max_norm: clips the gradient norms of the agent and the reward model.
        speed: see :class:`Learner`.
    """

    def __init__(
        self,
        agent: Agent,
        agent_loss: AgentLoss,
        reward_loss: PreferenceLoss,
        bonus_loss: BonusLoss,
        *,
        lr: float,
        reward_lr: float,
        bonus_lr: float,
        batch_size: int,
        window: int,
        recent: int,
        pairs: int,
        stride: int,
        reward_every: int,
        refit_every: int = 200,
        reward_size: float = 0.0,
        reward_fitter: RewardFitter | None = None,
        max_norm: float | None = None,
        speed: str = "fast",
    ) -> None:
        non_reward_parameters = [
            value for name, value in agent.named_parameters() if not name.startswith("reward.")
        ]
        learners = {
            "agent": Learner(
                agent_loss,
                lr=lr,
                parameters=non_reward_parameters,
                max_norm=max_norm,
                after_step=agent_loss.value.update_target,
                speed=speed,
            ),
        }
        if reward_fitter is None and isinstance(agent.reward, DistanceReward):
            reward_fitter = FullBatchRewardFitter(reward_loss, refit_every, reward_size)
        elif reward_fitter is None:
            learner = Learner(reward_loss, lr=reward_lr, max_norm=max_norm, speed=speed)
            reward_fitter = GradientRewardFitter(learner, pairs=pairs, stride=stride)
        if reward_fitter.learner:
            learners["reward"] = reward_fitter.learner
        learners["bonus"] = Learner(
            bonus_loss,
            lr=bonus_lr,
            parameters=[bonus_loss.bonuses.log_gain],
            after_step=bonus_loss.after_step,
            speed=speed,
        )
        super().__init__(agent, learners)
        self.agent_loss, self.reward_loss = agent_loss, reward_loss
        self.batch_size, self.window, self.recent = batch_size, window, recent
        self.reward_fitter, self.reward_every = reward_fitter, reward_every

    def steps(self, count: int, replay: Replay, store: PreferenceStore, spent: float) -> None:
        if not self.reward_fitter.is_ready(store):
            return
        self.agent_loss.bonus_decay.fill_(min(2 * (1 - spent), 1))
        windows = replay.sample(count * self.batch_size, self.window, recent=self.recent)
        for batch in windows.unflatten(0, (self.batch_size, count)).unbind(1):
            if self.count % self.reward_every == 0:
                self.reward_fitter.update(store, step=self.count, final=spent == 1)
                if spent < 1:
                    self.learners["bonus"](batch[::4, 0])
            self.learners["agent"](batch)
            self.count += 1

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"refit": self.reward_fitter.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.reward_fitter.load_state_dict(state.get("refit", {}))


class UBP2Trainer(TaskTrainer):
    """Acts with the planner until the last label arrives, and then with the policy.

    A run with no budget beyond its stored labels plans until its query schedule would have ended.

    Args:
        planner: plans with the models of ``updates.agent``.
        env, updates, selector, feedback, schedule: the arguments of :class:`TaskTrainer`.
    """

    def __init__(
        self,
        env: EnvBase,
        planner: UBP2Planner,
        updates: AgentUpdates,
        selector: PairSelector,
        feedback: Feedback,
        **schedule: Any,
    ) -> None:
        prepare = partial(add_planner_transforms, planner=planner)
        super().__init__(env, updates, selector, feedback, prepare=prepare, **schedule)
        self.planner = planner

    @property
    def behavior_policy(self) -> TensorDictModuleBase:
        feedback = self.feedback
        if feedback.budget > feedback.stored_count:
            is_planning = feedback.remaining > 0 or feedback.teacher.pending > 0
        else:
            is_planning = self.spent < 1
        return self.planner if is_planning else self.policy
