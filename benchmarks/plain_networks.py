"""World models in plain PyTorch, and their training, as a user would write them."""

import torch
from torch import nn
from torch.nn import functional as F


class Cnn(nn.Module):
    """Four convolutions over embedded tiles, with a skip connection from the input."""

    def __init__(self, tile_count, action_count, width=32):
        super().__init__()
        self.tiles, self.actions = (
            nn.Embedding(tile_count, width),
            nn.Embedding(action_count, width),
        )
        self.layers = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(3))
        self.head = nn.Conv2d(width, tile_count, 1)

    def forward(self, grid, action):
        features = self.tiles(grid).movedim(-1, 1)
        for layer in self.layers:
            features = features + F.relu(layer(features) + self.actions(action)[..., None, None])
        return self.head(features).movedim(1, -1)


class Transformer(nn.Module):
    """Two encoder layers, with a token for each cell."""

    def __init__(self, tile_count, action_count, cell_count, width=48):
        super().__init__()
        self.tiles, self.actions = (
            nn.Embedding(tile_count, width),
            nn.Embedding(action_count, width),
        )
        self.positions = nn.Parameter(torch.randn(cell_count, width))
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, dropout=0, batch_first=True)
        self.encoder, self.head = nn.TransformerEncoder(layer, 2), nn.Linear(width, tile_count)

    def forward(self, grid, action):
        tokens = self.tiles(grid.flatten(1)) + self.positions + self.actions(action).unsqueeze(1)
        return self.head(self.encoder(tokens)).unflatten(1, grid.shape[1:])


class Mlp(nn.Module):
    """Predicts the standardised change. With ``gaussian``, a PETS member (Chua et al., 2018)."""

    def __init__(self, data, action_count=0, width=64, gaussian=False):
        super().__init__()
        self.action_count, self.gaussian = action_count, gaussian
        inputs = self.join_inputs(data["observation"], data["action"])
        change = data["next", "observation"] - data["observation"]
        self.register_buffer("mean", inputs.mean(0))
        self.register_buffer("std", inputs.std(0).clamp_min(1e-2))
        self.register_buffer("change_std", change.std(0).clamp_min(1e-4))
        self.layers = nn.Sequential(
            nn.Linear(inputs.shape[1], width),
            nn.SiLU(),
            nn.Linear(width, width),
            nn.SiLU(),
            nn.Linear(width, change.shape[1] * (1 + gaussian)),
        )

    def join_inputs(self, observation, action):
        action = F.one_hot(action, self.action_count) if self.action_count else action
        return torch.cat([observation, action], -1)

    def forward(self, observation, action):
        output = self.layers((self.join_inputs(observation, action) - self.mean) / self.std)
        if not self.gaussian:
            return observation + output * self.change_std
        change, spread = output.chunk(2, -1)
        return observation + change * self.change_std, (F.softplus(spread) + 0.01) * self.change_std


def train_network(network, data, steps=2000, batch_size=64, lr=5e-3):
    """Fit ``network`` to the transitions ``data`` by maximum likelihood, and return it."""
    optimizer = torch.optim.Adam(network.parameters(), lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    tensors = data["observation"], data["action"], data["next", "observation"]
    for rows in torch.randint(len(data), (steps, batch_size)):
        observation, action, outcome = (tensor[rows] for tensor in tensors)
        output = network(observation, action)
        if isinstance(output, tuple):
            loss = -torch.distributions.Normal(*output).log_prob(outcome).mean()
        elif outcome.is_floating_point():
            loss = ((output - outcome) / network.change_std).square().mean()
        else:
            loss = F.cross_entropy(output.movedim(-1, 1), outcome)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return network
