"""`sacb evaluate`, `sacb report` and their page."""

import base64
import json
import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from logs import run_bandit, tied, trial

import sacb
from sacb.estimation import policy_tree
from sacb.evaluation.estimators import reward_model
from sacb.evaluation.report.page import fitted_model
from sacb.evaluation.report.wording import Wording
from sacb.plots.fitted_model import FittedModel

NAMES = ["<script>alert(1)</script>", "=1+1", "$x$", "[red]"]
pytestmark = pytest.mark.usefixtures("quick_model")


def awkward_log():
    parts = [trial(rows=500, seed=seed, names=NAMES[2 * seed : 2 * seed + 2]) for seed in range(2)]
    frame = pd.concat(parts).sample(frac=1, random_state=0).drop(columns="p").rename(columns={"x": "$<b>$"})
    return frame.assign(店舗=np.resize(["_web", "\\app"], 1000), id=np.arange(1000) * 7 % 1000)


def pictures(page):
    return [base64.b64decode(text).decode() for text in re.findall(r'svg\+xml;base64,([^"]+)', page)]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "page.html"
    sacb.evaluate(awkward_log(), randomised=True).report(path)
    return path


def test_names_stay_text(command):
    awkward_log().to_csv("log.csv", index=False)
    run = command("evaluate", "log.csv", "--randomized", "--out", "results", "--recommendations", "r.csv")
    assert all(name in run.out for name in NAMES) and "Overlap" in run.out
    assert "Features: $<b>$, 店舗\nLeft out: id (an id)" in run.err
    assert "\narm,'=1+1," in Path("results/values.csv").read_text()
    assert "'=1+1" in Path("r.csv").read_text() and ",=1+1" not in Path("r.csv").read_text()
    page = Path("results/report.html").read_text(encoding="utf-8")
    drawn = {text for picture in pictures(page) for text in ElementTree.fromstring(picture).itertext()}
    assert "<script" not in page and {*NAMES, "$<b>$", "店舗", "\\app"} <= drawn


def test_json(command):
    trial().to_csv("log.csv", index=False)
    found = json.loads(command("evaluate", "log.csv", "--probability", "P", "--json").out)
    estimates = found["arms"]["a"], found["lifts"]["a"], found["replays"]["multiscale"]
    for estimate in (*estimates, found["deployed"], found["learned"], found["gain"]):
        assert estimate["interval"][0] < estimate["value"] < estimate["interval"][1]


