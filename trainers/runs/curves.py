"""A run's curves, in memory and through a TorchRL logger."""

import shutil
from pathlib import Path
from typing import Any

from torchrl.record.loggers import get_logger

Curves = dict[str, list[tuple[int, float]]]


def open_logger(logger_type: Any, directory: Path, curves: Curves) -> Any:
    """Open the TorchRL logger of a new or resumed run.

    Args:
        logger_type: ``"csv"``, ``"tensorboard"`` or ``"wandb"``.
        directory: the run directory.
        curves: the ``(progress, value)`` points restored from the checkpoint, by metric name.
    """
    if logger_type == "csv":  # drop the points that a killed run logged after its last checkpoint
        shutil.rmtree(directory / "curves" / "scalars", ignore_errors=True)
    wandb_runs = sorted(directory.glob("wandb/*run-*-*"))  # named run-<timestamp>-<id>
    wandb_kwargs = {"id": wandb_runs[-1].name.rpartition("-")[2]} if wandb_runs else {}
    experiment_name = "curves" if logger_type in ("csv", "tensorboard") else directory.name
    logger = get_logger(logger_type, str(directory), experiment_name, wandb_kwargs=wandb_kwargs)
    if logger_type == "csv":
        for name, points in curves.items():
            for progress, value in points:
                logger.log_scalar(name, value, step=progress)
    return logger
