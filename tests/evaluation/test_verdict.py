"""A page's headline and advice agree with its own intervals, whatever the result."""

import copy
import html
import re

import numpy as np
import pandas as pd
import pytest
from logs import run_bandit, tied, trial

import sacb
from sacb.evaluation.estimators import allocation
from sacb.evaluation.report import page, tables
from sacb.evaluation.report.wording import Wording
from sacb.inference.intervals import Estimate, Lift
from sacb.plots.evaluation import plot_values

pytestmark = pytest.mark.usefixtures("quick_model")


def adaptive(x):
    return 0.85 - 0.7 * (x > 0.5)


def random_lift(generator):
    """Of any size, and often proved at one look but not at every look."""
    margin = 10 ** generator.uniform(-5, -1)
    value = margin * generator.normal(0, 2)
    lift = Estimate(value, (value - margin, value + margin), (value - 1.6 * margin, value + 1.6 * margin))
    return Lift(**vars(lift), percent=lift.mapped(200) if generator.random() < 0.8 else None)


def with_random_figures(found, generator):
    found = copy.copy(found)
    found.even_lift, found.gain = random_lift(generator), random_lift(generator)
    found.holdout = random_lift(generator) if generator.random() < 0.3 else None
    found.lifts = {name: random_lift(generator) for name in found.arms}
    found.leads = {name: random_lift(generator) for name in found.ranking[1:]}
    return found


def read(text, sign):
    """The headlines by question, and what each comparison's printed intervals prove: 1, -1 or 0."""
    text, proofs = html.unescape(text), {}
    for row in re.findall(r"<tr><td>[^<]* against .*?</tr>", text, re.DOTALL):
        name, _, percent, *spans, outcome = re.findall(r"<td.*?>(.*?)</td>", row)
        signs = [np.sign([float(end.replace(",", "")) for end in span.split(" to ")]) for span in spans]
        proofs[name] = [sign * int(ends.sum() / 2) for ends in signs][
            "even split" in name or "holdout" in name
        ]
        assert outcome == {1: "better", -1: "worse", 0: "unclear"}[proofs[name]]
        proofs[name, "percent"] = percent[1:]
    return dict(re.findall(r'<h2>(.*?)</h2>\n<p class="headline">(.*?)</p>', text)), proofs


@pytest.mark.parametrize(("share", "minimise"), [(0.4, False), (adaptive, False), (adaptive, True)])
def test_no_headline_or_advice_disagrees_with_the_intervals(share, minimise, monkeypatch, no_pictures):
    real = sacb.evaluate(trial(rows=300, share=share), probability="p", policies=[], minimise=minimise)
    monkeypatch.setattr(tables, "audiences", lambda _: None)
    monkeypatch.setattr("sacb.evaluation.estimators.segments.find", lambda _: ([], None))
    generator, (best, second), advised = np.random.default_rng(0), real.ranking, set()
    _ = real.learned, dict(real.arms)
    for _ in range(250):
        found = with_random_figures(real, generator)
        text = page.front_page(found, [])
        said, proofs = read(text, -1 if minimise else 1)
        main = (
            "The bandit against its holdout" if found.holdout else "The logged policy against an even split"
        )
        over = {name: proofs[f"The logged policy against always giving “{name}”"] for name in found.arms}
        earned, advice = said.get("What has it earned?"), said["What should you do?"]
        if earned:
            claimed = re.match(r"The (bandit|logged policy) (beats|does worse than) ", earned)
            assert proofs[main] == ({"beats": 1, "does worse than": -1}[claimed[2]] if claimed else 0)
            assert not claimed or proofs[main, "percent"] in earned
            assert not re.search(r"brought [0.]+ (more|less)", text)
        else:
            assert real.log.is_experiment and not found.holdout
        advised.add(verb := advice.split()[0])
        is_behind = -1 in (proofs.get(main), *over.values())
        assert {
            "Keep": not is_behind and ("beats every" not in advice or set(over.values()) == {1}),
            "Give": f"“{best}”" in advice and proofs[f"{best} against {second}"] == 1 and over[best] < 1,
            "No": proofs[f"{best} against {second}"] < 1,
            "Personalise:": found.gain.interval[0] > 0,
            "Review": is_behind,
            "Go": found.holdout and proofs[main] == -1,
        }[verb], text
        assert verb not in ("Give", "No") or "Personalising helps" not in text
    assert advised >= {"Keep", "Give", "Personalise:", "Review", "Go"}


