"""Context managers that keep inference from changing a model or the random number generators."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def evaluation_mode(*models: object) -> Iterator[None]:
    """Turn off dropout and batch statistics, and restore each submodule's mode on exit.

    Args:
        models: modules. Any other value, such as a function or None, is ignored.

    >>> dropout = nn.Dropout()
    >>> with evaluation_mode(dropout):
    ...     dropout(torch.ones(2))
    tensor([1., 1.])
    >>> dropout.training
    True
    """
    roots = [model for model in models if isinstance(model, nn.Module)]
    switched = [module for root in roots for module in root.modules() if module.training]
    for module in switched:
        module.training = False
    try:
        yield
    finally:
        for module in switched:
            module.training = True


@contextmanager
def preserve_rng_state() -> Iterator[None]:
    """Restore torch's CPU and CUDA generators on exit, without initialising CUDA."""
    initialized = torch.cuda.is_initialized()
    with torch.random.fork_rng(devices=range(torch.cuda.device_count() if initialized else 0)):
        yield
    if not initialized:  # torch.manual_seed inside the block queues a seed for CUDA
        torch.cuda.manual_seed_all(torch.initial_seed())
