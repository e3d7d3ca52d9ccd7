"""`rule=`: the value of the user's own rule, and its lifts."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from logs import holds, run_bandit, trial

import sacb
from sacb.evaluation.estimators.reward_model import RewardModel

pytestmark = pytest.mark.usefixtures("quick_model")


def best(features):
    return np.where(features["x"] < 0.5, "b", "a")


def evaluate(frame, rule, **options):
    return sacb.evaluate(frame, probability="p", policies=[], rule=rule, **options)


def test_its_value_and_its_lifts_are_covered():
    # The log gives the better arm 30% of the time, and earns 0.44.
    found = evaluate(trial(rows=4000, share=lambda x: 0.3 + 0.4 * (x > 0.5)), best)
    rule = found.rule
    assert holds(rule, 0.65) and holds(rule.lift, 0.21) and holds(rule.lifts["a"], 0.15)
    assert rule.lift.value == pytest.approx(rule.value - found.deployed.value)
    assert rule.lift.percent.value == pytest.approx(100 * rule.lift.value / found.deployed.value)
    assert found.verdict.startswith("Your rule beats what ran")
    assert found.summary().query("name == 'your rule'")["value"].item() == rule.value


def test_with_no_model_it_is_inverse_probability_weighting(monkeypatch):
    monkeypatch.setattr(RewardModel, "predict", lambda _, x: (np.zeros((len(x), 2)),) * 2)
    frame = trial(lambda x: np.column_stack([0.4 * x, 0.3 + 0 * x]), share=lambda x: 0.2 + 0.6 * x)
    expected = ((frame["arm"] == best(frame)) * frame["reward"] / frame["p"]).mean()
    assert evaluate(frame, best).rule.value == pytest.approx(expected)


def test_a_column_and_functions_of_the_frame_or_of_a_row_agree(tmp_path):
    frame = trial().round(6).sort_values("reward")
    frame = frame.assign(tier=np.where(frame["x"] < 0.5, "yes", "no"), is_new=frame["x"] < 0.5)
    frame.to_csv(path := tmp_path / "log.csv", index=False)
    expected = evaluate(frame.assign(mine=np.char.upper(best(frame))), "Mine")
    assert "mine" not in expected.features
    for source in (frame, path, pl.DataFrame(frame.to_dict("list"))):
        for rule in (lambda row: "b" if "y" in row.tier else "a", lambda x: np.where(x["is_new"], "b", "a")):
            assert evaluate(source, rule).rule == expected.rule


def test_a_rule_of_one_arm_is_that_arm_and_a_loss_turns_the_verdict():
    found = evaluate(trial(rows=2000), lambda row: "a", costs={"a": 0.2}, minimise=True)
    assert found.rule.interval == found.arms["a"].interval and found.rule.lifts["a"].interval == (0, 0)
    assert holds(found.rule.lift, 0.1) and found.verdict.startswith("Your rule does worse")


def test_a_rule_that_the_log_never_tried_is_not_proved():
    found = evaluate(trial(rows=2000, share=lambda x: 0.5 * (x > 0.5)), best)
    assert found.rule.overlap == pytest.approx(0.5, abs=0.05) and holds(found.rule, 0.65)
    assert "your rule (5" in found.notes[0] and "not shown to beat" in found.verdict


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("arm", "must name different columns"),
        ("mine", "no column 'mine'"),
        ("peeked", "depend on the rule"),
        (["a"], "a column of arms, or be a function"),
        (lambda x: "c", "names 'c'"),
        (lambda x: ["a", "b"], "one arm for each of 600 rows"),
        (lambda x: [None] * len(x), "empty label"),
        (lambda x: x["reward"], r"KeyError\('reward'\).*\['x'\]"),
    ],
)
def test_mistakes(rule, message):
    frame = trial()
    if rule == "peeked":
        frame["peeked"] = np.where(frame["reward"], frame["arm"], "a")
    with pytest.raises(sacb.InputError, match=message):
        evaluate(frame, rule)


def test_a_stores_rule_from_the_command_line(command):
    run_bandit("s.db", batches=4)
    Path("my_rules.py").write_text("def choose(row):\n    return 'b' if row['x'] < 0.5 else 'a'\n")
    run = command("evaluate", "s.db", "--rule", "my_rules:choose", "--json", "--out", "page.html")
    assert run.status == 0, run.err
    assert json.loads(run.out)["rule"]["value"] == sacb.evaluate("s.db", rule=best).rule.value
    assert "Your rule against what ran" in Path("page.html").read_text(encoding="utf-8")


def test_a_series_is_matched_to_the_rows_by_its_index():
    def ranked(features):
        return features["x"].sort_values().lt(0.5).map({True: "b", False: "a"})

    assert evaluate(trial(), ranked).rule == evaluate(trial(), best).rule