def test_the_map_shows_no_other_winner_unless_the_verdict_does(monkeypatch):
    found, winners = sacb.evaluate(trial(rows=2000), probability="p", policies=[]), []
    monkeypatch.setattr(page.plots, "plot_winners", lambda arms, sure, *_: winners.append(set(arms[sure])))
    monkeypatch.setattr(page.plots, "plot_curve_groups", lambda *_: [])
    for gain in (found.gain, Estimate(0.1, (-0.1, 0.3), (-0.2, 0.4))):
        found.gain = gain
        page._arm_pictures(Wording(found))
    assert winners == [{0, 1}, {"ab".index(found.best_arm)}]


def test_the_total_is_the_lift_times_the_decisions():
    found = sacb.evaluate(trial(rows=2000, share=adaptive), probability="p", policies=[])
    total = re.search(r"(\d+) more in all, over 2,000 decisions", found.verdict)
    assert int(total[1]) == pytest.approx(2000 * 0.35 * 0.3, rel=0.25)


def test_an_early_lift_says_how_long_a_proof_will_take():
    frame = trial(rows=200, share=adaptive, seed=1).assign(
        day=pd.date_range("2026-01-01", periods=200, freq="h")
    )
    verdict = sacb.evaluate(frame, probability="p", time="day", policies=[]).verdict
    more, days = re.search(r"about ([\d,]+) more decisions, or (\d+) days", verdict).groups()
    assert verdict.startswith("Too early to tell")
    assert int(days) == pytest.approx(int(more.replace(",", "")) / 24, rel=0.03)


def test_a_bandit_that_has_only_drawn_evenly_claims_no_lift(tmp_path):
    run_bandit(tmp_path / "s.db", batches=1)
    earned = Wording(sacb.evaluate(tmp_path / "s.db")).claims["What has it earned?"]
    assert earned.headline == "Too early to tell." and "95%" not in earned.certainty


def test_kinds_of_customers_are_told_only_where_their_arms_differ():
    def audiences(frame):
        return allocation.find(sacb.evaluate(frame, probability="p", policies=[]).log)

    low, high = audiences(trial(rows=1000, share=adaptive))
    assert re.fullmatch(r"x is under 0\.(5|4[5-9]|5[0-5])", low.description)
    assert [low.arms["b"], high.arms["a"]] == pytest.approx([0.85, 0.85], abs=0.06)
    for seed in range(3):
        assert [one.description for one in audiences(trial(tied, 200, seed=seed))] == ["everyone"]


def test_long_labels_are_told_apart_and_fit():
    names = [f"Spring campaign for all {who} customers, with free shipping" for who in ("new", "old")]
    figure = plot_values([(name, 0, (0, 1), "red") for name in [*names, "春の送料無料" * 9]], "reward")
    new, old, japanese = (text.get_text() for text in figure.axes[0].texts)
    assert "new" in new and "old" in old and len(japanese) <= 19


@pytest.mark.parametrize("limit", [{"caps": {"a": 0.3}}, {"costs": {"a": 0.1}, "budget": 9, "period": 1e9}])
def test_a_bandit_is_not_blamed_for_keeping_to_its_limits(tmp_path, limit):
    with sacb.Bandit.create(tmp_path / "s.db", ["a", "b"], {}, silence="ignore", seed=0, **limit) as bandit:
        made = bandit.decide([{}] * 300)
        bandit.reward(made["id"], made["arm"] == "a")
        advice = Wording(sacb.evaluate(bandit)).claims["What should you do?"]
    assert advice.headline.startswith("Review the limits: always giving “a”")
