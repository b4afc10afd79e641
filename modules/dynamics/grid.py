"""The base class of world models for grids."""

from abc import abstractmethod
from dataclasses import asdict
from typing import Any, ClassVar, Protocol, Self

from torch import Tensor, nn
from torchrl.envs import EnvBase

from prefworld.modules.checks import require_category_count, require_within
from prefworld.modules.code_table import CodeTable, find_indices
from prefworld.modules.ensemble import WorldModel, require_shape
from prefworld.modules.layers import one_hot
from prefworld.modules.normalizer import Normalizer
from prefworld.modules.state_action import get_action_bounds

# A continuous action is encoded as a softmax mixture of discrete ones.
MIXTURE_SIZE = 8
MIXTURE_INVERSE_TEMPERATURE = 8
NEW_TILE_LOGIT = -8.0  # low enough that adding an untrained tile changes no prediction


class TokenizedEnv(Protocol):
    """An env that numbers its tiles by a code table."""

    code_table: CodeTable


class GridModel(WorldModel):
    """Predicts a categorical over tiles for each cell, from an integer grid and an action.

    Args:
        num_tiles: the number of tile codes.
        num_actions: the number of discrete actions.
        action_box: for continuous actions, their :class:`Normalizer`. Each action is then encoded
            as a learned mixture of ``num_actions`` discrete ones.

    Attributes:
        tile_axes: maps the name of each weight with a tile axis to that axis and the initial value
            for a new tile (None for random). Entries beyond ``num_tiles`` are not tiles.
    """

    tile_axes: ClassVar[dict[str, tuple[int, float | None]]] = {}

    def __init__(
        self, num_tiles: int, num_actions: int, action_box: Normalizer | None = None
    ) -> None:
        super().__init__()
        self.num_tiles, self.num_actions, self.action_box = num_tiles, num_actions, action_box
        if action_box is not None:
            self.mixture = nn.Linear(len(action_box.mean), num_actions)

    @classmethod
    def for_env(cls, env: EnvBase, **options: Any) -> Self:
        """A model sized by the specs of ``env``. ``options`` go to the constructor."""
        codes, action_spec = getattr(env, "codes", None), env.action_spec
        num_tiles = len(codes.names) if codes else env.observation_spec["observation"].n
        require_category_count(num_tiles, "tile codes")
        if action_spec.dtype.is_floating_point:
            action_box = Normalizer.from_bounds(*get_action_bounds(action_spec))
            model = cls(num_tiles, MIXTURE_SIZE, action_box=action_box, **options)
        else:
            require_category_count(action_spec.n, "discrete actions")
            model = cls(num_tiles, action_spec.n, **options)
        model.code_table = getattr(env, "code_table", None)
        return model

    def translate_tiles(self, env: TokenizedEnv) -> Self:
        """An equivalent model in the tile numbering of ``env``, with new weights for new tiles."""
        assert self.code_table is not None
        targets = find_indices(self.code_table.tiles, env.code_table.tiles)
        sources = (targets >= 0).nonzero().flatten()
        arguments = self.get_translated_arguments(env, sources, targets[sources])
        model = type(self)(**arguments).set_keys(**asdict(self.tensor_keys))
        weights, initial_weights = self.state_dict(), model.state_dict()
        for name, (axis, fill_value) in self.tile_axes.items():
            old = weights[name].cpu().movedim(axis, 0)
            new = initial_weights[name].movedim(axis, 0)  # a view, which is written in place
            if fill_value is not None:
                new.fill_(fill_value)
            new[targets[sources]] = old[sources]
            new[model.num_tiles :] = old[self.num_tiles :]
            weights[name] = initial_weights[name]
        model.load_state_dict(weights)
        model.code_table = env.code_table
        return model

    def get_translated_arguments(
        self, env: TokenizedEnv, sources: Tensor, targets: Tensor
    ) -> dict[str, Any]:
        """The constructor's arguments for ``env``, which renumbers ``sources`` as ``targets``."""
        return self.arguments | {"num_tiles": len(env.code_table.tiles)}

    @abstractmethod
    def compute_logits(self, grid: Tensor, action: Tensor) -> Tensor:
        """Map ``[N, rows, cols]`` and ``[N, num_actions]`` to ``[E, N, rows, cols, tiles]``."""

    def stacked(self, observation: Tensor, action: Tensor) -> dict[str, Tensor]:
        if observation.ndim != 3 or observation.is_floating_point():
            raise ValueError(
                "each observation must be an integer grid [rows, cols], "
                f"got {observation.dtype} {list(observation.shape[1:])}"
            )
        require_within(observation, 0, self.num_tiles - 1, "tile codes")
        action_weights = self.compute_action_weights(action)
        return {"logits": self.compute_logits(observation.long(), action_weights)}

    def compute_action_weights(self, action: Tensor) -> Tensor:
        """``action`` as ``[N, num_actions]``: one-hot, or mixture weights if it is continuous."""
        if self.action_box is not None:
            require_shape(action, self.action_box.mean.shape, "action")
            return (MIXTURE_INVERSE_TEMPERATURE * self.mixture(self.action_box(action))).softmax(-1)
        if action.is_floating_point():
            raise ValueError(f"each action must be an integer index, got {action.dtype}")
        require_shape(action, (), "action index")
        require_within(action, 0, self.num_actions - 1, "actions")
        return one_hot(action, self.num_actions)
