"""Aggregate statistics over seeds and tasks."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


def compute_mean_interval(values: Sequence[float]) -> tuple[float, float]:
    """Return the mean of ``values`` and the half-width of its 95% Student's t interval.

    The half-width is NaN for a single value.

    >>> [round(x, 2) for x in compute_mean_interval([1, 2, 3])]
    [2.0, 2.48]
    """
    if len(values) < 2:
        return float(values[0]), float("nan")
    half_width = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return float(np.mean(values)), float(half_width)


def format_interval(values: Sequence[float], format_spec: str = ".3g") -> str:
    """Format :func:`compute_mean_interval` as ``"mean ± half-width"``.

    Args:
        values: one value per seed. A single value is formatted without an interval.
        format_spec: the format specification of both numbers.
    """
    mean, half_width = compute_mean_interval(values)
    if len(values) == 1:
        return f"{mean:{format_spec}}"
    return f"{mean:{format_spec}} ± {half_width:{format_spec}}"


def compute_iqm(scores: ArrayLike, axis: int | None = None) -> np.floating | np.ndarray:
    """Return the interquartile mean (IQM): the mean of the middle half of the scores.

    Args:
        scores: an array of any shape.
        axis: the axis to reduce, or None for all.

    >>> float(compute_iqm([0, 2, 4, 100]))
    3.0
    """
    return stats.trim_mean(scores, 0.25, axis=axis)


def compute_iqm_interval(
    task_scores: Sequence[Sequence[float]], num_resamples: int = 2000
) -> tuple[float, float]:
    """Return the 95% stratified bootstrap interval of the IQM (Agarwal et al., 2021).

    The generator has a fixed seed, so the result is reproducible.

    Args:
        task_scores: for each task, one score per seed. Seeds are resampled within each task.
        num_resamples: the number of bootstrap resamples.
    """
    generator = np.random.default_rng(0)
    resampled = np.hstack(
        [generator.choice(sorted(scores), (num_resamples, len(scores))) for scores in task_scores]
    )
    low, high = np.percentile(compute_iqm(resampled, axis=1), [2.5, 97.5])
    return float(low), float(high)


def compute_average_ranks(scores: ArrayLike) -> list[float]:
    """Return each method's mean rank over tasks. The highest score has rank 1; ties are averaged.

    Args:
        scores: ``[tasks, methods]``.

    >>> compute_average_ranks([[9, 5, 5], [1, 2, 3]])
    [2.0, 2.25, 1.75]
    """
    return stats.rankdata(-np.asarray(scores), axis=1).mean(0).tolist()


def compute_wilcoxon_p_value(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the two-sided p-value of the Wilcoxon signed-rank test.

    Args:
        first, second: paired scores. With fewer than 6 pairs, the p-value cannot reach 0.05.

    >>> compute_wilcoxon_p_value([1, 2, 3, 4, 5, 6], [0] * 6)
    0.03125
    """
    differences = np.subtract(first, second).round(12)
    return float(stats.wilcoxon(differences).pvalue) if differences.any() else 1.0
