"""The simulated teacher of RENEW, which prefers the more realistic predicted segment."""

from collections.abc import Callable

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from prefworld.modules.keys import Keyed
from prefworld.modules.members import flatten_event
from prefworld.modules.rollouts import HISTORY, decode_segments, get_history
from prefworld.teachers.teacher import SimulatedTeacher


class RealismTeacher(Keyed, SimulatedTeacher):
    """Prefers the segment closest to the true trajectory from its start state under its actions.

    The distance is L1 between tile codes, and squared L2 between vectors.

    Args:
        truth: maps an observation, an action and a predicted next observation to the nearest
            feasible next observation, as :meth:`MarkovEnv.nearest_outcome` does. If the queries
            have a history, it also receives ``history=``, the true steps so far, ``[*batch, L]``.
        strict: label a tie when no grid candidate is feasible, as a human would. A predicted
            vector is never exact, so the closer one is still preferred.
        reveal: replace the last candidate by the true segment. The paper describes such pairs,
            but they leak true transitions to the learner, which a human labeller cannot.
        mistakes: the label noise, as in :class:`SimulatedTeacher`.

    >>> from tensordict import TensorDict
    >>> zeros = torch.zeros(1, 2, 1)
    >>> segments = TensorDict(observation=zeros, action=zeros + 1, batch_size=[1, 2, 1])
    >>> segments["next", "observation"] = torch.tensor([[[3.0], [0.5]]])
    >>> teacher = RealismTeacher(lambda observation, action, predicted: observation + action)
    >>> teacher(TensorDict(segments=segments, batch_size=[1]))["best"]
    tensor([[False,  True]])
    """

    def __init__(
        self,
        truth: Callable[..., Tensor],
        *,
        strict: bool = False,
        reveal: bool = False,
        mistakes: float = 0.0,
    ) -> None:
        super().__init__(mistakes=mistakes)
        self.truth, self.strict, self.reveal = truth, strict, reveal

    def ask(self, queries: TensorDictBase) -> None:
        if self.reveal:
            keys = self.tensor_keys
            queries = queries.cpu().clone()
            true_trajectory = self.compute_true_trajectory(queries["segments"])
            last_candidate = queries["segments"][:, -1]
            last_candidate[keys.next_observation].copy_(true_trajectory[:, -1])
            last_candidate[keys.observation][:, 1:] = last_candidate[keys.next_observation][:, :-1]
        super().ask(queries)

    def compute_true_trajectory(self, segments: TensorDictBase) -> Tensor:
        """Return the true next observations, ``[B, K, T, ...]``, of ``segments``, ``[B, K, T]``."""
        keys = self.tensor_keys
        state: Tensor = segments[keys.observation][:, :, 0]
        history = get_history(segments[:, :, 0]) if HISTORY in segments else None
        trajectory = []
        for step in segments.unbind(2):
            action = step[keys.action]
            # The copies guard against a `truth` that modifies or reuses its tensors.
            inputs = state.clone(), action.clone(), step[keys.next_observation].clone()
            if history is None:
                next_state = self.truth(*inputs).clone()
            else:
                next_state = self.truth(*inputs, history=history).clone()
                history = self._extend_history(history, state, action, next_state)
            trajectory.append(next_state)
            state = next_state
        return torch.stack(trajectory, 2)

    def _extend_history(
        self, history: TensorDictBase, state: Tensor, action: Tensor, next_state: Tensor
    ) -> TensorDictBase:
        keys = self.tensor_keys
        step = history[:, :, -1].copy().set(keys.action, action)
        step.update({keys.observation: state, keys.next_observation: next_state})
        step["mask"] = torch.ones(step.shape, dtype=torch.bool)
        return TensorDict.cat([history, step.select(*history.keys(True, True)).unsqueeze(2)], 2)

    def distance(self, segments: TensorDictBase) -> Tensor:
        """Return the distance, ``[B, K]``, of ``segments`` from the true trajectory."""
        predicted = segments[self.tensor_keys.next_observation]
        target = self.compute_true_trajectory(segments)
        difference = flatten_event(predicted.float() - target.float(), 3)
        if predicted.is_floating_point():
            step_distance = difference.square().sum(-1)
        else:
            step_distance = difference.abs().sum(-1)
        if "mask" in segments:
            step_distance = step_distance.where(segments["mask"], 0)
        return step_distance.sum(2).nan_to_num(torch.inf)

    def judge(self, segments: TensorDictBase) -> Tensor:
        segments = decode_segments(segments)
        distance = self.distance(segments)
        if self.strict and not segments[self.tensor_keys.next_observation].is_floating_point():
            distance = (distance > 0).float()
        return distance == distance.amin(1, keepdim=True)
