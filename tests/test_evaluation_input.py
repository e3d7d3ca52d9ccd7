"""Which columns of a log are features, and which logs are refused."""

import numpy as np
import pandas as pd
import pytest
from logs import holds, tied, trial
from scipy.stats import ttest_ind

import sacb

ROWS = 1500


def better(x):
    return np.column_stack([0.3 + 0 * x, 0.38 + 0 * x])


def evaluate(frame, **options):
    return sacb.evaluate(frame.drop(columns="p"), randomised=True, policies=[], **options)


def test_ids_and_times_are_not_features():
    generator = np.random.default_rng(1)
    features = {
        "time_on_site": generator.exponential(60, ROWS),
        "paid": generator.integers(2, size=ROWS),
        "has_id": generator.integers(2, size=ROWS),
        "time of day": generator.choice(["am", "pm"], ROWS),
        "income": generator.permutation(ROWS) * 97 + 20_000,
        "region_id": generator.integers(3, size=ROWS),
    }
    others = {
        "customerID": generator.integers(10**5, size=ROWS),
        "n": generator.permutation(ROWS),
        "who": [f"u{number:x}" for number in generator.integers(10**12, size=ROWS)],
        "t": 1.7e12 + generator.random(ROWS) * 1e9,
        "when": generator.choice(["31/12/2024", "30/12/2024", ""], ROWS),
        "joined": generator.choice(["2024-12-31", "2024-12-30", ""], ROWS),
        "note": generator.random(ROWS),
    }
    found = evaluate(trial(rows=ROWS).assign(**features, **others), exclude="Note", include="region_id")
    assert found.features == ("x", *features) and set(found.left_out) == set(others)


def test_a_stray_cell_is_named_rather_than_taken_for_an_id():
    frame = trial().astype({"x": str})
    frame.loc[4, "x"] = "#DIV/0!"
    with pytest.raises(sacb.InputError, match=r"row 5, column 'x': '#DIV/0!'"):
        evaluate(frame)


@pytest.mark.parametrize(
    "outcome",
    [
        lambda reward, luck: np.where(reward, "won", "lost"),
        lambda reward, luck: reward * 100 * luck,
        lambda reward, luck: np.where(reward, luck, np.nan),
        lambda reward, luck: reward | (luck < 0.1),
    ],
    ids=["copy", "revenue", "only if bought", "click"],
)
def test_an_outcome_is_left_out(outcome):
    frame = trial(better, ROWS)
    found = evaluate(frame.assign(later=outcome(frame["reward"], np.random.default_rng(1).random(ROWS))))
    assert "gives the reward away" in found.left_out["later"] and found.arms == evaluate(frame).arms


def test_a_weaker_outcome_is_pointed_out_or_refused():
    def opened(rows):
        frame = trial(lambda x: np.column_stack([0.3 + 0 * x, 0.4 + 0 * x]), rows)
        return frame.assign(opened=frame["reward"] | (np.random.default_rng(1).random(rows) < 0.4))

    assert "exclude=['opened']" in evaluate(opened(800)).notes[0]
    with pytest.raises(sacb.InputError, match=r"depend on 'opened'.*exclude=\['opened'\]"):
        evaluate(opened(12_000))


def test_a_feature_that_decides_everything_stays():
    found = evaluate(trial(lambda x: np.column_stack([x < 0.5, x >= 0.5]), share=0.1))
    assert found.features == ("x",) and found.learned.value > 0.9 and not found.notes


def test_a_copy_of_the_arm():
    frame = trial().assign(discount=lambda frame: 10 * (frame["arm"] == "b"))
    assert sacb.evaluate(frame, probability="p").left_out == {"discount": "follows from the arm"}
    with pytest.raises(sacb.InputError, match=r"exclude=\['discount'\]"):
        evaluate(frame)


def test_arms_that_depend_on_features_are_refused():
    with pytest.raises(sacb.InputError, match=r"depend on 'x'.*not assigned at random"):
        evaluate(trial(share=lambda x: 0.2 + 0.6 * x))
    with pytest.raises(sacb.InputError, match=r"depend on 'x'.*correct the probabilities"):
        sacb.evaluate(trial(share=lambda x: 0.2 + 0.6 * x).assign(p=0.5), probability="p")
    frame = trial().assign(side=np.arange(600) % 2)
    with pytest.raises(sacb.InputError, match="depend on 'side' and 'x'"):
        evaluate(frame.assign(arm=(frame["x"] > 0.5) ^ frame["side"]))


