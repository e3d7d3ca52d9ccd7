"""Each part of Multiscale, against values worked out another way."""

import numpy as np
import pytest
from scipy import integrate, linalg, optimize, special, stats

from sacb.policies.core.state import record
from sacb.policies.multiscale import (
    change,
    constants,
    encoding,
    exploration,
    history,
    likelihood,
    partition,
    posterior,
    variances,
)
from sacb.policies.multiscale.levels import cells, trees, trend
from sacb.policies.multiscale.levels.splitting import Rows

LEVELS = np.array([0, 1, 1, 2, 2, 2])


def mixed_model(sizes):
    """Three arms' equations, the designs of the shared and each arm's own coefficients, and the rows."""
    generator, arms = np.random.default_rng(0), np.repeat(range(3), 20)
    terms = generator.normal(size=(60, 6)).astype("f4")
    weights = generator.uniform(1, 3, 60)
    y = generator.normal(size=60)
    system = posterior.equations(terms, weights, y, np.arange(0, 61, 20), np.array(sizes))
    own = [terms * (arms == arm)[:, None] * (np.arange(6) < size) for arm, size in enumerate(sizes)]
    return system, [terms.astype(float), *own], weights, y


@pytest.mark.parametrize("sizes", [(6, 6, 6), (3, 6, 6), (1, 1, 3)])
def test_the_posterior_and_its_evidence_are_those_of_one_gaussian_process(sizes):
    system, (shared, *own), weights, y = mixed_model(sizes)
    # The second level's average varies so little that its shared variance is negative, where all arms own it.
    average, contrast = np.array([2.0, 0.01, 0.3]), np.array([0.5, 0.6, 0.2])
    ties = (np.array([1, 3, 6]) <= min(sizes)) / 3
    found = posterior.solve(system, LEVELS, average, contrast, ties)

    def kernel(average, contrast):
        of_own = sum(part * contrast[LEVELS] @ part.T for part in own)
        return shared * (average - ties * contrast)[LEVELS] @ shared.T + of_own

    def log_likelihood(average, contrast):
        return stats.multivariate_normal(cov=kernel(average, contrast) + np.diag(1 / weights)).logpdf(y)

    smoother = kernel(average, contrast) @ np.linalg.inv(kernel(average, contrast) + np.diag(1 / weights))
    means = [row for block in found.own for row in block]
    fitted = shared @ found.shared + sum(
        part[:, : len(mean)] @ mean for part, mean in zip(own, means, strict=True)
    )
    assert fitted == pytest.approx(smoother @ y, abs=1e-3)
    *sides, freedom = posterior.evidence(system, LEVELS, average, contrast, ties)
    assert freedom == pytest.approx(np.trace(smoother), rel=1e-3)
    for side, evidence in enumerate(sides):
        steps = 1e-6 * np.eye(6)[3 * side :][:3].reshape(3, 2, 3)
        slopes = [
            log_likelihood(average + a, contrast + b) - log_likelihood(average, contrast) for a, b in steps
        ]
        assert (evidence.squared_score - evidence.trace) / 2 == pytest.approx(
            1e6 * np.array(slopes), rel=0.01, abs=2e-3
        )


def test_an_arms_covariance_counts_the_coupled_arms_rewards_and_the_extra_direction():
    system, (_, *own), weights, _ = mixed_model((6, 6, 6))
    prior, couplings, design = np.linspace(0.2, 1, 6), np.array([0, 0.3, 0.3, 0.1, 0, 0]), np.hstack(own)
    joint = np.kron(np.eye(3), np.diag(prior)) - np.kron(np.ones((3, 3)), np.diag(couplings * prior))
    covariance = np.linalg.inv(np.linalg.inv(joint) + design.T * weights @ design)
    (roots,) = posterior.own_roots(system, couplings, prior, np.zeros(6))
    assert roots[1].T @ roots[1] == pytest.approx(covariance[6:12, 6:12], abs=1e-5)
    direction = np.linspace(-2, 2, 6)
    (roots,) = posterior.own_roots(system, np.zeros(6), prior, direction)
    precision = np.linalg.inv(np.diag(prior) + np.outer(direction, direction)) + own[1].T * weights @ own[1]
    assert roots[1].T @ roots[1] == pytest.approx(np.linalg.inv(precision), abs=1e-5)
    assert not np.triu(roots, 1).any()


