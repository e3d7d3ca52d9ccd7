import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import FIXTURES, wavy_rows

import sacb
from sacb.policies.core import hosting, saving
from sacb.policies.multiscale import history
from sacb.policies.multiscale.refitting import Refitter


@pytest.mark.parametrize(
    ("problem", "runs", "most"),
    [("waves", 5, 170), ("sparse", 4, 350), ("pricing", 10, 11_000), ("matern1.5", 8, 350)],
)
def test_regret(problem, runs, most):
    assert sacb.simulate(problem, runs=runs, batch=20).records()[0]["regret"] < most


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
    assert (summary.features["age"] > 0.7) == (summary.scale != "constant")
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


def test_a_rare_arm_that_is_good_only_in_a_corner_is_taken_up_there_though_its_rival_is_flat():
    chances = []
    for seed in range(6):
        generator, policy = np.random.default_rng(seed), sacb.Multiscale(2, 3, seed=seed)
        x, arms = generator.random((9000, 3)), 1 * (generator.random(6000) < 1 / 60)
        means = np.column_stack([np.full(9000, 0.5), 0.2 + 0.6 * (x[:, :2] > 0.6).all(axis=1)])
        rewards = generator.random((9000, 1)) < means
        policy.learn(x[:6000], arms, rewards[np.arange(6000), arms])
        policy.play(x[6000:], rewards[6000:], 20)
        chances.append(policy.probabilities([0.85, 0.85, 0.5])[1])
    assert np.mean(chances) > 0.5


@pytest.mark.parametrize("categories", [[], [1]])
def test_between_refits_a_reward_counts_in_full_and_at_most_once_for_each_part(categories):
    generator, policy = np.random.default_rng(0), sacb.Multiscale(2, 2, categories=categories)
    x = np.column_stack([generator.random(3700), generator.integers(200, size=3700)])
    rewards = np.sin(90 * x[:, 0]) + np.sin(x[:, 1]) + generator.normal(size=3700)
    policy.learn(x[:3600], np.zeros(3600), rewards[:3600])
    before, due = policy.predict(x[:3600]).mean[:, 0].mean(), policy._fitted.state.progress["due"][0]
    policy.learn(x[3600:3620], np.zeros(20), policy.predict(x[3600:3620]).mean[:, 0] + 1)
    assert policy._fitted.state.progress["due"][0] == due
    assert 0.8 < (policy.predict(x[:3600]).mean[:, 0].mean() - before) / (20 / 3620) < 3


def test_a_new_arm_costs_no_refit_and_is_learned_at_once(monkeypatch, tmp_path):
    generator, policy = np.random.default_rng(0), sacb.Multiscale(2, 2, categories=[1], seed=0)
    x = np.column_stack([generator.random(5000), generator.integers(3, size=5000)])
    means = np.column_stack([np.full((5000, 2), [0.4, 0.5]), 0.2 + 0.7 * (abs(x[:, 0] - 0.5) < 0.15)])
    rewards = means + generator.normal(0, 0.2, (5000, 1))
    policy.play(x[:4000], rewards[:4000, :2])
    before = policy.predict(x).mean
    with monkeypatch.context() as patch:
        patch.delattr(Refitter, "refit")
        assert policy.add_arm() == 2 and not hosting.needs_refit(policy, np.zeros(1))
        mean, sd = policy.predict(x)
        assert np.array_equal(mean[:, :2], before) and (sd[:, 2] > 3 * sd[:, 1]).all()
        policy.learn(x[0], 2, 0.2)
    policy.save(tmp_path / "policy")
    arms = policy.play(x[4000:], rewards[4000:])
    assert np.array_equal(sacb.load(tmp_path / "policy").play(x[4000:], rewards[4000:]), arms)
    assert (arms == means[4000:].argmax(axis=1))[-300:].mean() > 0.85


def test_a_large_model_resumes_exactly(tmp_path):
    x, rewards = wavy_rows(5, 6, 1500)
    (policy := sacb.Multiscale(5, 6, seed=0)).play(x, rewards)
    policy.save(tmp_path / "policy")
    assert np.array_equal(sacb.load(tmp_path / "policy").predict(x), policy.predict(x))


def test_the_floor_holds_for_every_eligible_arm():
    x, rewards = wavy_rows(3, 1, 3000)
    policy = sacb.Multiscale(3, 1, floor=0.02, seed=0)
    policy.play(x, rewards)
    assert 0.02 <= policy.probabilities(x).min() < 0.0205
    assert 0.979 < policy.probabilities(x, [0, 2]).max() <= 0.98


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
    monkeypatch.setattr(history, "MAX_ROWS", 1024)
    x, rewards = wavy_rows(2, 1, 12_000)
    policy = sacb.Multiscale(2, 1, seed=0)
    arms = policy.play(x[:9000], rewards[:9000])
    rows = policy._fitted.history.rows
    assert (
        len(policy._fitted.state.history.rows) <= 1024
        and rows["weight"].sum() == policy.summary().memory == 9000
    )
    assert rows["weight"] @ rows["reward"] == pytest.approx(rewards[np.arange(9000), arms].sum(), rel=0.01)
    policy.save(tmp_path / "policy")
    later = policy.play(x[9000:], rewards[9000:])
    assert (sacb.load(tmp_path / "policy").play(x[9000:], rewards[9000:]) == later).all()
    assert (later == wavy_rows(2, 1, 12_000, noise=0)[1][9000:].argmax(axis=1)).mean() > 0.98


