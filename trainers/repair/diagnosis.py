"""Early signs that a repair cannot work, each as a message with the likely cause and the remedy."""

from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase

from prefworld.evaluation import outcome_error, predictions

MIN_LABEL_COUNT = 24
MAX_NEITHER_FRACTION = 0.55
MAX_TRANSITION_COUNT = 256


def diagnose_model(model: TensorDictModuleBase, transitions: TensorDictBase) -> str | None:
    """A message if ``model`` predicts real ``transitions``, ``[N]``, no better than no change."""
    transitions = transitions[:: len(transitions) // MAX_TRANSITION_COUNT + 1].cpu()
    outcomes = transitions["next", "observation"]
    error, baseline = (
        outcome_error(predicted, outcomes)
        for predicted in (predictions(model, transitions), transitions["observation"])
    )
    name = "mse" if "mse" in error else "l1"
    if error[name] < baseline[name] or not error[name]:
        return None
    return (
        f"On its offline transitions the model ({name} {error[name]:.3g}) is no better than "
        f"predicting no change ({baseline[name]:.3g}). It is undertrained, or its inputs or "
        "outputs are in other units than the data. A few hundred labels cannot teach that: check "
        "that it returns the next observation and not the change, or train it longer."
    )


def diagnose_labels(pairs: TensorDictBase) -> str | None:
    """A message if most of the feasibility labels in ``pairs``, ``[N]``, are "neither"."""
    is_vector = pairs["segments", "observation"].is_floating_point()
    if is_vector:  # the first labels reject most clips of a model with coarse errors too
        pairs = pairs[MIN_LABEL_COUNT:]
    if len(pairs) < MIN_LABEL_COUNT or "verdict" not in pairs:
        return None
    fraction = (pairs["verdict"] < 0).all(1).float().mean().item()
    if fraction <= MAX_NEITHER_FRACTION:
        return None
    finding = f'{fraction:.0%} of the last {len(pairs)} labels are "neither".'
    if is_vector:
        return (
            f"{finding} The model's smooth motion is probably inaccurate. Labels repair coarse "
            "errors, such as passing through a wall, and not fine ones: train the model on more "
            "transitions first, or lower collector.horizon."
        )
    return (
        f"{finding} The model is wrong in most states, so this repair needs several times the "
        "usual labels. Training it on more transitions first is cheaper."
    )
