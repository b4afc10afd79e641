"""The interface of the query pipeline's second stage."""

from abc import ABC, abstractmethod
from typing import Any

from tensordict import TensorDictBase
from torch import Tensor

from prefworld.collectors.context import QueryContext
from prefworld.modules.uncertainty import MutualInformation, UncertaintyEstimator

SCORED_STEPS, PRIOR_WEIGHT = "scored_steps", "weight"


class CandidateGenerator(ABC):
    """Proposes a query for each start state. Subclass it and write ``__call__``.

    The collector weighs each proposal by ``weight * (u + uncertainty_floor) **
    uncertainty_exponent``, where ``u`` is its estimator's mean over the first segment's steps, and
    selects among them.

    Attributes:
        uncertainty_exponent, uncertainty_floor: see above.
        stochastic: whether outcomes are random, so that a model's prediction is a sample.
        min_shortlist: the fewest start states that it needs for a batch.
        needs_pairs: whether it supports only ``num_candidates=2``.
        is_static: whether it has fixed shapes and never waits for the device, so that it can be
            compiled and captured.
    """

    uncertainty_exponent, uncertainty_floor = 1.0, 1e-12
    min_shortlist = 0
    stochastic = needs_pairs = is_static = False

    @abstractmethod
    def __call__(self, starts: TensorDictBase, context: QueryContext) -> TensorDictBase:
        """Proposals, ``[N]``, for ``starts``, ``[N]``.

        Each holds ``"segments"``, of batch size ``[N, K, T]``, and optionally a prior ``"weight"``,
        ``[N]``. Any other tensor is stored with the query's label. A generator whose candidates are
        costly returns ``"scored_steps"``, ``[N, M]``, for the estimator in place of ``"segments"``,
        and forms them in :meth:`make_queries`.
        """

    def count_selections(self, context: QueryContext) -> int:
        """How many proposals to select for ``context.query_count`` queries."""
        return context.query_count

    def make_queries(
        self, proposals: TensorDictBase, selected: Tensor, context: QueryContext
    ) -> TensorDictBase:
        """The queries, ``[B]``, from the ``proposals`` with the indices ``selected``."""
        return proposals.exclude(SCORED_STEPS, PRIOR_WEIGHT)[selected]

    def make_default_estimator(self) -> UncertaintyEstimator:
        """The estimator of a collector that is given none."""
        return MutualInformation()

    def make_ab_generator(self) -> CandidateGenerator | None:
        """The generator of the acceptance test's A/B queries, or None for the usual one."""
        return None

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Restore what :meth:`state_dict` returned."""