def test_a_significant_but_slight_imbalance_passes():
    frame = trial(better, 3000)
    assert evaluate(pd.concat([frame[["arm", "reward", "p"]].assign(half=frame["x"] > 0.5)] * 12)).arms


def ramped(first=0.1):
    """The split went to 50/50 as the reward rose. Both arms earn 0.4."""
    frame = trial(
        lambda x: np.column_stack([0.1 + 0.6 * (x >= 0.5)] * 2), ROWS, lambda x: np.where(x < 0.5, first, 0.5)
    )
    frame = frame.sort_values("x", ignore_index=True)
    return frame.drop(columns="x"), pd.Timestamp("2025-01-22") + pd.to_timedelta(20 * frame["x"] // 1, "D")


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%a, %d %b %Y", "%Y年%m月%d日"]
)
def test_a_split_that_changed_is_answered_by_period(spelling):
    frame, dates = ramped()
    frame["Datum"] = dates.dt.strftime(spelling).mask(frame.index == 7)
    found = evaluate(frame.sample(frac=1, random_state=0))
    assert "within each of 2 periods" in found.notes[0] and "no time (1)" in found.notes[0]
    assert holds(found.difference("a", "b"), 0) and np.ptp(found.difference("a", "b").interval) < 0.25
    assert evaluate(frame).over_time()["start"][0] == pd.Timestamp("2025-01-22", tz="UTC")


def test_periods_are_found_in_the_rows_order_or_a_named_column():
    frame, dates = ramped()
    labelled = frame.assign(step=np.where(dates < "2025-02-01", "pilot", "launch")).sample(
        frac=1, random_state=0
    )
    for found in (evaluate(frame), evaluate(labelled, time="step")):
        assert found.log.periods == 2 and holds(found.arms["b"], 0.4)
    with pytest.raises(sacb.InputError, match="pass time='step'"):
        evaluate(labelled)


def test_a_period_without_an_arm_says_nothing_of_it():
    frame, dates = ramped(first=0)
    found = evaluate(frame.assign(date=dates))
    assert holds(found.arms["b"], 0.4) and found.arms["b"].overlap == pytest.approx(0.5, abs=0.03)
    with pytest.raises(sacb.InputError, match="one after another"):
        evaluate(frame.assign(date=dates, arm=dates > "2025-01-31"))


def by_store(stores=12):
    generator = np.random.default_rng(0)
    store = np.arange(ROWS) % stores
    rewards = generator.normal(size=stores)[store] + generator.normal(0, 0.1, ROWS)
    return pd.DataFrame(
        {"store": store, "arm": generator.permutation(stores)[store] % 2, "reward": rewards, "p": 0.5}
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [("store_id", {}), ("city", {}), ("city", {"exclude": "city"}), ("at", {"unit": "at"})],
)
def test_a_few_randomised_stores_give_students_interval(name, options):
    frame = by_store()
    means = frame.groupby(["arm", "store"])["reward"].mean()
    student = ttest_ind(means[0], means[1]).confidence_interval()
    found = evaluate(
        frame.assign(store="no. " + frame["store"].astype(str)).rename(columns={"store": name}), **options
    )
    assert found.log.units.max() == 11 and 1 < np.ptp(found.difference(0, 1).interval) / np.ptp(student) < 2


def test_randomised_runs_of_rows_count_once_without_an_id():
    found = evaluate(by_store(100).sort_values("store", kind="stable").drop(columns="store"))
    assert (
        any("Each run of them counts as one unit" in note for note in found.notes)
        and found.log.units.max() < 100
    )


def test_of_nested_ids_the_coarser_is_the_unit_and_crossed_ones_are_asked_about():
    frame = trial(rows=ROWS).assign(session_id=np.arange(ROWS) % 300, user_id=np.arange(ROWS) % 100)
    assert evaluate(frame).log.units.max() == 99
    crossed = frame.assign(session_id=np.arange(ROWS) % 31)
    with pytest.raises(sacb.InputError, match="unit='session_id' or unit='user_id'"):
        evaluate(crossed)
    assert evaluate(crossed, unit="user_id").log.units.max() == 99


def test_visits_whose_features_move_a_little_are_refused_until_their_unit_is_given():
    generator = np.random.default_rng(1)
    who = generator.integers(400, size=800)
    frame = trial(tied, 400).assign(y=generator.random(400), z=generator.random(400)).iloc[who]
    frame[["x", "y", "z"]] += generator.normal(0, 0.01, (800, 3))
    with pytest.raises(sacb.InputError, match=r"nearly the same features.*unit='COLUMN'"):
        evaluate(frame)
    assert not evaluate(frame.assign(who=who), unit="who").has_gain


