"""A holdout, sticky decisions and guardrail metrics."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import Clock

import sacb
from sacb.live import holdout

ARMS, DAY = ["coupon", "shipping", "none"], 86_400


def create(where, **settings):
    return sacb.Bandit.create(where, ARMS, {}, **{"silence": "ignore", "seed": 1} | settings)


def decide(bandit, units, *arguments, **options):
    return bandit.decide([{}] * len(units), *arguments, unit=units, **options)


def test_a_share_of_the_units_always_gets_the_control(where):
    with create(where, holdout=0.2) as bandit:
        first = decide(bandit, range(1000), ["coupon", "shipping"], id=range(1000))
        held = first[first["holdout"]]
        assert 150 < len(held) < 250
        assert (held["arm"] == "none").all()
        assert (held["probability"] == 1).all()
        assert "none" not in set(first["arm"][~first["holdout"]])
        assert decide(bandit, range(1000), ["coupon", "shipping"], id=range(1000)).equals(first)
        [alone] = bandit.decide({}, unit=held.index[0], slots=2)
        assert (alone.holdout, alone[1:]) == (True, ("none", 1.0))
        assert not bandit.decide({}).holdout
        assert "have no unit" in bandit.status()["warning"]
        with pytest.raises(sacb.InputError, match="control 'none' must be an arm in use"):
            bandit.retire_arm("none")
        bandit.configure(holdout=0.4)
        wider = decide(bandit, range(1000))["holdout"]
        assert wider[held.index].all()
        assert 340 < wider.sum() < 460
        assert bandit.history().set_index("id")["holdout"][first["id"]].tolist() == first["holdout"].tolist()


def test_the_model_learns_nothing_from_the_holdout(tmp_path):
    with create(tmp_path / "s", holdout=0.5) as bandit:
        made = decide(bandit, range(300))
        bandit.reward(made["id"], 5 * made["holdout"] + made.index % 2)
        assert bandit.explain({})["estimate"]["none"] == pytest.approx(0.5, abs=0.2)


def test_a_warm_start_from_an_export_is_without_the_holdout_and_before_costs(command):
    with create("old.db", holdout=0.5, costs={"coupon": 0.3}) as old:
        made = decide(old, range(600))
        old.reward(made["id"], 5 * made["holdout"] + made.index % 2)
        history = old.history()
    command("export", "old.db", "--settled", "--out", "log.csv")
    with create("new.db", costs={"coupon": 0.3}) as new:
        assert command("warm-start", "new.db", "log.csv").out == f"Learned {sum(~made['holdout'])} rows\n"
        estimates = new.explain({})["estimate"]
        assert (estimates["coupon"], estimates["none"]) == pytest.approx((0.2, 0.5), abs=0.12)
        assert new.warm_start(history) == 0


def test_the_lift_is_the_difference_of_the_units_mean_totals():
    hashes, rewards = np.array([0.1, 0.1, 0.2, 0.6, 0.7, 0.7, 0.9]), np.array([1.0, 2, 1, 4, 3, 3, 5])
    assert holdout.lift(np.full(7, 0.5), hashes, rewards).value == pytest.approx(
        (4 + 6 + 5) / 3 - (3 + 1) / 2
    )
    assert holdout.lift(np.full(7, 0.15), hashes, rewards) is None


@pytest.mark.parametrize("levels", [(0.5, 0.1), (0.1, 0.5)])
def test_a_changed_share_does_not_bias_the_lift(levels):
    """Whoever has been served earns 2 more if served and 1 less if not. The second period pays 5 more."""
    generator, count = np.random.default_rng(0), 20_000
    hashes, begins_late = generator.random(count), generator.random(count) < 0.3
    early, late = hashes >= levels[0], hashes >= levels[1]
    rewards = np.append(3 + 2 * early, 8 + np.where(late, 2, -1 * (early & ~begins_late)))
    came = np.append(~begins_late, np.ones(count, bool))
    rewards = rewards + generator.normal(size=2 * count)
    found = holdout.lift(np.repeat(levels, count)[came], np.tile(hashes, 2)[came], rewards[came])
    assert found.interval[0] < 2 * came.sum() / count < found.interval[1] < found.interval[0] + 0.4


def test_the_report_leads_with_the_holdout_and_tells_of_harm(command, quick_model):
    """Whoever has had a coupon pays less than they would have, and least without one."""
    generator, had_coupon = np.random.default_rng(0), np.zeros(600, bool)
    command(
        "init",
        "s.db",
        "--arm",
        "coupon",
        "--arm",
        "none",
        "--silence",
        "ignore",
        "--holdout",
        0.3,
        "--seed",
        1,
    )
    with sacb.Bandit.open("s.db") as bandit:
        for _ in range(4):
            made = decide(bandit, range(600))
            had_coupon |= (is_coupon := made["arm"].to_numpy() == "coupon")
            means = np.where(had_coupon, np.where(is_coupon, 4, 2), 5)
            bandit.reward(made["id"], generator.normal(means))
        made[had_coupon].assign(left=1).to_csv("left.csv")
    assert command("reward", "s.db", "left.csv", "--reward", "left", "--metric", "<left>").status == 0
    assert "'<left>' is proved worse" in command("status", "s.db").out
    found = sacb.evaluate("s.db", policies=[])
    assert found.verdict.startswith("The bandit does worse than its holdout")
    assert "'<left>' is proved worse" in found.verdict
    assert not found.has_lift
    assert found.log.decisions == 4 * (~made["holdout"]).sum()
    assert -40 < found.holdout.percent.value < -10
    assert found.metrics["<left>"].value == pytest.approx(had_coupon[~made["holdout"]].mean())
    command("export", "s.db", "--settled", "--out", "log.csv")
    exported = json.loads(command("evaluate", "log.csv", "--json").out)
    assert exported["features"] == []
    assert exported["holdout"]["interval"] == pytest.approx(found.holdout.interval)
    assert exported["metrics"]["<left>"]["interval"] == pytest.approx(found.metrics["<left>"].interval)
    found.report("page.html")
    assert "&lt;left&gt; against the holdout" in Path("page.html").read_text(encoding="utf-8")


def test_metrics_teach_nothing_and_need_no_reward(where):
    with create(where, rewards=(0, 1), wait=60, clock=(clock := Clock())) as bandit:
        made, before = bandit.decide([{}] * 900), bandit.explain({})
        coupons = made["id"][made["arm"] == "coupon"]
        clock.now += DAY
        assert [bandit.reward(coupons, 5, metric="calls") for _ in range(2)] == [len(coupons), 0]
        assert bandit.reward(made["id"][::3], 1, metric="placebo") == 300
        assert bandit.explain({}).equals(before)
        status = bandit.status()
        assert status["rewarded"] == 0
        assert status["metrics"]["calls"]["value"] == pytest.approx(5 * len(coupons) / 900)
        assert "'calls' is proved worse" in status["warning"]
        assert "placebo" not in status["warning"]
        bandit.configure(higher_is_better=["calls"])
        assert "proved worse" not in bandit.status()["warning"]
        with pytest.raises(sacb.ConflictingRewardError):
            bandit.reward(coupons, 4, metric="calls")
        bandit.correct(coupons, 4, metric="calls")
        bandit.reward(coupons, 2, metric="calls", event="again")
        assert bandit.history()["metric:calls"].sum() == 6 * len(coupons)


def test_a_dead_feed_does_not_shrink_a_harm(tmp_path):
    """One in 25 unsubscribes outside the holdout, and none in it. The feed is dead for three days of ten."""
    clock, generator = Clock(), np.random.default_rng(0)
    bandit = sacb.Bandit.create(
        tmp_path / "s.db", ["a", "none"], {}, wait=3600, silence=0, holdout=0.2, seed=0, clock=clock
    )
    for day in range(10):
        made = bandit.decide([{}] * 500, unit=range(500 * day, 500 * day + 500))
        if not 5 <= day < 8:
            bandit.reward(made["id"][generator.random(500) < 0.2], 1)
            bandit.reward(made["id"][~made["holdout"]][::25], 1, metric="unsubscribed")
        clock.now += 86_400
        if day in (7, 9):
            assert bandit.status()["metrics"]["unsubscribed"]["value"] == pytest.approx(0.04, abs=0.003)


def test_costs_alone_give_no_verdict_before_the_first_reward(command):
    clock, settings = Clock(), {"wait": 60, "silence": 0, "holdout": 0.2, "sticky": 60, "costs": {"a": 2}}
    with sacb.Bandit.create("s.db", ["a", "none"], {}, clock=clock, **settings) as bandit:
        bandit.decide([{}] * 500, unit=range(500))
        clock.now += 86_400 * 2
        with pytest.raises(sacb.InputError, match="No reward has been reported yet"):
            sacb.evaluate(bandit)
    command("report", "s.db", "--out", "page.html")
    page = Path("page.html").read_text()
    assert "Too early to tell" in page and "may take 2 minutes" in page and "Go back" not in page


def test_a_unit_gets_its_decision_back_while_that_is_eligible(where):
    with create(where, sticky=7 * DAY, wait=DAY, silence=0, clock=(clock := Clock())) as bandit:
        first = bandit.decide({}, unit="ann")
        clock.now += 6 * DAY
        assert bandit.decide({}, unit="ann", id="visit-2") == first
        assert bandit.reward([first] * 2, [1, 2], event=["order-1", "order-2"]) == 2
        others = [arm for arm in ARMS if arm != first.arm]
        made = decide(bandit, ["ann", "bob", "ann", "bob", "ann"], [ARMS, ARMS, others, ARMS, ARMS])
        assert made["id"][0] == first.id != made["id"][2] == made["id"][4]
        assert made["id"][1] == made["id"][3]
        assert bandit.history()["reward"].fillna(0).tolist() == [3, 0, 0]
        clock.now += 7 * DAY
        assert bandit.decide({}, unit="bob").id != made["id"][1]
        slate = bandit.decide({}, unit="cy", slots=2)
        assert bandit.decide({}, unit="cy", slots=2) == slate
        bandit.retire_arm(slate[0].arm)
        assert bandit.decide({}, unit="cy", slots=2) != slate
        assert bandit.decide({}) != bandit.decide({})


def test_replicas_that_race_give_a_unit_one_offer(where):
    def visit(_):
        with sacb.Bandit.open(where) as replica:
            return pd.concat([decide(replica, [unit, unit + 1]) for unit in range(40)])["id"].tolist()

    with create(where, sticky=DAY) as bandit, ThreadPoolExecutor(3) as threads:
        seen = list(threads.map(visit, range(3)))
        assert seen[0] == seen[1] == seen[2]
        assert len(bandit.history()) == 41


def test_a_slate_that_is_partly_removed_does_not_stick(tmp_path):
    with create(tmp_path / "s", sticky=DAY) as bandit:
        old = bandit.decide({}, unit="ann", slots=3)
        bandit._store.delete_decisions([old[0].id])  # One step of an erase.
        new = bandit.decide({}, unit="ann", slots=3)
        assert len(new) == 3 and set(new).isdisjoint(old)


def test_units_that_the_bandit_served_in_a_pause_no_longer_count_as_held_out():
    """The bandit earns 1 from a unit, and from then on that unit gives 1 under the control too."""
    hashes = np.random.default_rng(0).random(400)
    shares, served = np.repeat([0.5, np.nan, 0.5], 400), 1.0 * (hashes >= 0.5)
    found = holdout.lift(shares, np.tile(hashes, 3), np.append(served, np.ones(800)))
    alone = holdout.lift(shares[:400], hashes, served)
    assert found.value == pytest.approx(1, abs=0.01) and found.interval == alone.interval
