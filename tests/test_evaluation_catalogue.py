"""Exports of slates and of catalogues, and reward against the arms' attributes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sacb
from sacb.evaluation.wording import Wording


def played(path, arms, slots=None, features=("x",), rows=150, **settings):
    """A store whose rewards rise with the arm's number."""
    generator = np.random.default_rng(0)
    people = pd.DataFrame({name: generator.integers(1, 4, rows) for name in features})
    kinds = dict.fromkeys(features, "number")
    with sacb.Bandit.create(path, range(arms), kinds, silence="ignore", seed=0, **settings) as bandit:
        for own in (None, slots):
            shown = bandit.decide(
                people, slots=own, unit=[f"u{n}" for n in generator.integers(60, size=rows)]
            )
            bandit.reward(shown["id"], generator.random(len(shown)) < shown["arm"].astype(int) / arms)
        return bandit.log(), bandit.history()


@pytest.mark.parametrize(
    ("arms", "slots", "features"), [(5, 2, ["x"]), (120, None, ["x"]), (120, 3, ["slot", "choices", "unit"])]
)
def test_an_export_gives_the_stores_answer(command, arms, slots, features):
    played("s.db", arms, slots, features, costs={"3": 0.25})
    command("export", "s.db", "--settled", "--out", "log.csv")
    shuffled = pd.read_csv("log.csv", dtype=str).sample(frac=1, random_state=0)
    shuffled[shuffled.columns[::-1]].to_csv("shuffled.csv", index=False)
    stored = sacb.evaluate("s.db")
    for found in (sacb.evaluate("log.csv"), sacb.evaluate("shuffled.csv")):
        pd.testing.assert_frame_equal(found.summary(), stored.summary())
        pd.testing.assert_frame_equal(found.items, stored.items)
        assert found.over_time()["value"].tolist() == pytest.approx(stored.over_time()["value"].tolist())
    assert json.loads(command("evaluate", "log.csv", "--json").out)["verdict"] == stored.verdict
    assert "leave out --recommendations" in command("report", "log.csv", "--recommendations", "r.csv").err
    assert not Path("log.html").exists()
    assert command("report", "log.csv").status == 0 and stored.headline in Path("log.html").read_text()


def test_slates_are_never_taken_for_an_ordinary_log(tmp_path):
    log, history = played(tmp_path / "s.db", 5, 2)
    for table, options, message in [
        (history, {}, "only its settled decisions"),
        (log.drop(columns="choices"), {}, "no column 'choices'"),
        (log.drop(columns="id"), {}, "no column 'id'"),
        (log[["id", "arm", "probability", "slot", "reward"]], {"probability": "probability"}, "holds slates"),
        (log, {"randomised": True}, "leave out randomised"),
        (log, {"control": "0"}, "takes none of"),
        (log.tail(4), {}, "needs 10 settled rewards or more, and it has 4"),
        (log.assign(choices=1), {}, "is no number of eligible arms"),
    ]:
        with pytest.raises(sacb.InputError, match=message):
            sacb.evaluate(table, **options)
    assert sacb.evaluate(log.drop(columns="time")).over_time().empty


@pytest.mark.parametrize("name", ["slot", "choices"])
def test_a_feature_does_not_make_a_log_one_of_slates(tmp_path, name):
    log, _ = played(tmp_path / "s.db", 3, features=[name], rows=40)
    assert sacb.evaluate(log).features == (name,)


def test_a_few_prices_get_a_curve_too(tmp_path):
    played(tmp_path / "s.db", 4, rows=4000, attributes={"price": [40, 30, 20, 10]}, floor=0.1)
    found = sacb.evaluate(tmp_path / "s.db")
    (curve,) = found.curves
    assert curve.points == pytest.approx([10, 20, 30, 40])
    assert curve.series[:, 0] == pytest.approx([0.75, 0.5, 0.25, 0], abs=0.08)
    found.report(page := tmp_path / "page.html")
    assert "The mean reward by price" in page.read_text()


def test_among_many_arms_the_answer_is_the_lift_over_random_ones():
    generator, chances = np.random.default_rng(0), np.append(np.full(27, 0.1 / 27), [0.3] * 3)
    arms = generator.choice(30, 3000, p=chances)
    log = pd.DataFrame(
        {"arm": arms, "reward": (arms >= 27) + generator.normal(0, 0.5, 3000), "p": chances[arms]}
    )
    log["p"] *= np.resize([0.9, 1.1], 3000)  # Probabilities that vary are no experiment's.
    words = Wording(sacb.evaluate(log, probability="p", control=0))
    assert "better than arms drawn at random" in words.answer.decision
    names = [line[0] for line in words.value_lines()[1:]]
    assert len(names) <= 11 and {"0", "27", "28", "29"} <= set(names)
