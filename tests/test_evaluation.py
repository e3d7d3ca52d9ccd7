import numpy as np
import pandas as pd
import polars as pl
import pytest
from logs import crossing, played, run_bandit, tied, trial
from scipy.stats import binomtest

import sacb


def evaluate(frame, policies=(), **options):
    return sacb.evaluate(frame, probability="p", policies=list(policies), **options)


def holds(estimate, truth):
    return estimate.interval[0] <= truth <= estimate.interval[1]


@pytest.mark.parametrize("share", [0.5, 0.2, lambda x: 0.25 + 0.5 * x])
def test_a_real_gain_is_found(share):
    found = evaluate(trial(rows=3000, share=share))
    values = [one.value for one in (*found.arms.values(), found.learned, found.gain)]
    assert values == pytest.approx([0.5, 0.5, 0.65, 0.15], abs=0.05)
    assert found.has_gain and str(found).startswith("Personalising helps")


def test_a_flip_of_the_best_arm_is_no_gain_from_a_useless_feature():
    def half(means, seed):
        return trial(lambda x: np.tile(means, (len(x), 1)), 2000, lambda x: 0.25 + 0.5 * x, seed)

    found = evaluate(pd.concat([half([0.6, 0.4], 0), half([0.4, 0.6], 1)]))
    assert not found.has_gain and found.learned.value == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("share", [0.5, lambda x: 0.25 + 0.5 * x])
@pytest.mark.parametrize("order", ["reward", "arm", "x"])
def test_a_sorted_log_is_not_taken_for_drift(share, order):
    found = evaluate(trial(rows=2000, share=share).sort_values(order))
    assert found.has_gain and found.learned.value == pytest.approx(0.65, abs=0.04)
    assert [model.summary().memory for model in found.fit.models] == [1600] * 5


def test_tied_arms_give_no_gain_and_no_bias():
    runs = [evaluate(trial(tied, 200, seed=seed)) for seed in range(25)]
    assert not any(run.has_gain for run in runs) and "no evidence of a gain" in runs[0].verdict
    assert abs(np.mean([run.gain.value for run in runs])) < 0.02
    assert np.mean([holds(arm, 0.5) for run in runs for arm in run.arms.values()]) >= 0.9


@pytest.mark.parametrize("successes", [0, 3, 100])
def test_without_features_an_interval_is_near_wilsons(successes):
    rewards = np.concatenate([np.arange(400) < successes, np.arange(400) < 8])
    found = sacb.evaluate(pd.DataFrame({"arm": [*"a" * 400, *"b" * 400], "reward": rewards}), randomised=True)
    wilson = binomtest(successes, 400).proportion_ci(method="wilson")
    assert found.arms["a"].value == pytest.approx(successes / 400, abs=1e-3)
    assert found.arms["a"].interval == pytest.approx(wilson, abs=0.006)
    assert found.arms["a"].interval[1] > 0.75 * wilson.high
    assert not found.has_gain and "no features" in found.verdict


@pytest.mark.parametrize("share", [0.2, lambda x: 0.1 + 0.8 * x])
def test_rewards_of_one_give_exactly_one(share):
    found = evaluate(trial(share=share).assign(reward=1), ["uniform"])
    assert [one.value for one in (*found.arms.values(), found.learned, found.replays["uniform"])] == [1] * 4
    assert found.gain.value == 0 and not found.has_gain


def test_units_of_the_reward_make_no_difference():
    frame = trial()
    plain, scaled = evaluate(frame), evaluate(frame.assign(reward=1e9 + 1e3 * frame["reward"]))
    assert np.divide(scaled.gain.interval, 1e3) == pytest.approx(plain.gain.interval)


def test_effective_rows_are_kishs():
    frame = trial(share=lambda x: 0.2 + 0.6 * x)
    weights = 1 / frame["p"][frame["arm"] == "b"]
    arm = evaluate(frame).arms["b"]
    assert (arm.rows, arm.overlap) == (len(weights), 1)
    assert arm.effective_rows == pytest.approx(weights.sum() ** 2 / (weights**2).sum())


@pytest.mark.parametrize("floor", [0, 0.005])
def test_intervals_hold_on_a_bandits_log(floor):
    runs = [evaluate(played(tied, 600, floor, seed)) for seed in range(8)]
    assert np.mean([holds(one, 0.5) for run in runs for one in (*run.arms.values(), run.learned)]) > 0.9
    assert not any(run.has_gain for run in runs)


def test_on_a_bandits_log_the_rule_never_sees_the_future():
    frame = played(crossing, 600, 0.1, 0)
    changed = frame.assign(reward=frame["reward"].where(frame.index < 300, 1 - frame["reward"]))
    before, after = evaluate(frame).fit.rule.choices, evaluate(changed).fit.rule.choices
    assert (before[:300] == after[:300]).all() and (before != after).any()
    shuffled = frame.assign(time=pd.date_range("2025-01-01", periods=600, freq="h")).sample(
        frac=1, random_state=0
    )
    assert (evaluate(shuffled).fit.rule.choices == before).all()


