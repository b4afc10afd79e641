"""Small envs of bodies in the unit square, for the experiments on adapters."""

import torch
from PIL import Image, ImageDraw
from torchrl.data import Bounded

from prefworld.envs import MarkovEnv

SPEED = 0.05  # the largest displacement in one step, in each coordinate


def draw_points(points, radius):
    image = Image.new("RGB", (200, 200), "white")
    for position, colour in zip(points, ("red", "blue"), strict=False):
        ImageDraw.Draw(image).circle((200 * position).tolist(), 200 * radius, colour)
    return image


class PlanarEnv(MarkovEnv):
    """An observation is the positions of ``body_count`` bodies. An action moves the first."""

    action_spec = Bounded(-1, 1, (2,))
    body_count, radius, walk_length = 1, 0.06, 5

    def __init__(self, *, seed=0):
        super().__init__(Bounded(0, 1, (2 * self.body_count,)), seed=seed)

    def sample_uniform(self, *shape):
        return torch.rand(shape, generator=self.generator)

    def landmarks(self, observation):
        return observation[..., : 2 * self.body_count].unflatten(-1, (-1, 2))

    def draw(self, observation):
        return draw_points(self.landmarks(observation), self.radius)


class Pusher(PlanarEnv):
    """A disc pushes a puck away along the line between their centres."""

    body_count = 2

    def initial_states(self, count):
        puck = 0.25 + 0.5 * self.sample_uniform(count, 2)
        angle = 2 * torch.pi * self.sample_uniform(count)
        distance = 2 * self.radius + 0.3 * self.sample_uniform(count, 1) ** 2
        hand = puck + distance * torch.stack([angle.cos(), angle.sin()], -1)
        return torch.cat([hand, puck], -1)

    def transition(self, observation, action):
        hand, puck = observation.chunk(2, -1)
        hand = hand + SPEED * action.clamp(-1, 1)
        offset = puck - hand
        distance = offset.norm(dim=-1, keepdim=True).clamp_min(1e-6)
        return torch.cat([hand, puck + offset * (2 * self.radius / distance - 1).clamp_min(0)], -1)


class TwoRooms(PlanarEnv):
    """A point slides along the outer walls, and along an inner one with a door."""

    def is_free(self, position):
        x, y = position.unbind(-1)
        is_in_wall = ((x - 0.5).abs() < 0.05) & ((y - 0.75).abs() > 0.12)
        return ~is_in_wall & ((position - 0.5).abs() < 0.5).all(-1)

    def initial_states(self, count):
        positions = self.sample_uniform(2 * count + 16, 2)
        return positions[self.is_free(positions)][:count]

    def transition(self, observation, action):
        for axis in torch.eye(2):
            moved = observation + SPEED * axis * action.clamp(-1, 1)
            observation = moved.where(self.is_free(moved).unsqueeze(-1), observation)
        return observation


class TowedBlock(PlanarEnv):
    """A hand drags a block only while it is near it."""

    body_count = 2

    def initial_states(self, count):
        hand = 0.2 + 0.6 * self.sample_uniform(count, 2)
        return torch.cat([hand, hand + 0.5 * (self.sample_uniform(count, 2) - 0.5)], -1)

    def transition(self, observation, action):
        hand, block = observation.chunk(2, -1)
        is_held = (hand - block).norm(dim=-1, keepdim=True) < 0.17
        step = SPEED * action.clamp(-1, 1)
        return torch.cat([hand + step, block + step * is_held], -1)


class Pillar(PlanarEnv):
    """A ball with momentum stops dead at a round pillar. An observation ends in its velocity."""

    def __init__(self, *, seed=0):
        high = torch.tensor([1, 1, SPEED, SPEED])
        MarkovEnv.__init__(self, Bounded(torch.tensor([0, 0, -SPEED, -SPEED]), high), seed=seed)

    def is_free(self, position):
        return (position - 0.5).norm(dim=-1, keepdim=True) > 0.22

    def initial_states(self, count):
        states = self.sample_uniform(2 * count + 16, 4)
        states[:, 2:] = SPEED * (2 * states[:, 2:] - 1)
        return states[self.is_free(states[:, :2]).flatten()][:count]

    def transition(self, observation, action):
        position, velocity = observation.chunk(2, -1)
        velocity = (0.9 * velocity + 0.3 * SPEED * action).clamp(-SPEED, SPEED)
        velocity = velocity * self.is_free(position + velocity)
        return torch.cat([position + velocity, velocity], -1)


class Arm(PlanarEnv):
    """Two links over a table. An observation is their angles, and a link cannot enter the table."""

    body_count, radius = 2, 0.02

    def __init__(self, *, seed=0):
        MarkovEnv.__init__(self, Bounded(-3, 3, (2,)), seed=seed)

    def landmarks(self, observation):
        angles = observation.cumsum(-1)
        return 0.5 + 0.22 * torch.stack([angles.sin(), -angles.cos()], -1).cumsum(-2)

    def is_free(self, angles):
        is_above_table = (self.landmarks(angles)[..., 1] < 0.55).all(-1, keepdim=True)
        return is_above_table & (angles.abs() < 2.5).all(-1, keepdim=True)

    def initial_states(self, count):
        angles = 5 * self.sample_uniform(4 * count + 32, 2) - 2.5
        return angles[self.is_free(angles).flatten()][:count]

    def transition(self, observation, action):
        moved = observation + 0.2 * action.clamp(-1, 1)
        return moved.where(self.is_free(moved), observation)


class Crane(PlanarEnv):
    """A hook moves a load only while it is near it and the third action turns its magnet on."""

    action_spec = Bounded(-1, 1, (3,))
    body_count = 2

    def initial_states(self, count):
        hook = 0.2 + 0.6 * self.sample_uniform(count, 2)
        return torch.cat([hook, hook + 0.3 * (self.sample_uniform(count, 2) - 0.5)], -1)

    def transition(self, observation, action):
        hook, load = observation.chunk(2, -1)
        is_held = ((hook - load).norm(dim=-1, keepdim=True) < 0.15) & (action[..., 2:] > 0)
        step = SPEED * action[..., :2].clamp(-1, 1)
        return torch.cat([hook + step, load + step * is_held], -1)
