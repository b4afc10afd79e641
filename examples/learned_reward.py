"""A reward learned from preferences over images, as a transform under a stock TorchRL agent."""

import gymnasium
import numpy as np
import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import SACLoss, SoftUpdate

from prefworld.collectors import PairSelector
from prefworld.data import PreferenceStore, Replay
from prefworld.envs import GymnasiumBatch, LearnedReward
from prefworld.modules import Encoded, ImageEncoder, RewardEnsemble
from prefworld.objectives import PreferenceLoss
from prefworld.teachers import ReturnTeacher
from prefworld.trainers import Learner


class Lamp(gymnasium.Env):
    """The agent sees a lamp as pixels, and turns it up or down. Brighter is better."""

    observation_space = gymnasium.spaces.Box(0, 255, (8, 8, 3), np.uint8)
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform()
        return self.step([0])[0], {}

    def step(self, action):
        self.level = float(np.clip(self.level + 0.3 * action[0], 0, 1))
        return np.full((8, 8, 3), 255 * self.level, np.uint8), self.level, False, False, {}


def make_env():
    return GymnasiumBatch(lambda: gymnasium.wrappers.TimeLimit(Lamp(), 10), num_envs=8)


torch.manual_seed(0)
replay = Replay(1000)
for step in make_env().rollout(50, break_when_any_done=False).unbind(1):
    transition = step.select("observation", "action").set(
        ("privileged", "reward"), step["next", "reward"]
    )
    replay.add(transition, step["next", "done"])

# The encoder precedes the ensemble. Agent(env, latent=...) puts one before all of UBP².
reward = Encoded(ImageEncoder((8, 8, 3), 16, channels=8), RewardEnsemble(16, 1, hidden=[32]))
store, learner = PreferenceStore(), Learner(PreferenceLoss(reward), lr=1e-3)
store.add(ReturnTeacher()(PairSelector(reward, replay, length=3, score="uniform")(200)))
for _ in range(150):
    learner(store.sample(32))

# From here on it is plain TorchRL, and SAC never sees the true reward.
env = make_env().append_transform(LearnedReward(reward))
measure_brightness = TensorDictModule(
    lambda image: image.flatten(-3).float().mean(-1, True) / 255, ["observation"], ["level"]
)
head = torch.nn.Sequential(MLP(1, 2, num_cells=[32]), NormalParamExtractor())
actor = ProbabilisticActor(
    TensorDictModule(head, ["level"], ["loc", "scale"]),
    ["loc", "scale"],
    distribution_class=TanhNormal,
)
sac = SACLoss(
    actor,
    ValueOperator(MLP(2, 1, num_cells=[32]), ["level", "action"]),
    alpha_init=0.05,
    fixed_alpha=True,
    target_entropy=-1,
)
sac.make_value_estimator(gamma=0.5)
optimizer, targets = torch.optim.Adam(sac.parameters(), lr=1e-2), SoftUpdate(sac, tau=0.1)
buffer = ReplayBuffer(storage=LazyTensorStorage(1000), batch_size=64)
for batch in Collector(
    env, lambda td: actor(measure_brightness(td)), frames_per_batch=80, total_frames=800
):
    measure_brightness(batch["next"])
    buffer.extend(batch.reshape(-1))
    for _ in range(15):
        losses = sac(buffer.sample())
        optimizer.zero_grad()
        (losses["loss_actor"] + losses["loss_qvalue"]).backward()
        optimizer.step()
        targets.step()

for name, policy in (("random", None), ("SAC", lambda td: actor(measure_brightness(td)))):
    print(
        f"{name}: true reward {make_env().rollout(10, policy)['next', 'reward'].mean():.2f} a step"
    )
