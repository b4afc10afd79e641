import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from tensordict import TensorDict

from prefworld.modules import DistanceReward, load_reward_model
from prefworld.modules.distance_reward import compute_pairwise_distances
from prefworld.objectives import PreferenceLoss, fit_reward


def make_random_walks(count, features=8, length=10):
    start = torch.randn(count, 2, 1, features)
    observation = start + 0.1 * torch.randn(count, 2, length, features).cumsum(2)
    action = torch.rand(count, 2, length, 2)
    return TensorDict(observation=observation, action=action, batch_size=[count, 2, length])


def label_pairs(segments, reward, flip_prob=0.0):
    returns = (reward(segments["observation"]) * segments.get("mask", 1)).sum(2)
    label = (returns[:, 1] > returns[:, 0]) ^ (torch.rand(len(returns)) < flip_prob)
    return TensorDict(segments=segments, label=label.float(), batch_size=[len(label)])


def compute_distance_reward(observation):
    return -(observation[..., :3] - observation[..., 4:7]).norm(dim=-1)


def compute_linear_reward(observation):
    return observation[..., 0] + 0.5 * observation[..., 1]


def fit_model(pairs, **options):
    model = DistanceReward(pairs["segments", "observation"].shape[-1], 2)
    fit_reward(model, pairs, **options)
    return model


def predict_rewards(model, segments):
    return model(segments.copy())["members", "loc"].squeeze(-1)


def compute_log_loss(logits, pairs):
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, pairs["label"]).item()


def test_pairwise_distances_match_known_values():
    points = torch.tensor([[0, 1, 0], [2, 3, 0]]).unsqueeze(-1).expand(2, 3, 2)
    distances = compute_pairwise_distances(
        torch.tensor([[4.0, 6, 1, 2]]), points, torch.tensor([0, 2.5])
    )
    assert distances.tolist() == [[5, pytest.approx(1 / (1 + 2**2))]]


def test_100_noisy_labels_identify_a_distance_reward():
    model = fit_model(label_pairs(make_random_walks(100), compute_distance_reward, flip_prob=0.1))
    assert (
        PreferenceLoss(model)(label_pairs(make_random_walks(2000), compute_distance_reward))[
            "accuracy"
        ]
        > 0.88
    )


@pytest.mark.parametrize("reward", [compute_linear_reward, compute_distance_reward])
@pytest.mark.parametrize(("features", "flip_prob"), [(8, 0.1), (8, 0.4), (30, 0.25), (30, 0.5)])
def test_noisy_labels_predict_no_worse_than_logistic_regression(reward, features, flip_prob):
    def compute_input_differences(pairs):
        steps = torch.cat([pairs["segments", key] for key in ("observation", "action")], -1)
        return steps.mean(2).diff(dim=1)[:, 0].numpy()

    losses, baseline_losses = [], []
    for _ in range(3):
        train, test = (
            label_pairs(make_random_walks(n, features), reward, flip_prob) for n in (300, 2000)
        )
        returns = predict_rewards(fit_model(train), test["segments"]).mean(-1).sum(2)
        losses.append(compute_log_loss(returns[:, 1] - returns[:, 0], test))
        baseline = LogisticRegression(fit_intercept=False).fit(
            compute_input_differences(train), train["label"]
        )
        baseline_losses.append(
            compute_log_loss(
                torch.tensor(baseline.decision_function(compute_input_differences(test))).float(),
                test,
            )
        )
    assert np.mean(losses) <= min(np.mean(baseline_losses), np.log(2) + 0.01)


def test_members_disagree_more_outside_the_labelled_data():
    segments = make_random_walks(200)
    segments["observation"][..., 7] = 0
    model, shifted = fit_model(label_pairs(segments, compute_linear_reward)), segments.clone()
    shifted["observation"][..., 7] = 1
    assert (
        predict_rewards(model, shifted).std(-1).mean()
        > 3 * predict_rewards(model, segments).std(-1).mean()
    )


def test_fit_is_invariant_to_padding():
    segments = make_random_walks(60)
    segments["mask"] = torch.arange(10) < torch.randint(3, 11, (60, 2, 1))
    pairs = label_pairs(segments, compute_distance_reward)
    padded = pairs.clone()
    padded["segments", "observation"][~segments["mask"]] = torch.nan
    assert predict_rewards(fit_model(pairs), segments).equal(
        predict_rewards(fit_model(padded), segments)
    )


