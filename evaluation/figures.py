"""Plots of learning curves and predictions."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import EngFormatter
from PIL import Image, ImageDraw
from torch import Tensor

BLUE = "#2471d6"
RED = "#d6453d"
GREEN = "#1f8a4c"
GREY = "#566073"
FINAL_FRAME_REPEATS = 4


def plot_curves(
    path: Path,
    curves: Mapping[str, Sequence[tuple[int, float]]],
    *,
    unit: str,
    baselines: Mapping[str, float] | None = None,
) -> None:
    """Save a figure with one panel per learning curve.

    Args:
        path: the image file to write.
        curves: ``(progress, value)`` points, by metric name.
        unit: the unit of progress, which labels the x axis.
        baselines: the copy baseline's values, by metric name, plotted as dashed lines.
    """
    column_count = min(len(curves), 3)
    row_count = math.ceil(len(curves) / column_count)
    figure = Figure(figsize=(4.2 * column_count, 3 * row_count), layout="constrained")
    for index, (name, points) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(row_count, column_count, index, xlabel=unit)
        axes.set_title(name.replace("_", " "), parse_math=False)
        axes.plot(*zip(*points, strict=True), color=BLUE, marker=".", label="model")
        if baselines and name in baselines:
            axes.axhline(baselines[name], color=GREY, linestyle="--", label="copy baseline")
            axes.legend(frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def plot_predictions(
    path: Path,
    render: Callable[[Tensor], Image.Image],
    starts: Tensor,
    actions: Sequence[str],
    true: Tensor,
    predictions: Mapping[str, Tensor],
    targets: Mapping[str, Tensor] | None = None,
) -> None:
    """Save a figure with one row per transition: its start, true outcome and predictions.

    Args:
        path: the image file to write.
        render: converts one observation to an image.
        starts: the start observations, ``[N, ...]``.
        actions: the ``N`` action names.
        true: the true next observations, ``[N, ...]``.
        predictions: the predicted next observations, ``[N, ...]``, by model name.
        targets: for stochastic transitions, the possible outcomes that each model's predictions
            are compared with, ``[N, ...]``, by model name. By default ``true``.
    """
    column_count = 2 + len(predictions)
    figure = Figure(figsize=(2.4 * column_count, 2.65 * len(starts)), layout="constrained")
    panels = figure.subplots(len(starts), column_count, squeeze=False)
    for row, axes in enumerate(panels):
        _show_image(axes[0], render(starts[row]), f"start, then {actions[row]}")
        _show_image(axes[1], render(true[row]), "true outcome")
        for panel, (name, predicted) in zip(axes[2:], predictions.items(), strict=True):
            _show_image(panel, render(predicted[row]), name)
            if not true.is_floating_point():
                target = targets[name] if targets else true
                _mark_errors(panel, predicted[row] != target[row])
    figure.savefig(path, dpi=100)


def _show_image(axes: Axes, image: Image.Image, title: str) -> None:
    axes.imshow(image, extent=(0, 1, 1, 0))
    axes.set_title(title, fontsize=11, parse_math=False)
    axes.axis("off")


def _mark_errors(axes: Axes, is_wrong: Tensor) -> None:
    row_count, column_count = is_wrong.shape
    width, height = 1 / column_count, 1 / row_count
    for row, column in is_wrong.nonzero().tolist():
        corner = (column / column_count, row / row_count)
        axes.add_patch(Rectangle(corner, width, height, fill=False, color=RED, linewidth=2.5))
    status, color = ("wrong", RED) if is_wrong.any() else ("right", GREEN)
    axes.set_title(f"{axes.get_title()}: {status}", fontsize=11, color=color, parse_math=False)


def animate(
    path: Path, render: Callable[[Tensor], Image.Image], clips: Mapping[str, Tensor]
) -> None:
    """Save a GIF of state sequences side by side. Shorter ones repeat their last state.

    Args:
        path: the GIF file to write.
        render: converts one state to an image.
        clips: state sequences, ``[T, ...]``, by title.
    """
    frames = []
    for frame_index in range(max(map(len, clips.values())) + FINAL_FRAME_REPEATS):
        states = [clip[min(frame_index, len(clip) - 1)] for clip in clips.values()]
        panels = [render(state).reduce(2) for state in states]
        width, height = panels[0].width + 12, panels[0].height + 30
        frame = Image.new("RGB", (width * len(panels), height), "white")
        for index, (title, panel) in enumerate(zip(clips, panels, strict=True)):
            left = index * width + 6
            frame.paste(panel, (left, 26))
            ImageDraw.Draw(frame).text((left, 3), title, "black", font_size=16)
        frames.append(frame)
    path.parent.mkdir(parents=True, exist_ok=True)
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=280, loop=0)


def plot_arms(
    path: Path,
    curves: Mapping[str, Mapping[str, Sequence[Sequence[Sequence[float]]]]],
    metrics: Mapping[str, str],
) -> None:
    """Save a figure with one panel per task, showing each arm's mean and range over seeds.

    Args:
        path: the image file to write.
        curves: ``{task: {arm: seed curves}}``, where a curve is ``(progress, value)`` points.
        metrics: the name of the plotted metric, by task.
    """
    arm_names = list(dict.fromkeys(arm for arms in curves.values() for arm in arms))
    column_count = 5 if len(curves) % 5 == 0 else min(len(curves), 4)
    row_count = math.ceil(len(curves) / column_count)
    figure = Figure(figsize=(4.2 * column_count, 3.2 * row_count), layout="constrained")
    for index, (task, arms) in enumerate(curves.items(), 1):
        metric = metrics[task].replace("_", " ")
        unit = "simulator steps" if metric in ("success", "return") else "labels"
        axes = figure.add_subplot(row_count, column_count, index, xlabel=unit, ylabel=metric)
        axes.set_title(task, parse_math=False)
        if metric == "success":
            axes.set_ylim(-0.04, 1.04)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for arm, seed_curves in arms.items():
            shortest_curve = min(seed_curves, key=lambda points: points[-1][0])
            progress = np.array(shortest_curve)[:, 0]
            values = np.array([np.interp(progress, *np.array(points).T) for points in seed_curves])
            color = f"C{arm_names.index(arm)}"
            axes.plot(progress, values.mean(0), marker=".", color=color, label=arm)
            axes.fill_between(progress, values.min(0), values.max(0), color=color, alpha=0.15, lw=0)
        if len(arm_names) > 1:
            for text in axes.legend(frameon=False, fontsize=8).get_texts():
                text.set_parse_math(False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def plot_heatmaps(
    path: Path, background: Image.Image, maps: Mapping[str, Mapping[str, Tensor]]
) -> None:
    """Save a figure of heatmaps, with one row per quantity and one column per model.

    Args:
        path: the image file to write.
        background: the image under each heatmap.
        maps: ``{quantity: {model name: values}}``, with values ``[rows, cols]``. NaN is
            transparent. The heatmaps of one quantity share a color scale.
    """
    column_count = len(next(iter(maps.values())))
    figure = Figure(figsize=(3.2 * column_count + 1, 3.3 * len(maps)), layout="constrained")
    panels = figure.subplots(len(maps), column_count, squeeze=False)
    for row, (quantity, models) in zip(panels, maps.items(), strict=True):
        max_value = max(float(values.nan_to_num().max()) for values in models.values()) or 1
        for axes, (name, values) in zip(row, models.items(), strict=True):
            _show_image(axes, background, f"{quantity}: {name}")
            image = axes.imshow(values, extent=(0, 1, 1, 0), cmap="YlOrRd", vmin=0, vmax=max_value)
        figure.colorbar(image, ax=row, shrink=0.85)
    figure.savefig(path, dpi=100)
