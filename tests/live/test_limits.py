"""Caps, budgets and stock."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import Clock

import sacb
from sacb.live import storage

DAY = 86_400


def create(where, arms=("coupon", "none"), features=None, **settings):
    return sacb.Bandit.create(where, arms, features or {}, **{"silence": "ignore", "seed": 1} | settings)


@pytest.mark.parametrize("limit", [{"caps": {"coupon": 0.2}}, {"budget": 2, "period": DAY}])
def test_what_is_scarce_goes_where_it_gains_most_with_true_probabilities(tmp_path, quick_model, limit):
    """Each day's one batch is sorted, so that first come, first served would gain least."""
    generator, x, clock = np.random.default_rng(0), np.linspace(0, 1, 1000), Clock()
    with create(
        tmp_path / "s", features={"x": "number"}, costs={"coupon": 0.01}, clock=clock, **limit
    ) as bandit:
        for _ in range(4):
            made = bandit.decide({"x": x})
            is_coupon = made["arm"].to_numpy() == "coupon"
            bandit.reward(made["id"], generator.normal(x * is_coupon, 0.2))
            clock.now += DAY
        log, scores = bandit.log(), bandit.explain({"x": [0.4, 0.99]}).xs("coupon", level="arm")
        assert "keeps to its limits" in sacb.evaluate(bandit).verdict
    assert 180 <= is_coupon.sum() <= 200 + 20 * ("caps" in limit)
    assert (log["arm"] == "coupon").mean() <= 0.2
    assert x[is_coupon].sum() > 0.85 * x[-200:].sum()
    assert scores["estimate"].tolist() == pytest.approx([0.39, 0.98], abs=0.15)
    chances = log["probability:coupon"]
    for _, rows in log.groupby(np.digitize(chances, [1e-9, 0.1, 0.9])):
        own = chances[rows.index]
        assert abs((rows["arm"] == "coupon").sum() - own.sum()) <= 4 * np.sqrt((own * (1 - own)).sum())


def test_a_budget_is_paced_by_the_traffic_of_the_period_before(tmp_path):
    """No reward ever comes, and the second half of each day has three times the traffic of the first."""
    clock, spent = Clock(), np.zeros((2, 8))
    start, settings = clock.now, {"costs": {"coupon": 1}, "budget": 80, "period": DAY}
    with create(tmp_path / "s", period_start=start, clock=clock, **settings) as bandit:
        for day, part in np.ndindex(spent.shape):
            clock.now = start + (day + part / 8) * DAY
            spent[day, part] = (bandit.decide([{}] * (50 if part < 4 else 150))["arm"] == "coupon").sum()
    assert spent.sum(axis=1).max() <= 80
    assert 10 <= spent[1, :4].sum() <= 30
    assert spent[1, -1] >= 5
    assert spent[1].sum() >= 70


def test_stock_lasts_until_its_date(tmp_path):
    clock, given = Clock(), []
    with create(
        tmp_path / "s", stock={"coupon": 100}, stock_until=clock.now + 4 * DAY, clock=clock
    ) as bandit:
        for _ in range(4):
            given.append((bandit.decide([{}] * 300)["arm"] == "coupon").sum())
            clock.now += DAY
    assert 90 <= sum(given) <= 100
    assert min(given) >= 15


def test_replicas_and_slates_never_pass_a_budget_or_a_stock(where):
    def work(slots):
        with sacb.Bandit.open(where, clock=Clock()) as replica:
            for size in (1, 40, 1, 5) * 3:
                replica.decide([{}] * size, slots=slots)

    limits = {"costs": {"a": -1, "b": 0.75, "c": 0.5}, "budget": 10.2, "period": DAY, "stock": {"a": 30}}
    with (
        create(where, ["a", "b", "c", "none"], clock=Clock(), **limits) as bandit,
        ThreadPoolExecutor(3) as pool,
    ):
        list(pool.map(work, [None, 2, 3]))
        history, status = bandit.history(), bandit.status()
        assert (history["arm"] == "a").sum() == 30
        assert 0 < history["cost"].clip(lower=0).sum() == status["limits"]["budget"]["spent"] <= 10.2
        assert "The stock of 'a' has run out" in status["warning"]
        with pytest.raises(sacb.InputError, match="has run out") as refused:
            bandit.decide([{}] * 2, [["none"], ["a"]])
        assert (refused.value.row, len(bandit.history())) == (1, len(history))
        bandit.configure(stock={"a": 32})
        assert [bandit.decide({}, ["a"]).probability for _ in range(2)] == [1, 1]
        assert bandit.explain({})["probability"]["a"] == 0


def test_a_cap_gives_way_only_where_nothing_else_is_eligible(tmp_path):
    with create(tmp_path / "s", caps={"coupon": 0.01}) as bandit:
        assert 0 < (bandit.decide([{}] * 1000)["arm"] == "coupon").sum() <= 10
        assert set(bandit.decide([{}] * 50, ["coupon"])["arm"]) == {"coupon"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"caps": {"cupon": 0.2}}, "caps names 'cupon', which is no arm"),
        ({"caps": {"coupon": 20}}, "caps for 'coupon' must be"),
        ({"stock": {"coupon": 1.5}}, "whole number"),
        ({"budget": 5}, "together"),
        ({"stock_until": "soon"}, "must be a date"),
        ({"holdout": 0.1, "budget": 5, "period": DAY, "costs": {"none": 1}}, "no limit may hold it"),
    ],
)
def test_bad_limits_are_refused_and_change_nothing(tmp_path, settings, message):
    with pytest.raises(sacb.InputError, match=message):
        create(tmp_path / "s", **settings)
    with create(tmp_path / "s", lazy=True) as bandit:
        before = bandit.settings
        with pytest.raises(sacb.InputError, match=message):
            bandit.configure(**settings)
        assert bandit.settings == before


def test_limits_on_the_command_line(command):
    arms = "--arm", "a", "--arm", "b", "--arm", "c", "--silence", "ignore", "--cost", "a=2"
    command("init", "s.db", *arms, "--budget", 9, "--period", "7d", "--stock", "b=3", "--cap", "a=0.5")
    with sacb.Bandit.open("s.db") as bandit:
        bandit.decide([{}] * 100)
    assert "Limit stock:b: 3, of which 0 is left" in command("status", "s.db").out
    assert command("change", "s.db", "--no-limit", "cap:b").status == 2
    command("change", "s.db", "--no-limit", "budget", "--no-limit", "stock:b", "--cap", "c=0.9")
    command("change", "s.db", "--stock", "b=2")
    limits = json.loads(command("status", "s.db", "--json").out)["limits"]
    assert (sorted(limits), limits["stock:b"]["left"]) == (["cap:a", "cap:c", "stock:b"], 2)


def test_a_restore_keeps_the_spent_stock_of_an_arm_that_its_backup_has_retired(tmp_path):
    with create(tmp_path / "s", ["coupon", "gift", "none"], stock={"coupon": 50}) as bandit:
        bandit.retire_arm("coupon")
        bandit.back_up(tmp_path / "backup")
        bandit.add_arm("coupon")
        bandit.decide([{}] * 20, ["coupon"])
        storage.restore(tmp_path / "backup", tmp_path / "s")
        bandit.add_arm("coupon")
        assert bandit.status()["limits"]["stock:coupon"]["left"] == 30
