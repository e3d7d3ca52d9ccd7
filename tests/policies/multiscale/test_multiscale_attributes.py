"""Catalogues: the shared model, arms that come and go, and what callers may give as attributes."""

import copy
from datetime import date
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import refit

import sacb
from sacb.policies.core import hosting
from sacb.policies.multiscale import history


def shelf(arms, steps, seed=0):
    """Items with one attribute a, which pay a·x plus noise, and rows in which they were pulled at random."""
    generator = np.random.default_rng(seed)
    attributes, x = generator.uniform(-1, 1, arms), generator.uniform(-1, 1, (steps, 1))
    pulled = generator.integers(arms, size=steps)
    return attributes, x, pulled, attributes[pulled] * x[:, 0] + generator.normal(0, 0.3, steps)


def taught(arms, steps=1500, **options):
    attributes, *rows = shelf(arms, steps)
    policy = sacb.Multiscale(arms, 1, attributes=attributes, seed=0, **options)
    policy.learn(*rows)
    return policy, attributes


@pytest.mark.parametrize("arms", [20, 150])
def test_a_new_or_changed_item_is_ranked_by_its_attributes_with_no_refit(arms):
    policy, _ = taught(arms)
    refitted = policy._refitter.steps
    new = policy.add_arms(3, [0.8, -0.8, np.nan])
    assert new.tolist() == [arms, arms + 1, arms + 2]
    assert policy.predict([0.9]).mean[new] == pytest.approx([0.72, -0.72, 0], abs=0.15)
    policy.set_attributes(new[:2], [-0.5, 0.5])
    assert policy.predict([0.9]).mean[new] == pytest.approx([-0.45, 0.45, 0], abs=0.15)
    assert policy.probabilities([0.9], new)[new[1]] > 0.9 and policy._refitter.steps == refitted


@pytest.mark.parametrize(("arms", "with_attributes"), [(6, False), (6, True), (150, True)])
def test_a_retired_arm_is_never_chosen_and_its_number_starts_afresh(arms, with_attributes):
    attributes, x, pulled, rewards = shelf(arms, 900)
    pulled[::3] = 2
    policy = sacb.Multiscale(arms, 1, attributes=attributes if with_attributes else None, floor=0.001, seed=0)
    policy.learn(x, pulled, rewards + 2 * (pulled == 2))
    assert policy.probabilities([0.0]).argmax() == 2
    policy.retire_arms([2, 0])
    drawn = [
        policy.choose(x),
        policy.choose(x, slots=2),
        copy.deepcopy(policy).play(x, np.zeros((900, arms))),
    ]
    assert not any(np.isin(chosen, [0, 2]).any() for chosen in drawn) and policy.choose([0.0]) != 2
    with pytest.raises(sacb.InputError, match="all eligible arms are retired"):
        policy.choose([0.0], [2])
    assert policy.add_arms(3).tolist() == [2, 0, arms] and policy.retired == ()
    for _ in range(2):
        mean, sd = policy.predict([0.0])
        assert (mean[2], sd[2]) == pytest.approx((mean[arms], sd[arms]), abs=0.03)
        assert policy.summary().rewards[2] == 0
        refit(policy)


def test_what_arms_taught_the_shared_part_outlasts_them():
    policy, attributes = taught(150)
    policy.retire_arms(range(150))
    with pytest.raises(sacb.InputError, match="all eligible arms are retired"):
        policy.choose([0.5])
    policy.add_arms(150, -attributes)
    refit(policy)
    assert policy.predict([1.0]).mean == pytest.approx(-attributes, abs=0.2)


@pytest.mark.parametrize("with_attributes", [False, True])
def test_growing_past_a_hundred_arms_keeps_what_was_learned(with_attributes):
    attributes, *rows = shelf(10, 1500)
    policy = sacb.Multiscale(10, 1, attributes=attributes if with_attributes else None)
    policy.learn(*rows)
    policy.add_arms(9990)
    assert policy.predict([1.0]).mean[:10] == pytest.approx(attributes, abs=0.2)
    policy.learn([0.5], 9999, 1.0)
    assert policy.probabilities([0.5]).sum() == pytest.approx(1)
    with pytest.raises(sacb.InputError, match="from 2 to 10,000"):
        policy.add_arm()


def test_categories_and_missing_values_are_attributes_too():
    generator = np.random.default_rng(1)
    kinds, pulled = generator.choice(np.array(["book", "7", None]), 200), generator.integers(200, size=1500)
    items = pd.DataFrame({"kind": kinds, "weight": generator.random(200)})
    policy = sacb.Multiscale(200, 0, attributes=items)
    means = np.select([kinds == "book", kinds == "7"], [1.0, 0.0], 2.0)
    policy.learn(np.zeros((1500, 0)), pulled, generator.normal(means[pulled], 0.3))
    new = policy.add_arms(3, {"Weight": [0.5, None, 0.1], "kind": ["7", "book", None]})
    assert policy.predict([]).mean[new] == pytest.approx([0, 1, 2], abs=0.2)


@pytest.mark.parametrize("index", [None, ["hat", "cap"]])
def test_a_named_series_is_a_column_unless_it_is_a_row(index):
    items = pd.DataFrame({"price": [3.0, 4.0]}, index=index)
    policy = sacb.Multiscale(2, 1, attributes=items["price"])
    policy.add_arms(1, items["price"].iloc[:1])
    policy.add_arms(1, items.iloc[1])
    assert policy.attributes["price"].tolist() == [3, 4, 3, 4]


