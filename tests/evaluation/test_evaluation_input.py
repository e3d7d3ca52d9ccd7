"""How a log's columns, weights and labels are read, and which mistakes are refused."""

import numpy as np
import pandas as pd
import pytest
from logs import holds, tied, trial

import sacb

ROWS = 1500
pytestmark = pytest.mark.usefixtures("quick_model")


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


def test_a_step_on_the_way_to_the_reward_is_left_out_or_refused():
    def opened(rows):
        frame = trial(lambda x: np.column_stack([0.3 + 0 * x, 0.4 + 0 * x]), rows)
        return frame.assign(opened=frame["reward"] | (np.random.default_rng(1).random(rows) < 0.4))

    assert list(evaluate(opened(800)).left_out) == ["opened"]
    with pytest.raises(sacb.InputError, match=r"depend on 'opened'.*exclude=\['opened'\]"):
        evaluate(opened(30_000))


def test_a_slight_imbalance_is_refused_only_in_a_feature_that_predicts_the_reward():
    """The arms' rates of opening differ by 3.3 standard errors."""
    generator, arms = np.random.default_rng(0), np.arange(4000) % 2
    opened = np.arange(4000) < np.where(arms, 1400, 1200)
    frame = pd.DataFrame({"arm": arms, "opened": opened, "p": 0.5}).sample(frac=1, random_state=0)
    with pytest.raises(sacb.InputError, match=r"depend on 'opened'.*exclude=\['opened'\]"):
        evaluate(frame.assign(reward=generator.random(4000) < 0.05 + 0.25 * frame["opened"]))
    assert evaluate(frame.assign(reward=generator.random(4000) < 0.1)).features == ("opened",)


def test_a_strong_covariate_can_be_declared_and_the_user_is_told_so():
    frame = trial(lambda x: np.column_stack([0.03 + 0.92 * (x > 0.5)] * 2), ROWS)
    frame = frame.assign(x=frame["x"] > 0.5)
    left, kept = evaluate(frame), evaluate(frame, include="x")
    assert "pass include=['x']" in left.notes[0] and not kept.notes
    assert np.ptp(kept.difference("a", "b").interval) < np.ptp(left.difference("a", "b").interval) / 2


def test_a_feature_that_decides_everything_stays():
    found = evaluate(trial(lambda x: np.column_stack([x < 0.5, x >= 0.5]), share=0.1))
    assert found.features == ("x",) and found.learned.value > 0.9 and not found.notes


def test_a_copy_of_the_arm():
    frame = trial().assign(discount=lambda frame: 10 * (frame["arm"] == "b"))
    assert sacb.evaluate(frame, probability="p").left_out == {"discount": "follows from the arm"}
    with pytest.raises(sacb.InputError, match=r"exclude=\['discount'\]"):
        evaluate(frame)


def test_a_column_that_marks_a_few_successes_is_left_out():
    frame = trial(lambda x: tied(x) / 10, ROWS)
    redeemed = frame.index.isin(frame.query("arm == 'b' and reward == 1").index[:6])
    assert evaluate(frame.assign(redeemed=redeemed)).left_out == {"redeemed": "marks only successes"}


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


@pytest.mark.parametrize(("reward", "other"), [("rate", "clicks"), ("clicks", "rate")])
def test_lines_may_hold_clicks_out_of_impressions_or_their_rate(reward, other):
    rows = trial(rows=4000, share=0.2).round({"x": 1})
    lines = rows.groupby(["x", "arm", "p"])["reward"].agg(n="size", rate="mean", clicks="sum").reset_index()
    found = evaluate(lines, reward=reward, weight="n")
    assert found.arms["b"].interval == pytest.approx(evaluate(rows).arms["b"].interval, abs=0.003)
    assert found.left_out == {other: "gives the reward away"}
    with pytest.raises(sacb.InputError, match="pass weight='n'"):
        evaluate(lines, reward=reward)


def test_a_lines_revenue_or_other_totals_are_refused():
    lines = trial(rows=4000).round({"x": 1}).groupby(["x", "arm", "p"])["reward"].agg(n="size", reward="mean")
    lines = lines.reset_index().assign(spend=np.random.default_rng(0).random(22))
    with pytest.raises(sacb.InputError, match="a mean or a total"):
        evaluate(lines.assign(reward=9.5 * lines["reward"]), weight="n")
    with pytest.raises(sacb.InputError, match=r"from line to line.*exclude=\['spend'\]"):
        evaluate(lines, weight="n")
    assert evaluate(lines, weight="n", exclude="spend").log.is_grouped


