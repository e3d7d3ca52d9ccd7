"""Each part of Multiscale, against values worked out another way."""

import numpy as np
import pytest
from scipy import optimize, stats

from sacb.policies.core.state import record
from sacb.policies.multiscale import (
    constants,
    coupling,
    encoding,
    exploration,
    forest,
    forest_fitting,
    forgetting,
    history,
    level_effects,
    level_variances,
    likelihood,
    radial_basis,
    regression,
    regression_fitting,
)


def random_rows(count, width, arms, seed=0):
    generator = np.random.default_rng(seed)
    z = generator.random((count, width)) - 0.5
    y = np.sin(9 * z[:, 0]) + np.sign(z[:, 1]) + generator.normal(0, 0.3, count)
    return history.Rows(z, generator.integers(arms, size=count), y, generator.integers(1, 4, count) * 1.0)


def with_one_more(rows, arm, z, y):
    own = rows.arm == arm
    return np.vstack([rows.z[own], z]), np.append(rows.y[own], y), np.append(rows.weight[own], 1)


def test_the_forests_posterior_is_that_of_its_gaussian_process():
    rows, extra, query = random_rows(150, 2, 2), np.array([0.1, 0.2]), np.array([0.12, 0.25])
    trees = forest_fitting.fit(rows, 2, (0.0, 0.4, 0.5), np.random.default_rng(0)).forest
    nodes, paths = trees.nodes, trees.paths
    forest.find_paths(nodes, extra, paths)
    trees.offsets[1] = 0.4
    forest.learn(trees, 1, 2.5, 1.0)
    z, y, weight = with_one_more(rows._replace(y=rows.y - 0.4), 1, extra, 2.5)

    def ancestors(node, point):
        passed = np.zeros(len(nodes))
        while True:
            passed[node] = 1
            if not nodes["left"][node]:
                return passed
            node = nodes["left"][node] + (point[nodes["column"][node]] > nodes["threshold"][node])

    expected = []
    for tree in range(len(paths)):
        design = np.array([ancestors(tree, point) for point in [*z, query]])
        covariance = design * nodes["step"] @ design.T
        solved = np.linalg.solve(covariance[:-1, :-1] + np.diag(1 / weight), covariance[-1, :-1])
        expected.append((solved @ y, covariance[-1, -1] - solved @ covariance[-1, :-1]))
    forest.find_paths(nodes, query, paths)
    assert forest.posterior(trees, 1) == pytest.approx(np.mean(expected, axis=0))
    assert paths[:, 0].min() > 3


def test_learning_online_gives_the_curves_ridge_posterior():
    rows, extra, query = random_rows(300, 2, 2), np.array([0.1, 0.2]), np.array([0.12, 0.25])
    basis = radial_basis.fit(rows.z, np.ones(2))
    count = len(radial_basis.levels(basis))

    def terms(point):
        regression.expand(basis, point, found := np.zeros(count))
        return found

    grams, coefficients, covariances = (
        np.zeros((1, count + 1, count + 1)),
        np.zeros((1, count)),
        np.zeros((1, count, count)),
    )
    members, block = np.flatnonzero(rows.arm == 1), np.empty((count + 1, 128))
    regression_fitting._sum_products(basis, rows, members, block, np.zeros(count), grams[0])
    regression_fitting.solve(
        grams, np.full((1, count), 0.7), np.empty((2, count, count)), coefficients, covariances
    )
    before, error = coefficients[0].copy(), 2.5 - coefficients[0] @ terms(extra)
    move = regression.learn(
        coefficients[0], covariances[0], grams[0, :-1, 0].copy(), terms(extra), error, np.zeros(count)
    )
    z, y, weight = with_one_more(rows, 1, extra, 2.5)
    design = np.array([terms(point) for point in z])
    posterior = np.linalg.inv(design.T * weight @ design + np.eye(count) / 0.7)
    assert coefficients[0] == pytest.approx(posterior @ design.T @ (weight * y), abs=1e-8)
    assert move.rise == pytest.approx(weight[:-1] @ design[:-1] @ (coefficients[0] - before))
    assert regression.variance(covariances[0], terms(query)) == pytest.approx(
        terms(query) @ posterior @ terms(query)
    )


