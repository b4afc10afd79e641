import random
from collections import Counter

import pytest
import torch
from tensordict import TensorDict

from prefworld.data import Replay


def make_replay(step_count, capacity, env_count=3, seed=0):
    """Return a replay of random-length episodes, and each env's (time, episode, done) rows."""
    rng = random.Random(seed)
    replay = Replay(capacity)
    episode_ids = list(range(env_count))
    history = [[] for _ in range(env_count)]
    for time in range(1, step_count + 1):
        done = [rng.random() < 0.2 for _ in range(env_count)]
        step = TensorDict(
            time=torch.full((env_count,), time),
            episode=torch.tensor(episode_ids),
            batch_size=[env_count],
        )
        replay.add(step.set(("privileged", "reward"), torch.ones(env_count)), torch.tensor(done))
        for env_index in range(env_count):
            history[env_index].append((time, episode_ids[env_index], done[env_index]))
            if done[env_index]:
                episode_ids[env_index] += env_count
    return replay, history


def list_valid_segments(history, length, oldest_time):
    """Return each segment that may be sampled, as (episode, *times)."""
    segments = set()
    for rows in history:
        for episode in {row[1] for row in rows}:
            steps = [row for row in rows if row[1] == episode]
            times = [row[0] for row in steps]
            windows = [times[start : start + length] for start in range(len(times) - length + 1)]
            is_done = steps[-1][2]
            if not windows and is_done:
                windows = [times]
            segments.update((episode, *window) for window in windows if window[0] >= oldest_time)
    return segments


@pytest.mark.parametrize("step_count", [15, 20, 47])
@pytest.mark.parametrize("length", [1, 4])
def test_sampling_is_uniform_over_exactly_the_valid_segments(step_count, length):
    replay, history = make_replay(step_count, capacity=60, seed=step_count)
    segments = replay.sample(20_000, length)
    counts = Counter()
    for times, episodes, mask in zip(
        *(segments[key].tolist() for key in ("time", "episode", "mask")), strict=True
    ):
        valid_length = sum(mask)
        assert len(set(episodes[:valid_length])) == 1 and not any(times[valid_length:])
        counts[episodes[0], *times[:valid_length]] += 1
    assert set(counts) == list_valid_segments(history, length, oldest_time=step_count - 19)
    assert max(counts.values()) < 1.5 * min(counts.values())


def test_half_of_the_samples_are_recent():
    replay, _ = make_replay(1000, capacity=3000)
    is_recent = replay.sample(2000, 1, recent=30)["time"] > 990
    assert is_recent.float().mean() == pytest.approx(0.5, abs=0.02)


def test_privileged_entries_are_returned_only_on_request():
    replay, _ = make_replay(10, capacity=60)
    assert "privileged" not in replay.sample(2, 2)
    assert "privileged" in replay.segments(replay.draw(2, 2), 2, privileged=True)


def test_state_dict_holds_only_stored_steps_and_round_trips():
    replay, _ = make_replay(10, capacity=3_000_000)
    restored = Replay(3_000_000)
    state = replay.state_dict()
    assert state["steps"]["time"].untyped_storage().nbytes() == 30 * 8
    restored.load_state_dict(state)
    indices = replay.draw(50, 3)
    assert (restored.segments(indices, 3) == replay.segments(indices, 3)).all()


def test_segment_longer_than_the_buffer_is_rejected():
    with pytest.raises(ValueError, match="too long"):
        make_replay(3, capacity=60)[0].sample(1, 4)
