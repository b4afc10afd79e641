"""Pairs of grids for feasibility labels, most of which hold one feasible outcome."""

from dataclasses import dataclass, field
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from prefworld.collectors.candidates.generator import PRIOR_WEIGHT, SCORED_STEPS, CandidateGenerator
from prefworld.collectors.candidates.label_statistics import (
    RejectedTransition,
    TransitionLabelStatistics,
)
from prefworld.collectors.context import QueryContext
from prefworld.modules.distributions import CategoricalDistribution
from prefworld.modules.layers import one_hot
from prefworld.modules.members import gumbel_like, sample_expected_event_count
from prefworld.modules.rollouts import get_distribution
from prefworld.modules.uncertainty import hash_transition_type

# Log-odds that are added to the model's own.
MARKED_WRONG, MARKED_RIGHT = -12.0, 8.0  # of a tile
MEMBER_MODE, IDENTITY = 3.0, 3.0  # of a member's mode over a perturbed outcome; of no change
KNOWN_STATE = 8.0  # of an outcome that is a valid state of the source
ATYPICAL, REJECTED = -1e2, -1e4  # which rank such outcomes last
CHANGED_CELL_COUNT, SAMPLE_COUNT = 4, 6  # alternatives of each kind


@dataclass
class MostProbableOutcomes(CandidateGenerator):
    """For grids: the two most probable outcomes that have not been rejected.

    They are chosen among the ensemble's mode, no change, the members' modes, single changed cells
    and samples. Segments are one step long.

    Args:
        max_requeries: how often a state labelled "neither" is queried again, given its clicks.
        label_prior_exponent: multiplies each start state's weight by ``rejection_rate **
            label_prior_exponent``, where ``rejection_rate`` is the smoothed fraction of negative
            labels for its predicted transition type. It also favours alternatives of a confirmed
            type. 0 disables both.
        conservation_log_odds: that a cell marked wrong holds a tile that has disappeared.
        stochastic: predictions are samples with the expected number of random events.
        by_action: keeps separate label counts for each discrete action when weighing start states.
            That suits actions of different kinds, each of which may wrongly seem to do nothing.
        known_state_count: so many of the source's most probable valid states are outcomes too. In
            a small env the true outcome is mostly among them.
    """

    max_requeries: int = 2
    label_prior_exponent: float = 2.0
    conservation_log_odds: float = 8.0
    stochastic: bool = False
    by_action: bool = False
    known_state_count: int = 0
    requeried_rows: list[int] = field(default_factory=list, init=False, repr=False)

    needs_pairs = True
    uncertainty_exponent, uncertainty_floor = 0.5, 1e-6

    def __call__(self, starts: TensorDictBase, context: QueryContext) -> TensorDictBase:
        if context.horizon != 1:
            raise ValueError("likeliest candidates are one step long: set horizon to 1")
        keys, steps = context.keys, context.rollout(starts, context.sample_actions(starts, 1))
        first = steps[:, 0]
        num_tiles = _get_member_probs(first[:1], context).shape[-1]
        statistics = TransitionLabelStatistics(context.labels, keys, num_tiles)
        types = hash_transition_type(
            first[keys.observation].flatten(1), first[keys.next_observation].flatten(1)
        )
        actions = first[keys.action] if self.by_action else None
        confirmed, rejected = statistics.count_labels(types, actions)
        is_same_type = types.unsqueeze(1) == types
        if actions is not None:
            is_same_type &= actions.unsqueeze(1) == actions
        rejection_rate = (rejected + 0.5) / (confirmed + rejected + 1)
        weight = rejection_rate**self.label_prior_exponent / is_same_type.sum(1).sqrt()
        return TensorDict({SCORED_STEPS: steps, PRIOR_WEIGHT: weight}, starts.shape)

    def make_queries(
        self, proposals: TensorDictBase, selected: Tensor, context: QueryContext
    ) -> TensorDictBase:
        keys, steps = context.keys, proposals[SCORED_STEPS][selected]
        probs = _get_member_probs(steps[:, 0], context)
        statistics = TransitionLabelStatistics(context.labels, keys, probs.shape[-1])
        rejections = statistics.find_rejected(self.requeried_rows, self.max_requeries)[: len(steps)]
        steps = context.select_data(steps)
        if rows := [rejection.row for rejection in rejections]:
            self.requeried_rows += rows
            repeated = context.predict(context.labels["segments"][torch.tensor(rows), 0])
            probs = torch.cat([_get_member_probs(repeated[:, 0], context), probs])[: len(steps)]
            repeated = repeated.select(*steps.keys(True, True))
            steps = TensorDict.cat([repeated, steps])[: len(steps)]

        known_states = None
        if self.known_state_count:
            known_states = context.source.get_valid_observations(context).flatten(1).long()
        evidence = rejections + [None] * (len(steps) - len(rejections))
        observations = steps[keys.observation].flatten(1).long()
        pairs = [
            self.select_pair(*inputs, statistics, known_states)
            for inputs in zip(probs, observations, evidence, strict=True)
        ]
        segments = TensorDict.stack([steps, steps], 1)
        before = segments[keys.observation]
        segments[keys.next_observation] = torch.stack(pairs).view_as(before).to(before.dtype)
        return TensorDict(segments=segments, batch_size=[len(segments)])

    def select_pair(
        self,
        probs: Tensor,
        before: Tensor,
        rejection: RejectedTransition | None,
        statistics: TransitionLabelStatistics,
        known_states: Tensor | None,
    ) -> Tensor:
        """Two outcomes, ``[2, cells]``.

        Args:
            probs: of each member, ``[E, cells, tiles]``.
            before: the observation, ``[cells]``.
            rejection: the earlier labels on this state and action, if it is queried again.
            statistics: of all labels.
            known_states: valid states, ``[N, cells]``, or None to offer none.
        """
        probs = torch.cat([probs.mean(0, keepdim=True), probs])
        log_probs = (
            (probs + 1e-6).log() if rejection is None else self.condition(probs, before, rejection)
        )
        mixture = log_probs[0]
        modes = (
            sample_expected_event_count(log_probs.exp())
            if self.stochastic
            else log_probs.argmax(-1)
        )
        outcomes = torch.cat([before[None], modes, _make_alternatives(modes[0], mixture)])
        if self.stochastic:
            samples = sample_expected_event_count(mixture.exp().expand(SAMPLE_COUNT, -1, -1))
            outcomes = torch.cat([outcomes, samples])
        generated_count = len(outcomes)
        if known_states is not None:
            count = min(self.known_state_count, len(known_states))
            best = mixture.gather(1, known_states.T).sum(0).topk(count).indices
            outcomes = torch.cat([outcomes, known_states[best]])

        score = mixture.gather(1, outcomes.T).sum(0)
        score[generated_count:] += KNOWN_STATE
        confirmed, rejected = statistics.count_labels(hash_transition_type(before, outcomes))
        score += self.label_prior_exponent * ((confirmed + 0.1) / (confirmed + rejected + 1)).log()
        score[: 1 + len(modes)] += MEMBER_MODE
        if (
            self.stochastic
        ):  # a more probable outcome may be infeasible, for lack of its random event
            score[0] += ATYPICAL * (before != modes).any(1).all()
            score[1 + len(modes) : generated_count - SAMPLE_COUNT] += ATYPICAL * (rejection is None)
        if rejection is None:  # the ensemble's prediction is first, so that the label judges it
            score[0] += IDENTITY
            score[1] = torch.inf
        else:
            score += REJECTED * (outcomes.unsqueeze(1) == rejection.outcomes).all(-1).any(1)
        first = outcomes[score.argmax()]
        second = outcomes[score.masked_fill((outcomes == first).all(1), -torch.inf).argmax()]
        return torch.stack([first, second])

    def condition(self, probs: Tensor, before: Tensor, rejection: RejectedTransition) -> Tensor:
        """The log of ``probs``, ``[E, cells, tiles]``, given the clicks on earlier outcomes."""
        is_marked = rejection.wrong.any(1, keepdim=True)
        unmarked_tiles = one_hot(rejection.outcomes[-2], probs.shape[-1]) * ~is_marked
        is_missing = (one_hot(before, probs.shape[-1]) - unmarked_tiles).sum(0) > 0
        evidence = MARKED_WRONG * rejection.wrong + MARKED_RIGHT * rejection.right
        evidence += self.conservation_log_odds * (is_marked & is_missing)
        floor = (1e-6 + 1e-2 * is_marked) * (probs > 0)  # a model may exclude a tile altogether
        return ((probs + floor).clamp_min(1e-30).log() + evidence).log_softmax(-1)

    def state_dict(self) -> dict[str, Any]:
        return {"revisited": list(self.requeried_rows)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.requeried_rows = list(state.get("revisited", ()))


def _get_member_probs(steps: TensorDictBase, context: QueryContext) -> Tensor:
    """From steps ``[N]`` with the model's outputs to ``[N, E, cells, tiles]``."""
    distribution = get_distribution(steps, context.keys)
    is_grid = steps[context.keys.observation].ndim == 3
    if not isinstance(distribution, CategoricalDistribution) or not is_grid:
        raise ValueError("likeliest candidates need a model of grids")
    return distribution.class_log_probs().exp().flatten(2, 3)


def _make_alternatives(mode: Tensor, log_probs: Tensor) -> Tensor:
    """``mode`` with each of its most uncertain cells changed, and tempered samples."""
    second = log_probs.scatter(1, mode.unsqueeze(1), -torch.inf).max(1)
    cells = second.values.topk(min(CHANGED_CELL_COUNT, len(mode))).indices
    changed = torch.where(one_hot(cells, len(mode)) > 0, second.indices, mode)
    repeated = log_probs.expand(SAMPLE_COUNT, -1, -1)
    tempered = torch.cat([repeated / temperature for temperature in (1, 1.5)])
    return torch.cat([changed, (tempered + gumbel_like(tempered)).argmax(-1)])
