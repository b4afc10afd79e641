"""Converts labelled queries to pairs, and subsamples and hashes their segments."""

from hashlib import sha256
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase

PAIRWISE_KEYS = ("cell_verdict", "follow_ups", "verdict")  # defined for two candidates only
# The segments, the label and the teacher's metadata. Any other tensor is a label detail.
CORE_KEYS = ("segments", "label", "best", "id", "held_out", "follow_up")


def answers_to_pairs(answers: TensorDictBase) -> TensorDictBase:
    """Pair each query's best candidate with each other one: ``[B]`` to ``[B·(K − 1)]`` pairs.

    Each pair preserves the order of its candidates and the query's label details, and drops the
    ``"privileged"`` entries.

    Args:
        answers: ``[B]`` labelled queries, with ``"segments"``, ``[B, K, T]``, and a boolean
            ``"best"``, ``[B, K]``. Several true entries are a tie among those candidates. A query
            with none was skipped, and gets the label NaN.

    >>> segments = TensorDict(action=torch.arange(3).view(1, 3, 1), batch_size=[1, 3, 1])
    >>> best = torch.tensor([[False, True, True]])
    >>> pairs = answers_to_pairs(TensorDict(segments=segments, best=best, batch_size=[1]))
    >>> pairs["segments", "action"].flatten(1).tolist(), pairs["label"].tolist()
    ([[0, 1], [1, 2]], [1.0, 0.5])
    """
    segments = answers["segments"].exclude("privileged")
    best = answers["best"]
    if segments.batch_dims != 3 or best.shape != segments.shape[:2] or best.dtype != torch.bool:
        raise ValueError(
            f'"segments" must have batch size [B, K, T] and "best" be boolean [B, K], '
            f"got {list(segments.shape)} and {best.dtype} {list(best.shape)}"
        )
    query_count, candidate_count = best.shape
    best_index = best.byte().argmax(1, keepdim=True)
    other_index = torch.arange(candidate_count - 1, device=best.device)
    other_index = other_index + (other_index >= best_index)  # skips best_index
    first_index, second_index = best_index.minimum(other_index), best_index.maximum(other_index)
    candidate_index = torch.stack([first_index, second_index], -1).flatten(0, 1)
    query_index = torch.arange(query_count, device=best.device)
    query_index = query_index.repeat_interleave(candidate_count - 1)
    pair_index = (query_index.unsqueeze(1), candidate_index)
    is_best = best[pair_index].float()
    label = is_best[:, 1] / is_best.sum(1)
    pairs = TensorDict(segments=segments[pair_index], label=label, batch_size=[len(label)])
    details = get_label_details(answers)
    pairwise_keys = [key for key in PAIRWISE_KEYS if key in details]
    if candidate_count > 2 and pairwise_keys:
        raise ValueError(
            f"{pairwise_keys} require 2 candidates, but the queries have {candidate_count}"
        )
    return pairs.update({key: values[query_index] for key, values in details.items()})


def get_label_details(pairs: TensorDictBase) -> dict[str, torch.Tensor]:
    """Return the tensors of ``pairs`` outside ``CORE_KEYS``. In each of them, 0 means absent."""
    details = {
        key: value
        for key, value in pairs.items()
        if key not in (*CORE_KEYS, "privileged") and isinstance(value, torch.Tensor)
    }
    if "verdict" in details and details["verdict"].shape != (len(pairs), 2):
        raise ValueError(f'"verdict" must be [B, 2], got {list(details["verdict"].shape)}')
    return details


def get_grid_shape(segments: TensorDictBase) -> torch.Size | None:
    """Return ``(rows, cols)`` if ``segments`` are single steps on a grid, and otherwise None."""
    next_observation = segments.get(("next", "observation"), None)
    if next_observation is None or next_observation.is_floating_point() or segments.shape[-1] != 1:
        return None
    event_shape = next_observation.shape[segments.batch_dims :]
    return event_shape if len(event_shape) == 2 else None


def subsample_segments(pairs: TensorDictBase, stride: int) -> TensorDictBase:
    """Keep every ``stride``-th step of each segment, starting at an independent random offset.

    Each step gets a ``"stride"`` entry, by which :class:`PreferenceLoss` weights it, so that the
    return estimate is unbiased. Consecutive steps are highly correlated, so many subsampled pairs
    are more informative than a few complete ones at the same cost.

    Args:
        pairs: ``[B]`` labelled pairs, with ``"segments"`` of batch size ``[B, 2, T]``.
        stride: the interval between the retained steps, from 1 to ``T``.
    """
    segments, device = pairs["segments"], pairs["label"].device
    length = segments.shape[2]
    if not 1 <= stride <= length:
        raise ValueError(f"stride must be from 1 to the segment length {length}, got {stride}")
    offsets = torch.randint(stride, (*segments.shape[:2], 1), device=device)
    time_indices = offsets + torch.arange(0, length, stride, device=device)
    subsampled = segments.gather(2, time_indices.clamp_max(length - 1))
    subsampled["stride"] = torch.full(time_indices.shape, float(stride), device=device)
    subsampled["mask"] = subsampled.get("mask", True) & (time_indices < length)
    return pairs.copy().set("segments", subsampled)


def group_repeated_pairs(pairs: TensorDictBase) -> torch.Tensor:
    """Return a group index, ``[B]``, shared by ``pairs`` of the same two segments in any order.

    Groups are numbered from 0 in order of first appearance.
    """
    indices: dict[frozenset[bytes], int] = {}
    keys = map(frozenset, hash_segments(pairs["segments"]))
    return torch.tensor([indices.setdefault(key, len(indices)) for key in keys], dtype=torch.long)


def hash_segments(segments: TensorDictBase) -> list[list[bytes]]:
    """Return ``[B][K]`` digests of the non-privileged entries of ``[B, K, T]`` ``segments``."""
    leaves: list[tuple[NestedKey, Any]] = sorted(
        segments.exclude("privileged").items(True, True), key=lambda item: str(item[0])
    )
    arrays = [values.cpu().numpy() for _, values in leaves]
    return [
        [
            sha256(b"".join(array[row, candidate].tobytes() for array in arrays)).digest()
            for candidate in range(segments.shape[1])
        ]
        for row in range(len(segments))
    ]
