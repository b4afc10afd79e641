"""The base class of the losses, with TorchRL's conventions for keys and target networks."""

from copy import deepcopy
from dataclasses import asdict, dataclass
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, unravel_key
from tensordict.nn import TensorDictModuleBase, TensorDictParams
from torch import Tensor, nn
from torchrl.modules import set_recurrent_mode
from torchrl.objectives import LossModule

from prefworld.modules.keys import Keys


class _TargetView(TensorDictParams):
    """A target network's parameters. It saves none, since the network's ``state_dict`` does."""

    def state_dict(self, *args: Any, **kwargs: Any) -> Any: ...
    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None: ...


class KeyedLoss(LossModule):
    """A ``LossModule`` on steps, whose ``set_keys`` also applies to its child losses."""

    @dataclass
    class _AcceptedKeys:
        observation: NestedKey = "observation"
        action: NestedKey = "action"
        members: NestedKey = "members"

    tensor_keys: Any  # each subclass has its own _AcceptedKeys
    next_key_names: tuple[str, ...] = ()  # fields of tensor_keys that are also read under "next"

    def __init_subclass__(cls) -> None:
        """Disable ``LossModule``'s recurrent mode, in which the last batch dimension is time."""
        super().__init_subclass__()
        if "forward" in vars(cls):
            cls.forward = set_recurrent_mode(False)(cls.forward)  # type: ignore[method-assign]

    def default_keys(self) -> _AcceptedKeys:
        return self._AcceptedKeys()

    @property
    def in_keys(self) -> list[NestedKey]:
        keys = self.tensor_keys
        next_keys = [unravel_key(("next", getattr(keys, name))) for name in self.next_key_names]
        return [keys.observation, keys.action, *next_keys]

    @property
    def model_keys(self) -> Keys:
        """The subset of ``tensor_keys`` that a model uses."""
        return Keys(self.tensor_keys.observation, self.tensor_keys.action, self.tensor_keys.members)

    def _forward_value_estimator_keys(self, **keys: NestedKey) -> None:
        for child in self.children():
            if isinstance(child, KeyedLoss):
                accepted = asdict(child.tensor_keys)
                child.set_keys(**{name: key for name, key in keys.items() if name in accepted})

    def register_target(self, name: str, source: nn.Module, target: nn.Module) -> None:
        """Set ``<name>_params`` and ``target_<name>_params``, which TorchRL's updaters step."""
        source_params = TensorDict(dict(source.named_parameters()))
        target_params = TensorDict(dict(target.named_parameters()))
        setattr(self, f"{name}_params", source_params)
        setattr(self, f"target_{name}_params", _TargetView(target_params, no_convert=True))
        self._has_update_associated[name] = True  # the loss has a Polyak update of its own


def make_target_network[Module: nn.Module](module: Module) -> Module:
    """A frozen copy of ``module`` that shares its buffers, such as a normalizer's statistics."""
    shared = {id(buffer): buffer for buffer in module.buffers()}
    return deepcopy(module, shared).requires_grad_(False)


@torch.no_grad()
def polyak_update(target: nn.Module, source: nn.Module, rate: float) -> None:
    """Set each parameter of ``target`` to ``(1 - rate) * target + rate * source``."""
    torch._foreach_lerp_(list(target.parameters()), list(source.parameters()), rate)


def compute_simplicity_term(model: TensorDictModuleBase, weight: float) -> dict[str, Tensor]:
    """``"loss_simplicity"``: ``weight * model.complexity()``, if ``model`` has that regulariser."""
    complexity = getattr(model, "complexity", None)
    if weight and complexity:
        return {"loss_simplicity": weight * complexity()}
    return {}


def get_simplicity_keys(model: TensorDictModuleBase, weight: float) -> list[NestedKey]:
    """The keys of :func:`compute_simplicity_term`."""
    return ["loss_simplicity"] if weight and hasattr(model, "complexity") else []


def compute_weighted_mean(losses: Tensor, weight: Tensor | None) -> Tensor:
    """The mean of ``losses``, ``[*batch, ...]``, each times its ``weight``, ``[*batch]``."""
    if weight is None:
        return losses.mean()
    return (losses.reshape(*weight.shape, -1).mean(-1) * weight).mean()
