import functools
import math

import numpy as np
import pytest
from scipy.special import logit

import sacb
from sacb.problems import matern


@pytest.mark.parametrize(
    ("spec", "x", "payoffs"),
    [
        ("study-1", [0.25], [0.5 + (2**-0.9 - 0.25**0.9) / 2] * 2),
        ("study-1", [1 - 1 / (4 * 1.9115)], [0.5 + (4 * 1.9115) ** -0.9, 0.5]),
        ("study-1", [0.6], [0.5, 0.5]),
        ("study-2", [1 - 1 / 2048], [0.5 + 50 / 2048**0.5, 0.5]),
        ("study-2", [1 - 2.5 / 2048], [0.5 - 50 / 4096**0.5, 0.5]),
        ("study-2", [1 - 13 / 2048], [0.5, 0.5]),
        ("power:smoothness=0.5", [0.09], [0.5, 0.3]),
        ("power:smoothness=0.5,dim=2", [0.03, 0.15], [0.5, 0.3]),
        ("cusp", [0.37 - 0.63 / 4], [0.5, 0.5]),
        ("cusp:smoothness=0.3,dim=2", [0.37, 0.37], [0.5, 0.0]),
        ("cusp:smoothness=0.3,dim=2", [1.0, 0.37], [0.5, 2**-0.15]),
        ("takagi:smoothness=1,dim=2", [0.0, 0.25], [0.5, 0.5 + 0.0875 * (0.5 - 2**-13)]),
        ("waves", [1 / 12], [0.8, 0.35, 0.35]),
        ("takagi", [0.0], [0.5, 0.5 + 0.0875 * (1 - 2**-5.2) / (2**0.4 - 1)]),
        ("linear", [0.8, 0.4, 0.0, 1.0], [0.6, 0.6, 0.25, 0.55]),
        (
            "clicks",
            [0.25, 0.25],
            [0.1, *(0.02 + 0.08 * math.exp(-s / 0.08) for s in (0.2525, 0.2525, 0.405))],
        ),
        ("sparse", [0, 0, 0.25, 0, 0, 1, 0, 0], [0.2, 0.8]),
        ("checker", [1.0, 0.5], [0.65, 0.5]),
        ("flat", [0, 0, 0], [0.5, 0.45, 0.4, 0.55, 0.5]),
        ("needle", [0] * 7 + [0.25] + [0] * 23 + [0.8] + [0] * 12 + [0.9] + [0] * 15, [0.8, 0.5, 0.2]),
        ("rare", [1, 0, 0], [0.005 * math.exp(power) for power in (0.75, -0.75, -0.4, 0)]),
        ("rare", [0.5, math.pi / 12, 0], [0.005, 0.005, 0.005 * math.exp(0.8), 0.005]),
        ("pricing", [45, math.exp(10.5)], [p / (1 + math.exp((p - 34) / 4)) for p in range(10, 51, 10)]),
    ],
)
def test_payoffs(spec, x, payoffs):
    assert sacb.problem(spec).means(np.array([x], dtype=float))[0] == pytest.approx(payoffs)


@pytest.mark.parametrize("spec", ["waves", "takagi", "pricing"])
def test_rewards_average_to_the_payoffs(spec):
    problem, generator = sacb.problem(spec), np.random.default_rng(0)
    means = np.repeat(problem.means(problem.draw_contexts(generator, 1)), 100_000, axis=0)
    rewards = problem.draw_rewards(generator, means)
    assert rewards.std(axis=0).max() > 0.09
    assert (abs(rewards.mean(axis=0) - means[0]) <= 4 * rewards.std(axis=0) / 316 + 1e-3).all()


def test_matern_draws_have_the_matern_covariance(monkeypatch):
    # A coarser grid is much quicker to draw, and needs a cache of its own.
    monkeypatch.setattr(matern, "_STEPS", 128)
    monkeypatch.setattr(matern, "_amplitudes", functools.cache(matern._amplitudes.__wrapped__))
    generator, problem = np.random.default_rng(0), sacb.problem("matern1.5")
    x = 0.85 * generator.random((2000, 2))
    fields = [problem.for_run(generator) for _ in range(60)]
    here, there = (
        np.array([field.means(points) for field in fields]) for points in (x, x + np.array([0.09, 0.12]))
    )
    assert (here**2).mean() == pytest.approx(1, abs=0.15)
    assert ((here - there) ** 2).mean() / 2 == pytest.approx(1 - (1 + 3**0.5) * math.exp(-(3**0.5)), abs=0.06)
    assert abs((here[..., 0] * here[..., 1]).mean()) < 0.15


