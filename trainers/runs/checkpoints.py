"""A run's checkpoints, through ``torchrl.checkpoint``."""

import shutil
from pathlib import Path
from typing import Any

import torch
from torchrl.checkpoint import (
    Checkpoint,
    CheckpointError,
    CheckpointRotation,
    StateDictCheckpointAdapter,
)

from prefworld.modules.files import atomic_write


class _WeightsOnlyAdapter(StateDictCheckpointAdapter):
    """Loads only the torch payload, with ``weights_only``. The base class also accepts pickles."""

    def load(self, component: Any, path: Path, **_: Any) -> None:
        state = torch.load(path / self.state_torch, map_location="cpu", weights_only=True)
        component.load_state_dict(state)


class Checkpoints:
    """Saves and restores checkpoints in ``directory``, keeping only the latest."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.rotation = directory, CheckpointRotation(directory, keep_last=1)

    def save(self, components: dict[str, Any]) -> None:
        """Atomically save the ``state_dict`` of each of ``components``, under its name."""
        latest = self.rotation.latest()
        index = int(latest.stem.rpartition("-")[2]) + 1 if latest else 0
        self.directory.mkdir(parents=True, exist_ok=True)
        # CheckpointRotation.save would remove the old one before the new one is on disk.
        with atomic_write(self.directory / f"checkpoint-{index:012d}.torchrl") as temporary:
            _build_checkpoint(components).save(temporary)
        self.rotation.prune()

    def restore(self, components: dict[str, Any]) -> Path | None:
        """Load the latest checkpoint into ``components``, in order. Returns its path, or None."""
        # An interrupted save leaves .checkpoint-* (atomic_write) or ..checkpoint-* (TorchRL).
        for leftover in self.directory.glob(".*checkpoint-*"):
            if leftover.is_dir():
                shutil.rmtree(leftover)
            else:
                leftover.unlink()
        if latest := self.rotation.latest():
            try:
                for name in components:
                    _build_checkpoint(components).load(latest, components=[name])
            except CheckpointError as error:
                raise ValueError(str(error)) from error
        elif damaged := next(self.directory.glob("checkpoint-*"), None):
            raise ValueError(f"{damaged} is damaged: give another output_dir to start over")
        return latest


def _build_checkpoint(components: dict[str, Any]) -> Checkpoint:
    checkpoint = Checkpoint(format="archive")
    for name, component in components.items():
        checkpoint.register(name, component, adapter=_WeightsOnlyAdapter("torch"))
    return checkpoint
