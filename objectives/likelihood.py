"""Maximum likelihood on observed transitions: Eq. 3 of the RENEW paper."""

from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase

from prefworld.modules.rollouts import (
    HISTORY,
    burn_in,
    get_distribution,
    get_recurrent_keys,
    run_sequence,
)
from prefworld.objectives.keyed_loss import KeyedLoss, compute_simplicity_term, get_simplicity_keys


class LikelihoodLoss(KeyedLoss):
    """``"loss_likelihood"``: the members' mean negative log-likelihood of the next observation.

    Args:
        world_model: writes ``"members"``.
        simplicity: the weight of ``"loss_simplicity"``, which is ``world_model.complexity()``.
        trim: the fraction of each batch, the least likely steps, that is left out. A smooth model
            then fits the usual motion, where it would otherwise blur rare contacts into it.

    >>> import torch
    >>> from prefworld.modules import TileCopyModel
    >>> grids = torch.randint(3, (8, 4, 4))
    >>> steps = TensorDict(observation=grids, action=torch.zeros(8).long(), batch_size=[8])
    >>> steps["next", "observation"] = grids
    >>> LikelihoodLoss(TileCopyModel(3, 4))(steps)["loss_likelihood"].shape
    torch.Size([])
    """

    next_key_names = ("observation",)

    def __init__(
        self, world_model: TensorDictModuleBase, *, simplicity: float = 0.0, trim: float = 0.0
    ) -> None:
        super().__init__()
        if not 0 <= trim < 1:
            raise ValueError(f"trim must lie in [0, 1), got {trim}")
        self.world_model, self.simplicity, self.trim = world_model, simplicity, trim
        self.out_keys = ["loss_likelihood", *get_simplicity_keys(world_model, simplicity)]

    def forward(self, transitions: TensorDictBase) -> TensorDictBase:
        keys, model = self.model_keys, self.world_model
        steps = transitions.exclude("privileged")
        if HISTORY in steps:
            output = model(burn_in(model, steps, keys))
        elif get_recurrent_keys(model, keys) and steps.ndim < 2:
            raise ValueError(
                f'a recurrent world_model needs whole episodes, [B, T], or steps with "{HISTORY}"; '
                f"got transitions of batch size {list(steps.shape)}"
            )
        else:
            output = run_sequence(model, steps, keys)
        log_probs = get_distribution(output, keys).log_prob(steps[keys.next_observation])
        if self.trim:
            log_probs = log_probs.mean(-1).flatten()
            log_probs = log_probs.topk(len(log_probs) - int(self.trim * len(log_probs))).values
        terms = compute_simplicity_term(model, self.simplicity)
        return TensorDict({"loss_likelihood": -log_probs.mean(), **terms}, [])
