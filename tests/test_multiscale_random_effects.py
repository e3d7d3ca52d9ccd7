"""Catalogues with many categories: towns' tastes, brands, and the pairs of both."""

import copy

import numpy as np
import pytest

import sacb
from sacb.policies.core import hosting
from sacb.policies.multiscale import history
from sacb.policies.multiscale.catalogue import effects_fitting, random_effects
from sacb.policies.multiscale.catalogue import model as catalogue
from sacb.policies.multiscale.history import Rows

ARMS, TOWNS, BRANDS = 240, 80, 80
BRAND = np.arange(ARMS) % BRANDS
STYLE, SLOPE, WORTH = np.random.default_rng(0).uniform(-1, 1, (3, ARMS))


def payoffs(towns, arms):
    """Each town has its own slope in the items' style, and each brand its own worth."""
    return SLOPE[towns] * STYLE[arms] + WORTH[BRAND[arms]]


def taught(steps):
    generator = np.random.default_rng(1)
    towns, arms = generator.integers(TOWNS, size=steps), generator.integers(ARMS, size=steps)
    items = {"style": STYLE, "brand": [f"b{brand}" for brand in BRAND]}
    policy = sacb.Multiscale(ARMS, 1, attributes=items, categories=[0], seed=0)
    policy.learn(towns[:, None], arms, generator.normal(payoffs(towns, arms), 0.2))
    return policy


def error(policy):
    means = policy.predict(np.arange(TOWNS)[:, None]).mean[:, :ARMS]
    return abs(means - payoffs(np.arange(TOWNS)[:, None], np.arange(ARMS))).mean()


def kept(policy):
    return set(policy._arrays.model.effects.effect_table[["feature", "attribute"]].tolist())


@pytest.fixture(scope="module")
def trained():
    return taught(2000)


@pytest.fixture
def policy(trained):
    return copy.deepcopy(trained)


def test_an_effect_is_a_gaussian_process_that_links_the_rows_of_each_cell():
    generator = np.random.default_rng(2)
    codes, weights, y = (
        generator.choice([0.0, -0.0, 2.5, np.nan], 30),
        generator.uniform(1, 3, 30),
        np.sin(range(30)),
    )
    terms = np.column_stack([np.ones(30), generator.normal(size=(30, 2))])
    rows = Rows(terms, np.zeros(30, dtype=int), y, weights)
    effect = effects_fitting.Effect((0, -1), (codes, np.zeros(30)), terms, np.array([0, 1, 1]), rows)
    effect.solve(y, 0.02)
    same = np.nan_to_num(codes, nan=7)[:, None] == np.nan_to_num(codes, nan=7)
    linked = same * ((terms * effect.prior) @ terms.T)
    total = linked + np.diag(1 / weights)
    assert effect.fitted == pytest.approx(linked @ np.linalg.solve(total, y))
    # Each likelihood has the noise that suits it best.
    with_it = -np.linalg.slogdet(total)[1] / 2 - 15 * np.log(y @ np.linalg.solve(total, y) + 0.02)
    without = np.log(weights).sum() / 2 - 15 * np.log(weights @ y**2 + 0.02)
    assert effect.evidence == pytest.approx(with_it - without)
    effect.update_variances()
    assert effect.freedom == pytest.approx(np.trace(linked @ np.linalg.inv(total)))


def test_a_reward_moves_the_mean_as_one_kalman_update_would(policy):
    def standardised():
        return [
            part.item()
            for part in catalogue.standardised(policy._arrays.model, np.array([[3.0]]), np.array([7]))
        ]

    (mean, variance), scaling = standardised(), policy._arrays.likelihood[0]
    policy.learn([3], 7, scaling.centre + scaling.scale * (mean + 1))
    assert standardised()[0] == pytest.approx(mean + variance / (1 + variance))


