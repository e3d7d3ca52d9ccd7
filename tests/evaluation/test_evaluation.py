import numpy as np
import pandas as pd
import polars as pl
import pytest
from logs import crossing, holds, played, run_bandit, tied, trial
from scipy.stats import binomtest, ttest_ind

import sacb
from sacb.evaluation.estimators import reward_model
from sacb.evaluation.estimators.reward_model import RewardModel
from sacb.inference import intervals

pytestmark = pytest.mark.usefixtures("quick_model")


@pytest.fixture
def multiscale(quick_model, monkeypatch):
    monkeypatch.setattr(reward_model, "Multiscale", sacb.Multiscale)


def evaluate(frame, policies=(), **options):
    return sacb.evaluate(frame, probability="p", policies=list(policies), **options)


@pytest.mark.parametrize("share", [0.2, lambda x: 0.25 + 0.5 * x])
def test_a_real_gain_is_found(share, multiscale):
    found = evaluate(trial(rows=3000, share=share))
    values = [one.value for one in (*found.arms.values(), found.learned, found.gain)]
    assert values == pytest.approx([0.5, 0.5, 0.65, 0.15], abs=0.05)
    assert found.has_gain and "Personalising helps" in str(found)


def test_a_flip_of_the_best_arm_is_no_gain_from_a_useless_feature(multiscale):
    def half(means, seed):
        return trial(lambda x: np.tile(means, (len(x), 1)), 2000, lambda x: 0.25 + 0.5 * x, seed)

    found = evaluate(pd.concat([half([0.6, 0.4], 0), half([0.4, 0.6], 1)]))
    # The model follows the flip, so the rule earns more than either arm, and none of that is due to x.
    assert not found.has_gain and found.gain.interval[1] > 0
    earned = np.where(found.fit.rule.choices == (np.arange(4000) >= 2000), 0.6, 0.4).mean()
    assert found.learned.value == pytest.approx(earned, abs=0.03)


@pytest.mark.parametrize("share", [0.5, lambda x: 0.25 + 0.5 * x])
@pytest.mark.parametrize("order", ["reward", "arm", "x"])
def test_a_sorted_log_is_not_taken_for_drift(share, order):
    found = evaluate(trial(rows=2000, share=share).sort_values(order))
    assert found.has_gain and found.learned.value == pytest.approx(0.65, abs=0.04)
    assert not found.notes


def test_tied_arms_give_no_gain_and_no_bias():
    runs = [evaluate(trial(tied, 200, seed=seed)) for seed in range(20)]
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


def test_on_a_bandits_log_the_rule_never_sees_the_future(multiscale):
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
    frames = [trial(tied, 1500, share=lambda x: 0.3 + 0.4 * x, seed=seed) for seed in range(16)]
    runs = [evaluate(frame.assign(group=np.arange(1500) % 3).sort_values(keys)) for frame in frames]
    assert np.mean([run.learned.value for run in runs]) == pytest.approx(0.5, abs=0.02)
    assert sum(run.has_gain for run in runs) <= 1  # Each run may err with a chance of 2.5%.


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
    repeated = evaluate(once.loc[once.index.repeat(6)], ["uniform"], exclude="user_id", per_decision=True)
    assert np.ptp(repeated.arms["a"].interval) > 0.9 * np.ptp(evaluate(once).arms["a"].interval)
    assert not repeated.has_gain and repeated.replays["uniform"].decisions < 200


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
    first, *others = (
        evaluate(one).to_dict() for one in (frame, tmp_path / "log.csv", pl.DataFrame(frame.to_dict("list")))
    )
    assert others == [first, first]


def test_a_store_and_its_exports(command):
    run_bandit("offers.db", ("=1+1", "b"))
    found = sacb.evaluate("offers.db")
    assert found.features == ("x", "store_id") and holds(found.arms["b"], 0.5)
    with sacb.Bandit.open("offers.db") as bandit:
        assert sacb.evaluate(bandit).to_dict() == found.to_dict()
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
    assert holds(found.arms["b"], 0.5 + drift / 2) and found.arms["b"].overlap == 0.5
    # Before it was added it may have earned anything, but since then it can be compared.
    assert np.ptp(found.lifts["b"].interval) > 0.5 and list(found.lifts_where_offered) == ["b"]
    assert holds(found.lifts_where_offered["b"], 0) and np.ptp(found.lifts_where_offered["b"].interval) < 0.06
    assert not found.fit.rule.choices[~late].any()


