"""However its rows arrived, a model that followed the journal is like one that is built from it afresh."""

import numpy as np
import pandas as pd
import pytest
from helpers import Clock

import sacb
from sacb.live.learning import follower

HOUR = 3600
ARMS, PLACES = ["a", "b", "c"], [0.1, 0.5, 0.9]


def random_history(where, seed, silence):
    """Rewards that come late, twice and out of order, with refunds, corrections, voids and an erasure."""
    generator, clock, due = np.random.default_rng(seed), Clock(), []
    settings = {"wait": 20 * HOUR, "silence": silence, "costs": {"b": 0.5}, "floor": 0.15, "seed": seed}
    bandit = sacb.Bandit.create(where, ARMS, {"x": "number"}, clock=clock, **settings)
    erased_at = generator.integers(5, 15)
    medians = generator.uniform(0.2, 4, 3)
    returns = generator.uniform(0, 0.4, 3)
    for step in range(20):
        x, units = generator.random(120), generator.integers(200, size=120) + 200 * step
        made = bandit.decide(pd.DataFrame({"x": x}), unit=units)
        arms = made["arm"].map(ARMS.index).to_numpy()
        buys = generator.random(120) < 0.2 + 0.3 * abs(x - arms / 2)
        times = clock.now + HOUR * np.minimum(medians[arms] * generator.lognormal(0, 0.7, 120), 15)
        if step == erased_at:
            assert bandit.erase(units[:10]) >= 10
        for row in np.flatnonzero(
            (buys | (silence == "ignore")) & ~np.isin(units, units[: 10 * (step == erased_at)])
        ):
            id, mishap = made["id"][row], generator.random()
            due += [(times[row], "reward", id, 10 * buys[row])] * (1 + (mishap < 0.1))
            if buys[row] and generator.random() < returns[arms[row]]:
                due.append((times[row] + 12 * HOUR, "refund", id, -10))
            elif mishap > 0.96:
                due.append((times[row] + 6 * HOUR, "correct" if mishap > 0.98 else "void", id, 7))
        clock.now += 2 * HOUR
        ready = [due[place] for place in generator.permutation(len(due)) if due[place][0] <= clock.now]
        due = [event for event in due if event[0] > clock.now]
        for kind in ("reward", "refund", "correct", "void"):
            if events := [event for event in ready if event[1] == kind]:
                times, _, ids, amounts = zip(*events, strict=True)
                if kind in ("reward", "refund"):
                    bandit.reward(ids, amounts, event=kind, time=times)
                else:
                    bandit.correct(ids, amounts) if kind == "correct" else bandit.void(ids)
    clock.now += HOUR
    return bandit, clock


def explained(bandit):
    return pd.concat([bandit.explain({"x": x}) for x in PLACES])


def rebuilt(bandit, clock, folder):
    sacb.copy(bandit.name, folder / "rebuilt.db")
    return sacb.Bandit.open(folder / "rebuilt.db", clock=clock)


@pytest.mark.parametrize(("seed", "silence"), [(0, 0), (1, 0), (2, 0), (3, "ignore")])
def test_a_model_that_followed_agrees_with_a_rebuilt_one_and_status_with_evaluate(tmp_path, seed, silence):
    """The tolerance is the model's own standard deviation: half of it on average, and 1.5 anywhere."""
    bandit, clock = random_history(tmp_path / "shop.db", seed, silence)
    followed, fresh = explained(bandit), explained(rebuilt(bandit, clock, tmp_path))
    gaps = abs(followed["estimate"] - fresh["estimate"]) / fresh["sd"]
    assert gaps.mean() < 0.5 and gaps.max() < 1.5
    status, log = bandit.status(), bandit.log()
    assert status["mean_reward"] == pytest.approx(sacb.evaluate(bandit, policies=[]).deployed.value)
    means = {name: arm["mean_reward"] for name, arm in status["arms"].items()}
    assert means == pytest.approx(log.groupby("arm")["reward"].mean().to_dict())