def test_the_evidence_of_equally_known_coefficients_is_recovered_from_their_posterior():
    measured, precision, variance = np.array([0.3, -0.5, 0.1]), 20.0, 0.2
    known = precision / (precision + 1 / variance)
    norm = ((known * measured) ** 2).sum() / variance
    evidence = level_variances.summarise(*np.array([variance, norm, 3 * known, 3 * known**2]))
    assert evidence == pytest.approx((3, precision, precision * (measured**2).sum()))


def test_a_levels_variance_shrinks_as_the_sum_over_all_accounts_does():
    measured, precisions = np.array([[0.3, -0.5, 0.1], [0.05, 0.0, -0.1]]), np.array([20.0, 50.0])
    parts = np.full(2, 3.0), precisions, precisions * (measured**2).sum(axis=1)
    found = level_variances.average(level_variances.Evidence(*(np.tile(part, (3, 1)).T for part in parts)))

    grid, prior, own = (
        level_variances.VARIANCES,
        level_variances.hyperprior(3)[2],
        constants.OWN_STRENGTH_CHANCE,
    )
    sds = np.sqrt(grid + 1 / precisions[:, None])
    first, second = stats.norm.pdf(measured[:, None], 0, sds[:, :, None]).prod(axis=2)
    # Both arms have the shared variance, or else their variances are independent.
    joint_prior = (1 - own) ** 2 * np.diag(prior) + (1 - (1 - own) ** 2) * np.outer(prior, prior)
    posterior = joint_prior * np.outer(first, second)
    for arm in range(2):
        expected = np.average(grid / sds[arm] ** 2, weights=posterior.sum(axis=1 - arm))
        assert found[arm, 2] / (found[arm, 2] + 1 / precisions[arm]) == pytest.approx(expected)


def test_coupled_arms_have_the_gaussian_posterior_given_their_total():
    means, variances = np.array([0.5, -0.2, 0.4]), np.array([0.01, 2.0, 0.3])
    estimates, coupled = np.column_stack([means, variances]), coupling.none()
    coupled[0] = 1.5, 8.0
    coupling.condition(coupled[0], estimates)
    covariance = np.linalg.inv(np.diag(1 / variances) + 8.0)
    assert estimates[:, 0] == pytest.approx(covariance @ (means / variances + 8.0 * 1.5))
    assert estimates[:, 1] == pytest.approx(covariance.diagonal())


def test_arms_are_coupled_only_if_their_total_is_steady():
    generator = np.random.default_rng(0)
    payoffs, variances = generator.normal(size=(256, 3)), np.full((256, 3), 1e-4)
    assert coupling.fit(payoffs, variances, 1.0)["precision"] == 0
    payoffs[:, 2] = 2 - payoffs[:, :2].sum(axis=1) + generator.normal(0, 0.1, 256)
    expected = 2, 1 / payoffs.sum(axis=1).var()
    assert coupling.fit(payoffs, variances, 1.0).item() == pytest.approx(expected, rel=0.02)


def test_light_tails_are_standardised_and_heavy_ones_ranked():
    generator = np.random.default_rng(0)
    x = np.column_stack([generator.normal(40, 9, 16_000), generator.lognormal(3, 2, 16_000)])
    z = encoding.apply(encoding.fit(x, np.arange(4000), (), np.zeros(16_000, int), x[:, 0]), x)
    assert z[:, 0] == pytest.approx((x[:, 0] - 40) / 9 / 12**0.5, abs=0.03)
    assert z[:, 1] == pytest.approx(stats.norm.cdf(np.log(x[:, 1]), 3, 2) - 0.5, abs=0.07)


def test_a_new_category_has_the_normal_posterior():
    rows = history.Rows(np.zeros((4, 1)), np.array([0, 0, 1, 1]), np.array([1.0, 3.0, -1.0, 0.0]), np.ones(4))
    codes = np.array([[5.0], [5.0], [5.0], [9.0]])
    effects, fitted = level_effects.fit(
        codes, (0,), rows, np.zeros(4, bool), level_effects.LevelTotals.none(), 2, 1.0, 1.0
    )
    prior = effects.level_features["variance"][0]
    assert fitted[0] == pytest.approx([4 / (2 + 1 / prior)] * 2 + [-1 / (1 + 1 / prior), 0])
    for reward in (2.0, 1.0, 3.0):
        level_effects.find_entries(effects, np.array([7.0]))
        assert level_effects.enter(effects, np.array([7.0]))
        level_effects.learn(effects, 1, regression.Move(reward, 0.0, 0.0), 1.0)
    assert level_effects.posterior(effects, 1) == pytest.approx((6 / (3 + 1 / prior), 1 / (3 + 1 / prior)))
    assert level_effects.posterior(effects, 0) == (0, prior)