def test_the_order_of_the_columns_makes_no_difference():
    generator = np.random.default_rng(0)
    frame = trial().assign(
        age=generator.integers(18, 80, 600),
        town=generator.choice(list("abc"), 600),
        user_id=generator.integers(300, size=600),
    )
    assert evaluate(frame).summary().equals(evaluate(frame[frame.columns[::-1]]).summary())


def rare_pulls(low, seed):
    """The probabilities follow a variable that was not logged, and the age misleads. Both arms earn 0.4."""
    generator = np.random.default_rng(seed)
    is_keen, age = generator.random(2000) < 0.5, generator.integers(18, 80, 2000)
    second = np.where(is_keen == (age > 48), 1 - low, low)
    arms, rewards = generator.random(2000) < second, generator.random(2000) < 0.2 + 0.4 * is_keen
    return pd.DataFrame({"age": age, "arm": arms, "reward": rewards, "p": np.where(arms, second, 1 - second)})


@pytest.mark.parametrize("low", [0.02, 1e-5])
def test_intervals_hold_however_wrong_the_model_is(low, monkeypatch):
    def predict(self, contexts):
        return np.sign(contexts - 48) * [0.5, -0.5], np.zeros((len(contexts), 2))

    monkeypatch.setattr(RewardModel, "learn", lambda *_: None)
    monkeypatch.setattr(RewardModel, "predict", predict)
    runs = [evaluate(rare_pulls(low, seed)) for seed in range(20)]
    assert np.mean([holds(arm, 0.4) for run in runs for arm in run.arms.values()]) >= 0.9
    assert sum(run.has_gain for run in runs) <= 1


def test_an_arm_with_no_chance_is_wide_if_only_the_logged_probability_is_known():
    frame = trial(lambda x: np.column_stack([0.5 + 0 * x, np.where(x < 0.6, 0.9, 0)]), 3000)
    third = np.random.default_rng(1).random(3000) < 0.5
    frame["arm"] = np.where(third, "c", np.where(frame["x"] < 0.6, frame["arm"], "a"))
    found = evaluate(frame.assign(p=np.where(third | (frame["x"] >= 0.6), 0.5, 0.25)))
    assert found.arms["b"].overlap == pytest.approx(0.6, abs=0.06) and holds(found.arms["b"], 0.54)


def test_a_difference_is_welchs_and_is_clear_though_the_arms_intervals_overlap():
    generator = np.random.default_rng(0)
    first, second = (noise - noise.mean() for noise in generator.normal(size=(2, 2000)))
    frame = pd.DataFrame({"arm": ["a"] * 2000 + ["b"] * 2000, "reward": [*(first + 0.08), *second]})
    found = sacb.evaluate(frame, randomised=True, policies=[])
    welch = ttest_ind(first + 0.08, second, equal_var=False).confidence_interval()
    assert found.difference("a", "b").interval == pytest.approx(welch, abs=0.002)
    assert found.difference("B", "a").interval == pytest.approx([-welch.high, -welch.low], abs=0.002)
    assert found.arms["a"].interval[0] < found.arms["b"].interval[1]
    assert found.has_best_arm and found.verdict.startswith("Give everyone “a”")
    with pytest.raises(sacb.InputError, match=r"names 'c'.*\['a', 'b'\]"):
        found.difference("a", "c")


def test_the_decisions_that_a_proof_takes_follow_the_usual_formula():
    frame = pd.DataFrame(
        {"arm": np.repeat(["a", "b"], 1000), "reward": np.arange(2000) % 1000 < np.repeat([520, 500], 1000)}
    )
    found = sacb.evaluate(frame, randomised=True, policies=[])
    in_all = 2 * (1.96 + 0.8416) ** 2 * (0.52 * 0.48 + 0.25) / 0.02**2
    assert found.more_decisions["best_arm"] == pytest.approx(in_all - 2000, rel=0.1)
    assert found.more_decisions["lift"] is None


