"""Catalogues with many categories: towns' tastes, brands, and the pairs of both."""

import copy

import numpy as np
import pytest

import sacb
from sacb.policies.multiscale import history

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


@pytest.fixture(scope="module")
def trained():
    return taught(2000)


@pytest.fixture
def policy(trained):
    return copy.deepcopy(trained)


def test_rare_towns_and_brands_are_learned(policy):
    assert error(policy) < 0.09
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
    assert policy._fitted.history.rows["merged"].any() and error(policy) < 0.1


@pytest.mark.parametrize("partners", [6, 120])
def test_a_town_learns_which_brand_or_arm_it_likes(partners):
    generator, partner = np.random.default_rng(3), np.arange(120) % partners
    count = 600 // partners
    likes, towns = generator.choice([0.0, 1.0], (count, partners)), generator.integers(count, size=2500)
    items = {"brand": [f"b{brand}" for brand in partner]} if partners == 6 else None
    policy = sacb.Multiscale(120, 1, attributes=items, categories=[0])
    arms = generator.integers(120, size=2500)
    policy.learn(towns[:, None], arms, generator.normal(likes[towns, partner[arms]], 0.1))
    everywhere = np.arange(count)[:, None]
    assert abs(policy.predict(everywhere).mean - likes[:, partner]).mean() < 0.1
    if items is None:
        policy.retire_arms([119])
        assert policy.add_arms(2).tolist() == [119, 120]
        means = policy.predict(everywhere).mean
        assert means[:, 119] == pytest.approx(means[:, 120])


def test_a_full_table_leaves_the_prior_alone(policy):
    categories = policy._fitted.state.model.categories
    categories.features["end"] = categories.features["stop"]
    prior = categories.table[categories.features["end"][0]].copy()
    policy.learn([999], 0, 1.0)
    assert (categories.table[categories.features["end"][0]] == prior).all()
    assert policy._fitted.state.progress["novel"]
