"""Which columns of a log are features, and which logs are refused."""

import numpy as np
import pandas as pd
import pytest
from logs import tied, trial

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
    with pytest.raises(sacb.InputError, match=r"would move the value.*exclude=\['opened'\]"):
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
    with pytest.raises(sacb.InputError, match=r"depend on 'x'.*probabilities are not those"):
        sacb.evaluate(trial(share=lambda x: 0.2 + 0.6 * x).assign(p=0.5), probability="p")
    frame = trial().assign(side=np.arange(600) % 2)
    with pytest.raises(sacb.InputError, match="depend on 'x' and 'side'"):
        evaluate(frame.assign(arm=(frame["x"] > 0.5) ^ frame["side"]))


def test_a_significant_but_slight_imbalance_passes():
    frame = trial(better, 3000)
    assert evaluate(pd.concat([frame[["arm", "reward", "p"]].assign(half=frame["x"] > 0.5)] * 12)).arms


def test_shares_that_change_with_time_are_refused():
    frame = trial(share=lambda x: np.where(x < 0.5, 0.1, 0.5)).rename(columns={"x": "time"})
    with pytest.raises(sacb.InputError, match="shares change with 'time'"):
        evaluate(frame)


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