def test_a_cell_learns_and_revises_as_a_regression_does(policy):
    effects = policy._arrays.model.effects
    place = effects.effect_table["attribute"].tolist().index(random_effects.NONE)
    taste = effects.effect_table[place]
    width, start = taste["width"], taste["free"]
    prior = effects.cells[taste["prior"] + width :][: width**2].reshape(width, width).copy()
    arms, rewards = np.arange(5), np.array([0.5, -0.5, 0.2, 0.0, 0.9])
    policy.learn(np.full((5, 1), 999), arms, rewards, times=5000 + arms)
    terms, cell = effects.taste_terms[arms], effects.cells[start:][: width + width**2].reshape(-1, width)
    covariance = np.linalg.inv(np.linalg.inv(prior) + terms.T @ terms)
    assert cell[1:] == pytest.approx(covariance)
    before = cell[0].copy()
    hosting.revise(policy, np.array([[999.0]]), arms[:1], np.array([5000.0]), rewards[:1], rewards[:1] + 0.1)
    assert cell[0] - before == pytest.approx(covariance @ terms[0] * 0.1 / policy._arrays.likelihood["scale"])


def test_rare_towns_and_brands_are_learned_and_useless_pairs_are_left_out(policy):
    assert error(policy) < 0.09 and kept(policy) == {(0, random_effects.NONE), (random_effects.NONE, 1)}
    best = payoffs(np.arange(TOWNS)[:, None], np.arange(ARMS)).max(axis=1)
    assert (best - payoffs(np.arange(TOWNS), policy.choose(np.arange(TOWNS)[:, None]))).mean() < 0.1


def test_new_items_brands_and_towns_need_no_refit(policy):
    refitted, top, bottom = policy._refitter.steps, WORTH[:BRANDS].argmax(), WORTH[:BRANDS].argmin()
    new = policy.add_arms(4, {"style": [0.0] * 4, "brand": [f"b{top}", f"b{bottom}", "fresh", "fresh"]})
    assert policy.predict([0]).mean[new] == pytest.approx([1, -1, 0, 0], abs=0.2)
    policy.set_attributes(new[:1], {"style": [0.0], "brand": [f"b{bottom}"]})
    policy.learn(np.arange(10)[:, None], [new[2]] * 10, [0.8] * 10)
    assert policy.predict([0]).mean[new] == pytest.approx([-1, -1, 0.8, 0.8], abs=0.2)
    arms = np.arange(15)
    policy.learn(np.full((15, 1), 999), arms, STYLE[arms] + WORTH[arms])
    assert abs(policy.predict([999]).mean[:ARMS] - STYLE - WORTH[BRAND]).mean() < 0.15
    assert policy._refitter.steps == refitted


def test_effects_are_saved(policy, tmp_path):
    policy.save(tmp_path / "policy")
    loaded, towns = sacb.load(tmp_path / "policy"), np.arange(60)[:, None]
    rewards = payoffs(towns, np.arange(ARMS))
    assert (loaded.play(towns + 50, rewards) == policy.play(towns + 50, rewards)).all()
    assert error(loaded) == error(policy)


def test_effects_outlast_the_merging_of_old_rewards(monkeypatch):
    monkeypatch.setattr(history, "MAX_ROWS", 2048)
    policy = taught(4000)
    assert policy._history().rows["merged"].any() and error(policy) < 0.1


@pytest.mark.parametrize("partners", [6, 120])
def test_a_town_learns_which_brand_or_arm_it_likes(partners):
    generator, partner = np.random.default_rng(3), np.arange(120) % partners
    count = 600 // partners
    likes, towns = generator.choice([0.0, 1.0], (count, partners)), generator.integers(count, size=2500)
    items = {"brand": [f"b{brand}" for brand in partner]} if partners == 6 else None
    policy, arms = (
        sacb.Multiscale(120, 1, attributes=items, categories=[0]),
        generator.integers(120, size=2500),
    )
    policy.learn(towns[:, None], arms, generator.normal(likes[towns, partner[arms]], 0.1))
    everywhere = np.arange(count)[:, None]
    assert abs(policy.predict(everywhere).mean - likes[:, partner]).mean() < 0.1
    if items is None:
        policy.retire_arms([119])
        assert policy.add_arms(2).tolist() == [119, 120]
        means = policy.predict(everywhere).mean
        assert means[:, 119] == pytest.approx(means[:, 120])


def test_a_full_table_leaves_the_prior_alone(policy):
    effects = policy._arrays.model.effects
    effects.effect_table["end"] = effects.effect_table["free"]
    priors = effects.cells[effects.effect_table["prior"]]
    policy.learn([999], 0, 1.0)
    assert (effects.cells[effects.effect_table["prior"]] == priors).all() and policy._arrays.progress["novel"]
