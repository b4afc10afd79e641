"""Attaches the preceding steps to each transition, for recurrent models."""

import torch
from tensordict import TensorDict, TensorDictBase


def with_history(episodes: TensorDictBase, length: int) -> TensorDictBase:
    """Flatten episodes to transitions that hold their preceding steps under ``"history"``.

    Args:
        episodes: steps of batch size ``[episodes, T]``.
        length: the number of preceding steps in each history.

    Returns:
        ``[N]`` transitions, where ``N = episodes * T``. A history holds observations, actions and
        next observations, ``[N, length, ...]``, and a ``"mask"`` that is false before the start of
        the episode.

    >>> steps = TensorDict(observation=[[5, 6]], action=[[0, 0]], batch_size=[1, 2])
    >>> history = with_history(steps.set(("next", "observation"), [[6, 7]]), 2)["history"]
    >>> history["observation"][1, -1], history["mask"].tolist()
    (tensor(5), [[False, False], [False, True]])
    """
    if episodes.batch_dims != 2 or length < 1:
        raise ValueError(
            "episodes must have batch size [episodes, T] and length must be at least 1, "
            f"got {list(episodes.shape)} and {length}"
        )
    steps = episodes.select("observation", "action", ("next", "observation"))
    device = steps["action"].device
    time_indices = torch.arange(steps.shape[1], device=device).unsqueeze(1)
    history_indices = time_indices + torch.arange(-length, 0, device=device)
    history = steps[:, history_indices.clamp_min(0)]
    history["mask"] = (history_indices >= 0).expand(len(steps), -1, -1)
    return steps.set("history", TensorDict(history.to_dict(), steps.shape)).reshape(-1)
