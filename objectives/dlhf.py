"""Dynamics learning from human feedback: Eq. 1 and 2 of the RENEW paper."""

from dataclasses import dataclass

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from prefworld.modules.checks import can_read_values, require_within
from prefworld.modules.distributions import EnsembleDistribution, ImplicitDistribution
from prefworld.modules.feasibility import FeasibilityLabels, with_label_noise
from prefworld.modules.members import flatten_event
from prefworld.modules.rollouts import get_members, run_sequence
from prefworld.objectives.bradley_terry import BradleyTerryLoss
from prefworld.objectives.keyed_loss import compute_simplicity_term, get_simplicity_keys

AGREEMENT_NOISE = 0.05  # the assumed error rate of the cells on which both candidates agree


def agreement_loss(log_probs: Tensor, outcomes: Tensor, mask: Tensor) -> Tensor:
    """The negative log-likelihood of the cells on which both candidates agree, per pair.

    These cells cancel in the Bradley-Terry loss, so without this term their predictions drift. The
    loss is bounded, because both candidates may be wrong.

    Args:
        log_probs: each member's log-probability of each cell, ``[B, 2, T, E, cells]``.
        outcomes: the candidates' next observations, ``[B, 2, T, cells]``.
        mask: the steps to include, ``[B, 2, T]``.
    """
    agreed = (outcomes[:, 0] == outcomes[:, 1]) & mask.all(1).unsqueeze(-1)
    cell_log_probs = with_label_noise(log_probs, AGREEMENT_NOISE).mean((1, 3))
    return -(cell_log_probs * agreed).sum() / len(mask)


class DLHFLoss(BradleyTerryLoss):
    """Bradley-Terry on the segments' log-likelihoods under ``world_model``: ``"loss_dlhf"``.

    Args:
        world_model: writes ``"members"``, or ``"log_prob"`` of shape ``[*batch]``.
        agreement: the weight of ``"loss_agreement"``; see :func:`agreement_loss`. It excludes
            ties, which often mean that both candidates are wrong.
        verdicts: the weight of ``"loss_verdict"``, on the pairs that have feasibility labels; see
            :meth:`EnsembleDistribution.feasibility_loss`.
        simplicity: the weight of ``"loss_simplicity"``, which is ``world_model.complexity()``.
        shared_inputs: whether both segments of each pair hold the same observations and actions,
            as one-step pairs with a shared action do. The model then runs once per pair.
        apart: in ``"loss_dlhf"``, a pair trains only its ``"member"``, counted from 1. A pair
            whose ``"member"`` is 0 trains all.
        ties, mistakes: see :class:`BradleyTerryLoss`.

    >>> import torch
    >>> from tensordict import TensorDict
    >>> from tensordict.nn import TensorDictModule
    >>> model = TensorDictModule(lambda x: -x.abs(), [("next", "observation")], ["log_prob"])
    >>> segments = TensorDict({("next", "observation"): torch.tensor([[[1.0], [3.0]]])}, [1, 2, 1])
    >>> pairs = TensorDict(segments=segments, label=torch.tensor([0.0]), batch_size=[1])
    >>> DLHFLoss(model)(pairs)["loss_dlhf"]  # −log logistic(−1 − −3)
    tensor(0.1269)
    """

    @dataclass
    class _AcceptedKeys(BradleyTerryLoss._AcceptedKeys):
        log_prob: NestedKey = "log_prob"
        verdict: NestedKey = "verdict"
        cell_verdict: NestedKey = "cell_verdict"
        member: NestedKey = "member"

    loss_key = "loss_dlhf"

    def __init__(
        self,
        world_model: TensorDictModuleBase,
        *,
        agreement: float = 0.0,
        verdicts: float = 0.0,
        simplicity: float = 0.0,
        shared_inputs: bool = False,
        apart: bool = False,
        ties: float = 1.0,
        mistakes: float = 0.0,
    ) -> None:
        super().__init__(ties=ties, mistakes=mistakes)
        self.world_model = world_model
        self.agreement, self.simplicity, self.shared_inputs = agreement, simplicity, shared_inputs
        self.verdicts, self.apart = verdicts, apart
        self.out_keys = [self.loss_key, "accuracy", *get_simplicity_keys(world_model, simplicity)]
        if agreement:
            self.out_keys += ["loss_agreement"]
        if verdicts:
            self.out_keys += ["loss_verdict"]

    def reduce_members(self, losses: Tensor, pairs: TensorDictBase) -> Tensor:
        member = pairs.get(self.tensor_keys.member, None)
        mean_loss = super().reduce_members(losses, pairs)
        if not self.apart or member is None:
            return mean_loss
        require_within(member, 0, losses.shape[-1], "members")
        losses = torch.cat([mean_loss.unsqueeze(-1), losses], -1)  # index 0 selects the mean
        return losses.gather(1, member.unsqueeze(1)).squeeze(1)

    def score_steps(
        self, segments: TensorDictBase, mask: Tensor, pairs: TensorDictBase
    ) -> tuple[Tensor, dict[str, Tensor]]:
        keys = self.tensor_keys
        label = pairs[keys.label]
        if self.shared_inputs and can_read_values(label):
            first, second = segments.select(keys.observation, keys.action).unbind(1)
            if (first != second).any():
                raise ValueError(
                    "shared_inputs=True, but the observations or actions within a pair differ"
                )
        inputs = segments[:, :1] if self.shared_inputs else segments
        output = run_sequence(self.world_model, inputs, self.model_keys)
        members = get_members(output, self.model_keys, keys.log_prob)
        if keys.log_prob in members.keys(True):
            members = members.select().set("log_prob", members[keys.log_prob])
        distribution = EnsembleDistribution.from_members(members)
        needs_predictions = self.agreement or self.shared_inputs
        if needs_predictions and isinstance(distribution, ImplicitDistribution):
            raise ValueError(
                'a model that writes only "log_prob" needs agreement=0 and shared_inputs=False, '
                f"got agreement={self.agreement} and shared_inputs={self.shared_inputs}"
            )

        outcomes = segments["next", keys.observation]
        scores = distribution.score_steps(outcomes, mask)
        terms = compute_simplicity_term(self.world_model, self.simplicity)
        if self.agreement:
            cells = flatten_event(outcomes, segments.batch_dims)
            untied_mask = mask & (label != 0.5).view(-1, 1, 1)
            terms["loss_agreement"] = self.agreement * agreement_loss(scores, cells, untied_mask)
        if self.verdicts and (verdict := pairs.get(keys.verdict, None)) is not None:
            labels = FeasibilityLabels(
                verdict, pairs.get(keys.cell_verdict, None), mask, self.mistakes
            )
            losses = distribution.feasibility_loss(outcomes, scores, labels)
            terms["loss_verdict"] = self.verdicts * losses.mean()
        elif self.verdicts:
            terms["loss_verdict"] = 0 * scores.mean()
        return scores.sum(-1), terms
