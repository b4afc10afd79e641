"""The training loop of all preference-based RL methods: act, update, query."""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.envs import EnvBase, ExplorationType

from prefworld.collectors import PairSelector
from prefworld.trainers.feedback import Feedback
from prefworld.trainers.pair_queries import issue_pair_queries
from prefworld.trainers.speeds import SPEEDS
from prefworld.trainers.tasks.actor import Actor
from prefworld.trainers.tasks.policy_selection import evaluate_learned_return, select_best_policy
from prefworld.trainers.tasks.progress import ProgressReporter
from prefworld.trainers.tasks.updates import Updates
from prefworld.trainers.trainer import Trainer

MAX_PENDING_QUERIES = 24  # training blocks above this count, or above a twelfth of the budget
MAX_QUERY_INTERVAL = 100  # decisions for which due queries may wait for an episode to end
REPEAT_ACTION_PROB = 0.8  # during the initial random steps


class TaskTrainer(Trainer):
    """Learns a task from preferences. Iterate over it; each round is one decision in each env.

    Args:
        env: a batched env.
        updates: holds the agent, and takes its gradient steps.
        selector: selects the pairs to query, from its replay buffer.
        feedback: the teacher, the label budget and the labels.
        steps: simulator steps, summed over the batch of envs.
        random_steps: the initial simulator steps, with random actions and no updates.
        ask_until: the fraction of ``steps`` over which the label budget is spread.
        held_out: the fraction of the budget reserved to measure the reward model's accuracy.
        updates_per_decision: gradient steps per decision of each env.
        ask_within: the maximum number of steps over which the label budget is spread.
        ask_from: the step of the first feedback session.
        ask_every: the steps between feedback sessions. A session may be delayed by up to 100
            decisions, until an episode ends.
        anneal: the final fraction of ``steps``, over which the learning rates decay to 0.
        num_policy_checkpoints: the number of evenly spaced policies that :meth:`result` compares.
        speed: see :class:`Learner`.
        prepare: adds to an env the transforms that the policy or planner needs.

    Attributes:
        simulator: ``env`` without those transforms.
        now: the current observation and the previous action of each env.
        snapshots: the state dicts of the policy checkpoints, by step.
    """

    unit = "steps"
    checkpointed = (
        "updates",
        "feedback",
        "selector",
        "replay",
        "simulator",
        "now",
        "steps",
        "snapshots",
    )

    def __init__(
        self,
        env: EnvBase,
        updates: Updates,
        selector: PairSelector,
        feedback: Feedback,
        *,
        steps: int,
        random_steps: int,
        ask_until: float,
        held_out: float,
        updates_per_decision: float,
        ask_within: float = math.inf,
        ask_from: int = 0,
        ask_every: int = 1,
        anneal: float = 0.0,
        num_policy_checkpoints: int = 1,
        speed: str = "fast",
        prepare: Callable[[EnvBase], EnvBase] = lambda env: env,
    ) -> None:
        episode_length = getattr(env, "episode_length", None)
        if episode_length and selector.length > episode_length:
            raise ValueError(
                f"selector.length={selector.length} is longer than an episode of "
                f"{episode_length} decisions"
            )
        if min(steps, ask_every) < 1:
            raise ValueError(f"steps and ask_every must be at least 1, got {steps} and {ask_every}")
        if ask_until <= 0:
            raise ValueError(f"ask_until must be positive, got {ask_until}")
        if not 0 <= held_out < 1:
            raise ValueError(f"held_out must be in [0, 1), got {held_out}")
        self.simulator, self.env, self.prepare = env, prepare(env), prepare
        self.updates, self.agent = updates, updates.agent
        self.selector, self.replay, self.feedback = selector, selector.replay, feedback
        self.total, self.random_steps = steps, random_steps
        self.ask_from, self.ask_every = ask_from, ask_every
        self.last_query_step = min(ask_until * steps, ask_within)
        self.held_out, self.updates_per_decision = held_out, updates_per_decision
        self.anneal, self.speed = anneal, speed
        self.policy = self.agent.on_observations(self.agent.policy)
        self.actors: dict[tuple[TensorDictModuleBase, ExplorationType], Actor] = {}
        self.steps_per_round = env.batch_size.numel() * getattr(env, "action_repeat", 1)
        self.steps = 0
        query_rounds = self.last_query_step / self.steps_per_round
        self.query_interval = int(min(max(query_rounds / 4, 1), MAX_QUERY_INTERVAL))
        self.num_policy_checkpoints = num_policy_checkpoints
        self.snapshots: dict[int, dict[str, Tensor]] = {}
        self.now = self.env.reset().set("action", env.action_spec.rand()).to_dict()

    @property
    def progress(self) -> int:
        return self.steps

    @property
    def behavior_policy(self) -> TensorDictModuleBase:
        """The module that selects actions at the current step."""
        return self.policy

    def get_actor(self, mode: ExplorationType) -> Actor:
        key = self.behavior_policy, mode
        if key not in self.actors:
            self.actors[key] = Actor(*key, self.speed)
        return self.actors[key]

    def __iter__(self) -> Iterator[dict[str, float]]:
        teacher = self.feedback.teacher
        reporter = ProgressReporter(teacher, self.replay, compiles=SPEEDS[self.speed].compile)
        while self.steps < self.total or teacher.pending:
            if self.is_ahead_of_teacher():
                self.feedback.receive(timeout=1)
                yield {}
                continue
            if teacher.is_person:
                reporter.begin_round(
                    self.count_rounds_until_query(), is_training=len(self.feedback.store) > 0
                )
            state = self.select_action(TensorDict(self.now, self.env.batch_size))
            self.update_agent()  # on a GPU, this overlaps with the env step
            step, state = self.env.step_and_maybe_reset(state)
            self.store_transition(step)
            self.now = state.set("action", step["action"]).to_dict()
            self.steps += self.steps_per_round
            is_query_round = self.steps // self.steps_per_round % self.query_interval == 0
            if is_query_round or self.steps >= self.total or step["next", "done"].any():
                self.issue_queries()
            if teacher.is_person:
                reporter.end_round(step)
            self.take_snapshot()
            self.feedback.receive()
            yield self.updates.report()
        yield from self.feedback.wait()

    def is_ahead_of_teacher(self) -> bool:
        """Whether training must block, so that pending labels arrive in time to affect it."""
        max_pending = 0
        if self.feedback.remaining and self.steps < self.total:
            max_pending = min(max(self.feedback.budget // 12, 4), MAX_PENDING_QUERIES)
        return self.feedback.teacher.pending > max_pending

    def count_rounds_until_query(self) -> int:
        """An upper bound on the rounds until the next query, or else until the end of the run."""
        current_round = self.steps // self.steps_per_round
        last_round = self.total // self.steps_per_round
        if self.feedback.remaining:
            next_query_round = (current_round // self.query_interval + 1) * self.query_interval
            for query_round in range(next_query_round, last_round, self.query_interval):
                if self.count_queries_due(query_round * self.steps_per_round) > 0:
                    return query_round - current_round
        return last_round - current_round

    def select_action(self, state: TensorDictBase) -> TensorDictBase:
        """Replace the previous ``"action"`` in ``state`` by the next one."""
        if self.updates.count:
            return self.get_actor(ExplorationType.RANDOM)(state)
        # Temporally correlated random actions explore further than independent ones.
        previous = state["action"]
        mask_shape = (*state.shape, *[1] * (previous.ndim - state.ndim))
        is_repeated = torch.rand(mask_shape) < REPEAT_ACTION_PROB
        return state.set("action", previous.where(is_repeated, self.env.action_spec.rand()))

    def store_transition(self, step: TensorDictBase) -> None:
        """Add ``step`` to the replay buffer, with the true reward under ``"privileged"``."""
        transition = step.select(
            "observation", "action", ("next", "observation"), ("next", "terminated")
        )
        self.agent.observe(transition)
        privileged = step["next"].get("privileged", TensorDict(batch_size=step.shape))
        transition["privileged"] = privileged.copy()
        transition["privileged", "reward"] = step["next", "reward"]
        self.replay.add(transition, step["next", "done"])
        self.feedback.teacher.watch(transition)

    def update_agent(self) -> None:
        """Take the gradient steps that are due."""
        if self.steps < self.random_steps:
            return
        if self.anneal:
            self.updates.scale_lr(min((1 - self.steps / self.total) / self.anneal, 1))
        update_count = int(self.replay.added * self.updates_per_decision) - self.updates.count
        self.updates(update_count, self.replay, self.feedback.store, spent=self.spent)

    @property
    def spent(self) -> float:
        """The fraction of the label budget that is due at the current step."""
        return self.get_budget_fraction(self.steps)

    def get_budget_fraction(self, steps: int) -> float:
        if steps < self.ask_from:
            return 0.0
        elapsed_sessions = (steps - self.ask_from) // self.ask_every + 1
        planned_sessions = (self.last_query_step - self.ask_from) // self.ask_every + 1
        return elapsed_sessions / max(planned_sessions, elapsed_sessions)

    def count_queries_due(self, steps: int) -> int:
        """The number of queries that are due after ``steps`` simulator steps and not yet issued."""
        return int(self.get_budget_fraction(steps) * self.feedback.budget) - self.feedback.asked

    def issue_queries(self) -> None:
        """Issue the queries that are due, once the replay buffer holds a segment for each env."""
        if len(self.replay) >= self.selector.length * self.replay.envs:
            query_count = self.count_queries_due(self.steps)
            issue_pair_queries(self.selector, self.feedback, query_count, self.held_out)

    def take_snapshot(self) -> None:
        count = self.num_policy_checkpoints
        previous_index = (self.steps - self.steps_per_round) * count // self.total
        index = self.steps * count // self.total
        if previous_index < index < count and self.updates.count:
            self.snapshots[self.steps] = deepcopy(self.policy.state_dict())

    def result(self) -> tuple[TensorDictModuleBase, int, int]:
        """The best policy checkpoint by learned return, its step, and the steps spent selecting it.

        Each checkpoint runs one episode in each training env, so call this only after training.
        """
        policies = {step: deepcopy(self.policy) for step in self.snapshots}
        for step, policy in policies.items():
            policy.load_state_dict(self.snapshots[step])
        policies[self.steps] = self.policy
        if len(policies) == 1:
            return self.policy, self.steps, 0
        reward = self.agent.on_observations(self.agent.reward)
        returns, decision_count = [], 0
        for policy in policies.values():
            actor = Actor(policy, ExplorationType.DETERMINISTIC, "eager")
            episode_returns, length = evaluate_learned_return(self.env, actor, reward)
            returns.append(episode_returns)
            decision_count += length
        best_step = list(policies)[select_best_policy(returns)]
        return policies[best_step], best_step, decision_count * self.steps_per_round
