"""A new uncertainty estimator. The planner and the pair selector take one in the same way."""

import torch

from prefworld.collectors import UncertaintyWeightedCollector
from prefworld.envs import MazeEnv, start_states
from prefworld.modules import TileCopyModel, UncertaintyEstimator


class MaxProbabilityRange(UncertaintyEstimator):
    """The largest difference between two members' probabilities of any tile in any cell."""

    def forward(self, tensordict):
        probs = tensordict["members", "logits"].softmax(-1)  # [*batch, E, rows, cols, tiles]
        return (probs.amax(-4) - probs.amin(-4)).amax((-3, -2, -1))


torch.manual_seed(0)
env, estimator = MazeEnv(6), MaxProbabilityRange()
model, pool = TileCopyModel.for_env(env), start_states(env, 500)
for selection in ("uniform", "top_k"):
    collector = UncertaintyWeightedCollector(
        model, pool, env.action_spec, estimator=estimator, selection=selection, choose_actions=True
    )
    steps = collector.propose()["segments"][:, 0, 0]
    print(f"{selection}: the queries' mean uncertainty is {estimator(model(steps)).mean():.5f}")
