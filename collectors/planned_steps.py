"""A source of the steps that a planner relies on, since only errors there affect it."""

from collections.abc import Callable, Iterable

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from prefworld.collectors.context import PLANNED_ACTIONS, QueryContext, StartStateSource
from prefworld.collectors.pool import GrowingPool
from prefworld.collectors.support_filter import SupportFilter
from prefworld.modules.modes import evaluation_mode
from prefworld.modules.rollouts import rollout

PlanFunction = Callable[[Tensor], Iterable[TensorDictBase]]


class PlannedSteps(GrowingPool):
    """Plans in the current model before each batch, and samples the steps of the best plans.

    A plan counts up to its first unsupported step, as the states after it may be invalid.

    Args:
        transitions: the offline data, or only states. Plans start in the pool that grows from them.
        planner: a policy module, such as a :class:`UBP2Planner`, which is rolled out in the model;
            or a function from observations ``[N]`` to a plan for each, holding ``"action"``.
        plans: how many are made for a batch.
        length: the steps for which a policy is rolled out.
        score: such as an :class:`OptimisticScore`. With it, each plan is the best of ``tries``.
        tries: see ``score``.
        avoid: as for :class:`GrowingPool`.
    """

    def __init__(
        self,
        transitions: TensorDictBase,
        planner: TensorDictModuleBase | PlanFunction,
        *,
        plans: int = 16,
        length: int = 30,
        score: Callable[[TensorDictBase], Tensor] | None = None,
        tries: int = 4,
        avoid: TensorDictBase | None = None,
    ) -> None:
        super().__init__(transitions, avoid=avoid)
        if min(plans, length, tries) < 1:
            raise ValueError("plans, length and tries must be at least 1")
        self.planner, self.plans, self.length = planner, plans, length
        self.score, self.tries = score, tries if score else 1

    def get_unbiased_source(self) -> StartStateSource:
        return GrowingPool(self.states, walk=self.walk, avoid=self.avoid)

    def sample(self, count: int, context: QueryContext) -> TensorDictBase:
        keys, horizon = context.keys, context.horizon
        with evaluation_mode(self.planner, self.score):
            starts = super().sample(self.plans, context).repeat_interleave(self.tries, dim=0)
            steps = self.select_best(self.make_plans(starts, context), context)

        flat = steps.flatten()
        is_supported = SupportFilter(self.states, context)(flat).view(steps.shape)
        is_reached = torch.cat([torch.ones_like(is_supported[:, :1]), is_supported[:, :-1]], 1)
        is_usable = (is_reached.cummin(1).values & steps["mask"]).flatten()
        rows = (is_usable & self.is_allowed(flat[keys.observation])).nonzero().flatten()
        actions = torch.cat(
            [steps[keys.action], context.action_spec.rand((len(steps), horizon))], 1
        )
        windows = actions.unfold(1, horizon, 1)[:, :-1].movedim(-1, 2).flatten(0, 1)
        planned = flat.select(keys.observation).set(PLANNED_ACTIONS, windows)
        planned = planned[rows[torch.randperm(len(rows), device=rows.device)[:count]]]
        if (missing_count := 2 * context.query_count - len(planned)) <= 0:
            return planned
        extra = super().sample(missing_count, context)
        return TensorDict.cat(
            [planned, extra.set(PLANNED_ACTIONS, context.sample_actions(extra, horizon))]
        )

    def make_plans(self, starts: TensorDictBase, context: QueryContext) -> TensorDictBase:
        """The model's rollout of a plan from each of ``starts``: ``[N, T]``, with a ``"mask"``."""
        observations = starts[context.keys.observation]
        if isinstance(self.planner, TensorDictModuleBase):
            steps = rollout(
                context.model, starts, self.planner, horizon=self.length, keys=context.keys
            )
            return steps.set("mask", observations.new_ones(steps.shape, dtype=torch.bool))
        plans = [plan["action"].to(observations.device) for plan in self.planner(observations)]
        mask = pad_sequence([plan.new_ones(len(plan)).bool() for plan in plans], batch_first=True)
        return context.rollout(starts, pad_sequence(plans, batch_first=True)).set("mask", mask)

    def select_best(self, steps: TensorDictBase, context: QueryContext) -> TensorDictBase:
        """Of each ``tries`` consecutive plans in ``steps``, the one with the highest score."""
        if self.score is None:
            return steps
        keys, last = context.keys, steps[:, -1]
        final = last.select(keys.action).set(keys.observation, last[keys.next_observation])
        scores = self.score(TensorDict(steps=steps, final=final, batch_size=[len(steps)]))
        best = scores.view(self.plans, self.tries).argmax(1)
        return steps[best + self.tries * torch.arange(self.plans, device=best.device)]
