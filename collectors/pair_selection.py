"""Selects the pairs of replayed segments that a teacher labels."""

from collections.abc import Callable

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from prefworld.data import Replay
from prefworld.modules.keys import Keyed
from prefworld.modules.lookup import lookup_option
from prefworld.modules.members import flatten_event
from prefworld.modules.modes import evaluation_mode
from prefworld.modules.rollouts import run_sequence
from prefworld.modules.uncertainty import (
    EnsembleStd,
    UncertaintyEstimator,
    binary_entropy,
    estimate_uncertainty,
)

# Pairs per forward pass. A larger chunk does not fit in a CPU's cache.
CPU_CHUNK_SIZE, GPU_CHUNK_SIZE = 32, 2048

# From each member's return [N, 2, E] and the summed uncertainty [N, 2] to a score for each pair.
PairScore = Callable[[Tensor, Tensor], Tensor]


def optimistic(returns: Tensor, uncertainty: Tensor) -> Tensor:
    """UBP²'s score: the mean return plus its uncertainty, summed over both segments."""
    return (returns.mean(-1) + uncertainty).sum(1)


def disagreement(returns: Tensor, uncertainty: Tensor) -> Tensor:
    """The standard deviation of the members' win probabilities."""
    return (returns[:, 1] - returns[:, 0]).sigmoid().std(-1, correction=0)


def entropy(returns: Tensor, uncertainty: Tensor) -> Tensor:
    """The entropy of the ensemble's win probability."""
    return binary_entropy((returns[:, 1] - returns[:, 0]).sigmoid().mean(-1))


def uniform(returns: Tensor, uncertainty: Tensor) -> Tensor:
    """A random score."""
    return torch.rand_like(uncertainty[:, 0])


PAIR_SCORES = {score.__name__: score for score in (optimistic, disagreement, entropy, uniform)}


def compute_normalized_range(segments: TensorDictBase) -> Tensor:
    """The observations' range within each of ``segments``: ``[N, 2, T] -> [N, 2]``.

    It is a mean over features, each divided by its mean range over all segments. A feature that
    seldom changes, such as an object's position, therefore has a large weight.
    """
    observations = flatten_event(segments["observation"], 3).float()
    observations = observations.where(segments["mask"].unsqueeze(-1), observations[:, :, :1])
    ranges = observations.amax(2) - observations.amin(2)
    return (ranges / ranges.mean((0, 1)).clamp_min(1e-3)).mean(-1)


