import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import wavy_rows

import sacb
from sacb.policies.multiscale import (
    forest,
    forest_fitting,
    radial_basis,
    regression,
    regression_fitting,
    training_rows,
)


def random_rows(count, width, arms, seed=0):
    generator = np.random.default_rng(seed)
    z = generator.random((count, width)) - 0.5
    y = np.sin(9 * z[:, 0]) + np.sign(z[:, 1]) + generator.normal(0, 0.3, count)
    return training_rows.Rows(
        z, generator.integers(arms, size=count), y, generator.integers(1, 4, count) * 1.0
    )


def with_one_more(rows, arm, z, y):
    own = rows.arm == arm
    return np.vstack([rows.z[own], z]), np.append(rows.y[own], y), np.append(rows.weight[own], 1)


def test_the_forests_posterior_is_that_of_its_gaussian_process():
    rows, extra, query = random_rows(150, 2, 2), np.array([0.1, 0.2]), np.array([0.12, 0.25])
    nodes, evidence, paths = forest_fitting.fit(rows, 2, (0.0, 0.4, 0.5), np.random.default_rng(0)).forest
    forest.find_paths(nodes, extra, paths)
    forest.learn(nodes, evidence, paths, 1, 2.5)
    z, y, weight = with_one_more(rows, 1, extra, 2.5)

    def ancestors(node, point):
        passed = np.zeros(len(nodes))
        while True:
            passed[node] = 1
            if not nodes["left"][node]:
                return passed
            node = nodes["left"][node] + (point[nodes["column"][node]] > nodes["threshold"][node])

    expected = []
    for tree in range(len(paths)):
        design = np.array([ancestors(tree, point) for point in [*z, query]])
        covariance = design * nodes["step"] @ design.T
        solved = np.linalg.solve(covariance[:-1, :-1] + np.diag(1 / weight), covariance[-1, :-1])
        expected.append((solved @ y, covariance[-1, -1] - solved @ covariance[-1, :-1]))
    forest.find_paths(nodes, query, paths)
    assert forest.posterior(nodes, evidence, paths, 1) == pytest.approx(np.mean(expected, axis=0))
    assert paths[:, 0].min() > 3


def test_learning_online_gives_the_curves_ridge_posterior():
    rows, extra, query = random_rows(300, 2, 2), np.array([0.1, 0.2]), np.array([0.12, 0.25])
    basis = radial_basis.fit(rows, np.ones(2))
    count = len(radial_basis.levels(basis))

    def terms(point):
        regression.expand(basis, point, found := np.zeros(count))
        return found

    grams, coefficients, covariances = (
        np.zeros((1, count + 1, count + 1)),
        np.zeros((1, count)),
        np.zeros((1, count, count)),
    )
    members, block = np.flatnonzero(rows.arm == 1), np.empty((count + 1, 128))
    regression_fitting._sum_products(basis, rows, members, block, np.zeros(count), grams[0])
    regression_fitting._solve(
        grams, np.full((1, count), 0.7), np.empty((2, count, count)), coefficients, covariances
    )
    regression.learn(
        coefficients[0], covariances[0], terms(extra), 2.5 - coefficients[0] @ terms(extra), np.zeros(count)
    )
    z, y, weight = with_one_more(rows, 1, extra, 2.5)
    design = np.array([terms(point) for point in z])
    posterior = np.linalg.inv(design.T * weight @ design + np.eye(count) / 0.7)
    assert coefficients[0] == pytest.approx(posterior @ design.T @ (weight * y), abs=1e-8)
    assert regression.variance(covariances[0], terms(query)) == pytest.approx(
        terms(query) @ posterior @ terms(query)
    )


@pytest.mark.parametrize(
    ("problem", "most"), [("waves", 220), ("sparse", 450), ("pricing", 12_000), ("matern1.5", 450)]
)
def test_regret(problem, most):
    assert sacb.simulate(problem, runs=3, batch=20).records()[0]["regret"] < most


def test_it_recovers_when_the_best_arm_starts_unlucky():
    generator, policy = np.random.default_rng(0), sacb.Multiscale(2, 1, seed=0)
    x, rewards = generator.random((10_000, 1)), 1.0 * (generator.random((10_000, 2)) < [0.5, 0.7])
    policy.learn(x[:40], [0, 1] * 20, [1, 0, 0, 0] * 10)
    assert policy.play(x, rewards)[-1000:].mean() > 0.9


def test_predictions_are_in_the_rewards_units_with_honest_uncertainty():
    generator, policy = np.random.default_rng(0), sacb.Multiscale(2, 2, seed=0)
    assert np.isinf(policy.predict([1.0, 2.0]).sd).all()
    x, arms = generator.uniform(18, 80, (6000, 2)), generator.integers(2, size=6000)
    means = np.column_stack([500 + 40 * np.sin(x[:, 0] / 6), 480 + x[:, 0]])
    policy.learn(x, arms, means[np.arange(6000), arms] + generator.normal(0, 25, 6000))
    mean, sd = policy.predict(x)
    assert abs(mean - means).mean() < 3
    assert (abs(mean - means) < 2 * sd).mean() > 0.85 and sd.mean() < 5
    assert policy.summary().noise == pytest.approx(25, rel=0.1)


