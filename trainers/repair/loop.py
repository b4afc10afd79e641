"""RENEW's training loop: generate queries, collect labels, update the world model."""

import sys
from collections.abc import Callable, Iterator
from copy import deepcopy

from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import nn
from tqdm import tqdm

from prefworld.collectors import UncertaintyWeightedCollector, sample_disagreement_queries
from prefworld.modules.dynamics.adapter import Adapter
from prefworld.modules.lookup import lookup_option
from prefworld.objectives import DLHFLoss
from prefworld.teachers import FollowUp
from prefworld.trainers.acceleration import Accelerated, compile_function
from prefworld.trainers.feedback import Feedback
from prefworld.trainers.learner import Learner
from prefworld.trainers.repair.acceptance import MIN_WINS, AcceptanceTest, count_validation_labels
from prefworld.trainers.repair.auxiliary_losses import add_offline_loss, add_rehearsal_loss
from prefworld.trainers.repair.diagnosis import diagnose_labels, diagnose_model
from prefworld.trainers.repair.pretraining import ADAM_BETAS
from prefworld.trainers.repair.progress import (
    count_recent_wins,
    describe_progress,
    insert_ab_queries,
)
from prefworld.trainers.trainer import Trainer

DIAGNOSED_LABEL_COUNT = 56  # later queries are hard by design
MAX_AB_ATTEMPTS = 4  # a small env may have too few distinct A/B queries
ACCEPTANCE_MESSAGE = "The repair is kept."
REJECTION_MESSAGE = (
    "That does not show that the repair is better, so the original is kept. No answer is lost: "
    "to go on from them, repeat the run in the same output_dir with more labels, such as labels={}."
)


