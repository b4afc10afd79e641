"""Calls into Jumanji with torch tensors. JAX is imported on first use and kept on the CPU."""

import builtins
import math
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from prefworld.modules.extras import import_extra

# JAX compiles once per batch size, so inputs are padded to chunks of one of these sizes.
SMALL_CHUNK_SIZE = 64
LARGE_CHUNK_SIZE = 1024


def import_jumanji(module: str) -> ModuleType:
    """Import ``jumanji.environments.<module>``."""
    os.environ.setdefault("JAX_PLATFORMS", "cpu")  # JAX would preallocate most of a GPU's memory
    # Under IPython, Jumanji would switch Matplotlib to a backend that may not be installed.
    with patch.object(builtins, "__IPYTHON__", False, create=True):
        return import_extra(f"jumanji.environments.{module}", "jumanji")


def batch_jax_function(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """Compile and vectorise a JAX function, as a function of integer torch tensors.

    Args:
        function: takes unbatched arrays. Its last argument is a scalar, such as an action or a
            seed, so the shape of the last tensor is the batch shape.
    """
    import jax

    compiled = jax.jit(jax.vmap(function))

    def call_batched(*tensors: Tensor) -> Tensor:
        batch = tensors[-1].shape
        count = batch.numel()
        chunk_size = SMALL_CHUNK_SIZE if count <= SMALL_CHUNK_SIZE else LARGE_CHUNK_SIZE
        chunk_count = max(math.ceil(count / chunk_size), 1)
        # The last chunk is padded by wrapping around to the first inputs.
        chunks = np.arange(chunk_count * chunk_size).reshape(-1, chunk_size) % max(count, 1)
        arrays = [x.reshape(count, *x.shape[len(batch) :]).cpu().int().numpy() for x in tensors]
        results = [compiled(*(array[indices] for array in arrays)) for indices in chunks]
        result = torch.from_numpy(np.concatenate(results)[:count])
        return result.reshape(batch + result.shape[1:]).to(tensors[0].device, torch.long)

    return call_batched


def sample_seeds(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    """Sample int32 seeds for JAX, of shape ``shape``, with ``generator``."""
    return torch.randint(2**31 - 1, shape, generator=generator)


def find_first_cell(mask: Any) -> Any:
    """Return the row and column of the first true cell of ``mask``, a 2D JAX array."""
    import jax.numpy as jnp

    return jnp.stack(jnp.divmod(mask.argmax(), mask.shape[1]))