def test_the_chance_of_treatment_is_refused_and_the_remedy_works():
    frame = trial(tied, ROWS, lambda x: 0.2 + 0.6 * x)
    frame = frame.assign(p=0.2 + 0.6 * frame["x"]).drop(columns="x")
    with pytest.raises(sacb.InputError, match="1 minus that in the untreated rows"):
        sacb.evaluate(frame, probability="p")
    mended = frame.assign(p=frame["p"].where(frame["arm"] == "b", 1 - frame["p"]))
    assert holds(sacb.evaluate(mended, probability="p").arms["a"], 0.5)


def test_a_column_that_marks_a_few_successes_is_left_out():
    frame = trial(lambda x: tied(x) / 10, ROWS)
    redeemed = frame.index.isin(frame.query("arm == 'b' and reward == 1").index[:6])
    assert evaluate(frame.assign(redeemed=redeemed)).left_out == {"redeemed": "all but gives the reward away"}


@pytest.mark.parametrize("name", ["count", "n", "user_id"])
def test_a_grouped_export_needs_its_weight_and_then_gives_what_its_rows_do(name, tmp_path):
    rows = trial(rows=4000).round({"x": 1})
    lines = rows.value_counts().rename(name).reset_index()
    with pytest.raises(sacb.InputError, match=f"weight='{name}'"):
        evaluate(lines)
    found, expected = evaluate(lines, weight=name), evaluate(rows)
    assert found.arms["a"].interval == pytest.approx(expected.arms["a"].interval, abs=0.003)
    assert found.gain.interval == pytest.approx(expected.gain.interval, abs=0.015)
    assert found.arms["a"].rows == expected.arms["a"].rows and len(found.recommendations()) == len(lines)
    found.report(tmp_path / "page.html")
    assert "4,000 decisions" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_lines_may_hold_rates_but_not_totals():
    rows = trial(rows=4000).round({"x": 1})
    lines = rows.groupby(["x", "arm", "p"])["reward"].agg(n="size", rate="mean", total="sum").reset_index()
    found = evaluate(lines.drop(columns="total"), reward="rate", weight="n")
    assert found.arms["a"].interval == pytest.approx(evaluate(rows).arms["a"].interval, abs=0.003)
    with pytest.raises(sacb.InputError, match="a mean or a total"):
        evaluate(lines.drop(columns="rate"), reward="total", weight="n")


def test_a_downsampled_export_needs_its_weight_and_counts_each_row_once():
    rows = trial(lambda x: np.full((len(x), 2), 0.2), 10_000)
    kept = rows[(rows["reward"] == 1) | (np.random.default_rng(1).random(10_000) < 0.1)]
    kept = kept.assign(w=np.where(kept["reward"], 1, 10))
    with pytest.raises(sacb.InputError, match="weight='w'"):
        evaluate(kept)
    arm = evaluate(kept, weight="w").arms["a"]
    # The variance of a weighted mean: Σw²e² / (Σw)², for 1,000 successes and 400 failures.
    margin = 1.96 * np.sqrt(1000 * 0.8**2 + 400 * 10**2 * 0.2**2) / 5000
    assert holds(arm, 0.2) and np.ptp(arm.interval) == pytest.approx(2 * margin, rel=0.15)


def test_spellings_of_one_arm_are_joined():
    frame = trial(names=("coupon", "none"))
    typed = frame.copy()
    typed.loc[frame.index[frame["arm"] == "coupon"][:30], "arm"] = ["Coupon", "coupon.", "ｃｏｕｐｏｎ"] * 10
    found = evaluate(typed)
    assert found.arms == evaluate(frame).arms and "“Coupon”" in found.notes[0] and found.control == "none"


