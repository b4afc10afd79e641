"""Input validation that never synchronises a compiled or captured step with the device."""

import torch
from torch import Tensor

MAX_CATEGORIES = 4096  # per spec, since a model's size and cost grow with their number


def can_read_values(values: Tensor) -> bool:
    """Whether a check may read ``values``, which synchronises with their device.

    It may not under ``torch.compile``, during CUDA graph capture, or where
    ``torch.cuda.set_sync_debug_mode`` forbids synchronisation.
    """
    if torch.compiler.is_compiling():
        return False
    if not values.is_cuda:
        return True
    return not (torch.cuda.is_current_stream_capturing() or torch.cuda.get_sync_debug_mode())


def require_within(values: Tensor, low: float, high: float, name: str) -> None:
    """Raise if ``values`` has a NaN or leaves ``[low, high]``, provided :func:`can_read_values`."""
    if values.numel() and can_read_values(values):
        for extreme in (values.min().item(), values.max().item()):
            if not low <= extreme <= high:
                raise ValueError(f"{name} must lie in [{low}, {high}], got {extreme:g}")


def require_category_count(count: int, name: str) -> None:
    """Raise if ``count``, the number of ``name`` in a spec, exceeds ``MAX_CATEGORIES``."""
    if count > MAX_CATEGORIES:
        raise ValueError(
            f"the env declares {count} {name}, and the limit is {MAX_CATEGORIES}: "
            "renumber the values that occur consecutively from 0"
        )


def require_pair(num_candidates: int) -> None:
    """Raise unless a query has two candidates."""
    if num_candidates != 2:
        raise ValueError(
            "a labeller compares two candidates at a time: set num_candidates to 2, "
            f"got {num_candidates}"
        )
