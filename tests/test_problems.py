import math

import numpy as np
import pytest

import sacb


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


def test_matern_draws_have_the_matern_covariance():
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
