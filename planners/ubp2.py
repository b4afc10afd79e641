"""Model-predictive control over an ensemble."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, unravel_key
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.data import Categorical, TensorSpec, Unbounded
from torchrl.envs import ExplorationType, TensorDictPrimer, exploration_type, set_exploration_type

from prefworld.modules.keys import Keyed
from prefworld.modules.modes import evaluation_mode
from prefworld.modules.rollouts import (
    burn_in,
    get_next_state,
    get_recurrent_keys,
    iterate_rollout,
    predict_next_step,
    stack_steps,
)
from prefworld.modules.state_action import get_action_bounds
from prefworld.planners.search import CategoricalSearch, GaussianSearch, compute_elite_weights

WARM_START_KEY = "_plan"


class UBP2Planner(Keyed, TensorDictModuleBase):
    """A policy that plans by MPPI, for all envs of a batch at once, and takes the first action.

    Rollouts follow the ensemble's mode. Under ``ExplorationType.RANDOM``, as in a collector, the
    action is sampled from the final search distribution. To warm-start each search from the
    previous one, give the env an ``InitTracker`` and :meth:`make_tensordict_primer`.

    Args:
        dynamics: writes ``"members"`` or ``("next", "observation")``, or samples its own outcomes.
            Any hidden state is read from the TensorDict, and written under ``"next"``.
        score: maps rollouts, ``[B, N]``, to scores, ``[B, N]``, as :class:`OptimisticScore` does.
        action_spec: bounded or categorical.
        policy: proposes ``policy_samples`` of the plans, and the action after the horizon.
        encoder: maps observations to the space of ``dynamics``, ``score`` and ``policy``.
        horizon: H, the number of steps in a plan.
        samples: N, the number of plans that are scored per iteration and env.
        policy_samples: the number of those plans that come from ``policy``, if there is one.
        elites: the number of highest-scoring plans that the search distribution is fitted to.
        iterations: the number of MPPI iterations per action.
        temperature: multiplies the elites' scores before the softmax that weights them.
        relative: first divides those scores by their standard deviation, for scale invariance.
        min_std, max_std: bound the search's standard deviation, in half-widths of the action range.
        correlation: of the search noise between consecutive steps, in [0, 1].

    >>> from tensordict.nn import TensorDictModule
    >>> from torchrl.data import Bounded
    >>> from prefworld.planners import OptimisticScore
    >>> dynamics = TensorDictModule(torch.add, ["observation", "action"], [("next", "observation")])
    >>> reward = TensorDictModule(lambda a: -((a - 13) ** 2), ["action"], ["reward"])
    >>> planner = UBP2Planner(dynamics, OptimisticScore(reward), Bounded(10, 20, [1]), horizon=1)
    >>> planner(TensorDict(observation=torch.zeros(1)))["action"].round()
    tensor([13.])
    """

    def __init__(
        self,
        dynamics: TensorDictModuleBase,
        score: Callable[[TensorDictBase], Tensor],
        action_spec: TensorSpec,
        *,
        policy: TensorDictModuleBase | None = None,
        encoder: nn.Module | None = None,
        horizon: int = 7,
        samples: int = 512,
        policy_samples: int = 24,
        elites: int = 64,
        iterations: int = 6,
        temperature: float = 0.5,
        relative: bool = False,
        min_std: float = 0.05,
        max_std: float = 2.0,
        correlation: float = 0.0,
    ) -> None:
        super().__init__()
        self.policy_samples = 0 if policy is None else policy_samples
        if min(horizon, iterations, elites) < 1:
            raise ValueError(
                "horizon, iterations and elites must be at least 1, "
                f"got {horizon=}, {iterations=} and {elites=}"
            )
        if samples < max(elites, self.policy_samples):
            raise ValueError(
                f"samples must be at least elites={elites} and "
                f"policy_samples={self.policy_samples}, got {samples}"
            )
        self.dynamics, self.score, self.policy, self.encoder = dynamics, score, policy, encoder
        self.horizon, self.iterations = horizon, iterations
        self.samples, self.elites = samples, elites
        self.temperature, self.relative = temperature, relative
        self.recurrent_keys = get_recurrent_keys(dynamics, self.tensor_keys)
        self.search: CategoricalSearch | GaussianSearch
        if isinstance(action_spec, Categorical):
            self.search = CategoricalSearch(action_spec.n)
        else:
            self.search = GaussianSearch(
                *get_action_bounds(action_spec),
                min_std=min_std,
                max_std=max_std,
                correlation=correlation,
            )
        self.search.to(next(self.parameters(), torch.empty(0, device=action_spec.device)).device)

    @property  # type: ignore[misc]
    def in_keys(self) -> list[NestedKey]:
        return [self.tensor_keys.observation, "is_init", WARM_START_KEY, *self.recurrent_keys]

    @property  # type: ignore[misc]
    def out_keys(self) -> list[NestedKey]:
        return [
            self.tensor_keys.action,
            *(unravel_key(("next", key)) for key in (WARM_START_KEY, *self.recurrent_keys)),
        ]

    def make_tensordict_primer(self) -> TensorDictPrimer:
        """The env transform that passes the warm start from one step to the next."""
        spec = Unbounded((self.horizon, self.search.size))
        return TensorDictPrimer({WARM_START_KEY: spec}, expand_specs=True)

    def sample_action(self, state: TensorDictBase) -> TensorDictBase:
        """``state`` with an action that the policy samples, if there is a policy."""
        if self.policy is None:
            return state
        with set_exploration_type(ExplorationType.RANDOM):
            return self.policy(state)

    def sample_policy_plans(self, state: TensorDictBase) -> Tensor:
        """The policy's plans from ``state``, ``[B]``, as ``[B, policy_samples, H, A]``."""
        keys, state = self.tensor_keys, _expand_state(state, self.policy_samples)
        steps = list(
            iterate_rollout(
                self.dynamics, state, self.sample_action, horizon=self.horizon - 1, keys=keys
            )
        )
        last_state = get_next_state(self.dynamics, steps[-1], keys) if steps else state
        steps.append(self.sample_action(last_state))
        return self.search.from_actions(torch.stack([step[keys.action] for step in steps], 2))

    def imagine_rollouts(self, state: TensorDictBase, plans: Tensor) -> TensorDictBase:
        """The rollouts of ``plans``, ``[B, N, H, A]``, from ``state``, ``[B]``: ``[B, N]``."""
        keys, start = self.tensor_keys, _expand_state(state, plans.shape[1])
        steps = list(
            iterate_rollout(self.dynamics, start, self.search.to_actions(plans), keys=keys)
        )
        final = self.sample_action(get_next_state(self.dynamics, steps[-1], keys))
        return TensorDict({"steps": stack_steps(steps), "final": final}, start.shape)

    def refine_plans(
        self, state: TensorDictBase, policy_plans: list[Tensor], mean: Tensor, spread: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One iteration of MPPI: the elite plans, and the mean and spread fitted to them."""
        sampled = self.search.sample_plans(mean, spread, self.samples - self.policy_samples)
        plans = torch.cat([*policy_plans, sampled], 1)
        scores = self.score(self.imagine_rollouts(state, plans))
        index, weights = compute_elite_weights(scores, self.elites, self.temperature, self.relative)
        elites = plans.nan_to_num().take_along_dim(index[..., None, None], 1)
        return elites, *self.search.fit_distribution(elites, weights[..., None, None])

    def compile(self, **options: Any) -> None:  # type: ignore[override]
        """Compile one MPPI iteration, which is several times faster than compiling the loop."""
        for name in ("sample_policy_plans", "refine_plans"):
            compiled = torch.compile(getattr(type(self), name), **options)
            setattr(self, name, partial(compiled, self))

    def plan(self, state: TensorDictBase, warm_start: Tensor) -> tuple[Tensor, Tensor]:
        """From ``state``, ``[B]``, and a mean plan, ``[B, H, A]``, to actions and the new mean."""
        search = self.search
        mean, spread = search.initialize_distribution(warm_start.unsqueeze(1))
        policy_plans = [self.sample_policy_plans(state)] if self.policy_samples else []
        for _ in range(self.iterations):
            elites, mean, spread = self.refine_plans(state, policy_plans, mean, spread)
        if exploration_type() == ExplorationType.RANDOM:
            plans = search.sample_plans(mean, spread, 1)
        else:
            plans = search.select_best_plan(elites, mean)
        return search.to_actions(plans[:, 0, 0]), mean[:, 0]

    @torch.no_grad()
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        with evaluation_mode(self):
            return self._write_action(tensordict)

    def _write_action(self, tensordict: TensorDictBase) -> TensorDictBase:
        keys, batch_size = self.tensor_keys, tensordict.batch_size
        inputs = tensordict.select(*self.in_keys, strict=False).reshape(-1)
        device = inputs[next(iter(inputs.keys(True, True)))].device
        state = self._encode_state(inputs, device)
        action, mean = self.plan(state, self._make_warm_start(inputs, device))
        if self.recurrent_keys:
            step = predict_next_step(self.dynamics, state.copy().set(keys.action, action), keys)
            hidden_state = step.select(*(("next", key) for key in self.recurrent_keys))
            tensordict.update(hidden_state.reshape(batch_size))
        tensordict.set(keys.action, action.reshape(batch_size + action.shape[1:]))
        return tensordict.set(("next", WARM_START_KEY), mean.reshape(batch_size + mean.shape[1:]))

    def _encode_state(self, inputs: TensorDictBase, device: torch.device) -> TensorDictBase:
        """The encoded observation of ``inputs``, ``[B]``, with any hidden state of the dynamics."""
        keys = self.tensor_keys
        observation = inputs[keys.observation]
        if self.encoder is not None:
            observation = self.encoder(observation)
        state = TensorDict({keys.observation: observation}, inputs.shape)
        if not self.recurrent_keys:
            return state
        is_init, hidden_key = inputs.get("is_init", None), self.recurrent_keys[0]
        if is_init is not None and inputs.get(hidden_key, None) is None and not is_init.all():
            raise ValueError(
                f"the input lacks the hidden state {hidden_key!r}: "
                "append the recurrent module's primer to the env"
            )
        state = burn_in(self.dynamics, inputs.exclude(WARM_START_KEY).update(state), keys)
        state.setdefault("is_init", torch.zeros(len(inputs), 1, dtype=torch.bool, device=device))
        return state

    def _make_warm_start(self, inputs: TensorDictBase, device: torch.device) -> Tensor:
        """The previous mean plan shifted by one step, or zeros after a reset: ``[B, H, A]``."""
        warm_start = torch.zeros(len(inputs), self.horizon, self.search.size, device=device)
        if (previous := inputs.get(WARM_START_KEY, None)) is not None:
            warm_start[:, :-1] = previous[:, 1:]
        if (is_init := inputs.get("is_init", None)) is not None:
            warm_start = warm_start.masked_fill(is_init.view(-1, 1, 1), 0)
        return warm_start


def _expand_state(state: TensorDictBase, count: int) -> TensorDictBase:
    """``[B] -> [B, count]``."""
    return state.unsqueeze(1).expand(len(state), count)
