"""Factories for the components that a repair recipe names."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from prefworld.collectors import StartStateSource, UncertaintyWeightedCollector
from prefworld.envs import MarkovEnv
from prefworld.modules import LatentLikelihood, WorldModel, load_world_model
from prefworld.modules.dynamics.adapter import Adapter
from prefworld.modules.lookup import lookup_option
from prefworld.objectives import DLHFLoss
from prefworld.teachers import Outcomes, PersonTeacher, RealismTeacher, Teacher
from prefworld.teachers.names import REALISM_TEACHERS
from prefworld.trainers.feedback import Feedback
from prefworld.trainers.options import instantiate_target
from prefworld.trainers.repair.adaptation import make_adapter
from prefworld.trainers.repair.datasets import Datasets
from prefworld.trainers.repair.pretraining import pretrain
from prefworld.trainers.repair.recipe import RepairRecipe
from prefworld.trainers.runs.numbering import translate_model
from prefworld.trainers.runs.run import Run
from prefworld.trainers.runs.teachers import open_teacher
from prefworld.trainers.user_models import load_user_model


def make_model(recipe: RepairRecipe, env: MarkovEnv) -> WorldModel:
    """The world model of a repair.

    Args:
        recipe: its ``model`` names an entry of ``models`` to build, a ``.pt`` file to load, or the
            user's network.
        env: gives the observation and action specs.
    """
    if recipe.has_user_model:
        model = load_user_model(recipe.model)
        model.code_table = model.code_table or getattr(env, "code_table", None)
        return model
    if recipe.model_file:
        return translate_model(load_world_model(recipe.model), Path(recipe.model), env)
    model = instantiate_target(lookup_option(vars(recipe.models), recipe.model, "model"), env)
    model.code_table = getattr(env, "code_table", None)
    return model


def prepare_model(
    recipe: RepairRecipe, env: MarkovEnv, model: WorldModel, data: Datasets
) -> WorldModel:
    """The model that labels train: ``model`` after any pretraining, or an adapter over it.

    Args:
        recipe: gives ``pretrain.fit`` and ``adapt``. The user's own model is never pretrained.
        env: gives the specs.
        model: from :func:`make_model`.
        data: from :func:`make_datasets`.
    """
    if not recipe.has_user_model:
        pretrain(model, data.offline, **recipe.pretrain.fit)
    if not recipe.adapt or isinstance(model, Adapter):
        return model
    states = data.pool.states if isinstance(data.pool, StartStateSource) else data.pool
    return make_adapter(recipe, env, model, states)


def make_teacher(recipe: RepairRecipe, env: MarkovEnv, run: Run) -> Teacher:
    """The teacher that labels the realism of predictions.

    Args:
        recipe: its ``teacher`` names the teacher.
        env: gives a simulated teacher the true outcomes, and renders queries for a human.
        run: closes the teacher when it ends.
    """
    simulated: dict[str, Callable[[], Teacher]] = {
        name: partial(RealismTeacher, env.nearest_outcome, **options)
        for name, options in REALISM_TEACHERS.items()
    }
    simulated["person"] = partial(PersonTeacher, env.matching_outcome, env.landmarks)
    if recipe.teacher in simulated and not env.has_simulator:
        raise ValueError(
            f"teacher={recipe.teacher} needs a simulator: with env=none, give teacher=human, "
            "or teacher=none and stored_labels"
        )
    if recipe.renders_queries and env.human_incompatibility:
        raise ValueError(
            f"teacher={recipe.teacher} cannot judge {recipe.world}: {env.human_incompatibility}"
        )
    return open_teacher(run, simulated, partial(Outcomes.for_env, env))


def make_feedback(recipe: RepairRecipe, env: MarkovEnv, run: Run) -> Feedback:
    """The teacher of :func:`make_teacher`, with its label budget and any stored labels.

    Args:
        recipe: gives ``teacher`` and the budget, ``labels``.
        env: see :func:`make_teacher`.
        run: gives the stored labels.
    """
    return Feedback(make_teacher(recipe, env, run), recipe.labels, store=run.stored_labels)


def make_loss(recipe: RepairRecipe, collector: UncertaintyWeightedCollector) -> DLHFLoss:
    """The DLHF loss of a repair.

    Args:
        recipe: gives the ``loss`` options, and the ``likelihood``: of outcomes or of latents.
        collector: its ``world_model`` is trained.
    """
    if lookup_option({"outcomes": False, "latents": True}, recipe.likelihood, "likelihood"):
        return DLHFLoss(LatentLikelihood(collector.world_model), **{**recipe.loss, "agreement": 0})
    return DLHFLoss(collector.world_model, **recipe.loss)
