"""A world model made of plain PyTorch networks."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from prefworld.modules.ensemble import WorldModel


class NetworkDynamics(WorldModel):
    """Wraps plain networks, one for each member. It holds copies, so yours are never modified.

    Each is called as ``network(observation, action)``, with ``[N, ...]`` inputs. For an integer
    grid it returns logits, ``[N, rows, cols, tiles]``. For a vector it returns the next
    observation, or a tuple of its mean and standard deviation, each ``[N, features]``.

    Args:
        networks: one or more, of one architecture if the model is to be saved.

    >>> from tensordict import TensorDict
    >>> class Drift(nn.Module):
    ...     def forward(self, observation, action):
    ...         return observation + action
    >>> step = TensorDict(observation=torch.zeros(2), action=torch.ones(2))
    >>> NetworkDynamics(Drift()).predict(step)["next", "observation"]
    tensor([1., 1.])
    """

    def __init__(self, *networks: nn.Module) -> None:
        super().__init__()
        if not networks or not all(isinstance(network, nn.Module) for network in networks):
            types = [type(network).__name__ for network in networks]
            raise ValueError(f"networks must be one or more nn.Modules, got {types}")
        self.networks = nn.ModuleList(deepcopy(network) for network in networks)
        self.arguments = {"networks": tuple(self.networks)}

    def stacked(self, observation: Tensor, action: Tensor) -> dict[str, Tensor]:
        outputs = [_call_network(network, observation, action) for network in self.networks]
        return {name: torch.stack([output[name] for output in outputs]) for name in outputs[0]}


def _call_network(network: nn.Module, observation: Tensor, action: Tensor) -> dict[str, Tensor]:
    """One member's entries of ``"members"``, after a check of their shapes."""
    output = network(observation.clone(), action.clone())  # it may write to its inputs
    values = output if isinstance(output, tuple | list) else (output,)
    shapes = [list(x.shape) if isinstance(x, Tensor) else type(x).__name__ for x in values]
    expected = list(observation.shape)
    if observation.is_floating_point():
        if shapes not in ([expected], [expected] * 2):
            raise ValueError(
                f"{type(network).__name__} must return the next observation, {expected}, or a "
                f"tuple of its mean and standard deviation; got {shapes}"
            )
        return dict(zip(("loc", "scale"), values, strict=False))
    if len(shapes) != 1 or shapes[0][:-1] != expected:
        raise ValueError(
            f"{type(network).__name__} must return logits of shape {[*expected, 'tiles']}, with "
            f"the tiles last; got {shapes}"
        )
    return {"logits": values[0]}