@pytest.mark.parametrize(
    ("payoff", "scales"),
    [(lambda x: 0 * x, {"constant"}), (lambda x: x, {"linear"}), (lambda x: np.sin(300 * x), {"rough"})],
)
def test_the_summary_names_the_scale_and_the_feature(payoff, scales):
    generator, policy = np.random.default_rng(0), sacb.Multiscale(2, 2, features=["idle", "age"])
    x = generator.random((20_000, 2))
    policy.learn(x, np.arange(20_000) % 2, payoff(x[:, 1]) + generator.normal(0, 0.1, 20_000))
    summary = policy.summary()
    assert summary.scale in scales
    assert (summary.features["age"] > 0.9) == (summary.scale != "constant")
    assert "20,000 rewards" in str(summary)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_text_missing_and_constant_features(frame, tmp_path):
    generator = np.random.default_rng(0)
    channel, age = generator.choice(["app", "web", "shop"], 4000), generator.lognormal(3, 2, 4000)
    age[generator.random(4000) < 0.3] = np.nan
    best = np.where(np.isnan(age), 2, channel == "web")
    policy = sacb.Multiscale(3, 3, seed=0)
    arms = policy.play(frame({"channel": channel, "age": age, "same": np.ones(4000)}), np.eye(3)[best])
    assert (arms == best)[-1000:].mean() > 0.98
    policy.save(tmp_path / "policy")
    policy = sacb.load(tmp_path / "policy")
    assert policy.choose({"age": 30, "channel": "web", "same": 1}) == policy.choose(["web", 30, 1]) == 1
    assert policy.choose({"age": None, "channel": "never seen", "same": 7}) == 2
    with pytest.raises(sacb.InputError, match=r"'age'.*about 62"):
        policy.learn({"age": "about 62", "channel": "web", "same": 1}, 0, 1.0)


def test_codes_declared_as_categories_have_no_order():
    codes = np.random.default_rng(0).integers(40, size=(3000, 1))
    best = (codes[:, 0] * 7 % 11) % 2
    arms = sacb.Multiscale(2, 1, categories=[0], seed=0).play(codes, np.eye(2)[best])
    assert (arms == best)[-1000:].mean() > 0.99


@pytest.mark.parametrize("levels", [[10, 12, 11], ["10", "12", "11"]])
def test_a_categorical_column_is_a_category(levels):
    policy = sacb.Multiscale(2, 2)
    policy.learn(pd.DataFrame({"age": [1, 2, 3], "zip": pd.Categorical(levels)}), [0] * 3, [0] * 3)
    assert policy.categories == (1,) and np.isinf(policy.predict({"age": 1, "zip": levels[0]}).sd).all()


def test_a_rare_arm_that_is_good_only_in_a_corner_is_tried_there_though_its_rival_is_flat():
    chances = []
    for seed in range(10):
        generator, policy = np.random.default_rng(seed), sacb.Multiscale(2, 3)
        x, arms = generator.random((6000, 3)), 1 * (generator.random(6000) < 1 / 60)
        means = np.where(arms, 0.2 + 0.6 * (x[:, :2] > 0.6).all(axis=1), 0.5)
        policy.learn(x, arms, generator.random(6000) < means)
        chances.append(policy.probabilities([0.85, 0.85, 0.5])[1])
    assert np.mean(chances) > 0.5


def test_a_large_model_resumes_exactly(tmp_path):
    x, rewards = wavy_rows(5, 6, 1500)
    (policy := sacb.Multiscale(5, 6, seed=0)).play(x, rewards)
    policy.save(tmp_path / "policy")
    assert np.array_equal(sacb.load(tmp_path / "policy").predict(x), policy.predict(x))


def test_the_floor_holds_for_every_eligible_arm():
    x, rewards = wavy_rows(3, 1, 3000)
    policy = sacb.Multiscale(3, 1, floor=0.02, seed=0)
    policy.play(x, rewards)
    assert policy.probabilities(x).min() == pytest.approx(0.02)
    assert policy.probabilities(x, [0, 2]).max() == pytest.approx(0.98)


def test_one_freak_reward_does_not_sideline_the_best_arm():
    generator, policy = np.random.default_rng(0), sacb.Multiscale(2, 1, seed=0)
    x, rewards = generator.random((6000, 1)), 1.0 * (generator.random((6000, 2)) < [0.3, 0.7])
    policy.play(x[:1000], rewards[:1000])
    policy.learn([0.5], 1, -1e6)
    assert policy.play(x[1000:], rewards[1000:]).mean() > 0.9


def test_fifty_arms_and_thirty_features():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(5000, 30))
    means = np.linspace(0, 1, 50) * np.sign(x[:, [7]])
    arms = sacb.Multiscale(50, 30, seed=0).play(x, means + generator.normal(0, 0.1, (5000, 1)), 20)
    assert (means.max(axis=1) - means[np.arange(5000), arms])[-1000:].mean() < 0.15


def test_merging_bounds_the_rows_and_keeps_the_rewards_and_the_run(monkeypatch, tmp_path):
    monkeypatch.setattr(training_rows, "MAX_ROWS", 1024)
    x, rewards = wavy_rows(2, 1, 12_000)
    policy = sacb.Multiscale(2, 1, seed=0)
    arms = policy.play(x[:9000], rewards[:9000])
    weights, kept = policy._row_weights(policy._arrays.buffer), policy._arrays.buffer.samples
    assert (len(kept), weights.sum()) == (1024, 9000)
    assert weights @ kept[: len(weights), -1] == pytest.approx(rewards[np.arange(9000), arms].sum())
    policy.save(tmp_path / "policy")
    later = policy.play(x[9000:], rewards[9000:])
    assert (sacb.load(tmp_path / "policy").play(x[9000:], rewards[9000:]) == later).all()
    assert (later == wavy_rows(2, 1, 12_000, noise=0)[1][9000:].argmax(axis=1)).mean() > 0.98
