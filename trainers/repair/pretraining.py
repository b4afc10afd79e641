"""Fits a world model to offline transitions, before its repair."""

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import nn

from prefworld.objectives import LikelihoodLoss
from prefworld.trainers.learner import Learner

ADAM_BETAS = (0.9, 0.99)  # for both pretraining and the repair


def pretrain(
    model: TensorDictModuleBase,
    transitions: TensorDictBase,
    *,
    steps: int,
    batch_size: int,
    lr: float,
    simplicity: float = 0.0,
    trim: float = 0.0,
    anneal: bool = False,
    speed: str = "fast",
) -> None:
    """Fit a world model to offline transitions by maximum likelihood.

    Args:
        model: is trained in place.
        transitions: ``[N]``. If N is 0, the model is unchanged.
        steps: the number of gradient steps.
        batch_size: transitions per gradient step.
        lr: Adam's learning rate.
        simplicity: the weight of ``model.complexity()`` in the loss.
        trim: see :class:`LikelihoodLoss`.
        anneal: decays the learning rate linearly to 0 over the last half of the steps.
        speed: see :class:`Learner`.
    """
    if len(transitions):
        loss = LikelihoodLoss(model, simplicity=simplicity, trim=trim)
        minimize_loss(
            loss, transitions, steps=steps, batch_size=batch_size, lr=lr, anneal=anneal, speed=speed
        )


def minimize_loss(
    loss: nn.Module,
    transitions: TensorDictBase,
    *,
    steps: int,
    batch_size: int,
    lr: float,
    anneal: bool,
    speed: str,
) -> None:
    """Train on random batches of ``transitions``, with the arguments of :func:`pretrain`."""
    learner = Learner(loss, lr=lr, betas=ADAM_BETAS, speed=speed)
    transitions = transitions.to(learner.device)
    for step in range(steps):
        if anneal:
            learner.scale_lr(min(1, 2 * (1 - step / steps)))
        learner(transitions[torch.randint(len(transitions), (batch_size,), device=learner.device)])
    learner.report()
