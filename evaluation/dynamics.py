"""Prediction error and uncertainty of a world model on held-out transitions."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, cast

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from prefworld.modules.distributions import EnsembleDistribution
from prefworld.modules.keys import Keys
from prefworld.modules.modes import evaluation_mode, preserve_rng_state
from prefworld.modules.rollouts import HISTORY, predict_next_step
from prefworld.modules.uncertainty import MutualInformation, hash_transition_type

CPU_CHUNK_SIZE = 64
GPU_CHUNK_SIZE = 1024


def outcome_error(predicted: Tensor, true: Tensor) -> dict[str, float]:
    """Return the per-cell L1 error and exact-match rate of grids, or the MSE of vectors.

    Args:
        predicted, true: next observations, ``[N, ...]``: integer grids or float vectors.

    >>> outcome_error(torch.tensor([[[1, 2]], [[0, 0]]]), torch.tensor([[[1, 2]], [[0, 3]]]))
    {'l1': 0.75, 'exact_match': 0.5}
    """
    error = (predicted.double() - true.double()).flatten(1)
    if true.is_floating_point():
        return {"mse": error.square().mean().item()}
    is_exact = (error == 0).all(1)
    return {"l1": error.abs().mean().item(), "exact_match": is_exact.double().mean().item()}


def find_common_errors(predicted: Tensor, true: Tensor, action: Tensor, count: int = 4) -> Tensor:
    """Return one row index for each of the most frequent error types, most frequent first.

    Two errors have the same type if they confuse the same tiles under the same discrete action.

    Args:
        predicted, true: next grids, ``[N, rows, cols]``.
        action: ``[N]`` indices, or continuous actions, which are ignored.
        count: the maximum number of error types.

    >>> predicted = torch.tensor([[[0, 2]], [[0, 0]], [[1, 0]], [[0, 1]]])
    >>> find_common_errors(predicted, 0 * predicted, torch.zeros(4).long())
    tensor([2, 0])
    """
    error_rows = (predicted != true).flatten(1).any(1).nonzero().flatten()
    error_types = hash_transition_type(true.flatten(1), predicted.flatten(1)).tolist()
    actions = [None] * len(error_types) if action.is_floating_point() else action.tolist()
    rows_by_type = defaultdict(list)
    for row in error_rows.tolist():
        rows_by_type[error_types[row], actions[row]].append(row)
    groups = sorted(rows_by_type.values(), key=len, reverse=True)
    return torch.tensor([rows[0] for rows in groups[:count]])


@torch.no_grad()
def _predict_in_chunks[Output: (Tensor, TensorDictBase)](
    model: TensorDictModuleBase,
    transitions: TensorDictBase,
    extract: Callable[[TensorDictBase], Output],
) -> Output:
    """Concatenate ``extract(model output)`` over chunks of ``transitions``, on the CPU."""
    device = next(model.parameters()).device
    inputs = transitions.select("observation", "action", HISTORY, strict=False).to(device)
    chunks = inputs.split(CPU_CHUNK_SIZE if device.type == "cpu" else GPU_CHUNK_SIZE)
    with evaluation_mode(model):
        outputs: list[Any] = [extract(predict_next_step(model, chunk, Keys())) for chunk in chunks]
    return cast(Output, torch.cat(outputs).cpu())


def predictions(model: TensorDictModuleBase, transitions: TensorDictBase) -> Tensor:
    """Return the model's point prediction of each next observation, ``[N, ...]``, on the CPU.

    Args:
        model: the world model.
        transitions: ``[N]``, with ``"observation"``, ``"action"`` and optionally ``"history"``.
    """
    return _predict_in_chunks(model, transitions, lambda output: output["next", "observation"])


def sample_predictions(model: TensorDictModuleBase, transitions: TensorDictBase) -> Tensor:
    """Sample each next observation, ``[N, ...]``, on the CPU. The RNG state is preserved.

    Args:
        model: the world model.
        transitions: ``[N]``, with ``"observation"``, ``"action"`` and optionally ``"history"``.
    """
    with preserve_rng_state():
        members = _predict_in_chunks(model, transitions, lambda output: output["members"])
        return EnsembleDistribution.from_members(members).sample()


def uncertainties(model: TensorDictModuleBase, transitions: TensorDictBase) -> Tensor:
    """Return the ensemble's mutual information for each transition, ``[N]``, on the CPU.

    Args:
        model: the world model.
        transitions: ``[N]``, with ``"observation"``, ``"action"`` and optionally ``"history"``.
    """
    return _predict_in_chunks(model, transitions, MutualInformation())