def test_flags_reach_the_library(command):
    frame = trial().assign(who=np.arange(600) // 2, day=np.arange(600) // 100, w=np.resize([1, 1.5], 600))
    frame["mine"] = np.where(frame["x"] < 0.5, "b", "a")
    frame.to_csv("log.csv", index=False)
    options = {"probability": "p", "unit": "who", "time": "day", "weight": "w", "control": "b"}
    options |= {"strata": "day", "rule": "mine"}
    flags = [text for name, value in options.items() for text in (f"--{name}", value)]
    run = command("evaluate", "log.csv", *flags, "--cost", "a=0.1", "--minimise", "--json")
    expected = sacb.evaluate("log.csv", costs={"a": 0.1}, minimise=True, **options)
    assert json.loads(run.out) == json.loads(json.dumps(expected.to_dict()))
    assert "coupon=2.5" in command("evaluate", "log.csv", *flags, "--cost", "2").err
    assert "over the input" in command("evaluate", "log.csv", *flags, "--recommendations", "log.csv").err


@pytest.mark.parametrize(
    ("frame", "decision", "certainty"),
    [
        (trial(rows=2000, share=lambda x: 0.85 - 0.7 * (x > 0.5)), "Keep the logged policy", "95% sure"),
        (trial(rows=2000), "Personalise", "95% sure"),
        (trial(lambda x: tied(x) + np.array([0, 0.2])), "Give everyone “b”", "95% sure"),
        (trial(tied), "No winner yet", "could be anything from"),
    ],
)
def test_the_plain_answer(frame, decision, certainty):
    *_, advice = Wording(sacb.evaluate(frame, probability="p", policies=[])).claims.values()
    assert advice.headline.startswith(decision) and certainty in advice.certainty


@pytest.mark.parametrize(
    ("out", "message"), [("log.csv", "over the input"), ("old.html", "--overwrite"), ("a.png", "report.html")]
)
def test_nothing_is_overwritten(command, out, message):
    for name in ("log.csv", "old.html"):
        Path(name).write_text("kept")
    run = command("evaluate", "log.csv", "--randomised", "--out", out)
    assert run.status == 2 and message in run.err
    assert Path("log.csv").read_text() == Path("old.html").read_text() == "kept"


def test_the_map_is_decided_only_where_an_arm_leads(monkeypatch):
    monkeypatch.setattr(reward_model, "Multiscale", sacb.Multiscale)

    def drawn(frame):
        found = sacb.evaluate(
            frame.assign(x=18 + 60 * frame["x"], z=frame.index % 3), probability="p", policies=[]
        )
        model = fitted_model(found)
        axis = max(model.importances(), key=lambda one: one.reward).axis
        return axis, model.winners(axis)

    axis, winners = drawn(trial(rows=3000))
    assert axis.name == "x" and (winners.arms == (axis.points < 48))[winners.decided].all()
    assert winners.decided[[0, -1]].all() and not winners.decided[abs(axis.points - 48) < 2].any()
    assert not drawn(trial(tied))[1].decided.any()


def test_a_page_without_features_or_variety(tmp_path):
    frame = trial(rows=20)[["arm"]].assign(reward=1, date=np.resize(["2025-01-01", "2025-01-02"], 20))
    sacb.evaluate(frame, randomised=True).report(tmp_path / "page.html")
    assert len(pictures((tmp_path / "page.html").read_text(encoding="utf-8"))) == 1


def test_a_placeholder_date_does_not_stop_the_page(tmp_path):
    frame = trial(rows=400).assign(date=["2025-01-01"] * 200 + ["9999-12-31"] * 200)
    sacb.evaluate(frame, probability="p").report(tmp_path / "page.html")
    assert "Rows of the log" in pictures((tmp_path / "page.html").read_text(encoding="utf-8"))[0]


def test_a_store_says_which_rows_do_not_count_and_is_never_replaced_by_its_page(tmp_path):
    run_bandit(store := tmp_path / "s.db", batches=2)
    with sacb.Bandit.open(store) as bandit:
        bandit.warm_start(bandit.history())
        bandit.decide(bandit.history())
    found = sacb.evaluate(store)
    assert "200 of 400 decisions have no reward" in found.notes[0] and "warm start" in found.notes[1]
    with pytest.raises(sacb.InputError, match="would replace a store"):
        found.report(store)
    assert len(sacb.Bandit.open(store).history()) == 400


def test_report_of_a_store(command):
    run_bandit("new.db", NAMES[:2], batches=0)
    run_bandit("used.db")
    assert command("report", "new.db").status == command("report", "used.db", "--out", "a/b.html").status == 0
    new = Path("new.html").read_text(encoding="utf-8")
    assert "Too early to tell" in new and "&lt;script&gt;" in new
    assert "What the logged decisions earned" in Path("a/b.html").read_text(encoding="utf-8")
    assert "sacb evaluate" in command("report", "new.html", "--out", "c.html").err
    assert command("report", "absent.db").status == 2 and not list(Path().glob("absent*"))


@pytest.mark.skipif(not shutil.which("chromium") and "CI" not in os.environ, reason="needs chromium on PATH")
def test_in_a_browser(page, tmp_path):
    from playwright.sync_api import sync_playwright

    assert shutil.which("chromium"), "CI must have chromium on PATH"
    run_bandit(tmp_path / "s.db", batches=2)
    sacb.evaluate(tmp_path / "s.db").report(front := tmp_path / "front.html")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        events = []
        for kind in ("request", "dialog", "console", "pageerror"):
            tab.on(kind, events.append)
        tab.goto(page.as_uri())
        for width in (1200, 375):
            tab.set_viewport_size({"width": width, "height": 700})
            boxes = "[document.documentElement, ...document.querySelectorAll('.scroll')]"
            assert tab.evaluate(f"{boxes}.every(box => box.scrollWidth <= box.clientWidth)")
            assert tab.evaluate("document.querySelector('.answer').getBoundingClientRect().bottom") < 700
        shown = tab.evaluate("[...document.images].map(image => image.naturalWidth && image.clientWidth)")
        text, headings = tab.inner_text("body"), tab.locator("h2, h3").all_inner_texts()
        tab.goto(front.as_uri())
        health, earned, _ = tab.locator(".answer").all()
        assert "needs attention" in health.inner_text() and "has it earned" in earned.inner_text()
        assert earned.evaluate("answer => answer.getBoundingClientRect().bottom") < 667
    assert [event.url for event in events] == [page.as_uri(), front.as_uri()]
    assert all(name in text for name in NAMES) and "Personalising helps" in text and len(headings) == 11
    for pixels, picture in zip(shown, pictures(page.read_text(encoding="utf-8")), strict=True):
        points = float(ElementTree.fromstring(picture).get("width").removesuffix("pt"))
        smallest = min(map(float, re.findall(r"font(?:-size)?: ([\d.]+)px", picture)))
        assert smallest * pixels / points >= 11


def test_a_curve_gives_the_mean_of_the_rows_at_each_value_when_features_go_together():
    generator = np.random.default_rng(0)
    member = generator.integers(2, size=4000)
    contexts = np.column_stack([member, 10 * member + generator.uniform(0, 12, 4000)])
    model = FittedModel(
        lambda x: (x[:, [1, 1]], np.zeros(x.shape)), contexts, member[::-1], ("member", "visits"), {}
    )
    axis = model.importances()[0].axis
    assert model.curves(axis)[0] == pytest.approx(np.array([[6, 6], [16, 16]]), abs=0.4)


def test_a_tag_is_worded_as_one():
    contexts = np.array([[0.0, 1.0], [1.0, 2.0]])
    leaf = policy_tree.Leaf(
        (policy_tree.Condition(0, 1.0, False), policy_tree.Condition(1, 2.0, True)), 0, 0.0
    )
    found = policy_tree.in_words(leaf, contexts, ["tags: kids", "age"], {})
    assert found == "tags has “kids”, and age is under 2"
