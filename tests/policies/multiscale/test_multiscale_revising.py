"""Rewards that change after they were learned, against a policy that had them right from the start."""

import numpy as np
import pytest
from helpers import refit

import sacb
from sacb.policies.core import hosting
from sacb.policies.multiscale import history

GRID = np.column_stack([np.linspace(0.05, 0.95, 30), np.arange(30) % 3])


def purchases(count):
    generator = np.random.default_rng(0)
    x = np.column_stack([generator.random(count), generator.integers(3, size=count)])
    arms = generator.integers(2, size=count)
    chances = 0.2 + 0.4 * arms * (x[:, 0] > 0.5) + 0.1 * x[:, 1]
    return x, arms, 1.0 * (generator.random(count) < chances), np.arange(count, dtype=float)


def taught(x, arms, rewards, times):
    policy = sacb.Multiscale(2, 2, categories=[1])
    policy.learn(x, arms, rewards, times=times)
    return policy


def revise(policy, x, arms, times, before, after):
    """`after` is NaN for a reward that is withdrawn."""
    rewards = np.array([before, np.where(np.isnan(after), before, after)])
    hosting.revise(policy, x, arms, times, rewards, 1.0 - np.isnan([before, after]))


def distance(one, other):
    return abs(one.predict(GRID).mean - other.predict(GRID).mean).mean()


@pytest.mark.parametrize("is_merged", [False, True])
def test_late_purchases_count_in_full(monkeypatch, is_merged):
    monkeypatch.setattr(history, "MAX_ROWS", 2000 if is_merged else 20_000)
    x, arms, rewards, times = purchases(8000)
    late = (rewards == 1) & (arms == 1) & (times % 2 == 0)
    right, mended = taught(x, arms, rewards, times), taught(x, arms, rewards * ~late, times)
    assert distance(right, mended) > 0.1
    due = mended._fitted.state.progress["due"][0]
    revise(mended, x[late], arms[late], times[late], 0 * rewards[late], rewards[late])
    assert mended._fitted.state.progress["due"][0] <= max(due - late.sum(), 8000)
    hosting.refit(mended)
    assert distance(right, mended) < (0.05 if is_merged else 0.025)
    rows = mended._fitted.history.rows
    kept = np.average(rows["reward"], weights=rows["weight"] * rows["arm"])
    assert kept == pytest.approx(rewards[arms == 1].mean(), abs=0.01) and rows["merged"].any() == is_merged


def test_a_few_late_purchases_move_the_estimates_with_no_refit():
    x, arms, rewards, times = purchases(7000)
    policy, late = taught(x, arms, rewards, times), np.flatnonzero((rewards == 0) & (arms == 1))[:30]
    before = policy.predict(x).mean.mean(axis=0)
    revise(policy, x[late], arms[late], times[late], rewards[late], rewards[late] + 1)
    moved = (policy.predict(x).mean.mean(axis=0) - before) / (30 / arms.sum())
    assert 0.7 < moved[1] - moved[0] < 1.5 and not hosting.needs_refit(policy, np.zeros(0))


def test_withdrawn_rewards_leave_the_count_and_the_estimates():
    x, arms, rewards, times = purchases(4000)
    tests = (times % 4 == 0) & (arms == 0)
    right = taught(x[~tests], arms[~tests], rewards[~tests], times[~tests])
    mended = taught(x, arms, np.where(tests, 1.0, rewards), times)
    assert distance(right, mended) > 0.06
    revise(mended, x[tests], arms[tests], times[tests], np.ones(tests.sum()), times[tests] * np.nan)
    assert mended.summary().rewards == right.summary().rewards
    refit(mended)
    assert distance(right, mended) < 0.015


def test_a_small_change_needs_no_refit_and_a_freak_needs_one():
    x, arms, rewards, times = purchases(3000)
    rewards = rewards * np.linspace(20, 30, 3000)[np.argsort(x[:, 0])]
    rewards[7] = 99_999
    policy = taught(x, arms, rewards, times)
    revise(policy, x[:1], arms[:1], times[:1], rewards[:1], rewards[:1] + 1)
    assert not hosting.needs_refit(policy, np.zeros(0))
    revise(policy, x[7:8], arms[7:8], times[7:8], rewards[7:8], np.array([25.0]))
    assert hosting.needs_refit(policy, np.zeros(0))
    hosting.refit(policy)
    assert policy.summary().noise == pytest.approx(11.5, abs=1)


def test_a_changed_weight_gives_the_model_that_it_would_have_given_at_first():
    x, arms, rewards, times = purchases(4000)
    weights = np.where((rewards == 0) & (arms == 1), 0.25, 1.0)
    right, mended = sacb.Multiscale(2, 2, categories=[1]), taught(x, arms, rewards, times)
    right.learn(x, arms, rewards, times=times, weights=weights)
    assert distance(right, mended) > 0.1
    light = weights < 1
    changes = np.array([np.ones(light.sum()), weights[light]])
    hosting.revise(mended, x[light], arms[light], times[light], np.tile(rewards[light], (2, 1)), changes)
    for policy in (mended, mended, right):
        refit(policy)
    assert distance(right, mended) < 0.02 and mended.summary().memory == weights.sum()


def test_withdrawing_many_failures_at_once_makes_a_refit_due():
    x, arms, rewards, times = purchases(5000)
    policy, failed = taught(x, arms, rewards, times), np.flatnonzero(rewards == 0)[-400:]
    assert not hosting.needs_refit(policy, np.zeros(0))
    revise(policy, x[failed], arms[failed], times[failed], rewards[failed], times[failed] * np.nan)
    assert hosting.needs_refit(policy, np.zeros(0))


@pytest.mark.parametrize("seed", range(3))
def test_withdrawing_ordinary_rows_leaves_the_estimates_where_they_were(seed):
    """As an outage does. Today's prices are in no other rows, so nothing else holds their terms in place."""
    generator, count = np.random.default_rng(seed), 12_000
    x, arms, times = generator.random((count, 2)), generator.integers(3, size=count), np.arange(count) + 1.0
    prices = generator.uniform(0.7, 1.3, (count // 500, 3))
    paid = prices[np.arange(count) // 500, arms]
    rewards = (generator.random(count) < (0.05 + 0.2 * (x[:, 0] * 3 // 1 == arms)) / paid) * (1 - arms / 10)
    policy, lost = sacb.Multiscale(3, 2, attributes={"price": prices[-1]}), slice(-2000, None)
    policy.fit(x, arms, rewards, attributes={"price": paid})
    before = policy.predict(x[:200]).mean
    revise(policy, x[lost], arms[lost], times[lost] - 1, rewards[lost], times[lost] * np.nan)
    assert policy.summary().memory == 10_000
    assert abs(policy.predict(x[:200]).mean - before).mean() < 0.02


def test_refunds_of_merged_revenue_leave_no_negative_mean(monkeypatch):
    monkeypatch.setattr(history, "MAX_ROWS", 1000)
    x, arms, bought, times = purchases(4000)
    rewards = bought * np.random.default_rng(1).lognormal(3, 1, 4000)
    policy, back = taught(x, arms, rewards, times), (rewards > 0) & (arms == 0) & (x[:, 0] < 0.5)
    revise(policy, x[back], arms[back], times[back], rewards[back], 0 * rewards[back])
    rows = policy._fitted.history.rows
    own = rows[rows["arm"] == 0]
    assert rows["merged"].any() and own["reward"].min() >= 0
    kept = np.average(own["reward"], weights=own["weight"])
    assert kept == pytest.approx((rewards * ~back)[arms == 0].mean(), rel=0.1)