def test_text_with_over_1000_values_is_an_id_unless_declared():
    frame = trial(rows=3000).assign(city=[f"c{row % 1001}" for row in range(3000)])
    found = sacb.evaluate(frame, probability="p", policies=[])
    assert found.left_out == {"city": "an id or free text, with 1,001 different values"}
    assert sacb.evaluate(frame, probability="p", policies=[], categories="city").features == ("x", "city")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"probability": None}, "probability='COLUMN' .* randomised=True"),
        ({"p": 0.0}, {}, "row 1, column 'p': 0 is no probability"),
        ({"p": 50}, {}, "50 is no probability"),
        ({"p": np.linspace(0.1, 0.2, 600)}, {}, "times the rows that its probabilities allow"),
        ({"reward": np.nan}, {}, "missing value"),
        ({"reward": 1e200}, {}, "too large"),
        ({"arm": np.arange(600)}, {}, "600 arms, and the limit is 100"),
        ({f"f{index}": 0.5 for index in range(100)}, {}, "101 features, and the limit is 100"),
        ({}, {"reward": "Arm"}, "different columns"),
        ({}, {"exclude": "y"}, "no column 'y'"),
        ({}, {"costs": {"c": 1}}, "costs=... names 'c'"),
        ({}, {"costs": {"a": "2"}}, "cost of 'a' must be a finite number"),
        ({}, {"costs": [2]}, "must be a dict"),
        ({}, {"control": "c"}, "control=... names 'c'"),
        ({}, {"unit": "arm"}, "different columns"),
        ({"one": 1}, {"unit": "one"}, "needs 2 units"),
        ({"w": -1}, {"weight": "w"}, "-1 is no weight"),
        ({"w": 0}, {"weight": "w"}, "not all 0"),
        ({"when": ""}, {"time": "when"}, "empty column"),
        ({}, {"policies": "multiscal"}, "did you mean"),
    ],
)
@pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
def test_mistakes(change, options, message):
    with pytest.raises(sacb.InputError, match=message):
        sacb.evaluate(trial().assign(**change), **{"probability": "p"} | options)


@pytest.mark.parametrize(
    ("change", "options", "flags", "in_python", "in_command"),
    [
        ({}, {}, [], "randomised=True", "--randomised"),
        ({"my prob": 0.5}, {}, [], "probability='my prob'", "--probability 'my prob'"),
        ({}, {"reward": "arm"}, ["--reward", "arm"], "arm=..., reward=...", "--arm, --reward"),
        ({"arm": np.arange(600)}, {"randomised": True}, ["--randomised"], "check arm=...", "check --arm"),
        (
            {"arm": lambda frame: frame["x"] > 0.5},
            {"randomised": True},
            ["--randomised"],
            "pass exclude=['x']",
            "pass --exclude x",
        ),
    ],
)
def test_a_refusal_names_the_callers_own_argument(command, change, options, flags, in_python, in_command):
    trial().assign(**change).to_csv("log.csv", index=False)
    assert in_command in command("evaluate", "log.csv", *flags).err
    with pytest.raises(sacb.InputError) as refusal:
        sacb.evaluate("log.csv", **options)
    assert in_python in str(refusal.value) and "--" not in str(refusal.value)


@pytest.mark.parametrize("repeats", ["all", "some", "visits", "coarse"])
def test_repeated_rows_without_an_id_prove_no_gain(repeats):
    generator = np.random.default_rng(0)
    frame = trial(tied, rows=600).assign(income=generator.random(600))
    frame = pd.concat([frame, *[frame[:200] if repeats == "some" else frame] * 4])
    if repeats == "visits":
        frame["x"] = generator.random(len(frame))
    if repeats == "coarse":
        frame = frame.drop(columns="income").round({"x": 1}).assign(shop=frame.index % 4)
    found = evaluate(frame)
    assert not found.has_gain and "count as 600 units" in found.notes[0]


def test_like_rows_with_draws_of_their_own_stay_apart():
    frame = trial(rows=ROWS, share=lambda x: 0.02 + 0.96 * (x > 0.5)).round({"x": 3})
    for rows in (frame, frame.sort_values(["arm", "x"])):
        assert sacb.evaluate(rows, probability="p", policies=[]).log.units is None


def test_arms_that_follow_a_coarse_feature_are_refused_rather_than_grouped():
    frame = trial(share=lambda x: 0.3 + 0.5 * (x > 0.5)).round({"x": 2})
    with pytest.raises(sacb.InputError, match="arms depend on 'x'"):
        evaluate(frame)


@pytest.mark.parametrize("letters", ["ft", "NY"])
def test_rewards_may_be_initials_and_columns_numbers(letters):
    frame = trial(rows=100)
    spelled = frame.assign(reward=frame["reward"].map(letters.__getitem__)).set_axis([2, 1, 0, "p"], axis=1)
    assert evaluate(spelled, arm=1, reward=0).arms == evaluate(frame).arms
