"""Steps any world model, whether it is recurrent, implicit or latent.

A model may

- be recurrent, as TorchRL's ``GRUModule`` is: it reads a key, and writes that under ``"next"``.
  A step's ``"history"`` then holds the real steps before it, which set that state;
- be implicit: it writes ``"log_prob"`` of a given outcome in place of predictions, and has a method
  ``draw``, which samples a step's next observation;
- be latent: it has a method ``decode``, from its observations to those that a teacher sees.
"""

from collections.abc import Callable, Iterator

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, unravel_key
from torch import Tensor
from torchrl.modules import set_recurrent_mode

from prefworld.modules.distributions import EnsembleDistribution, best_guess
from prefworld.modules.keys import Keys

HISTORY = "history"
DEFAULT_KEYS = Keys()
type StepFunction = Callable[[TensorDictBase], TensorDictBase]  # a model or a policy
type NextStateFunction = Callable[[TensorDictBase, int], Tensor]


def get_recurrent_keys(model: StepFunction, keys: Keys) -> list[NestedKey]:
    """The keys of the hidden state that ``model`` passes from step to step."""
    written = getattr(model, "out_keys", ())
    read = (key for key in getattr(model, "in_keys", ()) if key != keys.observation)
    return [key for key in read if unravel_key(("next", key)) in written]


def is_markov_predictor(model: StepFunction, keys: Keys) -> bool:
    """Whether ``model`` predicts from an observation and an action alone."""
    reads_outcome = keys.next_observation in getattr(model, "in_keys", ())
    return not (reads_outcome or hasattr(model, "draw") or get_recurrent_keys(model, keys))


def get_next_hidden_state(model: StepFunction, step: TensorDictBase, keys: Keys) -> TensorDictBase:
    """The hidden state that ``model`` wrote into ``step``, as the next step reads it."""
    hidden = {key: step["next", key] for key in get_recurrent_keys(model, keys)}
    state = TensorDict(hidden, step.shape)
    return state.update(_make_is_init(step, False)) if hidden else state


def get_next_state(model: StepFunction, step: TensorDictBase, keys: Keys) -> TensorDictBase:
    """The observation and the hidden state that follow ``step``."""
    return get_next_hidden_state(model, step, keys).set(
        keys.observation, step[keys.next_observation]
    )


def _make_is_init(step: TensorDictBase, value: bool) -> TensorDictBase:
    device = next(iter(step.values(True, True))).device
    is_init = torch.full((*step.shape, 1), value, device=device)
    return TensorDict(is_init=is_init, batch_size=step.shape)


def get_history(step: TensorDictBase) -> TensorDictBase:
    """The history of ``step`` with its time as a batch dimension, ``[*batch, L]``."""
    history = step[HISTORY]
    length = next(iter(history.values(True, True))).shape[step.ndim]
    return TensorDict(history.to_dict(), [*step.shape, length])


@set_recurrent_mode(False)
def burn_in(model: StepFunction, step: TensorDictBase, keys: Keys) -> TensorDictBase:
    """``step`` with the hidden state that ``model`` has after its history, or else at a reset."""
    recurrent_keys = get_recurrent_keys(model, keys)
    if not recurrent_keys or step.get(recurrent_keys[0], None) is not None:
        return step
    hidden = _make_is_init(step, True)
    history = get_history(step).unbind(-1) if HISTORY in step else ()
    for past in history:
        hidden = get_next_hidden_state(model, model(past.exclude("mask").update(hidden)), keys)
        if "mask" in past:  # a shorter history is padded in front
            hidden["is_init"] = ~past["mask"].unsqueeze(-1)
    return step.copy().update(hidden)


@set_recurrent_mode(False)
def run_sequence(model: StepFunction, steps: TensorDictBase, keys: Keys) -> TensorDictBase:
    """The outputs of ``model`` on given consecutive ``steps``, ``[*batch, T]``: teacher forcing."""
    if not get_recurrent_keys(model, keys):
        return model(steps)
    first, *later = steps.unbind(-1)
    outputs = [model(burn_in(model, first, keys).copy())]
    for step in later:
        outputs.append(model(step.copy().update(get_next_hidden_state(model, outputs[-1], keys))))
    out_keys = model.out_keys  # type: ignore[attr-defined]
    return TensorDict.stack([output.select(*out_keys) for output in outputs], steps.ndim - 1)


def get_members(
    output: TensorDictBase, keys: Keys, log_prob_key: NestedKey = "log_prob"
) -> TensorDictBase:
    """The members in a model's ``output``. A single ``log_prob_key`` is an ensemble of one."""
    if (members := output.get(keys.members, None)) is not None:
        return members
    if (log_prob := output.get(log_prob_key, None)) is None:
        raise ValueError(f'the model wrote neither "members" nor {log_prob_key!r}')
    if log_prob.shape != output.shape:
        raise ValueError(
            f"{log_prob_key!r} must have shape {list(output.shape)}, got {list(log_prob.shape)}"
        )
    return TensorDict(log_prob=log_prob.unsqueeze(-1), batch_size=[*output.shape, 1])


