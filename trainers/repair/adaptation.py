"""Puts a frozen model under an adapter, and distils the repair back into a copy of it."""

from copy import deepcopy
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torchrl.data import Bounded, TensorSpec
from torchrl.envs import EnvBase

from prefworld.collectors.pool import sample_rows
from prefworld.evaluation import predictions
from prefworld.modules import GridAdapter, VectorAdapter, WorldModel
from prefworld.modules.dynamics.adapter import Adapter
from prefworld.objectives import DistillationLoss
from prefworld.trainers.options import instantiate_target
from prefworld.trainers.repair.pretraining import minimize_loss, pretrain
from prefworld.trainers.repair.recipe import RepairRecipe

GRID_STEP_COUNT, VECTOR_STEP_COUNT = 4096, 16_384  # predicted steps that initialise an adapter
SCALE_CHUNK_SIZE = 1024


def sample_predicted_steps(
    model: TensorDictModuleBase, states: TensorDictBase, action_spec: TensorSpec, count: int
) -> TensorDictBase:
    """``count`` of ``states``, each with a random action and the model's prediction, on the CPU."""
    steps = sample_rows(states.select("observation"), count, torch.device("cpu")).cpu()
    steps["action"] = action_spec.rand((count,)).cpu()
    return steps.set(("next", "observation"), predictions(model, steps))


def make_adapter(
    recipe: RepairRecipe, env: EnvBase, model: WorldModel, states: TensorDictBase
) -> Adapter:
    """A :class:`GridAdapter` or :class:`VectorAdapter` over ``model``. It uses no true outcome.

    Args:
        recipe: gives ``adapter``, and for a grid the proxy's entry of ``models``.
        env: gives the specs.
        model: is copied and frozen.
        states: valid states, ``[N]``.
    """
    device = torch.device(recipe.device)
    is_vector = recipe.observation_type == "vector"
    count = VECTOR_STEP_COUNT if is_vector else GRID_STEP_COUNT
    steps = sample_predicted_steps(model, states, env.action_spec, count)
    if is_vector:
        spec, options = env.observation_spec["observation"], {**recipe.adapter.gate}
        if recipe.starts == "data" and isinstance(spec, Bounded):
            options["bounds"] = spec.low, spec.high
        adapter = VectorAdapter.for_steps(model, steps, env.action_spec, **options)
        return adapter.to(device)
    target = recipe.models.tile_pointer if recipe.tokenized else recipe.models.tile_copy
    proxy = instantiate_target(target, env).to(device)
    pretrain(proxy, steps, **recipe.adapter.proxy_fit)
    return GridAdapter(model, proxy).to(device)


def distill(
    adapter: Adapter,
    states: TensorDictBase,
    action_spec: TensorSpec,
    *,
    samples: int,
    **schedule: Any,
) -> WorldModel:
    """A copy of the adapter's frozen model, trained on the adapter's predictions.

    Args:
        adapter: after its repair.
        states: valid states, ``[N]``.
        action_spec: actions are sampled uniformly from it.
        samples: the number of steps to train on.
        schedule: ``steps``, ``batch_size``, ``lr`` and ``speed``, as for :func:`pretrain`.
    """
    student = deepcopy(adapter.base).requires_grad_(True)
    device = next(adapter.parameters()).device
    steps = sample_predicted_steps(adapter, states, action_spec, samples).to(device)
    change = (steps["next", "observation"] - steps["observation"]).float()
    if "scale" in adapter.predict_base(steps["observation"][:2], steps["action"][:2]).members:
        scales = [
            adapter.predict_base(chunk["observation"], chunk["action"]).members["scale"]
            for chunk in steps.split(SCALE_CHUNK_SIZE)
        ]
        steps["scale"] = torch.cat(scales)
    deviation = change.std(0)
    loss = DistillationLoss(student, deviation.where(deviation > 0, 1))
    minimize_loss(loss, steps, anneal=True, **schedule)
    return student