@pytest.mark.parametrize("is_triangular", [False, True])
def test_the_square_root_update_is_the_kalman_filters(is_triangular):
    generator, size = np.random.default_rng(0), 70
    root = (np.eye(size) + generator.normal(0, 0.05, (size, size))).astype("f4")
    root, terms = np.tril(root) if is_triangular else root, generator.normal(0, 0.2, size).astype("f4")
    covariance, (means, projected, gain) = (root.T @ root).astype(float), np.zeros((3, size), "f4")
    variance = posterior.variance(root.ravel(), is_triangular, terms, size, projected)
    posterior.learn(means, root.ravel(), is_triangular, projected, 2 * 0.7 / (1 + 2 * variance), 2.0, gain)
    after = np.linalg.inv(np.linalg.inv(covariance) + 2 * np.outer(terms, terms))
    assert root.T @ root == pytest.approx(after, abs=1e-4)
    assert means == pytest.approx(after @ terms * 1.4, abs=1e-4)


def test_whitening_is_a_root_of_the_posterior_covariance():
    generator = np.random.default_rng(0)
    terms, sds = generator.normal(size=(2, 200, 75)), generator.uniform(0.1, 2, 75)
    root = posterior.whitening(terms.mT @ terms, sds) * sds
    assert root.mT @ root == pytest.approx(np.linalg.inv(terms.mT @ terms + np.diag(sds**-2)))


def test_the_hierarchy_of_variances_is_the_sum_over_all_its_paths():
    grid = np.log(variances.RATIOS)
    likelihoods = np.random.default_rng(0).random((3, len(variances.RATIOS))) ** 4
    family, level = (stats.norm.pdf(grid, grid[:, None], constants.SPREAD / k) for k in (1, 2))
    family, level = (step / step.sum(axis=1, keepdims=True) for step in (family, level))
    factors = stats.norm.pdf(grid, 0, constants.SPREAD), family, family, level, level, level, *likelihoods
    expected = np.einsum("t,tf,tg,fa,fb,gc,a,b,c->b", *factors, optimize=True)
    assert variances.posterior(np.log(likelihoods), np.array([0, 0, 1]))[1] == pytest.approx(
        expected / expected.sum()
    )


@pytest.mark.parametrize("truth", [0.0, 0.003, 0.3])
def test_many_measured_coefficients_give_their_variance(truth):
    generator = np.random.default_rng(0)
    measured = generator.normal(0, truth**0.5, (3, 2000)) + generator.normal(0, 0.05, (3, 2000))
    _, shared, own = cells.fit(np.full((3, 2000), 400.0), 400 * measured, 0.01)
    assert own.likely == pytest.approx(truth, rel=0.3, abs=2e-4) and own.plausible >= own.likely
    assert shared.likely < 0.1 * truth + 2e-4


def test_a_cells_effects_are_those_of_its_mixed_model():
    precisions, scores = np.array([[4.0], [0.0], [9.0]]), np.array([[3.0], [0.0], [-2.0]])
    found, prior = cells.solve(precisions, scores, 0.5, 0.2)[0][:, 0], 0.5 + 0.2 * np.eye(3)
    expected = np.linalg.solve(np.linalg.inv(prior) + np.diag(precisions[:, 0]), scores[:, 0])
    assert 0.5 * found.sum() + 0.2 * found == pytest.approx(expected)


def test_for_one_arm_a_trees_steps_are_its_gaussian_posterior():
    # The root's left child is split again, so the leaves are the nodes 2, 3 and 4.
    lefts, steps = np.array([1, 3, 0, 0, 0]), np.array([0.0, 0.5, 0.2, 0.3, 0.1])
    on_path = np.array([[0, 0, 1, 0, 0], [0, 1, 0, 1, 0], [0, 1, 0, 0, 1]])
    precisions, y, sums = np.array([3.0, 5.0, 2.0]), np.array([1.0, -2.0, 0.5]), np.zeros((2, 5, 2, 1))
    trees._sum_rows(
        lefts,
        np.array([[2, 3, 4]]),
        np.ones((1, 3), bool),
        np.zeros(3, int),
        precisions,
        precisions * y,
        sums,
    )
    table, (messages, paths) = np.zeros((5, 2, 3), "f4"), np.zeros_like(sums)
    trees._fit_steps(
        lefts, np.outer([0.4, 0.6], steps), 0.0, sums[1], sums[0], messages, paths, table, np.zeros(5)
    )
    kernel = on_path * steps @ on_path.T
    assert paths[2:, 0, 0] == pytest.approx(
        kernel @ np.linalg.solve(kernel + np.diag(1 / precisions), y), abs=1e-6
    )