@pytest.mark.parametrize("freaks", [0, 1, 3, 5, 6, 9])
def test_the_clipping_distance_solves_its_equation(freaks):
    distances = np.append(abs(np.random.default_rng(0).normal(size=1000)), np.geomspace(1e5, 2e5, freaks))
    root = optimize.brentq(lambda b: np.minimum((distances / b) ** 2, 1).sum() - 6, 0.1, 1e7)
    found = likelihood.clipping_distance(distances, np.ones(len(distances)))
    assert found == pytest.approx(root) and (found > 1e5) == (freaks >= 6)


def test_a_rates_upward_variance_is_bounded_by_its_distance_from_1():
    # The overall rate is 0.2, and rewards are standardised by it.
    rewards = record(likelihood.LIKELIHOOD, distinct=2, success=1, centre=0.2, scale=0.4, noise=1)[0]
    # This arm's rate is 0.6, and the leader's 0.9.
    sds = [0.4 * likelihood.upward_variance(rewards, 1.0, 1.75, v, 0.25) ** 0.5 for v in (1e-6, 1e6)]
    assert sds == pytest.approx([0.4e-3, 0.25 * (0.4 * 0.1) ** 0.5], rel=1e-4)


def test_the_odds_of_a_jump_grow_while_idle_and_follow_the_rewards():
    tuning, arms = exploration.settings(0.0)[0], np.zeros(2, dtype=exploration.ARM)
    arms["played"] = 900
    assert exploration.jump_odds(tuning, arms, 0, 999) == pytest.approx(tuning.jump_rate * 99 / 2000)
    exploration.observe(tuning, arms, 0, 2.0, 999)
    assert arms["odds"][0] == pytest.approx(
        tuning.jump_rate * 99 / 2000 * stats.norm.pdf(2, 1) / stats.norm.pdf(2)
    )


def found_change(late_means, seed=0, late_z=None):
    """Two arms have 3,000 residuals of pure noise, and then 500 with these means."""
    generator = np.random.default_rng(seed)
    z, arms, residuals = generator.random((3500, 1)), np.arange(3500) % 2, generator.normal(size=3500)
    if late_z:
        z[3000:] += late_z
    residuals[3000:] += np.take(late_means, arms[3000:])
    rows, records = history.Rows(z, arms, residuals, np.ones(3500)), np.zeros(3500, dtype=history.ROW)
    records["arm"], records["weight"], records["reward"] = arms, 1, residuals
    regions = forgetting.lay_regions(rows, residuals, records, 500, 2, generator)
    return forgetting.find_change(regions, records, 1e-6), records


def test_rewards_that_come_in_fours_count_as_a_quarter_but_a_change_is_no_run():
    noise = np.random.default_rng(0).normal(size=64_000)
    assert forgetting.design_effect(np.repeat(noise[:16_000], 4)) == pytest.approx(4, rel=0.1)
    assert forgetting.design_effect(noise + np.repeat([-2, 2], 32_000)) == 1


def test_noise_is_no_change():
    assert [seed for seed in range(100) if found_change([0, 0], seed)[0].log_odds > 0] == []


def test_a_change_of_one_arm_discounts_it_alone():
    finding, records = found_change([0, 1])
    assert (finding.arm, finding.shift) == (1, 0) and 400 < finding.window < 620
    assert forgetting.discounts(finding, records, 2) == pytest.approx([1, 0], abs=0.02)


def test_a_shared_shift_discounts_nothing():
    finding, records = found_change([0.5, 0.5])
    assert finding.shift == pytest.approx(0.5, abs=0.12)
    assert forgetting.discounts(finding, records, 2).tolist() == [1, 1]


def test_rewards_from_a_new_region_are_hardly_evidence_of_change():
    same, new = (found_change([0, 2], late_z=offset)[0].log_odds for offset in (None, 5))
    assert same > 100 and new < same / 10
