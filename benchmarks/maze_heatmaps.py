"""Error and uncertainty over every cell of a held-out maze, before and after repairs.

    python benchmarks/maze_heatmaps.py RUN_DIRECTORY [RUN_DIRECTORY ...]

The runs must share their maze size and seed; the first gives the pretrained model.
"""

import sys
from pathlib import Path

import torch
from omegaconf import OmegaConf
from tensordict import TensorDict

from prefworld.envs import MazeEnv
from prefworld.evaluation import plot_heatmaps, predictions, uncertainties
from prefworld.modules import load_world_model


def save_heatmaps(directories, path):
    configs = [OmegaConf.load(directory / "config.yaml") for directory in directories]
    env = MazeEnv(configs[0].env.size, seed=configs[0].seed)
    maze = env.held_out_levels[0]
    states, cells = env.placements(maze)
    actions = torch.arange(4).expand(len(states), 4)
    steps = TensorDict(
        observation=states.unsqueeze(1).expand(-1, 4, -1, -1),
        action=actions,
        batch_size=actions.shape,
    ).reshape(-1)
    targets = env.transition(steps["observation"], steps["action"])

    models = {"pretrained": load_world_model(directories[0] / "pretrained_model.pt")}
    for directory, config in zip(directories, configs, strict=True):
        models[f"{config.collector.selection} selection"] = load_world_model(directory)

    def make_heatmap(values):
        """Each cell's mean of ``values`` over the 4 actions, and NaN where the agent cannot be."""
        cell_means = values.view(-1, 4).float().mean(1)
        return torch.full(maze.shape, torch.nan).masked_scatter(cells, cell_means)

    maps = {
        "error": {
            name: make_heatmap((predictions(model, steps) != targets).flatten(1).any(1))
            for name, model in models.items()
        },
        "uncertainty": {
            name: make_heatmap(uncertainties(model, steps)) for name, model in models.items()
        },
    }
    plot_heatmaps(path, env.draw(maze), maps)
    print(f"Saved {path}")


if __name__ == "__main__":
    save_heatmaps([Path(directory) for directory in sys.argv[1:]], Path("runs/maze_heatmaps.png"))