@pytest.mark.parametrize(
    ("payoffs", "message"),
    [
        (lambda x: x[:, 0], r"\(n, K\)"),
        (lambda x: np.hstack([x, 3 * x]), r"arm 1 pays .* \[0, 1\]"),
        (lambda x: np.hstack([x, x * np.nan]), "pays nan"),
    ],
)
def test_bad_payoffs_are_refused(payoffs, message):
    with pytest.raises(sacb.InputError, match=message):
        sacb.simulate(sacb.Problem(payoffs), ["uniform"], 100, 1)


@pytest.mark.parametrize(("beta", "alpha", "dim"), [(0.5, 1, 1), (0.25, 2, 2), (2, 0.25, 2)])
def test_bumps_have_their_height_and_share_and_fresh_signs(beta, alpha, dim):
    problem = sacb.problem(f"bumps:smoothness={beta},margin={alpha},dim={dim},width={1 / 256}")
    centres = (np.indices([256] * dim).reshape(dim, -1).T + 0.5) / 256
    generator = np.random.default_rng(0)
    first, second = (problem.for_run(generator).means(centres)[:, 1] - 0.5 for _ in range(2))
    bumps = first != 0
    assert bumps.mean() == 1 / 16
    assert abs(first[bumps]) == pytest.approx(0.5 * 256**-beta)
    for signs in (np.sign(first), np.sign(first * second)):
        assert abs(signs.sum()) < 3.5 * bumps.sum() ** 0.5


def test_the_twin_differs_in_one_bump_that_moves():
    x, generator = np.linspace(0, 1, 2**16 + 1)[:, None], np.random.default_rng(0)
    smooth = sacb.problem("smooth-instance:horizon=65536").means(x)
    assert smooth[[0, 2**14, 2**14 + 2**11, -1], 1] == pytest.approx([7 / 16, 7 / 16, 15 / 32, 0.5])
    twins = [sacb.problem("rough-twin:horizon=65536").for_run(generator).means(x) for _ in range(2)]
    for twin in twins:
        assert (twin != smooth).any(axis=1).mean() == pytest.approx(1 / 256, rel=0.01)
        assert twin.max() == pytest.approx(9 / 16, abs=1e-3)
    assert twins[0].argmax() != twins[1].argmax()


def test_a_policy_tuned_to_the_smooth_instance_misses_the_bump():
    smooth, twin = (
        sacb.simulate(spec, ["abse:smoothness=1,lipschitz=1"], runs=8).records()[0]["regret"]
        for spec in ("smooth-instance", "rough-twin")
    )
    # Arm 1 leads on half the bump's width, by two thirds of the gap on average.
    assert twin - smooth == pytest.approx(1e5 * 1e5**-0.5 * 1e5**-0.25 / 3, rel=0.2)


@pytest.mark.parametrize(
    "spec", ["bumps:margin=3", "bumps:width=0", "bumps:dim=99", "rough-twin:rough=1", "rough-twin:width=0.9"]
)
def test_impossible_instances_are_refused(spec):
    with pytest.raises(sacb.InputError):
        sacb.problem(spec)


class Recorder:
    """Always pulls one arm, and keeps what it sees."""

    def __init__(self, arm, seen):
        self.arm, self.seen = arm, seen

    def choose(self, x):
        return self.arm

    def learn(self, x, arm, reward):
        self.seen.append((x[0], reward))


def rewards_seen(problem, arm):
    seen = []
    sacb.simulate(problem, lambda: Recorder(arm, seen), 4000, 1)
    return np.array(seen).T


def two_slopes(x):
    return np.hstack([x, -x])


