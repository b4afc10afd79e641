"""Turns the user's ``model`` setting into a world model."""

import hashlib
from copy import deepcopy

import torch
from torch import nn

from prefworld.modules import NetworkDynamics, WorldModel
from prefworld.modules.extras import import_object
from prefworld.modules.modes import preserve_rng_state


def load_user_model(setting: object) -> WorldModel:
    """A copy of the model that ``setting`` is, or names as ``call:module.function``.

    Args:
        setting: a network, a list of networks, a :class:`WorldModel`, or the name of a function of
            no arguments that returns one of those. It is called under torch's seed 0.
    """
    model = setting
    if isinstance(setting, str):
        with preserve_rng_state():
            torch.manual_seed(0)
            model = import_object(setting.removeprefix("call:"))()
    if isinstance(model, WorldModel):
        return deepcopy(model)
    networks = list(model) if isinstance(model, list | tuple | nn.ModuleList) else [model]
    if not all(isinstance(network, nn.Module) for network in networks):
        raise ValueError(
            f"model={setting} must give an nn.Module, a list of them or a WorldModel; "
            f"got {type(model).__name__}"
        )
    return NetworkDynamics(*networks)


def hash_weights(model: nn.Module) -> str:
    """A digest of the parameters and buffers of ``model``."""
    digest = hashlib.sha256()
    for tensor in (*model.parameters(), *model.buffers()):
        digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()[:16]
