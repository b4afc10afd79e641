"""One gradient step on a loss."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from prefworld.trainers.acceleration import Accelerated, compile_function


class Learner:
    """Takes an Adam step on the sum of the ``loss_*`` entries that ``loss`` returns for a batch.

    Args:
        loss: maps a batch to a TensorDict of scalar losses and metrics.
        lr: the learning rate.
        parameters: the parameters to optimise. Defaults to all of those of ``loss``.
        betas: Adam's decay rates for the first and second moments.
        max_norm: the norm to which the gradient is clipped. None disables clipping.
        after_step: called after each step, inside the CUDA graph, e.g. to update target networks.
        speed: a key of ``SPEEDS``.
    """

    def __init__(
        self,
        loss: nn.Module,
        *,
        lr: float,
        parameters: Iterable[Tensor] | None = None,
        betas: tuple[float, float] = (0.9, 0.999),
        max_norm: float | None = None,
        after_step: Callable[[], None] | None = None,
        speed: str = "fast",
    ) -> None:
        candidates = loss.parameters() if parameters is None else parameters
        self.parameters = [parameter for parameter in candidates if parameter.requires_grad]
        self.device = self.parameters[0].device
        self.base_lr, self.max_norm, self.after_step = lr, max_norm, after_step
        self.lr = torch.tensor(lr, device=self.device)  # a tensor, so that a graph sees it change
        self.optimizer = torch.optim.Adam(
            self.parameters, self.lr, betas, fused=True, capturable=self.device.type == "cuda"
        )
        self.module, self.loss = loss, compile_function(loss, speed, self.device)
        self.step = Accelerated(self._step, speed, self.device)
        self.metrics: TensorDictBase = TensorDict()

    def _step(self, batch: TensorDictBase) -> TensorDictBase:
        terms = self.loss(batch)
        self.optimizer.zero_grad()
        losses = [term for key, term in terms.items() if key.startswith("loss")]
        torch.autograd.backward(losses, inputs=self.parameters)
        if self.max_norm:
            nn.utils.clip_grad_norm_(self.parameters, self.max_norm, foreach=True)
        self.optimizer.step()
        if self.after_step:
            self.after_step()
        return terms.detach()

    def __call__(self, batch: TensorDictBase) -> None:
        self.metrics = self.step(batch)

    def scale_lr(self, factor: float) -> None:
        """Set the learning rate to ``factor`` times its initial value."""
        self.lr.fill_(self.base_lr * factor)

    def reset(self, parameters: Iterable[Tensor]) -> None:
        """Clear Adam's moments of ``parameters``, in place so that a captured step sees it."""
        for parameter in parameters:
            for value in self.optimizer.state.get(parameter, {}).values():
                value.zero_()

    def report(self) -> dict[str, float]:
        """Return the latest step's metrics. Raises if one of them or a weight is not finite."""
        metrics = {key: value.item() for key, value in self.metrics.to_dict().items()}
        if math.isnan(metrics.get("accuracy", 0)):  # the batch held only ties
            del metrics["accuracy"]
        non_finite_keys = [key for key, value in metrics.items() if not math.isfinite(value)]
        weight_norm = nn.utils.get_total_norm(self.parameters, foreach=self.device.type == "cuda")
        if non_finite_keys or not weight_norm.isfinite():
            raise FloatingPointError(
                f"{non_finite_keys[0] if non_finite_keys else 'a weight'} is not finite: "
                "lower the learning rate, or check the data for NaN"
            )
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return self.optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state)
        self.optimizer.param_groups[0]["lr"] = self.lr
