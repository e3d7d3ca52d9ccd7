import json
import math

import numpy as np
import pytest

import sacb
from sacb.theory import adaptation_exponent, check, minimax_exponent

CUSP = 2**-0.5


def against_half(payoff, dim=1, **options):
    def payoffs(x):
        return np.column_stack([np.full(len(x), 0.5), payoff(x[:, 0] if dim == 1 else x)])

    return sacb.Problem(payoffs, dim, 0.1, **options)


def test_the_posters_examples():
    assert adaptation_exponent(0.075, 0.15, 6.6, 1) == pytest.approx(0.580775, abs=5e-7)
    assert minimax_exponent(0.075, 6.6, 1) == pytest.approx(0.504348, abs=5e-7)
    assert minimax_exponent(1, 1, 1) == pytest.approx(1 / 3)
    for gamma in (1.01, 2, 30):
        assert adaptation_exponent(1, gamma, 1, 1) == pytest.approx(gamma / (2 * gamma + 1))


def test_exponents_in_two_dimensions():
    assert minimax_exponent(0.5, 1, 2) == pytest.approx(2 / 3)
    assert adaptation_exponent(0.5, 1, 1, 2) == pytest.approx(1 - 0.8 - 0.4)
    assert minimax_exponent(3, 4, 2) == 0


@pytest.mark.parametrize(
    "given",
    [
        (0.5, 0.5, 1, 1),
        (0.5, 2, 1, 1),
        (1.5, 2, 1, 1),
        (0, 1, 1, 1),
        (0.075, 0.15, 6.7, 1),
        (1, 2, 1.1, 1),
        (0.5, 1, 0, 1),
        (0.5, 1, 1, 1.5),
        (math.nan, 1, 1, 1),
    ],
)
def test_the_bounds_refuse_parameters_outside_their_range(given):
    with pytest.raises(sacb.InputError):
        adaptation_exponent(*given)


@pytest.mark.parametrize("beta", [0.1, 0.5, 0.9, 1.0])
def test_power(beta):
    found = check(sacb.problem(f"power:smoothness={beta}"))
    similarity = found.self_similarity
    assert (found.smoothness, found.lipschitz) == pytest.approx((beta, 1), abs=1e-4)
    assert found.errors[:, 0] == pytest.approx(2 ** (-beta * np.arange(25)) / (1 + beta), rel=1e-4)
    assert (similarity.holds, similarity.l0) == (True, 0)
    assert similarity.b == pytest.approx(1 / (1 + beta), abs=1e-4)
    assert found.margin.exponent == pytest.approx(1, abs=0.03)


def test_a_parabola_has_the_error_of_its_legendre_term():
    found = check(against_half(lambda x: x**2), 2)
    assert found.errors[:10, 1] == pytest.approx(4.0 ** -np.arange(10) / 6)
    assert not found.errors[:, 2:].any()
    assert (found.lipschitz, found.self_similarity.b) == pytest.approx((1, 1 / 6), rel=0.02)


def weierstrass(x):
    return sum(2 ** (-0.7 * k) * np.cos(2**k * np.pi * x) for k in range(12))


@pytest.mark.parametrize(
    ("problem", "beta", "within"),
    [
        (against_half(lambda x: abs(x - CUSP) ** 0.3), 0.3, 0.01),
        (against_half(lambda x: abs(x - CUSP) ** 1.5), 1.5, 0.01),
        (against_half(lambda x: abs(x - CUSP) ** 3.3), 3.3, 0.01),
        (against_half(lambda x: abs(x - 0.5)), 1, 0),
        (against_half(lambda x: np.sin(9 * x) + 0.01 * abs(x - CUSP) ** 0.5), 0.5, 0.01),
        (against_half(weierstrass), 0.7, 0.06),
        (against_half(lambda x: np.linalg.norm(x - CUSP, axis=1) ** 0.5, 5), 0.5, 0.02),
        (sacb.Problem(lambda x: -(abs(x - np.linspace(0, 1, 20)) ** 0.5), 1, 0.1), 0.5, 0.01),
    ],
)
def test_rough_payoffs(problem, beta, within):
    found = check(problem)
    assert found.holder.conclusive
    assert found.holder.exponent == pytest.approx(beta, abs=within)
    assert found.self_similarity.eventually


def test_a_sine_is_self_similar_only_at_the_top_of_a_range():
    sine = against_half(lambda x: 0.5 + 0.3 * np.sin(2 * np.pi * x))
    found = check(sine)
    assert found.holder.at_least and found.self_similarity.holds
    assert found.lipschitz == pytest.approx(0.6 * np.pi, rel=1e-3)
    assert check(sine, 1, degree=1).self_similarity.verdict == "no"
    assert check(sine, 0.8).self_similarity.verdict == "no"


def test_what_is_not_self_similar():
    step = check(against_half(lambda x: 1.0 * (x > CUSP)))
    assert (step.holder.exponent, step.lipschitz, step.self_similarity.verdict) == (0, None, "no")
    assert step.margin.exponent == math.inf
    tie = check(against_half(lambda x: 0 * x + 0.5))
    assert (tie.lipschitz, tie.margin.ties, tie.self_similarity.verdict) == (0, 1, "no")
    too_smooth = check(sacb.problem("power"), 0.7)
    assert (too_smooth.lipschitz, too_smooth.self_similarity.verdict) == (None, "no")
    assert check(against_half(lambda x: abs(x - 0.5)), degree=1).self_similarity.verdict == "no"


@pytest.mark.parametrize(
    "problem", [against_half(lambda x: 1 / np.log(3 / (x + 1e-300))), sacb.problem("matern1.5")]
)
def test_it_admits_what_it_cannot_tell(problem):
    assert check(problem).self_similarity.verdict == "cannot tell"


