import gymnasium
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from toys import Members, run

from prefworld.modules import DiscretePolicy, load_policy
from prefworld.objectives import PolicyLoss


class SignMatchingEnv(gymnasium.Env):
    """Rewards the action ``2 + sign`` for a random observed sign. The actions are 1, 2 and 3."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = 1
        return self.step(1)[0], {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward, self.sign = float(action - 2 == self.sign), self.np_random.choice([-1, 1])
        return np.float32([self.sign]), reward, False, False, {}


gymnasium.register("Match-v0", SignMatchingEnv, max_episode_steps=10)


def test_policy_converges_to_the_softmax_of_the_q_values():
    policy, steps = DiscretePolicy(1, 2, hidden=[4]), TensorDict(observation=[[0.0]], batch_size=1)
    value = Members(lambda state, action: 0.1 * action[..., None, None].float())
    loss = PolicyLoss(policy, value, entropy=0.1)
    optimizer = torch.optim.Adam(policy.parameters(), 0.03)
    for _ in range(150):
        optimizer.zero_grad()
        loss(steps)["loss_policy"].backward()
        optimizer.step()
    frequency = policy.sample(torch.zeros(4000, 1))[0].float().mean()
    assert frequency.item() == pytest.approx(torch.e / (1 + torch.e), abs=0.03)


@pytest.mark.parametrize("method", ["ubp2", "mrn"])
def test_discrete_actions_are_learned(tmp_path, method):
    overrides = (
        f"task={__name__}:Match-v0 method={method} selector.length=2 labels=120 discount=0.5 "
        "trainer.updates_per_decision=0.5 trainer.num_policy_checkpoints=1 mrn.every=50 "
        "sac.agent.hidden=[32]"
    )
    assert run("ubp2", tmp_path, overrides)["final"]["return"] == 10
    signs = TensorDict(observation=[[-1.0], [1.0]], batch_size=2)
    assert load_policy(tmp_path)(signs)["action"].tolist() == [0, 2]
