"""Long-horizon planning by value iteration on a graph of predicted states."""

from collections.abc import Callable

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from prefworld.modules.modes import evaluation_mode
from prefworld.modules.policy import PolicyModule
from prefworld.modules.rollouts import get_recurrent_keys, predict_next_step

MAX_CELL_COUNT = 1_000_000


class GraphPlanner(PolicyModule):
    """A policy for low-dimensional states, whose goals lie beyond any sampled plan.

    :meth:`prepare` enumerates the reachable states, keeps one per cell of a lattice, and runs value
    iteration. The policy then does a one-step lookahead, with the value of the nearest node.

    Args:
        dynamics: writes ``"members"``, or ``("next", "observation")``.
        reward: writes ``"reward"``, ``[*batch, 1]``, from ``("next", "observation")`` and any
            other entry of the tasks, such as a goal.
        actions: the A actions to choose from, ``[A, ...]``.
        low, high: the bounds of the states that a plan may visit, ``[features]`` each.
        cells: the number of lattice cells along each feature.
        discount: γ, per step, in (0, 1).
        penalty: maps steps, ``[*batch]``, to a cost that is subtracted from their rewards, as in
            pessimistic planning.

    >>> from tensordict.nn import TensorDictModule as Module
    >>> dynamics = Module(torch.add, ["observation", "action"], [("next", "observation")])
    >>> reward = Module(lambda x: (x == 9).float(), [("next", "observation")], ["reward"])
    >>> moves = torch.tensor([[-1.0], [1.0]])
    >>> planner = GraphPlanner(dynamics, reward, moves, low=[-10.5], high=[10.5], cells=[21])
    >>> tasks = TensorDict(observation=torch.zeros(1, 1), batch_size=[1])
    >>> planner.prepare(tasks)(tasks)["action"]
    tensor([[1.]])
    """

    def __init__(
        self,
        dynamics: TensorDictModuleBase,
        reward: TensorDictModuleBase,
        actions: Tensor,
        *,
        low: Tensor | list[float],
        high: Tensor | list[float],
        cells: list[int],
        discount: float = 0.98,
        penalty: Callable[[TensorDictBase], Tensor] | None = None,
    ) -> None:
        super().__init__()
        if recurrent_keys := get_recurrent_keys(dynamics, self.tensor_keys):
            raise ValueError(f"dynamics must not be recurrent, got the keys {recurrent_keys}")
        if not 0 < discount < 1:
            raise ValueError(f"discount must lie in (0, 1), got {discount}")
        self.dynamics, self.reward, self.actions = dynamics, reward, actions
        self.discount, self.penalty = discount, penalty
        self.low, self.high, self.cells = (
            torch.as_tensor(values, device=actions.device) for values in (low, high, cells)
        )
        if not 0 < self.cells.double().prod() <= MAX_CELL_COUNT:
            raise ValueError(f"the product of cells must lie in [1, {MAX_CELL_COUNT}], got {cells}")
        self.values = torch.zeros(0, 0)

    def scale_to_lattice(self, states: Tensor) -> Tensor:
        """``states``, ``[..., features]``, in units of cells from ``low``."""
        return (states - self.low) / (self.high - self.low) * self.cells

    def get_cell_index(self, states: Tensor) -> Tensor:
        """The flat index of the cell of each of ``states``, or −1 if it is out of bounds."""
        position = self.scale_to_lattice(states).floor()
        is_inside = ((position >= 0) & (position < self.cells)).all(-1)
        strides = self.cells.cumprod(0) // self.cells
        return (position.long() * strides).sum(-1).where(is_inside, -1)

    def predict_successors(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """For N ``states``, each action's next state, ``[N, A, features]``, and its penalty."""
        keys, shape = self.tensor_keys, (len(states), len(self.actions))
        inputs = {
            keys.observation: states.unsqueeze(1).expand(*shape, -1),
            keys.action: self.actions.expand(len(states), *self.actions.shape),
        }
        with evaluation_mode(self):
            steps = predict_next_step(self.dynamics, TensorDict(inputs, shape), keys)
            cost = self.penalty(steps) if self.penalty else states.new_zeros(shape)
        return steps[keys.next_observation], cost

    def build_graph(self, states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Search breadth-first from ``states``, ``[B, features]``.

        Returns:
            The nodes, ``[N, features]``, and each action's next node and penalty, ``[N, A]`` each.
        """
        # The extra entry maps the out-of-bounds cell, −1, to the node −1.
        node_by_cell = torch.full((int(self.cells.prod()) + 1,), -1, device=states.device)
        layers: list[tuple[Tensor, Tensor, Tensor]] = []
        while True:
            cell = self.get_cell_index(states)
            is_new = (cell >= 0) & (node_by_cell[cell] < 0)
            # The state nearest to the centre of a new cell becomes its node.
            order = (self.scale_to_lattice(states) % 1 - 0.5).square().sum(-1).argsort()
            order = order[is_new[order]]
            if not len(order):
                break
            order = order[cell[order].argsort(stable=True)]
            new_cells, counts = cell[order].unique_consecutive(return_counts=True)
            nodes = states[order[counts.cumsum(0) - counts]]
            node_count = node_by_cell.max() + 1
            node_by_cell[new_cells] = node_count + torch.arange(len(nodes), device=nodes.device)
            next_states, cost = self.predict_successors(nodes)
            layers.append((nodes, self.get_cell_index(next_states), cost))
            states = next_states.flatten(0, 1)
        if not layers:
            raise ValueError(
                f"no start state lies between low={self.low.tolist()} and high={self.high.tolist()}"
            )
        nodes, next_cells, cost = map(torch.cat, zip(*layers, strict=True))
        return nodes, node_by_cell[next_cells], cost

    def predict_rewards(self, tasks: TensorDictBase, states: Tensor) -> Tensor:
        """The rewards, ``[N, B]``, of next ``states``, ``[N, B, features]``, in B ``tasks``."""
        steps = tasks.expand(*states.shape[:2]).set(self.tensor_keys.next_observation, states)
        with evaluation_mode(self.reward):
            return self.reward(steps)["reward"].squeeze(-1)

    @torch.no_grad()
    def prepare(self, tasks: TensorDictBase) -> GraphPlanner:
        """Solve ``tasks``, ``[B]``, in the current model. Each holds its first observation."""
        self.nodes, next_nodes, cost = self.build_graph(tasks[self.tensor_keys.observation])
        rewards = self.predict_rewards(tasks, self.nodes.unsqueeze(1).expand(-1, len(tasks), -1))
        # An out-of-bounds step leads to the extra node −1, whose value is below all others.
        self.min_value = (rewards.min() - cost.max() - 1) / (1 - self.discount)
        values = self.min_value.expand(len(rewards) + 1, len(tasks)).clone()
        values[:-1] = rewards / (1 - self.discount)
        for _ in range(round(3 / (1 - self.discount))):
            next_values = (values[next_nodes] - cost.unsqueeze(-1)).amax(1)
            previous_values = values[:-1].clone()
            values[:-1] = rewards + self.discount * next_values
            if previous_values.allclose(values[:-1], rtol=1e-4):
                break
        self.values, self.next_values = values[:-1], next_values
        return self

    @torch.no_grad()
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        keys = self.tensor_keys
        if tensordict.shape != self.values.shape[1:]:
            raise ValueError(
                f"call prepare with these tasks first: got batch size {list(tensordict.shape)}, "
                f"and the prepared tasks have {list(self.values.shape[1:])}"
            )
        next_states, cost = self.predict_successors(tensordict[keys.observation])
        distances = torch.cdist(
            self.scale_to_lattice(next_states), self.scale_to_lattice(self.nodes)
        )
        next_values = self.next_values.T.gather(1, distances.argmin(-1))
        rewards = self.predict_rewards(tensordict, next_states.transpose(0, 1)).T
        q_values = rewards + self.discount * next_values - cost
        is_outside = self.get_cell_index(next_states) < 0
        q_values = q_values + self.min_value.clamp_max(-1) * is_outside
        return tensordict.set(keys.action, self.actions[q_values.argmax(1)])