def test_a_bandits_lift_is_proved_and_is_what_it_earned_less_each_arm():
    frame = played(crossing, 3000, 0.1, 1)
    found = evaluate(frame, control=1)
    assert found.deployed.value == pytest.approx(frame["reward"].mean()) and found.has_lift
    means = crossing(frame["x"])
    earned = means[frame.index, frame["arm"].astype(int)].mean()
    for name, lift in found.lifts.items():
        assert lift.value == pytest.approx(found.deployed.value - found.arms[name].value)
        assert lift.percent.value == pytest.approx(100 * lift.value / found.arms[name].value)
        assert lift.anytime_interval[0] < lift.interval[0] and holds(
            lift, earned - means[:, int(name)].mean()
        )
    assert holds(found.even_lift, earned - 0.5)
    assert found.verdict.startswith("The logged policy beats an even split by")
    assert "Keep the logged policy: it beats every single arm" in found.verdict
    lines = found.over_time().query("kind == 'lift' and name == '1'")
    assert np.average(lines["value"], weights=lines["decisions"]) == pytest.approx(found.lifts["1"].value)


def test_the_lift_over_an_even_split_is_the_mean_of_its_scores(monkeypatch):
    monkeypatch.setattr(RewardModel, "predict", lambda _, x: (np.zeros((len(x), 2)),) * 2)
    frame = trial(rows=2000, share=lambda x: 0.9 - 0.8 * (x > 0.5))
    found, errors = evaluate(frame).even_lift, frame["reward"] - frame["reward"].median()
    assert found.value == pytest.approx(((1 - 0.5 / frame["p"]) * errors).mean())


def test_a_policy_that_loses_is_not_said_to_be_ahead():
    found = evaluate(trial(rows=2000, share=lambda x: 0.1 + 0.8 * (x > 0.5)))
    assert holds(found.even_lift, -0.12) and found.even_lift.interval[1] < 0
    assert found.verdict.startswith("The logged policy does worse than an even split by")
    assert "Personalise:" in found.verdict and not found.has_lift


def test_the_anytime_boundary_is_seldom_crossed_where_the_usual_one_often_is():
    rows = 200 * np.arange(1, 501)
    errors = abs(np.random.default_rng(0).normal(size=(2000, 500)).cumsum(axis=1)) / np.sqrt(rows / 200)
    assert (errors > [intervals.anytime_z(count) for count in rows]).any(axis=1).mean() < 0.05
    assert (errors > intervals.Z).any(axis=1).mean() > 0.4


def test_minimising_a_loss_is_maximising_its_negative():
    frame = trial(lambda x: crossing(x) * [1, 0.8], 1500)
    gains, losses = evaluate(frame), evaluate(frame.assign(reward=-frame["reward"]), minimise=True)
    assert losses.best_arm == gains.best_arm == "a" and losses.has_gain
    assert losses.gain.interval == pytest.approx(gains.gain.interval)
    assert losses.arms["a"].value == pytest.approx(-gains.arms["a"].value)
    assert losses.difference("a", "b").value == pytest.approx(-gains.difference("a", "b").value)
    assert losses.lifts["b"].value == pytest.approx(-gains.lifts["b"].value)
    assert "Lower “reward” is better" in losses.verdict and "Higher" in gains.verdict


@pytest.mark.parametrize(("minimise", "sign"), [(False, -1), (True, 1)])
def test_costs_count_against_an_arm(minimise, sign):
    free, found = evaluate(trial()), evaluate(trial(), ["uniform"], costs={"B": 2}, minimise=minimise)
    assert found.arms["b"].value == pytest.approx(free.arms["b"].value + 2 * sign, abs=0.01)
    assert found.best_arm == "a" and not found.has_gain and not found.fit.rule.choices.any()
    assert found.deployed.value == pytest.approx(free.deployed.value + 2 * sign * free.arms["b"].rows / 600)


