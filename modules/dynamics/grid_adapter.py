"""An adapter for grids: a small proxy model, which defers to the frozen one where it differs."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from prefworld.modules.distributions import CategoricalDistribution
from prefworld.modules.dynamics.adapter import Adapter
from prefworld.modules.dynamics.tile_copy import TileCopyModel
from prefworld.modules.ensemble import WorldModel

DEFERRAL_GAIN = 4  # raises the effective learning rate of the deferral: few labels inform it
INITIAL_DEFERRAL_LOG_ODDS = 2.0


class GridAdapter(Adapter):
    """Labels train a proxy that was fitted to the predictions of ``base``.

    Each cell's distribution is ``(1 − w) proxy + w base``, with ``w = λ d``. ``d`` is the total
    variation between ``base`` and the proxy before any label, so ``base`` keeps the cells that the
    proxy cannot represent. Each member learns its deferral ``λ`` from the labels.

    Args:
        base: a model of grids.
        proxy: has been fitted to ``base``, as by :func:`make_adapter`. It is trained in place.
    """

    def __init__(self, base: WorldModel, proxy: TileCopyModel) -> None:
        super().__init__(base)
        self.proxy, self.initial_proxy = proxy, deepcopy(proxy).requires_grad_(False)
        self.deferral = nn.Parameter(torch.zeros(len(proxy.read), 1, 1, 1, 1))

    def complexity(self) -> Tensor:
        return self.proxy.complexity()

    def stacked(self, observation: Tensor, action: Tensor) -> dict[str, Tensor]:
        distribution = self.predict_base(observation, action)
        if not isinstance(distribution, CategoricalDistribution):
            raise ValueError(f"GridAdapter needs a model of grids, got {type(self.base).__name__}")
        base_probs = distribution.mean_probs()
        if base_probs.shape[-1] != self.proxy.num_tiles:
            raise ValueError(
                f"the model predicts {base_probs.shape[-1]} tiles, "
                f"but the env has {self.proxy.num_tiles}"
            )
        initial_probs = self.initial_proxy.stacked(observation, action)["logits"].softmax(-1)
        distance = (initial_probs - base_probs).abs().sum(-1, keepdim=True) / 2
        log_odds = DEFERRAL_GAIN * self.deferral + INITIAL_DEFERRAL_LOG_ODDS
        weight = (log_odds.sigmoid() * distance).clamp(1e-12, 1 - 1e-6)
        proxy_log_probs = self.proxy.stacked(observation, action)["logits"].log_softmax(-1)
        deferred = weight.log() + base_probs.clamp_min(1e-30).log()
        return {"logits": torch.logaddexp(proxy_log_probs + (-weight).log1p(), deferred)}
