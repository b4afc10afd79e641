"""The generator that each value of ``collector.candidates`` names."""

from collections.abc import Callable
from functools import partial

from prefworld.collectors.candidates.boundary import BoundaryAlternatives
from prefworld.collectors.candidates.categorical import CategoricalAlternatives
from prefworld.collectors.candidates.continuous import ContinuousAlternatives
from prefworld.collectors.candidates.free_motion import FreeMotionClips
from prefworld.collectors.candidates.gated import GatedClips
from prefworld.collectors.candidates.generator import CandidateGenerator
from prefworld.collectors.candidates.mixture import StepClipMixture
from prefworld.collectors.candidates.most_probable import MostProbableOutcomes
from prefworld.collectors.candidates.product import ProductAlternatives
from prefworld.collectors.candidates.stepwise import (
    FunctionGenerator,
    ModelSamples,
    OutcomeFunction,
)
from prefworld.modules.lookup import lookup_option

GENERATORS: dict[str, Callable[[], CandidateGenerator]] = {
    "sampled": ModelSamples,
    "disputed": CategoricalAlternatives,
    "drawn": partial(
        CategoricalAlternatives,
        random_cell_prob=0.5,
        identity_prob=0.05,
        inverse_temperature=0.25,
        sample_prediction=True,
    ),
    "bracketing": ContinuousAlternatives,
    "mixed": ProductAlternatives,
    "likeliest": MostProbableOutcomes,
    "likeliest_by_action": partial(MostProbableOutcomes, by_action=True),
    "surveyed": partial(MostProbableOutcomes, by_action=True, known_state_count=4),
    "typical": partial(MostProbableOutcomes, stochastic=True),
    "stopping": BoundaryAlternatives,
    "switching": StepClipMixture,
    "gated": GatedClips,
    "probing": FreeMotionClips,
}


def make_generator(candidates: str | CandidateGenerator | OutcomeFunction) -> CandidateGenerator:
    """The generator that ``candidates`` is, names, or gives the outcomes of."""
    if isinstance(candidates, CandidateGenerator):
        return candidates
    if callable(candidates):
        return FunctionGenerator(candidates)
    return lookup_option(GENERATORS, candidates, "candidates")()
