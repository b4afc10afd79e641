"""The base class of generators whose two clips are labelled independently."""

from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from prefworld.collectors.candidates.generator import SCORED_STEPS, CandidateGenerator
from prefworld.collectors.context import QueryContext
from prefworld.modules.uncertainty import FeasibilityInformation, UncertaintyEstimator


class IndependentClips(CandidateGenerator):
    """Each proposal is one clip, in ``"scored_steps"``, and a query holds two selected ones.

    Each clip has its own start and is judged by itself, so a query gets two feasibility labels.
    """

    needs_pairs = True
    uncertainty_exponent = 2.0

    def count_selections(self, context: QueryContext) -> int:
        return 2 * context.query_count

    def make_queries(
        self, proposals: TensorDictBase, selected: Tensor, context: QueryContext
    ) -> TensorDictBase:
        clips = proposals[SCORED_STEPS][selected].view(context.query_count, 2, -1)
        return TensorDict(segments=clips, batch_size=[context.query_count])

    def make_default_estimator(self) -> UncertaintyEstimator:
        return FeasibilityInformation()