def test_size_scales_the_rewards_but_not_the_saved_model(tmp_path):
    segments = make_random_walks(60)
    pairs = label_pairs(segments, compute_distance_reward)
    model = fit_model(pairs, size=0.5)
    model.save(tmp_path / "reward_model.pt")
    assert predict_rewards(model, segments).mean(-1).square().mean().item() == pytest.approx(0.25)
    assert predict_rewards(load_reward_model(tmp_path), segments).equal(
        predict_rewards(fit_model(pairs), segments)
    )


@pytest.mark.parametrize("sign", [-1, 1])
def test_segments_of_unequal_length_identify_the_reward_sign(sign):
    segments = make_random_walks(100)
    segments["mask"] = torch.arange(10) < torch.randint(1, 11, (100, 2, 1))
    model = fit_model(label_pairs(segments, lambda x: sign + 0 * x[..., 0], 0.1), step_cost=True)
    assert (sign * predict_rewards(model, segments).mean(-1) > 0).float().mean() > 0.95


@pytest.mark.parametrize(("count", "features"), [(1, 1), (3, 2), (20, 400)])
def test_tiny_and_wide_inputs_fit_save_and_load(count, features, tmp_path):
    segments = make_random_walks(count, features)
    model = fit_model(label_pairs(segments, lambda x: x[..., 0]))
    model.save(tmp_path / "reward_model.pt")
    assert predict_rewards(model, segments).isfinite().all()
    assert predict_rewards(load_reward_model(tmp_path), segments).equal(
        predict_rewards(model, segments)
    )


def test_abs_smoothing_matches_known_values_and_is_restored_on_load(tmp_path):
    model = DistanceReward(1, 1, distances=0, abs_smoothing=2)
    model.mean[0], model.std[0] = 1, 1.5
    assert model.compute_raw_features(torch.tensor([[1.0, 0], [5, 0]]))[:, 2].tolist() == [3, 5]
    model, segments = DistanceReward(8, 2, abs_smoothing=2), make_random_walks(60)
    fit_reward(model, label_pairs(segments, lambda x: -x[..., 0].abs()))
    model.save(tmp_path / "reward_model.pt")
    assert predict_rewards(load_reward_model(tmp_path), segments).equal(
        predict_rewards(model, segments)
    )


@pytest.mark.parametrize(
    ("reward", "convert"),
    [
        (compute_linear_reward, lambda x: x * torch.tensor([1e-5] + [1] * 7)),
        (
            compute_linear_reward,
            lambda x: x.double() + torch.tensor([1e10] + [0] * 7, dtype=torch.float64),
        ),
        (compute_distance_reward, lambda x: 1e-4 * x),
    ],
    ids=["one small unit", "large offset", "small distances"],
)
def test_accuracy_is_independent_of_units_and_offsets(tmp_path, reward, convert):
    pairs = label_pairs(make_random_walks(1200), reward)
    expected = PreferenceLoss(fit_model(pairs[:200]))(pairs[200:])["accuracy"]
    pairs["segments", "observation"] = convert(pairs["segments", "observation"])
    fit_model(pairs[:200]).save(tmp_path / "reward_model.pt")
    accuracy = PreferenceLoss(load_reward_model(tmp_path))(pairs[200:])["accuracy"]
    assert accuracy > expected - 0.02 > 0.9


def test_jitter_that_no_label_depends_on_is_not_amplified():
    segments = make_random_walks(200)
    segments["observation"][..., 7] *= 1e-5
    assert fit_model(
        label_pairs(segments, compute_linear_reward, flip_prob=0.1)
    ).std.min() == pytest.approx(0.02)


def test_repeated_random_labels_do_not_cause_overconfidence():
    pairs = label_pairs(make_random_walks(60, 30), compute_linear_reward, flip_prob=0.5)
    swapped = pairs.clone().update(
        {"segments": pairs["segments"][:, [1, 0]], "label": 1 - pairs["label"]}
    )
    model = fit_model(
        TensorDict.cat([pairs[torch.randperm(60)], swapped, pairs[torch.randperm(60)]])
    )
    test = label_pairs(make_random_walks(1000, 30), compute_linear_reward, flip_prob=0.5)
    assert (
        compute_log_loss(
            predict_rewards(model, test["segments"]).mean(-1).sum(2).diff()[:, 0], test
        )
        < 0.75
    )
