"""The meaning of tile codes and action indices, which is stored with labels and models."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Self

import torch
from tensordict import TensorDictBase
from torch import Tensor

MAX_CODES = 512  # distinct tiles, or distinct discrete actions, in a survey or a data set
Tile = tuple[int, ...]


@dataclass(frozen=True)
class CodeTable:
    """The values behind an env's codes, where the numbering depends on a survey or a data set.

    Attributes:
        tiles: for each tile code, the index of its group of cells and then the cell's values.
        actions: for each action index, its value in the data. Empty if the env fixes the indices.
        float_count: the number of float features that precede the codes in a mixed observation.

    >>> old, new = CodeTable(((0, 5), (0, 9))), CodeTable(((0, 5), (0, 7), (0, 9)))
    >>> from tensordict import TensorDict
    >>> old.translate(TensorDict(observation=torch.tensor([[0, 1]])), new)["observation"]
    tensor([[0, 2]])
    """

    tiles: tuple[Tile, ...] = ()
    actions: tuple[int, ...] = ()
    float_count: int = 0

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | None) -> Self | None:
        """The table that :meth:`to_json` wrote, or None if ``text`` is empty."""
        if not text:
            return None
        try:
            fields = json.loads(text)
            tiles = tuple(tuple(map(int, tile)) for tile in fields["tiles"])
            return cls(tiles, tuple(map(int, fields["actions"])), int(fields["float_count"]))
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"the stored code table is damaged: {error}") from error

    def translate(self, steps: TensorDictBase, target: CodeTable) -> TensorDictBase:
        """A copy of ``steps`` in the numbering of ``target``, which must have each value used."""
        steps = steps.clone()
        for key in steps.keys(True, True):
            values: Tensor = steps[key]
            name = key if isinstance(key, str) else key[-1]
            if name == "observation" and self.tiles:
                codes = values[..., self.float_count :]
                codes.copy_(_translate_codes(codes, self.tiles, target.tiles, "tile"))
            elif name == "action" and self.actions:
                values.copy_(_translate_codes(values, self.actions, target.actions, "action"))
        return steps


def find_indices(values: Sequence[Tile | int], table: Sequence[Tile | int]) -> Tensor:
    """The index in ``table`` of each of ``values``, or −1 where it is absent."""
    indices = {value: index for index, value in enumerate(table)}
    return torch.tensor([indices.get(value, -1) for value in values], dtype=torch.long)


def _translate_codes(
    codes: Tensor, source: Sequence[Tile | int], target: Sequence[Tile | int], name: str
) -> Tensor:
    if codes.min() < 0 or codes.max() >= len(source):
        raise ValueError(f"the stored {name} codes exceed their table of {len(source)} entries")
    translated = find_indices(source, target).to(codes.device)[codes.long()]
    missing = codes[translated < 0]
    if len(missing):
        value = source[int(missing[0])]
        if isinstance(value, tuple):
            value = value[1:]  # omit the tile's group index
        raise ValueError(f"the stored labels use the {name} {value}, which this env does not have")
    return translated