@pytest.mark.parametrize(
    ("noise", "arm_1_factor"),
    [(lambda x: 1 + x[:, 0], 1), (lambda x: 1 + x, 1), (lambda x: (1 + x) * [1, 3], 3)],
)
def test_noise_follows_the_context_with_the_draws_of_constant_noise(noise, arm_1_factor):
    x, constant = rewards_seen(sacb.Problem(two_slopes, noise=1.0), 0)
    normals = constant - x
    assert normals.std() == pytest.approx(1, abs=0.05)
    first, second = (rewards_seen(sacb.Problem(two_slopes, noise=noise), arm)[1] for arm in (0, 1))
    assert first == pytest.approx(x + (1 + x) * normals)
    assert second == pytest.approx(-x + arm_1_factor * (1 + x) * normals)


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        (lambda x: 0.1, "must return shape"),
        (lambda x: np.ones((len(x), 3)), "must return shape"),
        (lambda x: x - 0.999 * (x > 0.99), "noise is -"),
        (lambda x: x * np.nan, "noise is nan"),
    ],
)
def test_bad_noise_is_refused(noise, message):
    with pytest.raises(sacb.InputError, match=message):
        sacb.simulate(sacb.Problem(two_slopes, noise=noise), ["uniform"], 2000, 1)


@pytest.mark.parametrize("drawn", [None, sacb.problem("waves")])
def test_a_run_must_face_a_problem_of_the_same_shape(drawn):
    problem = sacb.problem("power")
    problem.for_run = lambda generator: drawn
    with pytest.raises(sacb.InputError, match="for_run must return"):
        sacb.simulate(problem, ["uniform"], 100, 1)


def test_dense_is_logistic_with_weights_of_unit_length():
    problem, generator = sacb.problem("dense"), np.random.default_rng(0)
    runs = [problem.for_run(generator) for _ in range(50)]
    x = runs[0].draw_contexts(generator, 2000)
    assert (x.mean(), x.std()) == pytest.approx((0, 1), abs=0.02)
    weights = np.array([logit(run.means(np.eye(40))) + 1 for run in runs])
    assert logit(runs[0].means(x)) == pytest.approx(x @ weights[0] - 1)
    assert weights.var(axis=0).mean() == pytest.approx(1 / 40, rel=0.06)


def test_towns_have_their_shares_and_effects():
    generator = np.random.default_rng(0)
    problem = sacb.problem("towns").for_run(generator)
    counts = np.bincount(problem.draw_contexts(generator, 200_000)[:, 0].astype(int))
    assert len(counts) == 500
    assert counts[0] / counts[9] == pytest.approx(10**0.7, rel=0.07)
    middle, top = (problem.means(np.column_stack([np.arange(500), np.full(500, x)])) for x in (0.5, 1))
    assert (middle.min(), middle.mean(), middle.max()) == pytest.approx((0.2, 0.45, 0.7), abs=0.01)
    assert top - middle == pytest.approx(np.tile([-0.1, 0, 0.1], (500, 1)))


def test_crowd_has_a_level_and_a_wave_for_each_arm():
    problem, generator = sacb.problem("crowd"), np.random.default_rng(0)
    x = np.array([[0, 0, 0], [1e-3, 0, 0]])
    levels, nearby = np.hstack([problem.for_run(generator).means(x) for _ in range(100)])
    assert (levels.min(), levels.max()) == pytest.approx((0.1, 0.4), abs=0.001)
    assert (nearby - levels).mean() == pytest.approx(0.25 * 1.5e-3**2, rel=0.08)


@pytest.mark.parametrize("name", ["dense", "towns", "crowd"])
def test_a_draw_fixes_the_payoffs(name):
    def of_two_runs(spec):
        problem, generator = sacb.problem(spec), np.random.default_rng(0)
        return [problem.for_run(generator).means(np.ones((1, problem.dim))) for _ in range(2)]

    assert np.array_equal(*of_two_runs(f"{name}:draw=1"))
    assert not np.array_equal(*of_two_runs(name))


def test_categories_reach_a_policy_that_asks_for_them():
    given = set()

    def policy(categories):
        given.add(categories)
        return Recorder(0, [])

    sacb.simulate("towns", [policy, "uniform"], 10, 1)
    assert given == {(0,)}
    with pytest.raises(sacb.InputError, match="categorical"):
        sacb.theory.check(sacb.problem("towns"))


@pytest.mark.parametrize("categories", [[1], [-1], ["town"], "town", 0.5])
def test_a_category_must_be_a_position(categories):
    with pytest.raises(sacb.InputError, match="a position in categories must be a whole number from 0 to 0"):
        sacb.Problem(two_slopes, noise=1, categories=categories)