@pytest.mark.parametrize("settings", [{"silence": "ignore"}, {"silence": 0, "wait": HOUR}])
def test_only_recent_decisions_are_kept_but_news_of_old_ones_is_learned(tmp_path, monkeypatch, settings):
    monkeypatch.setattr(follower, "KEPT_DECISIONS", 100)
    monkeypatch.setattr(follower, "_MAX_KEPT_DECISIONS", 100)
    clock, generator = Clock(), np.random.default_rng(0)
    bandit = sacb.Bandit.create(
        tmp_path / "s.db", ARMS, {"x": "number"}, clock=clock, floor=1, seed=0, **settings
    )
    for _ in range(10):
        ids = bandit.decide({"x": generator.random(150)})["id"]
        bandit.reward(ids, generator.random(150) < 0.5)
        clock.now += 2 * HOUR
    old = bandit.history().query("reward == 1 and arm == 'a'")
    bandit.reward(old["id"], -1, event="charge"), bandit.void(old["id"][:40])
    assert bandit.status()["learned"].startswith("1,460 rewards")
    assert bandit._learner.follower.journal.decisions.shape[1] == 100
    assert explained(bandit)["estimate"].tolist() == pytest.approx([0, 0.5, 0.5] * 3, abs=0.08)


def test_refunds_are_foreseen_though_they_come_after_the_decisions_usually_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "KEPT_DECISIONS", 400)
    clock, generator, returns = Clock(), np.random.default_rng(0), []
    bandit = sacb.Bandit.create(
        tmp_path / "s.db", ["a", "b"], {}, silence="ignore", floor=1, clock=clock, seed=0
    )
    for day in range(36):
        made = bandit.decide([{}] * 100)
        bandit.reward(made["id"], 1)
        returns.append(made["id"][(made["arm"] == "a") & (generator.random(100) < 0.5)])
        clock.now += 24 * HOUR
        if day >= 7:
            bandit.reward(returns[day - 7], -1, event="refund")
    # With no forecast, the last week's rewards would pass for a rise to 1.
    assert bandit.explain({})["estimate"].tolist() == pytest.approx([0.5, 1], abs=0.12)


def test_an_old_void_decision_that_is_corrected_is_learned_anew(tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "KEPT_DECISIONS", 100)
    clock = Clock()
    bandit = sacb.Bandit.create(tmp_path / "s.db", ARMS, {}, wait=HOUR, silence=0, clock=clock, seed=0)
    ids = bandit.decide([{}] * 400)["id"]
    bandit.void(ids[:5]), bandit.reward(ids[5::2], 1)
    clock.now += 2 * HOUR
    bandit.reward(ids[399], 1, event="more", time=clock.now - 2 * HOUR)
    assert bandit.status()["learned"].startswith("395 rewards")
    assert bandit._learner.follower.journal.decisions.shape[1] == 100
    bandit.correct(ids[:5], 1)
    assert bandit.status()["learned"].startswith("400 rewards")


def test_correcting_a_spell_of_wrong_rewards_brings_back_what_they_made_it_forget(tmp_path):
    generator = np.random.default_rng(0)
    bandit = sacb.Bandit.create(tmp_path / "s.db", ["a", "b"], {}, silence="ignore", floor=1, seed=0)
    for is_flipped in (False, False, False, True):
        made = bandit.decide([{}] * 500)
        truth = generator.random(500) < np.where(made["arm"] == "a", 0.8, 0.2)
        bandit.reward(made["id"], truth != is_flipped)
    assert "Payoffs last changed" in bandit.status()["learned"]
    bandit.correct(made["id"], truth)
    assert bandit.status()["learned"].endswith("Memory: 2,000 rewards. No change of payoffs was found.")


def test_status_gives_no_mean_while_all_are_waiting_but_says_what_to_expect(tmp_path):
    clock, generator = Clock(), np.random.default_rng(0)
    bandit = sacb.Bandit.create(
        tmp_path / "s.db", ARMS, {}, wait=99 * HOUR, silence=0, clock=clock, lazy=True
    )
    ids = bandit.decide([{}] * 2000)["id"]
    clock.now += HOUR
    count = bandit.reward(ids[generator.random(2000) < 0.05], 1)
    bandit.decide([{}] * 1000)
    status = bandit.status()
    assert (status["mean_reward"], status["expected_reward"]) == (None, pytest.approx(count / 2000))


def test_a_lazy_handle_that_only_reports_never_makes_a_model(where, monkeypatch):
    made = sacb.Bandit.create(where, ARMS, {}, silence="ignore").decide({})
    with monkeypatch.context() as patch, sacb.Bandit.open(where, lazy=True) as lazy:
        patch.setattr(sacb.Multiscale, "_restore", None), patch.delattr(follower.Follower, "updated")
        assert lazy.reward(made, 1) == 1 and len(lazy.log()) == 1
    assert lazy.status()["learned"].startswith("1 rewards")