def test_the_trend_is_a_random_walk_beside_the_arms_constants():
    generator, periods = np.random.default_rng(0), np.arange(640) // 32
    arms = 1 * (generator.random(640) < np.linspace(0.1, 0.9, 640))
    y = np.sin(periods / 3) + arms + generator.normal(size=640)
    found, _, pace = trend.fit(arms, np.ones(640), y, 0.7, 1.0)
    walk = np.tri(20, 19, -1)[periods] - np.tri(20, 19, -1).mean(axis=0)
    kernel = 32 * pace * walk @ walk.T
    assert found == pytest.approx(
        kernel @ linalg.solve(kernel + 0.7 * (arms[:, None] == arms) + np.eye(640), y)
    )
    assert trend.fit(arms, np.ones(640), y - np.sin(periods / 3), 0.7, 1.0)[2] < pace / 20


def quasi_likelihood(y, at):
    """Wedderburn's integral, for the variance μ √(μ + 0.3)."""
    parts = [
        integrate.quad(lambda mean, power: mean**power / (mean + 0.3) ** 0.5, 1, np.exp(at), power)[0]
        for power in (-1, 0)
    ]
    return y * parts[0] - parts[1]


@pytest.mark.parametrize(
    ("link", "log_likelihood", "rate"),
    [
        (likelihood.LOGIT, lambda y, at: stats.bernoulli.logpmf(y, special.expit(at)), special.expit(-1)),
        (likelihood.LOG, quasi_likelihood, np.exp(-1)),
    ],
)
def test_a_score_is_the_likelihoods_slope_and_its_curvature_the_information_on_average(
    link, log_likelihood, rate
):
    y, chances = np.array([0.0, 1.0]), np.array([1 - rate, rate])
    _, slopes, curvatures = likelihood.scores(
        record(likelihood.LIKELIHOOD, link=link)[0], np.full(2, -1.0), y
    )
    low, middle, high = (log_likelihood(y, at) for at in (-1.001, -1, -0.999))
    assert slopes == pytest.approx((high - low) / 0.002, rel=1e-4)
    assert chances @ curvatures == pytest.approx(chances @ (2 * middle - low - high) / 1e-6, rel=1e-4)


@pytest.mark.parametrize(
    ("rewards", "link"),
    [([-5, 0, 0], likelihood.LOGIT), ([0, 0, 12, 40], likelihood.LOG), ([-35, 0, 5], 0), ([29, 30, 33], 0)],
)
def test_the_link_suits_the_rewards(rewards, link):
    found = record(likelihood.LIKELIHOOD)[0]
    likelihood.note_values(found, np.array(rewards, float))
    likelihood.fit(found, np.array(rewards, float), np.ones(len(rewards)))
    assert found.link == link


@pytest.mark.parametrize("freaks", [0, 1, 3, 5, 6, 9])
def test_the_clipping_distance_solves_its_equation(freaks):
    distances = np.append(abs(np.random.default_rng(0).normal(size=1000)), np.geomspace(1e5, 2e5, freaks))
    root = optimize.brentq(lambda b: np.minimum((distances / b) ** 2, 1).sum() - 6, 0.1, 1e7)
    found = likelihood.clipping_distance(distances, np.ones(len(distances)))
    assert found == pytest.approx(root) and (found > 1e5) == (freaks >= 6)