class RenewTrainer(Trainer):
    """Repairs a world model from preferences. Iterate over it; each round yields its metrics.

    Args:
        collector: generates the queries. Its ``world_model`` is trained in place.
        feedback: the teacher, the label budget and the labels.
        loss: the preference loss of that model.
        lr: Adam's learning rate.
        batch_size: labelled pairs per gradient step.
        updates_per_label: gradient steps per label.
        replay: samples batches from all labels so far. Otherwise batches take the labels in order,
            and ``updates_per_label`` is at least ``1 / batch_size``, so that each label is used.
        anneal: warms the learning rate up over the first sixth of the updates, and decays it to 0
            over the last half.
        min_warmup_updates: the fewest updates that the warm-up takes. A few labels then train at a
            lower learning rate, which the model would otherwise overfit.
        rehearsal: the weight of a :class:`RehearsalLoss` on the original model's predictions.
        offline: the weight of a :class:`LikelihoodLoss` on ``transitions``.
        transitions: real ones, ``[N]``. By default those of the collector's pool.
        follow_up: the query after the label "neither": ``"where"``, ``"closer"`` or ``"none"``.
        progress_queries: the queries in each batch that compare the model with the original. They
            give the labeller an unbiased estimate of progress, and then train like the others.
        guard: the fraction of the budget reserved for the acceptance test, which gets at least 24
            labels, or a third of a lower budget. If the repaired
            model fails the test, :meth:`result` is the original. 0 disables the test.
        sequential: stops the acceptance test once it is decided, to spare a person's time.
        speed: see :class:`Learner`.

    Attributes:
        original: a copy of the model before the repair, or an adapter's frozen model.
        diagnoses: messages about why the repair may fail, by their subject.
        updates: the number of gradient steps so far.
        tested: the label count up to which the last acceptance test could run, or else the number
            of stored labels.
    """

    unit = "labels"
    checkpointed = (
        "model",
        "original",
        "learner",
        "feedback",
        "collector",
        "updates",
        "tested",
    )

    def __init__(
        self,
        collector: UncertaintyWeightedCollector,
        feedback: Feedback,
        loss: DLHFLoss,
        *,
        lr: float,
        batch_size: int,
        updates_per_label: float,
        replay: bool = True,
        anneal: bool = False,
        min_warmup_updates: int = 0,
        rehearsal: float = 0.0,
        offline: float = 0.0,
        transitions: TensorDictBase | None = None,
        follow_up: str = "none",
        progress_queries: int = 0,
        guard: float = 0.0,
        sequential: bool = False,
        speed: str = "fast",
    ) -> None:
        if not 0 <= guard < 1:
            raise ValueError(f"guard must be in [0, 1), got {guard}")
        if updates_per_label <= 0:
            raise ValueError(f"updates_per_label must be positive, got {updates_per_label}")
        if not 0 <= progress_queries <= collector.requested_frames_per_batch:
            raise ValueError(
                f"progress_queries must be 0 to queries_per_batch, got {progress_queries}"
            )
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, got {batch_size}")
        self.collector, self.feedback, self.model = collector, feedback, collector.world_model
        for store in (feedback.store, feedback.held_out):
            store.translate_codes(getattr(self.model, "code_table", None))
        self.loss = loss
        self.original = self.model.base if isinstance(self.model, Adapter) else deepcopy(self.model)
        collector.reference_model = self.original
        objective: nn.Module = loss
        if rehearsal:
            objective = add_rehearsal_loss(objective, collector, rehearsal)
        transitions = collector.source.states if transitions is None else transitions
        if offline and len(transitions):
            objective = add_offline_loss(objective, collector, transitions, offline)
        self.learner = Learner(objective, lr=lr, betas=ADAM_BETAS, speed=speed)
        device = self.learner.device
        self.propose: Callable[[], TensorDictBase] = collector.propose
        if collector.is_static:
            self.propose = Accelerated(
                compile_function(collector.propose, speed, device), speed, device
            )
        self.batch_size, self.updates_per_label = batch_size, updates_per_label
        if not replay:
            self.updates_per_label = max(updates_per_label, 1 / batch_size)
        self.replay, self.anneal, self.min_warmup_updates = replay, anneal, min_warmup_updates
        follow_ups = {option.name.lower(): option for option in FollowUp}
        self.follow_up = lookup_option(follow_ups, follow_up, "follow_up")
        if self.follow_up == FollowUp.WHERE and collector.horizon > 1:
            raise ValueError(
                f"follow_up=where needs horizon=1, got {collector.horizon}: use closer or none"
            )
        if self.follow_up == FollowUp.WHERE and not self.has_grid_observations:
            raise ValueError("follow_up=where needs grid observations: use closer or none")
        self.total, self.updates = feedback.budget, 0
        self.tested = feedback.store.spent
        self.progress_queries, self.initial_pair_count = progress_queries, feedback.store.asked
        self.acceptance_fraction, self.sequential = guard, sequential
        self.acceptance_test = AcceptanceTest(collector, self.original, feedback.held_out)
        self.withheld_rows = None
        self.transitions = transitions
        self.diagnoses: dict[str, str] = {}
        if guard and len(feedback.store) and self.reserved_label_count < MIN_WINS:
            self.withheld_rows = self.acceptance_test.withhold_labels(feedback.store)

    @property
    def has_grid_observations(self) -> bool:
        states = self.collector.source.states[self.collector.tensor_keys.observation]
        return (
            states.ndim == 3
            and not states.is_floating_point()
            and not hasattr(self.model, "decode")
        )

    @property
    def reserved_label_count(self) -> int:
        """The number of labels still reserved for the acceptance test."""
        return count_validation_labels(self.acceptance_fraction, max(self.total - self.tested, 0))

    @property
    def progress(self) -> int:
        return self.feedback.store.spent - int(self.count_updates_due() / self.updates_per_label)

    def __iter__(self) -> Iterator[dict[str, float]]:
        feedback, teacher = self.feedback, self.feedback.teacher
        teacher.announce(
            "The model learns from each answer, and picks new questions.", may_finish=True
        )
        if len(self.transitions) and ("next", "observation") in self.transitions.keys(True):
            self.report_diagnosis("model", diagnose_model(self.original, self.transitions))
        yield from self.train_on_queries()
        if teacher.finished and self.anneal and len(feedback.store):
            teacher.announce("Finishing the training. A few last questions follow.")
            self.finish_annealing()
        yield from self.run_acceptance_test()
        teacher.announce(self.outcome(), ended=True)

    def train_on_queries(self) -> Iterator[dict[str, float]]:
        """Query and train, until only the reserved labels remain or the teacher finishes."""
        feedback, teacher = self.feedback, self.feedback.teacher
        queries_per_batch = self.collector.requested_frames_per_batch
        max_round_updates = self.count_updates_for(queries_per_batch * (1 + self.follow_up))
        feedback.receive()
        if (
            not self.replay
            and self.count_affordable_queries()
            and self.count_labels(0) > feedback.store.spent
        ):
            self.updates -= 1  # a raised budget completes the partial batch, so train on it again
        while self.count_affordable_queries() or self.count_updates_due() or not teacher.settle():
            if self.count_affordable_queries() and teacher.pending <= queries_per_batch // 2:
                self.collector.labels = feedback.store.comparisons.to(self.collector.device)
                queries = self.collector.collect(self.propose)
                if self.progress_queries and self.updates:
                    queries = insert_ab_queries(queries, self.collector, self.progress_queries)
                feedback.ask(queries, follow_up=self.follow_up, keep=self.reserved_label_count)
            feedback.receive(timeout=0 if self.count_updates_due() else 0.2)
            if "labels" not in self.diagnoses and 0 < len(feedback.store) <= DIAGNOSED_LABEL_COUNT:
                self.report_diagnosis("labels", diagnose_labels(feedback.store.pairs))
            if self.progress_queries:
                teacher.report_progress(describe_progress(*self.count_recent_wins()))
            self.update_model(min(self.count_updates_due(), max_round_updates))
            yield self.learner.report()
        if not self.replay and len(feedback.store) and self.count_labels(0) < feedback.store.spent:
            self.update_model(1)  # the last, partial batch

    def count_recent_wins(self) -> tuple[int, int]:
        """The latest A/B labels of this run's training for the model, and for the original."""
        return count_recent_wins(self.feedback.store.comparisons[self.initial_pair_count :])

    def report_diagnosis(self, subject: str, message: str | None) -> None:
        """Print any ``message``, and show it to the labeller, who may then finish early."""
        if message is not None:
            self.diagnoses[subject] = message
            tqdm.write(message, file=sys.stderr)
            self.feedback.teacher.announce(message, may_finish=True)

    def count_labels(self, extra_updates: int) -> int:
        """The number of labels that corresponds to ``updates + extra_updates`` gradient steps."""
        return round((self.updates + extra_updates) / self.updates_per_label)

    def run_acceptance_test(self) -> Iterator[dict[str, float]]:
        """Issue A/B queries in batches, until the test is decided or its labels are spent."""
        feedback, teacher = self.feedback, self.feedback.teacher
        if feedback.asked > self.tested or not feedback.held_out.asked:  # or else it is resumed
            limit = feedback.asked + self.reserved_label_count if teacher.finished else self.total
            self.tested = min(max(self.tested, limit), self.total)
        if self.updates and self.acceptance_fraction:
            teacher.announce("Last questions: they decide whether the repair is kept.")
        while True:
            while teacher.pending:
                feedback.receive(timeout=0.2)
                yield {}
            if not self.issue_ab_queries() and teacher.settle():
                return
            feedback.receive(timeout=0.2)
            yield {}

    def issue_ab_queries(self) -> bool:
        """Issue the test's next A/B queries, if any. Duplicates are free, and are replaced."""
        feedback, asked = self.feedback, self.feedback.asked
        available = min(self.tested - asked, feedback.remaining)
        if not (self.updates and self.acceptance_fraction and available > 0):
            return False
        count = self.acceptance_test.count_next_queries(available) if self.sequential else available
        self.collector.labels = feedback.store.comparisons.to(self.collector.device)
        for _ in range(MAX_AB_ATTEMPTS if count else 0):
            queries = sample_disagreement_queries(self.collector, self.original, count)
            if len(queries):
                feedback.ask(queries, held_out=True)
            if feedback.asked > asked or len(queries) < count:
                break
        return feedback.asked > asked

    def count_affordable_queries(self) -> int:
        """The number of training queries that the remaining budget allows."""
        if self.feedback.teacher.finished or self.tested >= self.total:
            return 0
        return self.feedback.count_affordable_queries(
            self.collector.num_candidates - 1, keep=self.reserved_label_count
        )

    def count_updates_for(self, query_count: int) -> int:
        label_count = query_count * (self.collector.num_candidates - 1)
        return max(round(label_count * self.updates_per_label), 1)

    def count_updates_due(self) -> int:
        store = self.feedback.store
        if not len(store):
            return 0
        return max(int(store.spent * self.updates_per_label) - self.updates, 0)

    def update_model(self, update_count: int) -> None:
        """Take ``update_count`` gradient steps on the learning rate schedule."""
        planned_count = (self.total - self.reserved_label_count) * self.updates_per_label
        for _ in range(update_count):
            if self.anneal:
                fraction = (self.updates + 0.5) / max(planned_count, self.updates + 1)
                warmup = min(6 * fraction, (self.updates + 0.5) / (self.min_warmup_updates or 0.5))
                self.learner.scale_lr(min(warmup, 1, 2 * (1 - fraction)))
            self.learner(self.sample_batch())
            self.updates += 1

    def finish_annealing(self) -> None:
        """Decay the learning rate to 0 early, over a quarter as many updates as so far."""
        initial_scale = float(self.learner.lr) / self.learner.base_lr
        update_count = self.updates // 4
        for remaining in range(update_count, 0, -1):
            self.learner.scale_lr(initial_scale * remaining / update_count)
            self.learner(self.sample_batch())

    def sample_batch(self) -> TensorDictBase:
        store = self.feedback.store
        if self.replay:
            return store.sample(self.batch_size, without=self.withheld_rows)
        return store.get_latest(
            self.batch_size, label_count=self.count_labels(1), without=self.withheld_rows
        )

    def compute_held_out_accuracy(self) -> dict[str, float]:
        """Each model's accuracy on the held-out labels that are not ties; empty without any."""
        results = self.acceptance_test.check_predictions()
        return {name: is_correct.float().mean().item() for name, is_correct in results.items()}

    def result(self) -> TensorDictModuleBase:
        """The repaired model, or the original if the acceptance test rejects the repair."""
        is_tested = self.acceptance_fraction and self.updates
        if is_tested and not self.acceptance_test.is_accepted():
            return self.original
        return self.model

    def outcome(self) -> str:
        """The result of the acceptance test, as a message for the labeller."""
        if not self.updates:
            return "No answer could train the model, so it is unchanged."
        if not self.acceptance_fraction:
            return "The repaired model is kept untested, as the acceptance test is off."
        wins, losses = self.acceptance_test.count_wins()
        decision = ACCEPTANCE_MESSAGE
        if not self.acceptance_test.is_accepted():
            decision = REJECTION_MESSAGE.format(self.total + max(self.total // 2, 100))
        return (
            f"Of the answers that neither model learned from, {wins + losses} told them apart: "
            f"{losses} for the model before the repair, and {wins} for the one after. {decision}"
        )
