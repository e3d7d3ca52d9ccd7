"""The smoothness estimator on functions whose exponent is known, and on data that cannot tell."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from sacb.errors import InputError
from sacb.estimation.smoothness import SmoothnessEstimate, estimate_jointly, estimate_smoothness
from sacb.problems.catalog import problem

ROUGH = {
    "power": lambda x, beta: x**beta,
    "cusp": lambda x, beta: abs(x - 0.37) ** beta,
    "takagi": lambda x, beta: sum(0.35 * 2 ** (-beta * k) * abs(x * 2**k % 1 - 0.5) for k in range(1, 15)),
    "weierstrass": lambda x, beta: sum(0.2 * 3 ** (-beta * k) * np.cos(3**k * 5 * x + k) for k in range(10)),
}


def sample(function, rows=20_000, dim=None, sigma=0.05, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.random((rows, dim) if dim else rows)
    return x, function(x) + generator.normal(0, sigma, rows)


def arms_of(name, rows):
    generator = np.random.default_rng(0)
    world = problem(name)
    contexts = [world.draw_contexts(generator, rows) for _ in range(world.arms)]
    return [(x, world.draw_rewards(generator, world.means(x))[:, arm]) for arm, x in enumerate(contexts)]


@pytest.mark.parametrize("beta", [0.3, 0.6, 0.9])
@pytest.mark.parametrize("name", ROUGH)
def test_finds_the_exponent(name, beta):
    estimate = estimate_smoothness(*sample(lambda x: ROUGH[name](x, beta), 200_000))
    assert estimate.smoothness == pytest.approx(beta, abs=0.05 if name in ("power", "cusp") else 0.12)
    assert estimate.conclusive
    assert estimate.reason is None


def test_cusps_in_two_dimensions_and_above_one():
    cone = sample(lambda x: np.linalg.norm(x - [0.3, 0.6], axis=1) ** 0.5, 100_000, dim=2)
    assert estimate_smoothness(*cone).smoothness == pytest.approx(0.5, abs=0.1)
    gentle = sample(lambda x: abs(x - 0.37) ** 1.5, 100_000, sigma=0.01)
    assert estimate_smoothness(*gentle, (0.1, 2)).smoothness == pytest.approx(1.5, abs=0.1)


def test_intervals_hold_the_truth_with_bernoulli_values():
    generator = np.random.default_rng(0)
    xs = generator.random((30, 30_000))
    low, high = np.array([estimate_smoothness(x, generator.random(len(x)) < x**0.5).interval for x in xs]).T
    assert ((low <= 0.5) & (high >= 0.5)).sum() >= 24
    assert (high - low).mean() < 0.35


def tally(draw, beta, runs=20):
    """How many estimates are conclusive, and how many of those miss β. `draw` gives x and its mean value."""
    intervals = []
    for seed in range(runs):
        generator = np.random.default_rng(seed)
        x, means = draw(generator)
        estimate = estimate_smoothness(x, generator.normal(means, 0.05))
        intervals += [estimate.interval] * estimate.conclusive
    return len(intervals), sum(not low <= beta <= high for low, high in intervals)


@pytest.mark.parametrize(("size", "least_conclusive"), [(0.3, 0), (1, 15)])
def test_a_smooth_trend_does_not_pass_for_the_exponent(size, least_conclusive):
    def draw(generator):
        x = generator.random(50_000)
        return x, size * abs(x - generator.uniform(0.1, 0.9)) ** 0.5 + 0.3 * np.sin(2 * np.pi * x)

    conclusive, wrong = tally(draw, 0.5)
    assert conclusive >= least_conclusive
    assert wrong <= 0.2 * max(conclusive, 10)


def test_the_straight_slope_of_a_visible_trend_is_no_evidence():
    # Here the higher degrees are too faint to contradict the slope near 1 that the wave gives degree 0.
    def draw(generator):
        x = generator.random(50_000)
        return x, 0.3 * abs(x - 0.6) ** 0.5 + 0.3 * np.sin(2 * np.pi * x)

    _, wrong = tally(draw, 0.5, runs=30)
    assert wrong <= 3


def test_the_plot_shows_a_degree_that_is_free_of_the_trend():
    estimate = estimate_smoothness(*sample(lambda x: 4 * x + abs(x - 0.4) ** 0.5 / 2, 50_000))
    assert estimate.smoothness == pytest.approx(0.5, abs=0.1)
    assert estimate.degree >= 1


@pytest.mark.parametrize("place", [0, 0.65])
def test_a_cusp_among_sparse_rows(place):
    def draw(generator):
        x = generator.beta(2, 5, 50_000)
        return x, abs(x - place) ** 0.3

    conclusive, wrong = tally(draw, 0.3)
    assert conclusive >= 12
    assert wrong <= 0.2 * max(conclusive, 10)


def test_intervals_allow_for_the_randomness_of_a_brownian_path():
    def draw(generator):
        x = np.sort(generator.random(20_000))
        return x, generator.normal(0, np.sqrt(np.diff(x, prepend=0))).cumsum()

    conclusive, wrong = tally(draw, 0.5, runs=60)
    assert conclusive >= 50
    assert wrong <= 0.15 * conclusive


def test_kinks_that_pile_up_do_not_give_a_sure_answer_that_is_too_low():
    def draw(generator):
        x = generator.random(100_000)
        return x, sum(0.35 * 2 ** (-0.9 * k) * abs((x * 2**k + 0.5) % 1 - 0.5) for k in range(14))

    assert tally(draw, 0.9, runs=10)[1] <= 2


def test_smoothness_is_never_certain_but_a_kink_is():
    smooth = estimate_smoothness(*sample(lambda x: np.sin(6 * x)))
    assert not smooth.conclusive
    assert "no roughness" in smooth.reason
    kink = estimate_smoothness(*sample(lambda x: abs(x - 0.4), 100_000))
    assert kink.conclusive
    assert kink.smoothness > 0.95


@pytest.mark.parametrize("beta", [0.3, 0.6, 0.9])
def test_constant_and_noise(beta):
    estimate = estimate_smoothness(*sample(lambda x: 40 * x**beta, sigma=2))
    assert estimate.lipschitz == pytest.approx(40, rel=0.25)
    assert estimate.noise == pytest.approx(2, rel=0.03)


@pytest.mark.parametrize(("factor", "shift"), [(1000, 0), (-1, 1e6), (1e-200, 0)])
def test_units_do_not_matter(factor, shift):
    x, y = sample(np.sqrt)
    plain, scaled = estimate_smoothness(x, y), estimate_smoothness(62 * x + 18, factor * y + shift)
    assert scaled.smoothness == pytest.approx(plain.smoothness, abs=1e-6)
    assert scaled.lipschitz / abs(factor) == pytest.approx(plain.lipschitz, rel=1e-5)


@pytest.mark.parametrize("sigma", [0, 0.05])
@pytest.mark.parametrize("top", [0.7, 1, 2, 8])
@pytest.mark.parametrize("function", [lambda x: np.sin(6 * x), lambda x: x])
def test_a_smoother_function_gets_the_top(function, top, sigma):
    assert estimate_smoothness(*sample(function, sigma=sigma), (0.1, top)).smoothness == top


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (sample(np.zeros_like), "flat"),
        (sample(np.ones_like, sigma=0), "flat"),
        (sample(np.sqrt, 20), "fewer than 50 rows"),
        (([], []), "fewer than 50 rows"),
        (sample(np.sqrt, 200, sigma=0.4), "too few"),
        (sample(lambda x: x[:, 0] ** 0.5, dim=6), "6 features"),
        ((np.arange(5000) % 5, np.arange(5000) % 5), "distinct"),
        ((np.ones(500), np.arange(500)), "no feature varies"),
        ((np.arange(1000).reshape(500, 2), np.arange(500)), "repeats"),
    ],
)
def test_says_when_it_cannot_tell(data, reason):
    estimate = estimate_smoothness(*data, (0.2, 0.9))
    assert not estimate.conclusive
    assert reason in estimate.reason
    assert estimate.interval == (0.2, 0.9)
    assert 0.2 <= estimate.smoothness <= 0.9
    assert estimate.plot().axes[0].get_title("left").startswith("Inconclusive")


def test_rare_rewards_are_not_taken_for_bumps():
    generator = np.random.default_rng(0)
    for _ in range(20):
        assert estimate_smoothness(generator.random(10_000), generator.random(10_000) < 0.02).lipschitz == 0


def test_a_constant_feature_is_ignored():
    x, y = sample(np.sqrt)
    assert estimate_smoothness(np.column_stack([np.ones_like(x), x]), y) == estimate_smoothness(x, y)


def test_the_roughest_arm_decides():
    others = [sample(np.zeros_like, seed=1), sample(lambda x: x / 4, seed=2), (np.empty(0), np.empty(0))]
    estimate = estimate_jointly([*others, sample(lambda x: x**0.4)], (0.1, 1))
    assert estimate.smoothness == pytest.approx(0.4, abs=0.05)


def test_narrow_bumps_and_smooth_surfaces():
    bumps = estimate_jointly(arms_of("study-2", 15_000), (0.2, 1))
    assert bumps.smoothness <= 0.5
    assert bumps.lipschitz * (1 / 1024) ** bumps.smoothness > 1.1  # A bump's height, across its width.
    assert estimate_jointly(arms_of("matern5.5", 1000), (0.2, 3)).smoothness > 1.7


@pytest.mark.parametrize("dim", [1, 2, 3, 10])
def test_awkward_samples_give_finite_estimates(dim):
    generator = np.random.default_rng(dim)
    for rows in 0, 1, 49, 50, 64, 300:
        smooth = generator.random((rows, dim))
        for x in smooth, smooth.round(), smooth**30, smooth.round(2):
            for y in np.zeros(rows), x[:, 0].round(), 1e99 * generator.random(rows):
                estimate = estimate_jointly([(x, y), (x[::2], y[::2])], (0.2, 3))
                json.dumps(asdict(estimate), allow_nan=False)
                assert 0.2 <= estimate.interval[0] <= estimate.smoothness <= estimate.interval[1] <= 3


def test_survives_json():
    estimate = estimate_smoothness(*sample(np.sqrt))
    assert SmoothnessEstimate(**json.loads(json.dumps(asdict(estimate)))) == estimate


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, np.inf], [0, 1]), r"x\[1\] is inf"),
        (([0, 1], [[0], [1]]), "y must have shape"),
        ((["a", "b"], [0, 1]), "found text"),
        (([0, 1], [0, 1], (1, 0.5)), "low end"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InputError, match=message):
        estimate_smoothness(*arguments)


def test_command(command):
    rows = "".join(f"a,{100 * x},{y}\n" for x, y in zip(*sample(np.sqrt, 5000), strict=True))
    Path("data.csv").write_text("shop,age,spend\n" + rows)
    arguments = "smoothness", "data.csv", "--value", "Spend", "--exclude", "shop"
    run = command(*arguments, "--json", "--out", "plots")
    assert json.loads(run.out)["smoothness"] == pytest.approx(0.5, abs=0.06)
    assert "Features: age" in run.err
    assert {path.name for path in Path("plots").iterdir()} == {"smoothness.png", "smoothness.csv"}
    assert "Smoothness β   0.30" in command(*arguments, "--smoothness", "0.1..0.3").out


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("shop,y\na,1\nb,2\n", (), "--exclude shop"),
        ("x,y\n1,1\n,2\n", (), "'x' has a missing value"),
        ("x,y\n1,1\n2,\n", (), "missing value"),
        ("x,y\n1,1\n2,2\n", ("--exclude", "x"), "no feature left"),
        ("x,y\n1,1\n2,2\n", ("--smoothness", "0.5"), "such as 0.1..2"),
    ],
)
def test_command_refusals(command, text, options, message):
    Path("data.csv").write_text(text)
    run = command("smoothness", "data.csv", "--value", "y", *options)
    assert run.status == 2
    assert message in run.err


def test_uneven_noise_on_a_smooth_curve_is_not_taken_for_roughness():
    generator = np.random.default_rng(0)
    x = generator.normal(size=20_000)
    estimate = estimate_smoothness(x, generator.random(len(x)) < 1 / (1 + np.exp(-3 * x)))
    assert estimate.interval[1] == 1.0
    assert estimate.smoothness > 0.8
