"""Multiscale where shops live: strong baselines, large batches, costs, weights and risky rewards."""

import numpy as np
import pytest
from scipy.special import expit

import sacb
from sacb.policies.multiscale import constants, history


def lost(means, arms):
    return (means.max(axis=1) - means[np.arange(len(arms)), arms]).sum()


def test_no_run_gives_up_an_arm_where_it_is_best():
    # Giving up the left of the cusp loses over 400.
    assert sacb.simulate("cusp", horizon=20_000, runs=12, batch=20).regret("multiscale")[:, -1].max() < 300


@pytest.mark.parametrize(("problem", "share"), [("loans", 0.09), ("minutes", 0.4), ("weekends", 0.35)])
def test_regret_is_a_small_share_of_uniform_plays(problem, share):
    results = sacb.simulate(problem, ["multiscale", "uniform"], runs=3, batch=200)
    assert results.regret("multiscale")[:, -1].mean() < share * results.regret("uniform")[:, -1].mean()


def test_two_values_do_not_prove_a_ceiling():
    for seed in range(4):
        (policy := sacb.Multiscale(2, 1, seed=seed)).learn([0.5], 1, -5.0)
        arms = policy.play(np.random.default_rng(seed).random((3000, 1)), np.tile([0.0, 1.0], (3000, 1)))
        assert arms[-500:].mean() > 0.9


def test_no_belief_switches_exploration_off():
    policy, arms = sacb.Multiscale(3, 0), np.arange(9999) % 3
    policy.learn(np.zeros((9999, 0)), arms, arms == 0)
    assert constants.FORCED / (9 * 3 * 100) / 1.03 <= policy.probabilities([])[1] < 0.002


def test_a_large_batch_is_spread_over_the_arms_that_could_be_best():
    policy, arms = sacb.Multiscale(4, 0), np.repeat(range(4), 1000)
    rewards = np.arange(4000) % 1000 < np.take([101, 100, 99, 30], arms)
    order = np.random.default_rng(0).permutation(4000)
    policy.learn(np.zeros((4000, 0)), arms[order], rewards[order])
    assert policy.probabilities([])[:3].min() > 0.1 and policy.probabilities([])[3] < 0.01


def test_one_arm_more_changes_little():
    def regret(count):
        generator = np.random.default_rng(0)
        x, means = generator.random((5000, 1)), np.zeros((5000, count))
        means[:, :4] = 1 + np.sin(4 * np.pi * x + np.arange(4) * np.pi / 2)
        return lost(means, sacb.Multiscale(count, 1, seed=0).play(x, generator.normal(means, 0.3), 20))

    assert max(regret(100), regret(101)) < 2200


def test_the_summary_tells_what_decides_the_choice_from_what_only_predicts():
    generator, policy = np.random.default_rng(0), sacb.Multiscale(2, 2, features=["keenness", "age"])
    x, arms = generator.normal(size=(12_000, 2)), generator.integers(2, size=12_000)
    policy.learn(x, arms, generator.random(12_000) < expit(1.5 * x[:, 0] + 0.5 * arms * x[:, 1] - 1))
    summary = policy.summary()
    assert summary.features["keenness"] > 0.8 and summary.choice["age"] > 0.9
    assert "decide the choice: age" in str(summary)


def test_a_cost_is_an_offset_and_rates_stay_rates(tmp_path):
    shares = []
    for seed in range(6):
        generator, policy = np.random.default_rng(seed), sacb.Multiscale(2, 0, costs=[0, 0.3], seed=seed)
        shares.append(policy.play(np.zeros((3000, 0)), generator.random((3000, 1)) < [0.3, 0.45])[-1000:])
    assert np.mean(shares) < 0.05 and policy.predict([]).mean == pytest.approx([0.3, 0.15], abs=0.15)
    new = policy.add_arms(1, costs=-1.0)
    policy.save(tmp_path / "policy")
    assert sacb.load(tmp_path / "policy").probabilities([]).argmax() == new


def test_a_row_with_a_weight_counts_as_so_many_rewards():
    generator, policy = np.random.default_rng(0), sacb.Multiscale(2, 0)
    bought = generator.random(4000) < 0.5
    policy.learn(np.zeros((4000, 0)), np.arange(4000) % 2, bought, weights=np.where(bought, 0.25, 1.0))
    assert policy.predict([]).mean == pytest.approx(0.2, abs=0.03)