def test_the_rule_in_words_and_each_rows_arm(multiscale):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"age": generator.integers(20, 60, 6000), "town": generator.choice(list("abc"), 6000)}
    )
    frame["arm"] = generator.choice(["coupon", "none"], 6000)
    wants = (frame["age"] < 40) & (frame["town"] == "b")
    frame["reward"] = generator.random(6000) < np.where(
        frame["arm"] == "none", 0.4, np.where(wants, 0.9, 0.2)
    )
    frame = frame.sort_values("arm")
    frame, wants = frame.reset_index(drop=True), wants[frame.index].reset_index(drop=True)
    found = sacb.evaluate(frame, randomised=True, policies=[])
    (segment,) = (one for one in found.segments if one.arm == "coupon")
    assert "town is “b”" in segment.description and "age is under 4" in segment.description
    assert segment.share == pytest.approx(1 / 6, abs=0.03) and holds(segment.gain, 0.5)
    assert segment.rows == pytest.approx(0.4 * 1000, rel=0.2) and sum(
        one.share for one in found.segments
    ) == pytest.approx(1)
    export = found.recommendations()
    assert (export["given"] == frame["arm"]).all() and export["row"].tolist() == list(range(1, 6001))
    assert (export[["recommended", "segment_arm"]].eq("coupon").eq(wants, axis=0).mean() > 0.95).all()


def test_without_a_gain_everyone_gets_the_best_arm():
    found = evaluate(trial(lambda x: tied(x) + np.array([0, 0.2])))
    assert [one.description for one in found.segments] == ["everyone"]
    assert set(found.recommendations()["recommended"]) == {"b"}


def test_a_stores_units_are_used(tmp_path):
    generator = np.random.default_rng(0)
    who, levels = generator.integers(20, size=1000), generator.normal(size=20)
    with sacb.Bandit.create(tmp_path / "s.db", ["a", "b"], {}, silence="ignore", floor=0.5, seed=0) as bandit:
        bandit.reward(bandit.decide([{}] * 1000, unit=who.tolist())["id"], levels[who])
        found = sacb.evaluate(bandit)
    assert np.ptp(found.deployed.interval) == pytest.approx(
        2 * 2.093 * levels.std(ddof=1) / 20**0.5, rel=0.25
    )


def test_arms_that_came_or_went_are_compared_where_both_were_on_offer(tmp_path):
    generator, rates = np.random.default_rng(0), {"a": 0.2, "b": 0.3, "c": 0.7}
    bandit = sacb.Bandit.create(tmp_path / "s.db", ["a", "b"], {}, silence="ignore", floor=0.5, seed=0)
    for change, count in ((lambda: bandit.add_arm("c"), 2000), (lambda: bandit.retire_arm("c"), 900)):
        made = bandit.decide([{}] * count)
        bandit.reward(made["id"], generator.random(count) < made["arm"].map(rates))
        change()
    found = sacb.evaluate(bandit)
    assert found.ranking == ["c", "b", "a"] and found.has_best_arm and found.log.retired == ("c",)
    assert found.difference("c", "b").value == pytest.approx(0.4, abs=0.08)
    bandit.configure(costs={"a": 0.1})
    with pytest.raises(sacb.InputError, match="leave out minimise"):
        sacb.evaluate(bandit, minimise=True)


def test_equal_rewards_and_a_small_cost_prove_no_winner():
    log = pd.DataFrame({"arm": ["a", "b", "b", "a"] * 50, "reward": 0}).sample(frac=1, random_state=0)
    found = sacb.evaluate(log, randomised=True, costs={"a": 0.001}, policies=[])
    assert not found.has_best_arm and 0.01 < found.arms["b"].interval[1] < 0.1


def test_decisions_that_an_outage_leaves_out_get_a_note(tmp_path):
    now = [0.0]
    options = {"wait": 600, "silence": 0, "floor": 0.5, "seed": 0, "clock": lambda: now[0]}
    with sacb.Bandit.create(tmp_path / "s.db", ["a", "b"], {}, **options) as bandit:
        for hour in range(30):
            ids = bandit.decide([{}] * 40)["id"].tolist()
            now[0] += 60
            if not 14 <= hour < 20:
                bandit.reward(ids[::2], [1] * 20)
            now[0] += 3540
        found = sacb.evaluate(bandit)
        assert (lost := 1200 - found.log.decisions) >= 200
        assert f"outage, so {lost} decisions" in found.notes[0]