def test_a_column_of_none_is_a_category():
    policy = sacb.Multiscale(2, 1, attributes={"kind": np.array([None, None]), "price": np.full(2, np.nan)})
    policy = hosting.restored(hosting.saved(policy))
    assert policy.add_arms(1, {"kind": ["12"], "price": [3.0]}).tolist() == [2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda policy: policy.add_arms(2, [1.0]), "one value for each of 2 arms"),
        (lambda policy: policy.add_arms(1, [[1.0, 2.0]]), "must have 1 columns"),
        (lambda policy: policy.add_arms(1, {"size": [1.0]}), "no column 'a1'"),
        (lambda policy: policy.add_arms(2, [1.0, "n/k"]), "numeric, but has the text 'n/k' in row 1"),
        (lambda policy: policy.add_arms(1, {"a1": [date(2024, 1, 1)]}), "attribute 'a1' must be"),
        (lambda policy: policy.add_arms(1, {"a1": {"hat": 1.0}}), "in the arms' order, not a dict"),
        (lambda policy: policy.set_attributes([0], [np.inf]), "must be finite"),
        (lambda policy: policy.set_attributes([1, 1], [0.0, 1.0]), "no arm comes twice"),
        (lambda policy: policy.retire_arms([0, 20]), "numbered from 0 to 19"),
        (lambda _: sacb.Multiscale(2, 1).add_arms(1, [1.0]), "made without attributes"),
        (lambda _: sacb.Multiscale(3, 1, attributes=np.zeros((2, 2))), "each of 3 arms"),
    ],
)
def test_bad_attributes_and_arms_are_refused_without_a_trace(call, message, tmp_path):
    policy, _ = taught(20, 30)
    policy.save(tmp_path / "before")
    with pytest.raises(sacb.InputError, match=message):
        call(policy)
    policy.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


@pytest.mark.parametrize("arms", [20, 150])
def test_a_saved_catalogue_goes_on_exactly(arms, tmp_path):
    policy, attributes = taught(arms, 300)
    policy.retire_arms([3, 5])
    policy.add_arms(1, [0.2])
    policy.save(tmp_path / "policy")
    loaded, x = sacb.load(tmp_path / "policy", arms=arms), shelf(arms, 400, seed=1)[1]
    assert (loaded.play(x, x * attributes) == policy.play(x, x * attributes)).all()
    assert loaded.retired == (5,) and loaded.summary() == policy.summary()


@pytest.mark.parametrize("arms", [20, 400])
def test_merging_old_rewards_keeps_their_weight_and_their_slopes(arms, monkeypatch):
    monkeypatch.setattr(history, "MAX_ROWS", 1024)
    policy, attributes = taught(arms, 6000)
    kept = policy._fitted.history
    assert kept.rows["merged"].any() and kept.rows["weight"].sum() == pytest.approx(6000)
    assert abs(policy.predict([0.9]).mean - 0.9 * attributes).mean() < 0.06


def test_a_change_of_tastes_is_found_and_followed():
    policy, attributes = taught(150)
    _, x, _, _ = shelf(150, 2000, seed=1)
    noise = np.random.default_rng(2).normal(0, 0.3, x.shape)
    arms = policy.play(x, noise - x * attributes)
    assert (-x[:, 0] * attributes[arms])[-1000:].mean() > 0.4 and policy.summary().changes


def test_a_rise_of_all_rewards_erases_nothing():
    policy, attributes = taught(150)
    _, x, pulled, _ = shelf(150, 400, seed=1)
    policy.learn(x, pulled, 0.3 + attributes[pulled] * x[:, 0] + np.random.default_rng(2).normal(0, 0.3, 400))
    summary = policy.summary()
    assert summary.shifts and summary.memory == 1900
    assert (policy.predict([1.0]).mean - attributes).std() < 0.05


def test_each_run_gives_its_own_attributes_to_the_policies_that_take_them():
    given = []

    def cheat(attributes):
        given.append(attributes)
        return SimpleNamespace(
            choose=lambda x: ((x - attributes) ** 2).sum(axis=1).argmin(), learn=lambda *_: None
        )

    records = sacb.simulate("tastes:arms=20", [cheat, "uniform"], 200, runs=2, workers=1).records()
    assert {record["name"]: record["regret"] > 0 for record in records} == {"cheat": False, "uniform": True}
    assert (given[-1] != given[-2]).all()


@pytest.mark.parametrize("signs", [[1], [1, -1]], ids=["dot product", "mixed signs"])
def test_the_match_of_two_embeddings_is_found_beside_other_columns_and_holds_for_new_items(signs):
    generator = np.random.default_rng(0)
    customers, items = generator.standard_normal((3000, 40)), generator.standard_normal((80, 40))
    means = customers * np.resize(signs, 40) @ items.T / 40**0.5
    x = np.column_stack([generator.uniform(18, 80, (3000, 2)), customers / 100])
    attributes = np.column_stack([generator.lognormal(3, 1, 80), items, generator.random(80)])
    policy = sacb.Multiscale(50, 42, attributes=attributes[:50], seed=0)
    arms = generator.integers(50, size=2500)
    policy.fit(x[:2500], arms, means[np.arange(2500), arms] + generator.standard_normal(2500))
    new = policy.add_arms(30, attributes[50:])
    x[2500:, 7] = np.nan
    picked = policy.predict(x[2500:]).mean[:, new].argmax(axis=1)
    assert means[np.arange(2500, 3000), new[picked]].mean() > 0.9 * means[2500:, new].max(axis=1).mean()