def test_thousands_of_categories_keep_their_effects_through_merging(monkeypatch):
    monkeypatch.setattr(history, "MAX_ROWS", 4096)
    generator, policy = np.random.default_rng(0), sacb.Multiscale(2, 1, categories=[0])
    best = generator.integers(2, size=3000)
    city = generator.integers(3000, size=(40_000, 1))
    arms = np.arange(40_000) % 2
    policy.learn(city, arms, (arms == best[city[:, 0]]) + generator.normal(0, 0.3, 40_000))
    assert (policy.predict(np.arange(3000)[:, None]).mean.argmax(axis=1) == best).mean() > 0.99


@pytest.mark.parametrize("kind", ["category", "number"])
def test_new_customers_are_learned_at_once_and_nothing_is_forgotten(kind):
    generator = np.random.default_rng(0)
    policy = sacb.Multiscale(2, 2, categories=[0] if kind == "category" else [], seed=0)
    x = np.column_stack([generator.integers(2, size=32_000), generator.random(32_000)])
    is_new = (np.arange(32_000) >= 30_000) & (generator.random(32_000) < 0.3)
    x[is_new, 0] = 2
    policy.play(
        x, 1.0 * (generator.random((32_000, 1)) < np.where(is_new[:, None], [0.1, 0.4], [0.4, 0.1])), 20
    )
    assert policy.probabilities(x[is_new])[:, 1].mean() > 0.85
    assert policy.probabilities(x[~is_new])[:, 0].mean() > 0.95
    assert policy.summary().changes == ()


def test_a_thousand_features_with_a_needle_and_an_embedding():
    generator = np.random.default_rng(0)
    taste = generator.normal(size=(1500, 3))
    x = taste @ generator.normal(size=(3, 1000)) + generator.normal(0, 3, (1500, 1000))
    x[:, 777] = generator.normal(size=1500)
    gap = taste[:, 0] + x[:, 777]
    policy, arms = sacb.Multiscale(2, 1000), np.arange(1200) % 2
    policy.learn(x[:1200], arms, (2 * arms - 1) * gap[:1200] + generator.normal(size=1200))
    assert np.corrcoef(np.diff(policy.predict(x[1200:]).mean)[:, 0], gap[1200:])[0, 1] > 0.9


def test_no_features_at_all(tmp_path):
    generator, policy = np.random.default_rng(0), sacb.Multiscale(3, 0, seed=0)
    arms = policy.play(np.zeros((3000, 0)), 1.0 * (generator.random((3000, 1)) < [0.2, 0.5, 0.3]))
    assert (arms[-1000:] == 1).mean() > 0.95
    policy.learn([], 1, 1.0)
    policy.save(tmp_path / "policy")
    assert sacb.load(tmp_path / "policy").choose([]) == 1 and policy.summary().features == {}


def test_predicted_click_rates_lie_between_0_and_1():
    problem, generator = sacb.problem("rare"), np.random.default_rng(0)
    x, policy = generator.random((8000, 3)), sacb.Multiscale(4, 3, seed=0)
    policy.play(x, problem.draw_rewards(generator, problem.means(x)), 20)
    rates = policy.predict(x).mean
    assert rates.min() > 0 and rates.max() < 0.2


def revenue(generator, chances, count):
    return (generator.random((count, 1)) < chances) * generator.lognormal(3.5, 0.8, (count, 1))


@pytest.mark.parametrize("arm", [0, 1])
def test_three_freak_rewards_do_not_cost_the_better_arm_its_lead(arm):
    shares = []
    for seed in range(5):
        generator, policy = np.random.default_rng(seed), sacb.Multiscale(2, 1, seed=seed)
        x, rewards = generator.random((20_000, 1)), revenue(generator, [0.1, 0.3], 20_000)
        policy.play(x[:2000], rewards[:2000], 20)
        policy.learn(x[:3], [arm] * 3, [99_999] * 3)
        shares.append(policy.play(x[2000:], rewards[2000:], 20).mean())
    assert np.mean(shares) > 0.8


def test_a_real_jackpot_arm_wins():
    shares = []
    for seed in range(10):
        generator = np.random.default_rng(seed)
        rewards = np.column_stack([generator.normal(1, 1, 8000), 100.0 * (generator.random(8000) < 0.04)])
        shares.append(
            sacb.Multiscale(2, 1, seed=seed).play(generator.random((8000, 1)), rewards, 20)[-2000:].mean()
        )
    assert np.mean(shares) > 0.9 and min(shares) > 0.25


def test_a_policy_saved_in_format_1_keeps_what_it_learned():
    path = FIXTURES / "policies-1/multiscale.sacb"
    policy, saved = sacb.load(path), saving.read(path)["state"]
    assert policy.summary().rewards == tuple(saved["pulls"])
    assert (
        policy._fitted.history.rows["reward"].tolist()
        == saved["samples"][: saved["log"]["kept"][0], -1].tolist()
    )
    x, means = wavy_rows(policy.arms, policy.dim, 1000, seed=5, noise=0)
    assert (policy.choose(x) == means.argmax(axis=1)).mean() > 0.9
