"""Start state sources: a fixed pool, and the states that are reachable from offline data."""

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from prefworld.collectors.context import QueryContext, StartStateSource
from prefworld.collectors.support_filter import SupportFilter
from prefworld.modules.modes import evaluation_mode
from prefworld.modules.rollouts import HISTORY
from prefworld.modules.states import mask_excluded_states

MIN_WALK_COUNT = 64


def sample_rows[Rows: (Tensor, TensorDictBase)](
    rows: Rows, count: int, device: torch.device
) -> Rows:
    """``count`` of ``rows``, uniformly with replacement."""
    return rows[torch.randint(len(rows), (count,), device=device)]


class Pool(StartStateSource):
    """A fixed set of valid ``states``, ``[N]``, each with any ``"history"``, sampled uniformly."""

    is_static = True

    def sample(self, count: int, context: QueryContext) -> TensorDictBase:
        key = context.keys.observation
        observations: Tensor = self.states[key]
        starts = self.states.select(key, HISTORY, strict=False)
        return sample_rows(starts, count, observations.device)


class GrowingPool(StartStateSource):
    """Needs no simulator: the offline states, confirmed outcomes, and imagined walks from those.

    A walk takes only the steps that the data or the labels support.

    Args:
        transitions: the offline data, ``[N]``, on the model's device.
        walk: the steps of each imagined walk. 0 keeps to the real states.
        avoid: held-out transitions, whose start states are never sampled.
    """

    def __init__(
        self, transitions: TensorDictBase, *, walk: int = 16, avoid: TensorDictBase | None = None
    ) -> None:
        super().__init__(transitions)
        self.walk, self.avoid = walk, avoid

    def is_allowed(self, observations: Tensor) -> Tensor:
        """Whether each of ``observations``, ``[N, ...]``, is outside the held-out set."""
        return mask_excluded_states(observations.cpu(), self.avoid).to(observations.device)

    @torch.no_grad()
    def get_valid_observations(self, context: QueryContext) -> Tensor:
        with evaluation_mode(context.model):
            confirmed = SupportFilter(self.states, context).find_confirmed_outcomes()
        keys = context.keys
        known = [
            self.states[keys.observation],
            confirmed,
            self.states.get(keys.next_observation, None),
        ]
        observations = torch.cat([x for x in known if x is not None]).unique(dim=0)
        return observations[self.is_allowed(observations)]

    def sample(self, count: int, context: QueryContext) -> TensorDictBase:
        if not context.is_markov:
            raise ValueError(
                "with a recurrent or an implicit model, or histories, the pool must be fixed"
            )
        keys, valid = context.keys, self.get_valid_observations(context)
        support, device = SupportFilter(self.states, context), valid.device
        path = [sample_rows(valid, max(count // 4, MIN_WALK_COUNT) if self.walk else count, device)]
        for _ in range(self.walk):
            starts = TensorDict({keys.observation: path[-1]}, [len(path[-1])])
            steps = context.rollout(starts, context.sample_actions(starts, 1))[:, 0]
            is_supported = support(steps).view(-1, *[1] * (valid.ndim - 1))
            path.append(steps[keys.next_observation].where(is_supported, path[-1]))
        reached = torch.cat([*path, sample_rows(valid, count, device)]).unique(dim=0)
        observations = sample_rows(reached[self.is_allowed(reached)], count, device)
        return TensorDict({keys.observation: observations}, [count])
