"""A live bandit follows real changes of payoffs, and takes no mere order of rows for one."""

import re
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from helpers import Clock

import sacb
from sacb.live.learning.model import Model

DAY, VISITORS = 86_400, 1000
START = datetime(2025, 3, 1, 9, tzinfo=UTC).timestamp()
RATES = {"before": {"a": 0.3, "b": 0.1}, "after": {"a": 0.1, "b": 0.3}}


class Shop:
    def __init__(self, path, seed=0, **settings):
        self.clock, self.generator = Clock(), np.random.default_rng(seed)
        self.clock.now = START
        self.bandit = sacb.Bandit.create(
            path, ["a", "b"], {"x": "number"}, seed=seed, clock=self.clock, **{"silence": "ignore"} | settings
        )

    def visits(self, count, period):
        decisions = self.bandit.decide({"x": self.generator.random(count)})
        return decisions.assign(reward=self.generator.random(count) < decisions["arm"].map(RATES[period]))

    def day(self, period, batches=4, reported=1.0):
        """Returns the day's share of arm b, and the rows whose rewards were held back."""
        shares, held = [], []
        for _ in range(batches):
            rows = self.visits(VISITORS // batches, period)
            is_sent = self.generator.random(len(rows)) < reported
            self.bandit.reward(rows["id"][is_sent], rows["reward"][is_sent])
            self.clock.now += DAY / batches
            shares.append((rows["arm"] == "b").mean())
            held.append(rows[~is_sent])
        return np.mean(shares), pd.concat(held)

    def past(self, count, period):
        arms = pd.Series(self.generator.choice(["a", "b"], count))
        rewards = self.generator.random(count) < arms.map(RATES[period])
        return pd.DataFrame({"x": self.generator.random(count), "arm": arms, "reward": rewards})

    def estimates(self):
        return sum(self.bandit.explain({"x": x})["estimate"] / 20 for x in np.linspace(0, 1, 20)).to_dict()

    def learned(self):
        return self.bandit.status()["learned"]


@pytest.fixture
def open_shop(tmp_path):
    shops = []

    def make(**settings):
        shops.append(Shop(tmp_path / f"{len(shops)}.db", **settings))
        return shops[-1]

    yield make
    for shop in shops:
        shop.bandit.close()


def test_a_flip_after_30_days_is_followed_within_two_and_dated(open_shop):
    shop = open_shop()
    before = [shop.day("before")[0] for _ in range(30)]
    assert np.mean(before[-10:]) < 0.1
    after = [shop.day("after")[0] for _ in range(5)]
    assert after[2] > 0.5 and min(after[3:]) > 0.9
    assert re.search(r"Payoffs last changed at .*2025-(03-3[01]|04-01) \d\d:00 UTC", shop.learned())
    assert "Payoffs changed at about" in shop.bandit.status()["warning"]
    shop.clock.now += 7 * DAY
    assert shop.bandit.status()["warning"] is None


def test_late_rewards_from_before_a_flip_do_not_undo_it(open_shop):
    shop = open_shop(silence="ignore", floor=0.1)
    late = pd.concat([shop.day("before", reported=0.3)[1] for _ in range(20)])
    for _ in range(4):
        shop.day("after")
    before = shop.estimates()
    shop.bandit.reward(late["id"], late["reward"])
    assert len(late) > 3 * 4 * VISITORS
    assert shop.estimates() == pytest.approx(before, abs=0.04) and before["b"] > before["a"] + 0.1
    assert shop.day("after")[0] > 0.8


@pytest.mark.parametrize("order", [["reward"], ["arm", "reward"]])
def test_a_sorted_warm_start_is_no_drift(open_shop, order):
    shop = open_shop()
    past = shop.past(6000, "before").sort_values(order)
    shop.bandit.warm_start(past[:3000])
    shop.bandit.warm_start(past[3000:])
    assert shop.learned().endswith("Memory: 6,000 rewards. No change of payoffs was found.")
    assert shop.estimates() == pytest.approx(RATES["before"], abs=0.025)


def test_an_outdated_warm_start_is_forgotten_and_gets_no_date(open_shop, monkeypatch):
    shop = open_shop()
    shop.bandit.warm_start(shop.past(10_000, "before").assign(probability=0.5))
    assert [shop.day("after")[0] for _ in range(3)][-1] > 0.8
    assert re.search(r"(Some of the warm start was forgotten|changed at 2025-03-0.*UTC)\.$", shop.learned())
    summary = Model.summary
    monkeypatch.setattr(Model, "summary", lambda model: replace(summary(model), changes=(-40.0,)))
    assert shop.learned().endswith("Some of the warm start was forgotten.")


def test_the_order_of_a_batch_of_rewards_changes_nothing(open_shop):
    plain, ordered = open_shop(), open_shop()
    for _ in range(3):
        rows = plain.visits(VISITORS, "before")
        plain.bandit.reward(rows["id"], rows["reward"])
        rows = ordered.visits(VISITORS, "before").sort_values("reward")
        ordered.bandit.reward(rows["id"], rows["reward"])
    assert ordered.estimates() == plain.estimates()


def test_with_a_wait_successes_may_be_sent_before_failures(open_shop):
    shop = open_shop(wait=3600, silence=0)
    for _ in range(4):
        rows = shop.visits(VISITORS, "before")
        shop.bandit.reward(rows["id"][rows["reward"]], 1)
        shop.bandit.reward(rows["id"][~rows["reward"]], 0)
        shop.clock.now += DAY
    assert shop.learned().endswith("Memory: 4,000 rewards. No change of payoffs was found.")
