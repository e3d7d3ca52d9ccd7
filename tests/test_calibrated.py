import numpy as np
import pytest
from helpers import wavy_rows

import sacb

BASES = ["abse", "bse", "ucbogram", "smoothbandit", "smoothbandit-simple"]


def regrets(problem, policies, horizon, runs=3):
    return sacb.simulate(problem, policies, horizon, runs).summary()["regret"].tolist()


@pytest.mark.parametrize("name", BASES)
def test_calibration_beats_the_published_constants(name):
    calibrated, published = regrets("power:noise=0.05", [name, f"{name}-published"], 30_000)
    assert calibrated < (0.9 if "simple" in name else 0.5) * published


@pytest.mark.parametrize("name", [*BASES, "sacb"])
def test_the_rewards_units_make_no_difference(name):
    x, rewards = wavy_rows(2, 1, 5000)
    plain, scaled = (
        sacb.policies.POLICIES[name](2, 1, 5000, seed=0).play(x, y) for y in (rewards, 1e6 + 512 * rewards)
    )
    assert (plain == scaled).mean() > 0.99


def test_the_width_of_a_gap_follows_sigma():
    # One cell, σ = 0.5, n = 1000: 0.5 √(4 ln(1000/τ)/τ) is 0.508 in round 16 and 0.490 in round 17.
    policy = sacb.BSE(2, 1, 1000, bins=1, noise=0.5)
    for rounds in range(1, 18):
        assert policy.probabilities([0.5]).tolist() == [0.5, 0.5], rounds
        policy.learn([[0.5], [0.5]], [0, 1], [0.0, 0.5])
    assert policy.probabilities([0.5]).tolist() == [0, 1]


def test_sacb_finds_the_smoothness_and_beats_the_safe_choice():
    for beta in (0.5, 0.9):
        found, safe = sacb.simulate(
            f"power:smoothness={beta}", ["sacb", "abse:smoothness=0.2"], 2e6, 6
        ).records()
        assert found["smoothness"] == pytest.approx(beta, abs=0.2)
        assert found["regret"] < min(0.6 * safe["regret"], 10_000)


def test_smoothbandit_beats_abse_on_smooth_payoffs():
    abse, *smooth = regrets("matern5.5", ["abse", "smoothbandit:smoothness=3", "smoothbandit-simple"], 20_000)
    assert max(smooth) < 0.8 * abse


def test_sacb_hands_smooth_payoffs_to_smoothbandit():
    policy = sacb.SACB(2, 1, 50_000, (0.2, 3.0), seed=0)
    policy.play(*wavy_rows(2, 1, 5000))
    assert isinstance(policy.base, sacb.SmoothBandit.simple)
    assert policy.base.smoothness == policy.estimate.smoothness > 1


def test_sampling_ends_on_flat_payoffs_and_its_samples_are_passed_on():
    x = np.random.default_rng(0).random((400, 1))
    policy = sacb.SACB(2, 1, 4000, seed=0)
    policy.play(x, np.tile([0.0, 1.0], (400, 1)))
    assert (policy.phase, policy.hand_over_step, policy.estimate.conclusive) == ("handed over", 400, False)
    assert policy.probabilities(x)[:, 1].mean() > 0.95


def test_a_family_takes_over_and_is_asked_for_again_on_loading(tmp_path):
    def family(beta):
        return sacb.UCBogram(2, 1, 5000, beta)

    policy = sacb.SACB(2, 1, 5000, family=family, seed=0)
    policy.save(tmp_path / "early")
    with pytest.raises(sacb.InputError, match="family="):
        sacb.load(tmp_path / "early")
    rows = wavy_rows(2, 1, 2000)
    assert (sacb.load(tmp_path / "early", family=family).play(*rows) == policy.play(*rows)).all()
    policy.save(tmp_path / "late")
    assert sacb.load(tmp_path / "late").base.smoothness == policy.estimated_smoothness
    assert sacb.load(tmp_path / "late").estimate == policy.estimate
    with pytest.raises(sacb.InputError, match="arms=3"):
        sacb.SACB(3, 1, 5000, family=family)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_the_plot_names_the_winners(dim):
    policy = sacb.SACB(2, dim, 30_000, seed=0)
    policy.play(*wavy_rows(2, dim, 30_000))
    figure = policy.plot()
    assert {"arm 0", "arm 1"} <= {text.get_text() for text in figure.legends[0].get_texts()}
    assert f"{policy.estimated_smoothness:.2f}" in figure.axes[0].get_title("left")


@pytest.mark.parametrize("name", ["sacb", "abse", "bse"])
def test_rare_large_rewards_do_not_lock_out_the_best_arm(name):
    found = 0
    for seed in range(10):
        generator = np.random.default_rng(seed)
        x = generator.random((30_000, 1))
        rewards = np.column_stack(
            [generator.normal(0.5, 0.05, len(x)), 30.0 * (generator.random(len(x)) < 0.04)]
        )
        found += sacb.policies.POLICIES[name](2, 1, len(x), seed=seed).play(x, rewards)[-3000:].mean() > 0.45
    assert found >= 9


@pytest.mark.parametrize("name", ["sacb", "abse"])
def test_many_features_do_not_stop_learning(name):
    x = np.random.default_rng(0).random((5000, 20))
    assert (
        sacb.policies.POLICIES[name](2, 20, 5000, seed=0).play(x, np.tile([0.0, 1.0], (5000, 1)))[-500:].all()
    )