def get_distribution(output: TensorDictBase, keys: Keys) -> EnsembleDistribution:
    """The distribution of :func:`get_members`."""
    return EnsembleDistribution.from_members(get_members(output, keys))


@set_recurrent_mode(False)
def predict_next_step(model: StepFunction, step: TensorDictBase, keys: Keys) -> TensorDictBase:
    """``step`` with the model's outputs and a next observation: its mode, or its own sample."""
    return _predict_outcome(model, burn_in(model, step, keys), keys)


def _predict_outcome(model: StepFunction, step: TensorDictBase, keys: Keys) -> TensorDictBase:
    if hasattr(model, "draw"):
        return model(model.draw(step))
    if keys.next_observation in getattr(model, "in_keys", ()):
        raise ValueError("a model that only scores outcomes needs a method draw to sample them")
    step = model(step)
    if (members := step.get(keys.members, None)) is not None:
        return step.set(keys.next_observation, best_guess(members))
    if step.get(keys.next_observation, None) is None:
        raise ValueError(
            'the model wrote neither "members" nor a next observation, and has no draw'
        )
    return step


def iterate_rollout(
    model: StepFunction,
    start: TensorDictBase,
    actions: Tensor | StepFunction,
    next_state_fn: NextStateFunction | None = None,
    *,
    horizon: int = 0,
    keys: Keys = DEFAULT_KEYS,
) -> Iterator[TensorDictBase]:
    """The steps of :func:`rollout` one by one, each ``[*batch]`` and with its hidden state."""
    if isinstance(actions, Tensor):
        horizon = actions.shape[start.ndim]
    predict = predict_next_step if get_recurrent_keys(model, keys) else _predict_outcome
    state = burn_in(model, start, keys).exclude(HISTORY) if horizon else start
    for time in range(horizon):
        if isinstance(actions, Tensor):
            state.set(keys.action, actions.select(start.ndim, time))
        else:
            policy_step = actions(state.copy())
            state.set(keys.action, policy_step[keys.action])
        observation = state[keys.observation]
        step = predict(model, state, keys)
        if next_state_fn is None:
            outcome = step[keys.next_observation]
        else:
            outcome = next_state_fn(step, time)
        if isinstance(outcome, Tensor) and not outcome.is_floating_point():
            outcome = outcome.to(observation.dtype)
        yield step.set(keys.next_observation, outcome)
        state = get_next_state(model, step, keys)
        if not isinstance(actions, Tensor):  # such as a planner's warm start
            state = get_next_hidden_state(actions, policy_step, keys).update(state)


def stack_steps(steps: list[TensorDictBase]) -> TensorDictBase:
    """``[*batch, T]``, without the hidden state that a first step after a reset lacks."""
    if "is_init" in steps[-1].keys():  # noqa: SIM118
        steps = [step.select(*steps[0].keys(True, True), strict=False) for step in steps]
    return TensorDict.stack(steps, steps[0].ndim)


def rollout(
    model: StepFunction,
    start: TensorDictBase,
    actions: Tensor | StepFunction,
    next_state_fn: NextStateFunction | None = None,
    *,
    horizon: int = 0,
    keys: Keys = DEFAULT_KEYS,
) -> TensorDictBase:
    """The steps that ``model`` imagines, ``[*batch, T]``: its inputs, outputs and outcomes.

    Args:
        model: any world model.
        start: ``[*batch]``, with the observation and any hidden state or ``"history"``.
        actions: ``[*batch, T, ...]``, or a policy, which acts for ``horizon`` steps.
        next_state_fn: from a step with the model's outputs, and its time, to the next observation.
            By default that is the ensemble's mode, or an implicit model's sample.
        horizon: T, where ``actions`` is a policy.
        keys: those of ``model``.

    >>> from tensordict.nn import TensorDictModule
    >>> model = TensorDictModule(torch.add, ["observation", "action"], [("next", "observation")])
    >>> start = TensorDict(observation=torch.zeros(1), batch_size=[1])
    >>> rollout(model, start, torch.tensor([[1.0, 2.0]]))["next", "observation"]
    tensor([[1., 3.]])
    """
    steps = iterate_rollout(model, start, actions, next_state_fn, horizon=horizon, keys=keys)
    return stack_steps(list(steps))


def decode_segments(segments: TensorDictBase) -> TensorDictBase:
    """``segments`` as a teacher sees them: decoded, where the model is latent."""
    decoded = segments.get(("privileged", "decoded"), None)
    return segments if decoded is None else segments.copy().update(decoded)
