"""Ordinary events in a shop, none of which may do lasting harm."""

import numpy as np
import pandas as pd
import pytest
from helpers import Clock, run_python

import sacb

HOUR, DAY = 3600, 86_400


class Shop:
    def __init__(self, path, **settings):
        self.clock, self.generator, self.due = Clock(), np.random.default_rng(0), []
        settings = {"wait": 7 * DAY, "silence": 0} | settings
        self.bandit = sacb.Bandit.create(
            path, ["a", "b"], {"x": "number"}, seed=0, clock=self.clock, **settings
        )

    def days(self, count, rates, hours=(0.5, 0.5), is_fed=True):
        """Returns arm b's share of the last day."""
        for _ in range(2 * count):
            offers = self.bandit.decide({"x": self.generator.random(400)})
            arms = (offers["arm"] == "b").to_numpy(int)
            buys = self.generator.random(400) < np.take(rates, arms)
            times = self.clock.now + HOUR * self.generator.exponential(np.take(hours, arms))
            self.due += zip(times[buys], offers["id"][buys], strict=True)
            self.clock.now += DAY / 2
            arrived = [id for time, id in self.due if time <= self.clock.now]
            self.due = [purchase for purchase in self.due if purchase[0] > self.clock.now]
            self.bandit.reward(arrived * is_fed, 1, skip_expired=True)
        return arms.mean()


@pytest.fixture
def open_shop(tmp_path):
    return lambda **settings: Shop(tmp_path / "shop.db", **settings)


def test_a_long_wait_does_not_stall_learning(open_shop):
    assert open_shop(wait=30 * DAY).days(2, (0.05, 0.3)) > 0.9


def test_an_arm_that_is_bought_later_but_more_often_wins(open_shop):
    assert open_shop(wait=14 * DAY).days(10, (0.1, 0.2), hours=(1, 48)) > 0.85


@pytest.mark.parametrize("ahead", [-365 * DAY, 2 * DAY, 365 * DAY])
def test_learning_goes_on_after_a_wrong_clock(open_shop, ahead):
    shop = open_shop(wait=DAY)
    shop.days(1, (0.1, 0.1))
    shop.clock.now += ahead
    made = shop.bandit.decide({"x": 0.5})
    sacb.Bandit.open(shop.bandit.name, clock=shop.clock).close()
    shop.clock.now -= ahead
    assert shop.bandit.reward(made, 1) == 1
    assert shop.days(4, (0.1, 0.3)) > 0.9 and len(shop.bandit.log()) > 3000


def test_a_dead_feed_is_reported_and_wipes_out_nothing(open_shop):
    shop = open_shop(wait=DAY)
    shop.days(5, (0.1, 0.2))
    before = shop.bandit.explain({"x": 0.5})
    assert shop.bandit.status()["warning"] is None
    assert shop.days(7, (0.1, 0.2), is_fed=False) > 0.9
    assert "feed of rewards may have stopped" in shop.bandit.status()["warning"]
    assert shop.bandit.explain({"x": 0.5}).equals(before)
    assert shop.days(2, (0.1, 0.2)) > 0.9 and shop.bandit.status()["warning"] is None
    assert shop.bandit.explain({"x": 0.5})["estimate"]["b"] == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("is_stock_out", [True, False])
def test_status_counts_what_a_spell_of_zeros_leaves_out_of_the_log(open_shop, is_stock_out):
    shop = open_shop(wait=HOUR, lazy=True)
    for step in range(30):
        ids, buys = shop.bandit.decide([{"x": 0}] * 60)["id"], np.arange(60) % 4 == 0
        shop.clock.now += 60
        if 14 <= step < 20:
            shop.bandit.reward(ids[~buys | is_stock_out], 0)
        else:
            shop.bandit.reward(ids, buys)
        shop.clock.now += 6 * HOUR
        if step == 19:
            warning = shop.bandit.status()["warning"]
            assert "No reward other than 0" in warning and ("being learned" in warning) == is_stock_out
    status, log = shop.bandit.status(), shop.bandit.log()
    assert status["settled"] == len(log) == 1800 - status["lost"] and (status["lost"] == 0) == is_stock_out
    assert log["reward"].mean() == pytest.approx(0.2 if is_stock_out else 0.25)
    assert shop.bandit.history()["reward"].count() == 1800 - 90 * (not is_stock_out)


def test_a_reward_dated_before_its_decision_is_refused_and_never_skipped(open_shop):
    shop = open_shop(lazy=True)
    ids = shop.bandit.decide([{"x": 0}] * 2)["id"]
    with pytest.raises(sacb.InputError, match="36,000 seconds before its decision") as caught:
        shop.bandit.reward(ids, 1, time=[shop.clock.now, shop.clock.now - 10 * HOUR], skip_expired=True)
    assert caught.value.row == 1 and "skip" not in str(caught.value)
    assert shop.bandit.reward(ids, 1) == 2


