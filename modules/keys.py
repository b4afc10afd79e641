"""Configurable TensorDict keys, after the convention of TorchRL's losses."""

from dataclasses import dataclass, fields, replace
from typing import Self

from tensordict import NestedKey, unravel_key


@dataclass(frozen=True)
class Keys:
    """The keys that a component reads and writes. Each may be nested."""

    observation: NestedKey = "observation"
    action: NestedKey = "action"
    members: NestedKey = "members"

    @property
    def next_observation(self) -> NestedKey:
        return unravel_key(("next", self.observation))


class Keyed:
    """A mixin that gives a component ``tensor_keys`` and ``set_keys``."""

    tensor_keys = Keys()

    def set_keys(self, **keys: NestedKey) -> Self:
        """Rename keys, as in ``model.set_keys(observation=("agent", "grid"))``."""
        known = [field.name for field in fields(self.tensor_keys)]
        if unknown := sorted(set(keys) - set(known)):
            raise ValueError(f"{type(self).__name__} has no key {unknown[0]!r}; it has {known}")
        self.tensor_keys = replace(self.tensor_keys, **keys)
        return self