def test_light_tails_are_standardised_and_heavy_ones_ranked():
    generator = np.random.default_rng(0)
    x = np.column_stack([generator.normal(40, 9, 16_000), generator.lognormal(3, 2, 16_000)])
    z = encoding.apply(encoding.fit(x, np.arange(4000), (), np.zeros(16_000, int), x[:, 0]), x)
    assert z[:, 0] == pytest.approx((x[:, 0] - 40) / 9, abs=0.1)
    assert z[:, 1] / 12**0.5 == pytest.approx(stats.norm.cdf(np.log(x[:, 1]), 3, 2) - 0.5, abs=0.07)


def test_the_odds_of_a_jump_grow_while_idle_and_follow_the_rewards():
    tuning, arms = exploration.settings(0.0)[0], np.zeros(2, dtype=exploration.ARM)
    arms["played"], idle = 900, constants.JUMP_RATE * 99 / 4000
    assert exploration.jump_odds(tuning, arms, 0, 999) == pytest.approx(idle)
    exploration.observe(tuning, arms, 0, 2.0, 999)
    assert arms["odds"][0] == pytest.approx(idle * stats.norm.pdf(2, 1) / stats.norm.pdf(2))


def found_change(late_means, seed=0, late_z=None):
    """Two arms have 3,000 residuals of pure noise, and then 500 with these means."""
    generator = np.random.default_rng(seed)
    z, arms, residuals = generator.random((3500, 1), "f4"), np.arange(3500) % 2, generator.normal(size=3500)
    z[3000:] += late_z or 0
    residuals[3000:] += np.take(late_means, arms[3000:])
    rows = history.new_rows(arms, residuals, np.ones(3500), np.arange(3500))
    nodes, steps, rows["region"] = partition.lay_regions(
        Rows(z, arms, np.ones(3500), residuals), 500, 2, generator
    )
    rows["residual"] = partition.clipped(residuals)
    return change.find_change(
        partition.regions(nodes, steps, np.ones((len(nodes), 2)), rows), rows, 1e-6
    ), rows


def test_rewards_that_come_in_fours_count_as_a_quarter_but_a_change_is_no_run():
    noise = np.random.default_rng(0).normal(size=64_000)
    assert partition.design_effect(np.repeat(noise[:16_000], 4)) == pytest.approx(4, rel=0.1)
    assert partition.design_effect(noise + np.repeat([-2, 2], 32_000)) == 1


def test_noise_is_no_change():
    assert [seed for seed in range(100) if found_change([0, 0], seed)[0].log_odds > 0] == []


def test_a_change_of_one_arm_discounts_it_alone():
    finding, rows = found_change([0, 1])
    assert (finding.arm, finding.shift) == (1, 0) and 400 < finding.window < 620
    assert change.discounts(finding, rows, 2) == pytest.approx([1, 0], abs=0.02)


def test_a_shared_shift_discounts_nothing():
    finding, rows = found_change([0.5, 0.5])
    assert finding.shift == pytest.approx(0.5, abs=0.12) and change.discounts(finding, rows, 2).tolist() == [
        1,
        1,
    ]


def test_rewards_from_a_new_region_are_hardly_evidence_of_change():
    same, new = (found_change([0, 2], late_z=offset)[0].log_odds for offset in (None, 5))
    assert same > 100 and new < same / 10


@pytest.mark.parametrize(("slope", "shift", "found"), [(1, 0, 0), (0.7, 0, 0), (1, -2, 0), (0, 0, 50)])
def test_a_ranking_is_lost_only_if_the_estimates_say_nothing(slope, shift, found):
    rewards = record(likelihood.LIKELIHOOD, low=-np.inf, high=np.inf, scale=1, noise=1)[0]
    windows = []
    for means, noise in np.random.default_rng(0).normal(size=(50, 2, 300)):
        rows = history.new_rows(np.zeros(300), slope * means + shift + noise, np.ones(300), np.arange(300))
        rows["mean"] = means
        windows.append(change.find_lost_ranking(rows, rewards, 1e-5).window)
    assert np.count_nonzero(windows) == pytest.approx(found, abs=found / 5)


def test_rewards_that_end_just_after_their_first_run_are_in_order():
    assert change.is_ordered_by_reward(np.repeat([1.0, 0.0], [180, 2]))
    assert not change.is_ordered_by_reward(np.repeat([1.0, 0.0, 1.0], [90, 1, 90]))
