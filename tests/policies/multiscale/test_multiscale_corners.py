"""Multiscale on unusual input, and after an interruption."""

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, wavy_rows

import sacb
from sacb.policies.multiscale import encoding, model
from sacb.policies.multiscale.refitting import Refitter


@pytest.mark.parametrize(("unit", "start"), [(1e-170, 0), (1e99, 0), (1, -10_000)])
def test_a_change_is_found_whatever_the_rewards_unit_and_the_first_time(unit, start):
    generator, policy = np.random.default_rng(0), sacb.Multiscale(2, 1)
    x, arms, steps = generator.random((4000, 1)), generator.integers(2, size=4000), np.arange(4000)
    rewards = (arms == (steps >= 3000)) + generator.normal(0, 0.5, 4000)
    policy.learn(x, arms, unit * rewards, times=start + steps)
    assert policy.summary().changes == pytest.approx((start + 3000,), abs=50)


@pytest.mark.parametrize("spread", [0, 1])
def test_an_outlier_that_the_sample_missed_stays_on_the_columns_scale(spread):
    x = 0.1 + spread * np.random.default_rng(0).random((9000, 1))
    x[1] = 1e9
    coding = encoding.fit(x, np.arange(0, 9000, 3), (), np.zeros(9000, int), np.zeros(9000))
    assert abs(encoding.apply(coding, x)).max() <= 3**0.5 + 1e-6


@pytest.mark.filterwarnings("error")
def test_a_huge_reward_among_tiny_ones_is_clipped():
    x, rewards = wavy_rows(2, 1, 1000)
    rewards *= 1e-170
    rewards[300] = 1e99
    policy = sacb.Multiscale(2, 1, seed=0)
    policy.play(x, rewards)
    assert abs(policy.predict(x).mean).max() < 1e-168


def test_learning_goes_on_within_the_history_after_an_interrupted_refit(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    x, rewards = wavy_rows(2, 1, 1000)
    policy = sacb.Multiscale(2, 1, seed=0)
    policy.play(x[:100], rewards[:100])
    with monkeypatch.context() as patch:
        patch.setattr(Refitter, "refit", interrupt)
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                policy.play(x, rewards)
            assert policy._fitted.state.progress["kept"][0] == len(policy._fitted.state.history.rows)
    policy.play(x, rewards)
    summary = policy.summary()
    assert summary.memory == sum(summary.rewards) - 2


def test_an_interrupted_add_arm_leaves_no_trace(monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    policy = sacb.Multiscale(2, 1, seed=0)
    policy.play(*wavy_rows(2, 1, 100))
    policy.save(tmp_path / "before")
    monkeypatch.setattr(model, "with_new_arms", interrupt)
    with pytest.raises(KeyboardInterrupt):
        policy.add_arm()
    policy.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()
    assert policy.probabilities([0.5]).shape == (2,)


def test_with_no_features_a_frame_keeps_its_rows_and_a_dict_is_one_row():
    policy, frame = sacb.Multiscale(2, 0, seed=0), pd.DataFrame(index=range(40))
    policy.learn([], 0, 0.0)
    policy.learn(frame, [0, 1] * 20, [0, 1] * 20)
    assert policy.choose(frame).shape == (40,) and policy.choose({}) == 1


def test_a_policy_of_format_1_is_not_refitted_as_often_as_a_new_one():
    policy = sacb.load(FIXTURES / "policies-1/multiscale.sacb")
    progress = policy._fitted.state.progress[0]
    assert progress["due"] >= progress["steps"] * 3 // 2


@pytest.mark.parametrize("seed", range(3))
def test_heavy_rewards_with_no_noise_from_a_few_kinds_of_customer_are_fitted(seed):
    generator, policy = np.random.default_rng(seed), sacb.Multiscale(2, 3, attributes=[1.0, 2.0], seed=0)
    x, arms = generator.integers(3, size=(2000, 3)) / 3, generator.integers(2, size=2000)
    x[:3] += generator.random()
    rewards = np.sin(5 * x[:, 0] + arms)
    policy.fit(x[:1500], arms[:1500], rewards[:1500])
    policy.learn(x[1500:], arms[1500:], rewards[1500:], weights=1e4)
    assert policy.predict(x).mean[np.arange(2000), arms][3:] == pytest.approx(rewards[3:], abs=0.02)
