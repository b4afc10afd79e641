from .comparison import Comparison
from .dynamics import outcome_error, predictions, sample_predictions, uncertainties
from .episodes import episode_scores, play
from .figures import (
    animate,
    plot_arms,
    plot_curves,
    plot_heatmaps,
    plot_predictions,
)
from .statistics import (
    compute_average_ranks,
    compute_iqm,
    compute_iqm_interval,
    compute_mean_interval,
    compute_wilcoxon_p_value,
    format_interval,
)
from .tables import format_table

__all__ = [
    "Comparison",
    "animate",
    "compute_average_ranks",
    "compute_iqm",
    "compute_iqm_interval",
    "compute_mean_interval",
    "compute_wilcoxon_p_value",
    "episode_scores",
    "format_interval",
    "format_table",
    "outcome_error",
    "play",
    "plot_arms",
    "plot_curves",
    "plot_heatmaps",
    "plot_predictions",
    "predictions",
    "sample_predictions",
    "uncertainties",
]
