"""What to query: start states, candidates and pairs."""

from prefworld.collectors.ab_queries import sample_disagreement_queries
from prefworld.collectors.candidates.boundary import BoundaryAlternatives
from prefworld.collectors.candidates.categorical import CategoricalAlternatives
from prefworld.collectors.candidates.continuous import ContinuousAlternatives
from prefworld.collectors.candidates.free_motion import FreeMotionClips
from prefworld.collectors.candidates.gated import GatedClips
from prefworld.collectors.candidates.generator import CandidateGenerator
from prefworld.collectors.candidates.mixture import StepClipMixture
from prefworld.collectors.candidates.most_probable import MostProbableOutcomes
from prefworld.collectors.candidates.product import ProductAlternatives
from prefworld.collectors.candidates.stepwise import ModelSamples, StepwiseGenerator
from prefworld.collectors.context import QueryContext, StartStateSource
from prefworld.collectors.pair_selection import PairSelector
from prefworld.collectors.planned_steps import PlannedSteps
from prefworld.collectors.pool import GrowingPool, Pool
from prefworld.collectors.uncertainty_weighted import UncertaintyWeightedCollector

__all__ = [
    "BoundaryAlternatives",
    "CandidateGenerator",
    "CategoricalAlternatives",
    "ContinuousAlternatives",
    "FreeMotionClips",
    "GatedClips",
    "GrowingPool",
    "ModelSamples",
    "MostProbableOutcomes",
    "PairSelector",
    "PlannedSteps",
    "Pool",
    "ProductAlternatives",
    "QueryContext",
    "StartStateSource",
    "StepClipMixture",
    "StepwiseGenerator",
    "UncertaintyWeightedCollector",
    "sample_disagreement_queries",
]
