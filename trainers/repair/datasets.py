"""The training and validation data of a repair."""

from typing import NamedTuple

from tensordict import TensorDictBase

from prefworld.collectors import GrowingPool, StartStateSource
from prefworld.data import load_transitions
from prefworld.envs import MarkovEnv, offline_transitions, start_states, validation_transitions
from prefworld.modules.states import mask_excluded_states, split_by_hash
from prefworld.trainers.feedback import Feedback
from prefworld.trainers.repair.recipe import RepairRecipe

# One state in this many is held out, where there are too few states to sample new ones.
OFFLINE_SPLIT_MODULUS = 8
SMALL_ENV_SPLIT_MODULUS = 4
COVERAGE_SAMPLE_COUNT = 256  # start states sampled to estimate the validation set's coverage


class Datasets(NamedTuple):
    """The data of a repair.

    Attributes:
        offline: transitions for pretraining, ``[N]``.
        pool: the start states of queries, or a source that extends the offline data with rollouts.
        validation: transitions for evaluation only, ``[M]``.
    """

    offline: TensorDictBase
    pool: TensorDictBase | StartStateSource
    validation: TensorDictBase


def make_datasets(recipe: RepairRecipe, env: MarkovEnv, feedback: Feedback) -> Datasets:
    """The ``offline`` transitions, the ``pool`` of start states and the ``validation`` set.

    No training data starts from a validation state. The exception is a tabular env, where a model
    could never predict a held-out state.

    Args:
        recipe: gives the sizes, and any offline data set.
        env: is sampled, if it has a simulator.
        feedback: the start states of its stored labels are excluded from the validation set.
    """
    feedback.teacher.announce(
        "The run gathers its data and pretrains the model, which takes a moment."
    )
    settings = recipe.pretrain
    env.learner_steps = 0
    offline = load_transitions(str(settings.data), env, **recipe.reader) if settings.data else None
    if offline is None or env.has_simulator:
        validation = make_validation_set(env, recipe.validation)
    elif env.is_tabular:
        validation = offline[: recipe.validation]
    else:
        is_held_out = split_by_hash(OFFLINE_SPLIT_MODULUS, offline["observation"])
        validation = offline[is_held_out][: recipe.validation]
        offline = offline[mask_excluded_states(offline["observation"], validation)]
    if len(feedback.store) and not env.is_tabular:
        labelled = feedback.store.pairs["segments"][:, :, 0].flatten().cpu()
        validation = validation[mask_excluded_states(validation["observation"], labelled)]
    if offline is not None and not env.is_tabular:
        validation = validation[mask_excluded_states(validation["observation"], offline)]
    excluded = None if env.is_tabular else validation
    if offline is not None:
        env.learner_steps += len(offline)
    else:
        count = 0 if recipe.is_pretrained and recipe.starts != "data" else settings.transitions
        offline = offline_transitions(
            env,
            count,
            blocked_moves=settings.blocked_moves,
            rollout_length=settings.rollout_length,
            avoid=excluded,
        )
    if not len(validation):
        raise ValueError(
            f"no held-out transition is left to evaluate on: raise validation={recipe.validation}"
        )
    if recipe.starts != "data":
        return Datasets(offline, start_states(env, recipe.pool, avoid=excluded), validation)
    if not len(offline):
        raise ValueError("starts=data needs offline transitions outside the validation set, got 0")
    return Datasets(offline, GrowingPool(offline, walk=recipe.walk, avoid=excluded), validation)


def make_validation_set(env: MarkovEnv, count: int) -> TensorDictBase:
    """``count`` transitions of ``env``, or a subset if they cover half of its start states."""
    validation = validation_transitions(env, count)
    rng_state = env.generator.get_state()
    uncovered = start_states(env, COVERAGE_SAMPLE_COUNT, avoid=validation)
    env.generator.set_state(rng_state)
    env.learner_steps = 0  # these samples are not training data
    if len(uncovered) > COVERAGE_SAMPLE_COUNT / 2 or env.is_tabular:
        return validation
    return validation[split_by_hash(SMALL_ENV_SPLIT_MODULUS, validation["observation"])]
