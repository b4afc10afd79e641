"""RENEW's active querying: imagine outcomes where the model is most uncertain."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torchrl._utils import seed_generator
from torchrl.collectors import BaseCollector
from torchrl.data import TensorSpec

from prefworld.collectors.candidates.generator import CandidateGenerator
from prefworld.collectors.candidates.registry import make_generator
from prefworld.collectors.candidates.stepwise import ModelSamples, OutcomeFunction
from prefworld.collectors.context import QueryContext, StartStateSource
from prefworld.collectors.pipeline import generate_queries
from prefworld.collectors.pool import Pool
from prefworld.collectors.selection import SELECTIONS, Selection
from prefworld.modules.checks import require_pair
from prefworld.modules.keys import Keyed
from prefworld.modules.lookup import lookup_option
from prefworld.modules.uncertainty import UncertaintyEstimator


class UncertaintyWeightedCollector(Keyed, BaseCollector):
    """Yields queries: ``"segments"`` of batch size ``[B, K, T]``, imagined by ``world_model``.

    For each batch, a source samples start states, a generator proposes a query for each, the
    estimator weighs the proposals under the current model, and the selection picks ``B`` of them.
    It needs no simulator.

    Args:
        world_model: writes ``"members"``, or samples and scores its own outcomes.
        start_states: valid states, ``[N]``, on the model's device, each with any ``"history"``; or
            a :class:`StartStateSource`.
        action_spec: actions are sampled uniformly from it.
        estimator: by default the generator's, which is mostly :class:`MutualInformation`. It always
            sees the default keys.
        selection: ``"proportional"``, ``"top_k"``, ``"nucleus"``, ``"uniform"`` or a function.
        candidates: a :class:`CandidateGenerator`, the name of one, or a function from the
            ``members`` and observations of one step, ``[B, K]``, to the candidates' outcomes.
        queries_per_batch: B.
        num_candidates: K.
        horizon: T.
        shortlist: the start states that are scored for a batch, however large the pool.
        choose_actions: scores each start state along the actions of its query. Otherwise the score
            is the mean over first actions.
        shared_actions: whether all candidates of a query take the same actions.
        apart: queries each start state once for each member, with candidates that this member alone
            samples. The queries name it in ``"member"``, counting from 1.
        total_queries: when to stop; −1 is never.
        pre_collect_hook: called before each batch.
        post_collect_hook: called with each batch.

    Attributes:
        labels: set it to a store's ``comparisons``, which sources and generators then read.
        reference_model: set it to the model before its repair. By default it is ``world_model``.

    >>> from torchrl.data import Categorical
    >>> from prefworld.modules import TileCopyModel
    >>> states = TensorDict(observation=torch.randint(7, (100, 10, 10)), batch_size=[100])
    >>> collector = UncertaintyWeightedCollector(TileCopyModel(7, 4), states, Categorical(4))
    >>> next(iter(collector))["segments"].batch_size
    torch.Size([64, 2, 1])
    """

    def __init__(
        self,
        world_model: TensorDictModuleBase,
        start_states: TensorDictBase | StartStateSource,
        action_spec: TensorSpec,
        *,
        estimator: UncertaintyEstimator | None = None,
        selection: str | Selection = "proportional",
        candidates: str | CandidateGenerator | OutcomeFunction = "sampled",
        queries_per_batch: int = 64,
        num_candidates: int = 2,
        horizon: int = 1,
        shortlist: int = 1024,
        choose_actions: bool = False,
        shared_actions: bool = True,
        apart: bool = False,
        total_queries: int = -1,
        pre_collect_hook: Callable[[], None] | None = None,
        post_collect_hook: Callable[[TensorDictBase], None] | None = None,
    ) -> None:
        super().__init__(pre_collect_hook=pre_collect_hook, post_collect_hook=post_collect_hook)
        if num_candidates < 2 or horizon < 1:
            raise ValueError(
                f"need num_candidates >= 2 and horizon >= 1, got {num_candidates} and {horizon}"
            )
        if not 1 <= queries_per_batch <= shortlist:
            raise ValueError(
                f"queries_per_batch must be 1 to shortlist ({shortlist}), got {queries_per_batch}"
            )
        self.world_model = self.reference_model = world_model
        self.source = (
            start_states if isinstance(start_states, StartStateSource) else Pool(start_states)
        )
        self.generator = make_generator(candidates)
        self.estimator = self.generator.make_default_estimator() if estimator is None else estimator
        self.selection = lookup_option(SELECTIONS, selection, "selection")
        self.device = next(iter(self.source.states.values(True, True))).device
        self.action_spec = action_spec.to(self.device)
        self.labels: TensorDictBase = TensorDict(batch_size=[0])
        self.num_candidates, self.horizon, self.shortlist = num_candidates, horizon, shortlist
        self.choose_actions, self.shared_actions, self.apart = choose_actions, shared_actions, apart
        # BaseCollector counts in frames; here a frame is a query.
        self.requested_frames_per_batch, self.total_frames = queries_per_batch, total_queries
        self._frames, self._iter = 0, -1  # read by BaseCollector.stats
        if self.generator.needs_pairs:
            require_pair(num_candidates)
        if apart and not (isinstance(self.generator, ModelSamples) and self.context.is_markov):
            raise ValueError("apart needs sampled candidates, and a model of observations alone")

    @property
    def context(self) -> QueryContext:
        """What the source and the generator may read, as it is now."""
        return QueryContext(
            model=self.world_model,
            reference_model=self.reference_model,
            source=self.source,
            action_spec=self.action_spec,
            labels=self.labels,
            keys=self.tensor_keys,
            query_count=self.requested_frames_per_batch,
            num_candidates=self.num_candidates,
            horizon=self.horizon,
            shared_actions=self.shared_actions,
            choose_actions=self.choose_actions,
            apart=self.apart,
        )

    @property
    def is_static(self) -> bool:
        """Whether :meth:`propose` has fixed shapes, and never waits for the device."""
        is_latent = hasattr(self.world_model, "decode")
        return (
            self.source.is_static
            and self.generator.is_static
            and self.context.is_markov
            and not is_latent
        )

    def propose(self) -> TensorDictBase:
        """One batch of queries, ``[B]``. It runs no hook."""
        stages = self.source, self.generator, self.estimator, self.selection
        return generate_queries(*stages, self.shortlist, self.context)

    def collect(self, propose: Callable[[], TensorDictBase]) -> TensorDictBase:
        """Call ``propose`` between the two hooks, and count its queries in ``stats()``."""
        if self.pre_collect_hook is not None:
            self.pre_collect_hook()
        queries = propose()
        self._frames += len(queries)
        self._iter += 1
        self._record_stepped_frames(len(queries))
        if self.post_collect_hook is not None:
            self.post_collect_hook(queries)
        return queries

    def iterator(self) -> Iterator[TensorDictBase]:
        while self.total_frames < 0:
            yield self.collect(self.propose)
        while self._frames < self.total_frames:
            yield self.collect(lambda: self.propose()[: self.total_frames - self._frames])

    def set_seed(self, seed: int, static_seed: bool = False) -> int:
        """Seed torch's global generator. Returns the next seed, or ``seed`` if ``static_seed``."""
        torch.manual_seed(seed)
        return seed if static_seed else seed_generator(seed)

    def state_dict(self) -> OrderedDict[str, Any]:
        return OrderedDict(
            yielded=self._frames, batches=self._iter + 1, **self.generator.state_dict()
        )

    def load_state_dict(self, state_dict: OrderedDict[str, Any]) -> None:
        self._frames, self._iter = state_dict["yielded"], state_dict.get("batches", 0) - 1
        self._load_progress_state_dict({"stepped_frames": self._frames})
        self.generator.load_state_dict(state_dict)

    def shutdown(self, *args: Any, **kwargs: Any) -> None:
        """There is no env or worker to close."""