@pytest.mark.parametrize(
    ("problem", "alpha"),
    [
        (against_half(lambda x: 0.5 + x**0.4), 2.5),
        (against_half(lambda x: 0.5 + x**4), 0.25),
        (against_half(lambda x: 0.501 + x), math.inf),
        (against_half(lambda x: 0.5 + x, contexts=lambda generator, n: generator.beta(2, 2, n)), 2),
        (sacb.Problem(lambda x: np.hstack([x, x, 1 - x])), 1),
    ],
)
def test_margins(problem, alpha):
    assert check(problem).margin.exponent == pytest.approx(alpha, rel=0.04)


def test_too_few_gaps_give_no_margin():
    assert check(against_half(lambda x: 0.5 + (x < 1e-4))).margin.exponent is None


def density_of(contexts, dim=1):
    return check(sacb.Problem(lambda x: np.hstack([x, 1 - x]), dim, 0.1, contexts=contexts)).density


@pytest.mark.parametrize(
    ("contexts", "dim", "bounds"),
    [
        (None, 1, (1, 1)),
        (lambda random, n: random.uniform(20, 80, (n, 2)), 2, (1, 1)),
        # The inverse of the distribution function of the density ½ + x.
        (lambda random, n: np.sqrt(0.25 + 2 * random.random(n)) - 0.5, 1, (0.5, 1.5)),
        (lambda random, n: (random.random(n) + (random.random(n) < 0.02)) / 2, 1, (0.04, 1.96)),
    ],
)
def test_a_bounded_density(contexts, dim, bounds):
    density = density_of(contexts, dim)
    assert density.holds
    assert (density.low, density.high) == pytest.approx(bounds, rel=0.12, abs=0.03)


@pytest.mark.parametrize(
    ("contexts", "dim", "reason"),
    [
        (lambda random, n: random.beta(2, 5, n), 1, "fell in some cells"),
        (lambda random, n: random.beta(1.4, 1, n), 1, "x[0] keeps falling"),
        (lambda random, n: random.beta([1, 0.7], 1, (n, 2)), 2, "x[1] keeps rising"),
        (lambda random, n: np.where(random.random(n) < 0.01, 0.3, random.random(n)), 1, "keeps rising"),
        # Each feature alone is uniform.
        (lambda random, n: np.tile(random.random((n, 1)), 2), 2, "fell in some cells"),
    ],
)
def test_a_density_with_no_bound(contexts, dim, reason):
    density = density_of(contexts, dim)
    assert not density.holds and reason in density.note


def test_contexts_in_other_units_are_measured_on_their_box():
    found = check(against_half(lambda x: x / 100, contexts=lambda generator, n: generator.uniform(20, 80, n)))
    assert found.lipschitz == pytest.approx(0.6, rel=0.01)
    assert (found.margin.exponent, found.margin.constant) == pytest.approx((1, 2 / 0.6), rel=0.15)


@pytest.mark.parametrize("keys", ["", ":horizon=1e6", ":dim=2", ":rough=0.2,margin=1"])
def test_the_twin_is_not_self_similar_within_reach(keys):
    assert check(sacb.problem(f"rough-twin{keys}")).self_similarity.verdict == "not within reach"


def test_a_far_longer_horizon_reaches_the_bump():
    assert check(sacb.problem("rough-twin"), horizon=10**12).self_similarity.holds


def test_limits():
    with pytest.raises(sacb.InputError, match="at most 10 features"):
        check(against_half(lambda x: x[:, 0], 11))
    with pytest.raises(sacb.InputError, match=r"sacb\.Problem or the name of one"):
        check(np.sin)
    assert check("power:smoothness=0.3").holder.exponent == pytest.approx(0.3)


@pytest.mark.parametrize("spec", ["rough-twin", "flat"])
def test_the_command(command, tmp_path, spec):
    run = command("theory", spec, "--json", "--out", "results")
    record = json.loads(run.out)
    assert record["self_similarity"]["holds"] is False
    assert record["margin"]["unbounded"] == (spec == "flat")
    assert (tmp_path / "results/theory.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "results/theory.csv").read_text().count("projection") == 100
    assert command("theory", spec, "--out", "results").status == 2


def test_the_table(command):
    words = " ".join(command("theory", "power:smoothness=0.25").out.split())
    for line in ("exponent β 0.25", "exponent α 1.00", "Self-similar yes", "Constant b 0.8"):
        assert line in words
    assert "Bounded density yes" in words
    assert json.loads(command("theory", "pricing", "--json").out)["density"]["holds"] is False


@pytest.mark.parametrize(
    ("payoff", "beta"),
    [
        (lambda x: np.exp(0.5 * np.log(x)) * x / x, 0.5),
        (lambda x: (x - 0.5) / abs(x - 0.5) ** 0.3, 0.7),
        (lambda x: (1 - x) / (1 - x) ** 0.4, 0.6),
    ],
)
def test_a_formula_that_fails_at_one_point(payoff, beta):
    assert check(against_half(payoff)).holder.exponent == pytest.approx(beta, abs=0.01)


def test_payoffs_that_end_where_the_contexts_do():
    problem = against_half(lambda x: np.sqrt(x - 0.2), contexts=lambda random, n: random.uniform(0.2, 1, n))
    with pytest.raises(sacb.InputError, match="whole unit cube"):
        check(problem)


def test_a_level_in_reach_but_too_deep_is_explained():
    similarity = check(sacb.problem("waves")).self_similarity
    assert (similarity.verdict, similarity.l0, similarity.reach) == ("not within reach", 3, 4)
    assert "needs l₀ ≤ 2" in similarity.note
