"""Reseeding of an env's random number generators, to sample several outcomes of one state."""

from collections.abc import Iterator
from random import Random

import gymnasium
import numpy as np
import torch
from torchrl.envs import EnvBase

RandomGenerator = np.random.Generator | np.random.RandomState | Random | torch.Generator


def derive_seed(*entropy: int) -> int:
    """Hash the non-negative integers ``entropy`` into a 32-bit seed."""
    return int(np.random.SeedSequence(list(entropy)).generate_state(1)[0])


def find_generators(env: gymnasium.Env | EnvBase) -> Iterator[RandomGenerator]:
    """Yield the generators that are attributes of ``env``, or of an env that it wraps."""
    for value in vars(env).values():
        if isinstance(value, RandomGenerator):
            yield value
        elif isinstance(value, gymnasium.Env | EnvBase) and not isinstance(env, EnvBase):
            yield from find_generators(value)


def reseed_generators(env: gymnasium.Env, seed: int) -> None:
    """Reseed each generator of ``env`` in place, from ``seed`` and the generator's index."""
    for index, generator in enumerate(find_generators(env)):
        generator_seed = derive_seed(seed, index)
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(generator_seed).state
        elif isinstance(generator, torch.Generator):
            generator.manual_seed(generator_seed)
        else:
            generator.seed(generator_seed)