def test_a_table_of_counts_gives_its_rates():
    policy, counts = sacb.Multiscale(3, 0), [9800, 9700, 9750, 200, 300, 250]
    for _ in range(4):
        policy.learn(np.zeros((6, 0)), [0, 1, 2] * 2, [0, 0, 0, 1, 1, 1], weights=counts)
        assert policy.predict([]).mean == pytest.approx([0.02, 0.03, 0.025], abs=0.002)
    assert policy.probabilities([])[1] > 0.9


def test_more_arms_than_rows_lose_no_reward(monkeypatch):
    monkeypatch.setattr(history, "MAX_ROWS", 400)
    policy = sacb.Multiscale(500, 0)
    policy.learn(np.zeros((900, 0)), np.arange(900) % 500, np.random.default_rng(0).random(900) < 0.3)
    assert policy.summary().memory == pytest.approx(900)


def test_attributes_may_differ_on_every_decision():
    generator = np.random.default_rng(0)
    policy = sacb.Multiscale(5, 0, attributes={"price": np.ones(5)}, seed=0)
    nobody, rows = np.zeros((200, 0)), np.arange(200)
    for _ in range(10):
        prices = generator.uniform(0, 2, (200, 5))
        arms = policy.choose(nobody, attributes={"price": prices})
        paid = prices[rows, arms]
        policy.learn(nobody, arms, generator.random(200) < expit(1 - 2 * paid), attributes={"Price": paid})
    assert (paid - prices.min(axis=1)).mean() < 0.08 and policy.attributes["price"].tolist() == [1] * 5
    assert policy.probabilities([], attributes={"price": [1, 1, 0.2, 1, 1]})[2] > 0.9
    assert policy.predict([], attributes={"price": [0.5] * 5}).mean == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda policy: policy.learn([0.5], 0, 1.0, weights=-1), "weights must be"),
        (lambda policy: policy.learn([0.5], 0, 1.0, weights=1e50), "weights must be"),
        (lambda policy: policy.learn([0.5], 0, 1.0, attributes={"size": 1}), "no attribute 'size'"),
        (lambda policy: policy.choose([0.5], attributes={"price": [1, 2, 3]}), "must have shape"),
        (lambda policy: policy.choose([0.5], attributes={"price": [1, np.inf]}), "must be finite"),
        (lambda policy: policy.add_arms(1, costs=np.nan), "costs must be"),
    ],
)
def test_bad_weights_costs_and_attributes_are_refused(call, message):
    policy = sacb.Multiscale(2, 1, attributes={"price": [1.0, 2.0]})
    with pytest.raises(sacb.InputError, match=message):
        call(policy)
    assert policy.summary().rewards == (0, 0)


@pytest.mark.parametrize("most_rows", [2**16, 1000])
def test_fit_forgets_what_came_before_and_learns_as_well_as_learn(monkeypatch, most_rows):
    monkeypatch.setattr(history, "MAX_ROWS", most_rows)
    generator, policy = np.random.default_rng(0), sacb.Multiscale(2, 1, costs=[0, 0.5])
    x, arms = generator.random((3000, 1)), generator.integers(2, size=3000)
    policy.learn(x[:500], arms[:500], 50.0 * arms[:500])
    policy.fit(x, arms, generator.normal(arms * np.sin(9 * x[:, 0]), 0.3))
    assert abs(policy.predict(x).mean - np.c_[0 * x, np.sin(9 * x) - 0.5]).mean() < 0.03
    assert policy.summary().rewards == tuple(np.bincount(arms))


def test_a_strong_interaction_in_the_baseline_is_not_taken_for_a_difference_between_arms():
    generator, policy = np.random.default_rng(0), sacb.Multiscale(2, 8)
    x = generator.normal(size=(6000, 8))
    arms = 1 * (generator.random(6000) < expit(6 * x[:, 0]))
    policy.fit(x, arms, generator.normal(x[:, 0] * x[:, 1] + 0.3 * arms))
    assert policy.predict(x).mean.argmax(axis=1).mean() > 0.95


def test_one_purchase_that_was_all_but_ruled_out_does_not_erase_what_was_learned():
    generator, policy = np.random.default_rng(0), sacb.Multiscale(2, 1)
    x, arms = generator.random((4000, 1)), generator.integers(2, size=4000)
    rewards = np.where(arms, 50.0 * (x[:, 0] > 0.6), 10.0 * (generator.random(4000) < 0.8))
    x[2500], arms[2500], rewards[2500] = 0.02, 1, 50.0
    policy.learn(x, arms, rewards)
    assert policy.predict([[0.3], [0.8]]).mean == pytest.approx(np.array([[8, 0], [8, 50]]), abs=2)