class PairSelector(Keyed):
    """Ranks random pairs of segments from all of ``replay``, and never selects a pair twice.

    Args:
        reward_model: writes ``"members"``.
        replay: the buffer that the segments come from.
        score: ``"optimistic"``, ``"disagreement"``, ``"entropy"``, ``"uniform"``, or a function
            from the members' returns, ``[N, 2, E]``, and the uncertainty, ``[N, 2]``, to ``[N]``.
        estimator: of the reward's uncertainty; :class:`EnsembleStd` by default.
        length: the number of steps in a segment.
        oversample: the number of candidate pairs per selected pair.
        recent: above 0, half of the segments come from this many of the newest steps.
        explore: the fraction of pairs that is selected at random. Optimism alone soon compares
            only successes, and leaves the reward of failures unconstrained.
        endings: the fraction of pairs in which one segment is a shorter one that terminates, once
            ``replay`` holds a termination. Equal lengths cannot identify the reward's offset.
        low_motion_quantile: the fraction of the candidate pairs that is discarded before ranking:
            those whose larger :func:`compute_normalized_range` is lowest.
        histories: adds ``"history"``, the ``"action"`` and ``"mask"`` of each segment's episode up
            to its end, which :class:`ReenactedClips` needs.
    """

    def __init__(
        self,
        reward_model: TensorDictModuleBase,
        replay: Replay,
        *,
        score: str | PairScore = "optimistic",
        estimator: UncertaintyEstimator | None = None,
        length: int = 25,
        oversample: int = 10,
        recent: int = 0,
        explore: float = 0.0,
        endings: float = 0.25,
        low_motion_quantile: float = 0.0,
        histories: bool = False,
    ) -> None:
        if min(length, oversample) < 1:
            raise ValueError(
                f"length and oversample must be at least 1, got {length=} and {oversample=}"
            )
        self.reward_model, self.replay = reward_model, replay
        self.score = lookup_option(PAIR_SCORES, score, "score")
        self.estimator = EnsembleStd() if estimator is None else estimator
        self.length, self.oversample, self.recent = length, oversample, recent
        self.explore, self.endings, self.low_motion_quantile = explore, endings, low_motion_quantile
        self.histories = histories
        self.selected_pairs: set[tuple[int, int]] = set()

    @torch.no_grad()
    def score_pairs(self, indices: Tensor, score: PairScore) -> Tensor:
        """The ``score``, ``[N]``, of each pair of segment ``indices``, ``[N, 2]``."""
        chunk_size = CPU_CHUNK_SIZE if self.replay.device.type == "cpu" else GPU_CHUNK_SIZE
        if len(indices) > chunk_size:
            return torch.cat(
                [self.score_pairs(chunk, score) for chunk in indices.split(chunk_size)]
            )
        segments = self.replay.segments(indices, self.length)
        keys, mask = self.tensor_keys, segments["mask"]
        with evaluation_mode(self.reward_model, self.estimator):
            members = run_sequence(self.reward_model, segments.copy(), keys)[keys.members]
            uncertainty = estimate_uncertainty(self.estimator, segments, members)
        returns = (members["loc"].reshape(members.shape) * mask.unsqueeze(-1)).sum(2)
        return score(returns, (uncertainty * mask).sum(2)).cpu()

    def _sample_candidates(self, count: int) -> Tensor:
        """The segment indices of ``count`` random pairs, less those of low motion: ``[N, 2]``."""
        indices = self.replay.draw(2 * count, self.length, recent=self.recent)
        indices = indices[torch.randperm(len(indices))].view(-1, 2)
        if not self.low_motion_quantile:
            return indices
        motion = compute_normalized_range(self.replay.segments(indices, self.length)).amax(1).cpu()
        return indices[motion >= motion.quantile(self.low_motion_quantile)]

    def _take_new_pairs(self, pairs: Tensor, count: int) -> list[list[int]]:
        """Record and return the first ``count`` new ``pairs`` of two different segments."""
        new_pairs: list[list[int]] = []
        for first, second in pairs.tolist():
            key = (min(first, second), max(first, second))
            if len(new_pairs) < count and first != second and key not in self.selected_pairs:
                self.selected_pairs.add(key)
                new_pairs.append([first, second])
        return new_pairs

    def _insert_terminal_segments(self, indices: Tensor) -> Tensor:
        """Put terminating segments into ``indices``, ``[N, 2]``; return all maximum lengths."""
        max_lengths = torch.full_like(indices, self.length)
        terminal_indices = self.replay.endings(len(indices), self.length)
        if count := len(terminal_indices):
            # Log-uniform, since short segments are the most informative about the offset.
            lengths = ((self.length + 1) ** torch.rand(count)).long()
            rows = (torch.rand(count) < self.endings).nonzero().flatten()
            sides = torch.randint_like(rows, 2)
            indices[rows, sides] = terminal_indices[rows]
            max_lengths[rows, sides] = lengths[rows]
        return max_lengths

    def __call__(self, count: int, *, score: PairScore | None = None) -> TensorDictBase:
        """Up to ``count`` queries, whose segments include ``"privileged"`` for the teacher.

        Args:
            count: the number of pairs to select.
            score: replaces the selector's ``score`` for this call.
        """
        candidates = self._sample_candidates(count * self.oversample)
        order = self.score_pairs(candidates, score or self.score).argsort(descending=True)
        random_count = int((torch.rand(count) < self.explore).sum())
        pairs = self._take_new_pairs(candidates[order], count - random_count)
        pairs += self._take_new_pairs(candidates, random_count)

        indices = torch.tensor(pairs, dtype=torch.long).view(-1, 2)
        max_lengths = self._insert_terminal_segments(indices)
        segments = self.replay.segments(indices, self.length, privileged=True, last=max_lengths)
        queries = TensorDict(segments=segments, batch_size=[len(pairs)])
        if self.histories and pairs:
            queries["history"] = self.replay.episodes(indices).select("action", "mask")
        return queries

    def state_dict(self) -> dict[str, Tensor]:
        return {"picked": torch.tensor(sorted(self.selected_pairs))}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.selected_pairs = {(first, second) for first, second in state["picked"].tolist()}