def test_a_line_for_each_user_counts_once_whatever_its_impressions():
    generator, frame = np.random.default_rng(0), trial(rows=1000)
    shown = 1 + generator.poisson(30 * generator.random(1000))
    clicks = generator.binomial(shown, generator.beta(0.5, 4.5, 1000))
    arm = evaluate(frame.assign(n=shown, reward=clicks), weight="n").arms["a"]
    shown, clicks = shown[frame["arm"] == "a"], clicks[frame["arm"] == "a"]
    rate = clicks.sum() / shown.sum()
    # The delta method's interval for a ratio.
    margin = 1.96 * np.sqrt(((clicks - rate * shown) ** 2).sum()) / shown.sum()
    assert arm.interval == pytest.approx((rate - margin, rate + margin), abs=0.2 * margin)


def test_whole_survey_weights_do_not_turn_ratings_into_clicks():
    generator = np.random.default_rng(0)
    frame = trial().assign(reward=generator.integers(1, 6, 600), w=generator.integers(100, 2000, 600))
    assert holds(evaluate(frame, weight="w").deployed, 3)


def test_a_spreadsheets_serial_dates_are_dates():
    found = evaluate(trial().assign(date=46082 + np.arange(600) // 100))
    assert found.over_time()["start"][0] == pd.Timestamp("2026-03-01", tz="UTC")


def test_a_row_of_totals_is_named_as_one():
    frame = pd.concat([trial(), pd.DataFrame({"x": ["Total"], "reward": [300]})])
    with pytest.raises(sacb.InputError, match="row 601, column 'x': 'Total' looks like a row of totals"):
        evaluate(frame)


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
    assert found.left_out == {"city": "the unit"} and "include=['city']" in found.notes[0]
    assert sacb.evaluate(frame, probability="p", policies=[], categories="city").features == ("x", "city")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"probability": None}, "probability='COLUMN' .* randomised=True"),
        ({"p": 0.0}, {}, "row 1, column 'p': '0' is no probability"),
        ({"p": 50}, {}, "'50' is no probability"),
        ({"p": np.linspace(0.1, 0.2, 600)}, {}, "do not match their probabilities"),
        ({"reward": np.nan}, {}, "missing value"),
        ({"reward": 1e200}, {}, "too large"),
        ({"arm": np.arange(600), "p": 1 / 600}, {}, "needs two arms with 5 rewards"),
        ({f"f{index}": 0.5 for index in range(1000)}, {}, "1,001 features, and the limit is 1,000"),
        ({}, {"reward": "Arm"}, "different columns"),
        ({}, {"exclude": "y"}, "no column 'y'"),
        ({}, {"costs": {"c": 1}}, "costs=... names 'c'"),
        ({}, {"costs": {"a": "2"}}, "cost of 'a' must be a finite number"),
        ({}, {"costs": [2]}, "must be a dict"),
        ({}, {"control": "c"}, "control=... names 'c'"),
        ({}, {"unit": "arm"}, "different columns"),
        ({"one": 1}, {"unit": "one"}, "needs 2 units"),
        ({"w": -1}, {"weight": "w"}, "'-1' is no weight"),
        ({"w": 0}, {"weight": "w"}, "not all 0"),
        ({}, {"strata": "arm"}, "different columns"),
        ({}, {"strata": ["y"]}, "no column 'y'"),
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
            "pass strata=['x']",
            "pass --strata x",
        ),
    ],
)
def test_a_refusal_names_the_callers_own_argument(command, change, options, flags, in_python, in_command):
    trial().assign(**change).to_csv("log.csv", index=False)
    assert in_command in command("evaluate", "log.csv", *flags).err
    with pytest.raises(sacb.InputError) as refusal:
        sacb.evaluate("log.csv", **options)
    assert in_python in str(refusal.value) and "--" not in str(refusal.value)


@pytest.mark.parametrize("letters", ["ft", "NY"])
def test_rewards_may_be_initials_and_columns_numbers(letters):
    frame = trial(rows=100)
    spelled = frame.assign(reward=frame["reward"].map(letters.__getitem__)).set_axis([2, 1, 0, "p"], axis=1)
    assert evaluate(spelled, arm=1, reward=0).arms == evaluate(frame).arms
