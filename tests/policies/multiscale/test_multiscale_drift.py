"""Multiscale where payoffs change."""

import numpy as np
import pytest

import sacb
from sacb.policies.multiscale import history


@pytest.mark.parametrize(
    ("problem", "most"),
    [("flip", 750), ("seasons", 800), ("tide", 250), ("wearout", 250), ("district", 330), ("comeback", 600)],
)
def test_regret(problem, most):
    # When a change is noticed is largely luck in these two, so their runs differ most.
    runs = 8 if problem in ("seasons", "comeback") else 3
    assert sacb.simulate(problem, runs=runs, batch=20).records()[0]["regret"] < most


def flipped(seed=0):
    """Arm 0 leads for 3,000 steps, and arm 1 for 2,000 more. Each step is a minute."""
    generator, policy = np.random.default_rng(seed), sacb.Multiscale(2, 1, seed=seed)
    x, arms, times = generator.random((5000, 1)), generator.integers(2, size=5000), 1e9 + 60 * np.arange(5000)
    rewards = generator.random(5000) < np.where(arms == (np.arange(5000) >= 3000), 0.6, 0.3)
    policy.learn(x, arms, rewards, times=times)
    return policy, (x, arms, rewards, times)


def test_the_summary_says_when_payoffs_changed_and_what_is_remembered():
    summary = flipped()[0].summary()
    assert summary.changes[0] == pytest.approx(1e9 + 60 * 3000, abs=60 * 100)
    assert 1500 < summary.memory < 2500 and "Payoffs last changed at 1,000,1" in str(summary)


def test_late_rewards_count_at_their_decisions_time():
    leads = []
    for is_timed in (True, False):
        policy, (x, arms, rewards, times) = flipped()
        policy.learn(x[:3000], arms[:3000], rewards[:3000], times=times[:3000] if is_timed else None)
        leads.append(np.diff(policy.predict([0.5]).mean)[0])
    assert leads == pytest.approx([0.3, -0.3], abs=0.08)


@pytest.mark.parametrize("is_timed", [True, False])
def test_successes_that_come_before_their_failures_are_no_drift(is_timed):
    generator, policy = np.random.default_rng(0), sacb.Multiscale(2, 1, floor=0.005, seed=0)
    for day in range(12):
        x = generator.random((1000, 1))
        arms = policy.choose(x)
        bought = generator.random(1000) < np.where(arms, 0.1, 0.2)
        for rows in (np.flatnonzero(bought), np.flatnonzero(~bought)):
            policy.learn(x[rows], arms[rows], bought[rows], times=1000 * day + rows if is_timed else None)
    assert policy.summary().memory > 11_000 and policy.probabilities(x)[:, 0].mean() > 0.9


def test_a_flip_is_followed_though_successes_come_first():
    generator, policy = np.random.default_rng(0), sacb.Multiscale(2, 1, floor=0.025, seed=0)
    for day in range(16):
        x = generator.random((1000, 1))
        arms = policy.choose(x)
        bought = generator.random(1000) < np.where(arms == (day >= 10), 0.3, 0.1)
        for rows in (np.flatnonzero(bought), np.flatnonzero(~bought)):
            policy.learn(x[rows], arms[rows], bought[rows], times=1000 * day + rows)
    assert policy.probabilities(x)[:, 1].mean() > 0.8


def test_one_time_far_in_the_future_does_not_stop_forgetting():
    x, arms, rewards, times = flipped()[1]
    times[100], policy = 1e15, sacb.Multiscale(2, 1)
    policy.learn(x, arms, rewards, times=times)
    assert np.diff(policy.predict([0.5]).mean)[0] == pytest.approx(0.3, abs=0.08)


def test_merged_rows_of_rare_clicks_are_no_change(monkeypatch):
    monkeypatch.setattr(history, "MAX_ROWS", 32_768)
    generator, policy = np.random.default_rng(0), sacb.Multiscale(2, 0)
    policy.learn(np.zeros((70_000, 0)), np.arange(70_000) % 2, generator.random(70_000) < 0.015)
    assert policy._fitted.history.rows["merged"].any()
    assert policy.summary().shifts == policy.summary().changes == ()


def test_a_flip_of_noiseless_rewards_is_followed():
    x, rewards = np.random.default_rng(0).random((12_000, 1)), np.eye(2)[np.repeat([0, 1, 0], 4000)]
    arms = sacb.Multiscale(2, 1, seed=0).play(x, rewards, 20)
    assert arms[5000:8000].mean() > 0.95 and arms[9500:].mean() < 0.05


@pytest.mark.parametrize("times", [[0, np.nan], [0], ["a", "b"]])
def test_bad_times_are_refused(times):
    policy = sacb.Multiscale(2, 1)
    with pytest.raises(sacb.InputError, match="times"):
        policy.learn([[0.1], [0.2]], [0, 1], [1, 0], times=times)
    assert policy.summary().rewards == (0, 0)


def test_a_shift_of_all_arms_is_followed_and_erases_nothing():
    generator, policy = np.random.default_rng(0), sacb.Multiscale(2, 1)
    x, arms = generator.random((9000, 1)), generator.integers(2, size=9000)
    policy.learn(
        x, arms, arms * np.sin(9 * x[:, 0]) + (np.arange(9000) >= 7000) + generator.normal(size=9000)
    )
    summary = policy.summary()
    assert summary.memory == 9000 and summary.shifts[0] == pytest.approx(7000, abs=100)
    assert policy.predict([np.pi / 18]).mean == pytest.approx([1, 2], abs=0.25)


def test_an_idle_arm_is_tried_again():
    generator, policy = np.random.default_rng(0), sacb.Multiscale(2, 0)
    policy.learn(np.zeros((400, 0)), np.arange(400) % 2, generator.normal(np.arange(400) % 2))
    policy.learn([], 0, -5.0)  # This clears any odds that the arm has just jumped.
    before = policy.probabilities([])[0]
    policy.learn(np.zeros((2000, 0)), np.ones(2000), generator.normal(1, 1, 2000))
    assert policy.probabilities([])[0] > max(before, 0.005)


def test_a_run_with_changes_resumes_exactly(tmp_path):
    policy, (x, _, _, _) = flipped()
    policy.save(tmp_path / "policy")
    rewards = np.random.default_rng(1).random((5000, 2)) < [0.6, 0.3]
    assert (sacb.load(tmp_path / "policy").play(x, rewards) == policy.play(x, rewards)).all()