@pytest.mark.parametrize("keys", [["reward"], ["group", "arm", "reward"]])
def test_a_sorted_file_shows_no_false_gain(keys):
    frames = [trial(tied, 1500, share=lambda x: 0.3 + 0.4 * x, seed=seed) for seed in range(10)]
    runs = [evaluate(frame.assign(group=np.arange(1500) % 3).sort_values(keys)) for frame in frames]
    assert np.mean([run.learned.value for run in runs]) == pytest.approx(0.5, abs=0.02)
    assert not any(run.has_gain for run in runs)


def test_a_region_that_an_arm_never_saw_widens_its_interval():
    def cliff(x):
        return np.column_stack([np.full(len(x), 0.5), np.where(x < 0.6, 0.7, 0.05)])

    found = evaluate(trial(cliff, 2000, share=lambda x: 0.5 * (x < 0.6)), ["uniform"])
    assert holds(found.arms["b"], 0.44) and found.arms["b"].overlap == pytest.approx(0.6, abs=0.05)
    assert np.ptp(found.arms["a"].interval) < 0.1 and "almost no chance" in found.notes[0]
    assert not found.replays and "“b” had no chance" in found.unestimated["uniform"]


def test_missing_and_rare_arms_are_named():
    frame = trial()
    assert "lacks an arm" in evaluate(frame.assign(p=1 / 3)).notes[0]
    assert "do not match" in evaluate(trial(share=0.2).assign(p=0.5)).notes[0]
    frame.loc[0, "arm"] = "typo"
    found = sacb.evaluate(frame.drop(columns="p"), randomised=True)
    assert found.to_dict()["arms"]["typo"]["value"] is None and "1 row" in found.unestimated["typo"]
    with pytest.raises(sacb.InputError, match=r"two arms.*'a' has 600"):
        evaluate(frame.assign(arm="a"))


def test_repeats_of_a_customer_count_once():
    once = trial(tied, 300).assign(user_id=np.arange(300))
    repeated = evaluate(once.loc[once.index.repeat(6)], ["multiscale"], exclude="user_id")
    assert np.ptp(repeated.arms["a"].interval) > 0.9 * np.ptp(evaluate(once).arms["a"].interval)
    assert not repeated.has_gain and repeated.replays["multiscale"].decisions < 200


def test_replay_is_unbiased_under_unequal_assignment():
    taught = []

    class Recorder:
        def __init__(self, seed):
            self.generator = np.random.default_rng(seed)

        def choose(self, x):
            return int(self.generator.integers(2))

        def learn(self, x, arm, reward):
            taught.append((x[0], arm))

    def uneven(x):
        return crossing(x) * [0.4, 1]

    frame = trial(uneven, 6000, share=lambda x: 0.1 + 0.4 * (x > 0.5))
    found = evaluate(frame, [Recorder, "fixed:arm=1", "abse"])
    assert np.mean(taught, axis=0) == pytest.approx([0.5, 0.5], abs=0.05)
    assert found.replays["Recorder"].decisions == len(taught) == pytest.approx(600, rel=0.15)
    assert holds(found.replays["Recorder"], 0.35) and holds(found.replays["fixed:arm=1"], 0.5)


def test_multiscale_is_replayed_by_default_with_text_and_gaps():
    frame = trial(rows=2000).drop(columns="p")
    frame = frame.assign(x=np.where(frame["x"] < 0.5, "low", "high"), gappy=np.resize([1, 2, np.nan], 2000))
    assert sacb.evaluate(frame, randomized=True).replays["multiscale"].gain.interval[0] > 0.05


def test_every_source_gives_the_same(tmp_path):
    frame = trial().round(6)
    frame.assign(reward=np.where(frame["reward"], "Yes", "no")).to_csv(tmp_path / "log.csv", index=False)
    assert evaluate(tmp_path / "log.csv") == evaluate(frame) == evaluate(pl.DataFrame(frame.to_dict("list")))


def test_a_store_and_its_exports(command):
    run_bandit("offers.db", ("=1+1", "b"))
    found = sacb.evaluate("offers.db")
    assert found.features == ("x", "store_id") and holds(found.arms["b"], 0.5)
    with sacb.Bandit.open("offers.db") as bandit:
        assert sacb.evaluate(bandit) == found
        assert command("export", "offers.db", "--out", "all.csv").status == 0
        bandit.decide({"x": 0.5, "store_id": "1"})
    assert sacb.evaluate("all.csv", categories="store_id").arms == found.arms
    command("export", "offers.db", "--out", "pending.csv")
    with pytest.raises(sacb.InputError, match="only its settled decisions"):
        sacb.evaluate("pending.csv")
    command("export", "offers.db", "--settled", "--out", "settled.csv")
    assert sacb.evaluate("settled.csv", categories="store_id").arms == found.arms


@pytest.mark.parametrize("drift", [0, 0.3])
def test_an_arm_added_late(drift):
    frame, late = trial(tied, 3000), np.arange(3000) >= 1500
    arms = np.where(late, frame["arm"], "a")
    frame = frame.assign(arm=arms, p=np.where(late, 0.5, 1), reward=frame["reward"] + drift * late)
    found = evaluate(frame.assign(**{"probability:a": frame["p"], "probability:b": 0.5 * late}))
    assert holds(found.arms["b"], 0.5 + drift / 2) and np.ptp(found.arms["b"].interval) < 0.2 + 1.2 * drift
    assert not found.fit.rule.choices[~late].any()
