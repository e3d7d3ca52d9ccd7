import numpy as np
import pytest
from helpers import FIXTURES, wavy_rows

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


@pytest.mark.parametrize("beta", [0.3, 0.9])
def test_sacb_does_as_well_as_abse_told_beta_and_beats_the_safe_choice(beta):
    policies = ["sacb", f"abse:smoothness={beta}", "abse:smoothness=0.2"]
    found, told, safe = regrets(f"power:smoothness={beta}", policies, 200_000, runs=10)
    assert found < min(1.5 * told, 0.5 * safe)


def test_with_samples_sacb_measures_the_smoothness_once():
    for beta in (0.5, 0.9):
        (found,) = sacb.simulate(f"power:smoothness={beta}", ["sacb:samples=12000"], 2e6, 4).records()
        assert found["smoothness"] == pytest.approx(beta, abs=0.2)


def test_sacb_hands_over_early_and_lowers_its_estimate_as_roughness_shows():
    x = np.random.default_rng(0).random((200_000, 1))
    # Both arms pay x^0.4, so both stay in play everywhere.
    rewards = x**0.4 + np.random.default_rng(1).normal(0, 0.1, (len(x), 2))
    policy = sacb.SACB(2, 1, len(x), seed=0)
    policy.play(x[:200], rewards[:200])
    assert (policy.hand_over_step, policy.estimated_smoothness > 0.6) == (200, True)
    base = policy.base
    policy.play(x[200:], rewards[200:])
    assert policy.base is base and base.smoothness == policy.estimate.smoothness == pytest.approx(
        0.4, abs=0.1
    )
    # The halves of [0, s] differ by s^β (2 − 2^(1−β)) / (1 + β).
    exact = np.array(policy.estimate.scales[:4]) ** 0.4 * (2 - 2**0.6) / 1.4
    assert 2 * np.array(policy.estimate.bias[:4]) == pytest.approx(exact, rel=0.05)
    assert policy.estimate.plot().axes


@pytest.mark.parametrize("name", ["abse", "bse"])
def test_an_elimination_on_the_winners_good_luck_is_revoked(name):
    generator = np.random.default_rng(0)
    options = {"bins": 1} if name == "bse" else {"lipschitz": 0.01}
    policy = sacb.policies.POLICIES[name](2, 1, 20_000, noise=0.1, seed=0, **options)
    policy.learn(generator.random((60, 1)), [0, 1] * 30, [0.9, 0.6] * 30)
    assert policy.probabilities([0.5]).tolist() == [1, 0]
    assert (
        policy.play(generator.random((20_000, 1)), generator.normal([0.5, 0.6], 0.1, (20_000, 2))).mean()
        > 0.9
    )


@pytest.mark.parametrize("name", ["sacb", "abse", "bse"])
def test_a_good_arm_stands_in_where_the_best_are_not_eligible(name):
    generator = np.random.default_rng(0)
    x = generator.random((60_000, 1))
    means = 0.5 + 0.45 * np.sin(2 * np.pi * (x + np.arange(6) / 6))
    policy = sacb.policies.POLICIES[name](6, 1, len(x), seed=0)
    policy.play(x, generator.normal(means, 0.1))
    ranked = np.sort(means, axis=1)
    chosen = policy.choose(x, eligible=means < ranked[:, [-2]])
    # One of the four at random would lose 0.30.
    assert (ranked[:, -3] - means[np.arange(len(x)), chosen]).mean() < 0.1


def test_a_bias_bound_that_proves_too_low_brings_arms_back():
    # Arm 1 leads on narrow stripes, which only the cells near the left edge are undecided enough to show.
    generator = np.random.default_rng(0)
    x = generator.random((400_000, 1))
    means = np.column_stack([np.zeros(len(x)), np.sign(np.sin(2 * np.pi * 128 * x[:, 0])) - 0.8 * x[:, 0]])
    rewards = means + generator.normal(0, 0.05, means.shape)
    told_too_little, measuring = (sacb.ABSE(2, 1, len(x), lipschitz=L, seed=0) for L in (1.0, None))
    right = [
        (policy.play(x, rewards) == means.argmax(axis=1))[-50_000:].mean()
        for policy in (told_too_little, measuring)
    ]
    assert right[0] < 0.7 and right[1] > 0.98


def test_abse_finds_the_narrow_bumps_of_the_authors_rough_problem():
    abse, uniform = regrets("study-2", ["abse", "uniform"], 1_000_000, runs=2)
    assert abse < 0.3 * uniform


@pytest.mark.parametrize("noise", ["gaussian", "rare", "cauchy"])
def test_noise_alone_shows_no_contrast(noise):
    generator = np.random.default_rng(0)
    shape = (100_000, 2)
    draws = {"gaussian": generator.normal, "cauchy": generator.standard_cauchy}
    rewards = draws[noise](size=shape) if noise in draws else 1.0 * (generator.random(shape) < 0.01)
    policy = sacb.SACB(2, 2, len(rewards), seed=0)
    policy.play(generator.random(shape), rewards)
    assert len(policy.estimate.clear) > 4 and not any(policy.estimate.clear)


def test_sacb_with_a_range_above_one_keeps_the_contract():
    def make(arms, dim, horizon, **options):
        return sacb.SACB(arms, dim, horizon, (0.2, 2.0), **options)

    sacb.check_policy(make, ["rows_batches_and_play_agree", "resumes_exactly_after_saving"])


def test_a_format_1_abse_keeps_its_eliminations():
    policy = sacb.load(FIXTURES / "policies-1/abse-three-arms.sacb")
    x = np.linspace(0, 1, 101)[:, None]
    # Arm 0 pays x, arm 1 pays 1 − x, and arm 2 was eliminated at the root.
    assert policy.probabilities(x)[:, 2].max() == 0
    assert policy.probabilities([[0.05], [0.95]]).tolist() == [[0, 1, 0], [1, 0, 0]]
    assert policy.probabilities([0.05], eligible=[0, 2]).tolist() == [1, 0, 0]


def test_smoothbandit_beats_abse_on_smooth_payoffs():
    abse, *smooth = regrets("matern5.5", ["abse", "smoothbandit:smoothness=3", "smoothbandit-simple"], 20_000)
    assert max(smooth) < 0.8 * abse


def test_sacb_hands_smooth_payoffs_to_smoothbandit():
    policy = sacb.SACB(2, 1, 50_000, (0.2, 3.0), seed=0)
    policy.play(*wavy_rows(2, 1, 5000))
    assert isinstance(policy.base, sacb.SmoothBandit.simple)
    assert policy.base.smoothness == policy.estimate.smoothness > 1


@pytest.mark.parametrize(("samples", "conclusive"), [(None, False), (30_000, True)])
def test_only_arms_drawn_evenly_give_a_conclusive_estimate(samples, conclusive):
    generator = np.random.default_rng(0)
    x = generator.random((100_000, 1))
    rewards = np.column_stack([np.full(len(x), 0.7), x**0.3]) + generator.normal(0, 0.05, (len(x), 2))
    policy = sacb.SACB(2, 1, len(x), (0.2, 2.0), samples=samples, seed=0)
    policy.play(x, rewards)
    assert policy.estimate.conclusive == conclusive


def test_sampling_ends_on_flat_payoffs_and_its_samples_are_passed_on():
    x = np.random.default_rng(0).random((400, 1))
    policy = sacb.SACB(2, 1, 4000, seed=0)
    policy.play(x, np.tile([0.0, 1.0], (400, 1)))
    assert (policy.phase, policy.hand_over_step, policy.estimate.conclusive) == ("handed over", 80, False)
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