@pytest.mark.parametrize("rates", [(0.2, 0.15), (0, 0)])
def test_a_cost_counts_also_when_nobody_buys(open_shop, rates):
    shop = open_shop(wait=DAY, costs={"a": 0.15})
    assert shop.days(4, rates) > 0.9
    assert shop.bandit.explain({"x": 0.5})["estimate"]["a"] == pytest.approx(rates[0] - 0.15, abs=0.06)
    assert ("No reward has ever" in str(shop.bandit.status()["warning"])) == (rates == (0, 0))


def test_a_feature_that_goes_missing_is_reported(open_shop):
    shop = open_shop()
    shop.days(1, (0.1, 0.3))
    shop.bandit.decide([{"x": None}] * 150)
    assert shop.bandit.status()["warnings"] == [
        "The feature 'x' is missing from 75% of the latest decisions."
    ]


def test_live_rewards_overrule_a_past_log_that_wrongs_an_idle_arm(open_shop):
    """The log is right about arm a, so nothing that the bandit sees of its favourite gives it away."""
    shop, generator = open_shop(), np.random.default_rng(1)
    arms = generator.integers(2, size=20_000)
    rewards = generator.random(20_000) < np.take([0.12, 0.06], arms)
    shop.bandit.warm_start(
        pd.DataFrame({"x": generator.random(20_000), "arm": np.take(["a", "b"], arms), "reward": rewards})
    )
    assert shop.bandit.explain({"x": 0.5})["probability"]["a"] > 0.9
    assert shop.days(10, (0.12, 0.2)) > 0.8


def test_a_refund_of_a_skipped_order_is_skipped_too(open_shop):
    shop = open_shop(wait=DAY, rewards=(0, 500))
    shop.bandit.reward(made := shop.bandit.decide({"x": 1}), 10, event="first")
    shop.clock.now += 5 * DAY
    events = ["second", "second refunded", "first refunded"]
    assert shop.bandit.reward([made] * 3, [80, -80, -4], event=events, skip_expired=True) == 1
    assert shop.bandit.history()["reward"].tolist() == [6]


def test_a_refund_with_no_order_is_refused_with_advice_that_does_no_harm(open_shop):
    shop = open_shop(wait=DAY, lazy=True)
    made = shop.bandit.decide({"x": 1})
    shop.clock.now += 5 * DAY
    with pytest.raises(sacb.InputError, match=r"25 is more than the 0 .* its order first") as caught:
        shop.bandit.reward(made, -25, event="refund")
    assert "correct" not in str(caught.value)


def test_an_erased_customer_need_not_hold_up_the_nightly_file(open_shop):
    bandit = open_shop(lazy=True).bandit
    bandit.decide([{"x": 0}] * 3, id=["a", "b", "c"], unit=["kept", "erased", "kept"])
    bandit.erase("erased")
    with pytest.raises(sacb.InputError, match="'b': pass skip_unknown=True"):
        bandit.reward(["a", "b"], 1)
    assert bandit.reward(["a", "b", None], 1, skip_unknown=True) == 1
    assert bandit.history()["reward"].fillna(0).tolist() == [1, 0]


def test_a_past_logs_reward_cannot_be_a_feature_too(open_shop):
    with pytest.raises(sacb.InputError, match="'X' is also a feature"):
        open_shop(lazy=True).bandit.warm_start(pd.DataFrame({"X": [1, 0], "arm": ["a", "b"]}), reward="X")


@pytest.mark.parametrize("silence", [0, "ignore"])
def test_another_policy_learns_each_final_reward_once(open_shop, silence):
    shop = open_shop(wait=DAY, silence=silence, policy="ucbogram", horizon=5000, bounds={"x": (0, 1)})
    bandit, offers = shop.bandit, shop.bandit.decide([{"x": 0.5}] * 400)
    shop.clock.now += 400 * DAY
    bandit.explain({"x": 0.5})
    shop.clock.now -= 400 * DAY
    bandit.reward(offers["id"], offers["arm"] == "b")
    bandit.void(offers["id"][:100]), bandit.correct(offers["id"][:50], offers["arm"][:50] == "b")
    shop.clock.now += 2 * DAY
    for handle in (bandit, sacb.Bandit.open(bandit.name, clock=shop.clock)):
        assert handle.status()["learned"].startswith("350 rewards")
        assert handle.explain({"x": 0.5})["probability"]["b"] > 0.9


COUNTING_COMPILATIONS = """
import sys, numpy as np, pandas as pd, sacb
from numba.core import event

bandit = sacb.Bandit.create(sys.argv[1], ["a", "b"], {"x": "number", "c": "category"}, wait=60, silence=0)
with event.install_recorder("numba:compiler_lock") as recorder:
    for size in (1, 300):
        bandit.decide(pd.DataFrame({"x": np.arange(size), "c": np.arange(size) % 50}), unit=range(size))
        bandit.add_arm(size), bandit.decide({"x": None, "c": "new"}, ["a"], slots=2)
print(len(recorder.buffer))
"""


def test_no_decision_waits_for_the_compiler_once_a_bandit_is_open(tmp_path):
    run = run_python("-c", COUNTING_COMPILATIONS, tmp_path / "shop.db")
    assert run.stdout == "0\n", run.stderr
