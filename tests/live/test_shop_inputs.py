"""Candidates' features, tags, text and times, the ways to get data out, and plans."""

import io
import json
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import Clock
from scipy.stats import norm

import sacb
from sacb.inference.intervals import anytime_z
from sacb.live.learning import encoding
from sacb.spelling import tags_of, words_of

KINDS = {"tags": "tags", "query": "text", "seen_at": "time"}
CONTEXT = {"tags": ["sale", "Home, Garden"], "query": "red boots", "seen_at": "2026-03-01T18:10:00-05:00"}


def create(where, features=KINDS, arms="ab", **settings):
    return sacb.Bandit.create(where, list(arms), features, **{"silence": "ignore", "seed": 1} | settings)


def visits(count):
    """The arm a pays 1 for the tag sale, 1 for the word boots and 1 in the evening, and b always 1.5."""
    generator = np.random.default_rng(0)
    sale, boots = generator.random((2, count)) < 0.4
    noise, seconds = generator.integers(40, size=(count, 3)), generator.integers(30 * 86_400, size=count)
    frame = pd.DataFrame(
        {
            "tags": [["Sale"] * int(own) + [f"t{one}"] for own, one in zip(sale, noise[:, 0], strict=True)],
            "query": [
                f"w{x} w{y}" + " Boots!" * int(own) for own, (_, x, y) in zip(boots, noise, strict=True)
            ],
            "seen_at": pd.to_datetime(1_800_000_000 + seconds, unit="s"),
        }
    )
    gains = 1.0 * sale + boots + (frame["seen_at"].dt.hour >= 15).to_numpy()
    return frame, gains, generator.normal(0, 0.5, count)


def test_only_the_words_that_matter_reach_the_model_and_the_report(tmp_path, quick_model):
    frame, gains, noise = visits(1500)
    with create(tmp_path / "s.db") as bandit:
        for rows in np.split(np.arange(1500), 3):
            made = bandit.decide(frame.iloc[rows])
            bandit.reward(made["id"], np.where(made["arm"] == "a", gains[rows], 1.5) + noise[rows])
        assert ((made["arm"] == "a") == (gains[rows] > 1.5)).mean() > 0.85
        assert bandit._learner.follower.model.screen.vocabulary == [("query", "boots"), ("tags", "sale")]
        before = bandit.explain(frame[:5])
    with sacb.Bandit.open(tmp_path / "s.db") as bandit:
        assert bandit.explain(frame[:5]).equals(before)
        found = sacb.evaluate(bandit)
    assert set(found.features) == {"tags: sale", "query: boots", "seen_at: hour"}


@pytest.mark.parametrize("written", ["|".join, json.dumps, list])
def test_evaluate_and_init_recognise_them_in_a_table(command, quick_model, written):
    frame, gains, noise = visits(1500)
    arms = np.random.default_rng(1).choice(["a", "b"], 1500)
    log = frame.assign(
        tags=frame["tags"].map(written), arm=arms, reward=np.where(arms == "a", gains, 1.5) + noise
    )
    found = sacb.evaluate(log, randomised=True, policies=[])
    assert found.features == ("tags: sale", "query: boots", "seen_at: hour")
    assert sacb.evaluate(log.assign(reward=noise), randomised=True, policies=[]).features == ()
    others = {
        "town": np.resize(["Paris, France", "New York"], 1500),
        "born": "1980-01-31",
        "name": log["query"],
    }
    log.assign(**others).to_csv("sample.csv", index=False)
    command("init", "s.db", "--arm", "a", "--arm", "b", "--sample", "sample.csv", "--silence", "ignore")
    with sacb.Bandit.open("s.db", lazy=True) as bandit:
        assert bandit.features == KINDS | {"town": "category"}


def test_a_weekday_counts_once_it_is_shown_to(tmp_path):
    times = pd.Series(pd.date_range("2026-03-02", periods=28).repeat(25)).sample(frac=1, random_state=0)
    with create(tmp_path / "s.db", {"at": "time"}) as bandit:
        made = bandit.decide({"at": times})
        bandit.reward(made["id"], (made["arm"] == "a") == (times.dt.day_of_week == 4).to_numpy())
        scores = bandit.explain({"at": ["2027-01-01", "2027-01-02"]})
    assert scores["estimate"].round().tolist() == [1, 0, 0, 1]


def test_the_spellings_of_tags_words_and_times(where):
    for text in ("a|b c", "a, b c", '["a", "b c"]', "['a' 'b c']", '{a,"b c"}', "a;b c;"):
        assert tags_of(text) == ["a", "b c"]
    assert words_of("Größe_42, 赤い!") == ["grösse", "42", "赤", "い"]
    assert encoding.hour(CONTEXT["seen_at"]) == 18 + 1 / 6
    assert encoding.words("time", "2026-03-01T23:00-05:00") == {"Sunday", "weekend", "Mar to May"}
    with create(where) as bandit:
        assert bandit.decide(CONTEXT, id=1) == bandit.decide(CONTEXT, id=1)
        bandit.decide([dict.fromkeys(KINDS), {"tags": "a|b", "query": 7, "seen_at": 0}])
        bandit.decide({"tags": {"b", "a"}, "query": "", "seen_at": datetime(2026, 1, 2)})
        zoned = pd.DataFrame([CONTEXT]).assign(
            seen_at=pd.Timestamp(CONTEXT["seen_at"]).tz_convert("America/Lima")
        )
        assert bandit.decide(zoned, id=[1])["id"][0] == "1"  # A retry, so it has the same context.
        for name, cell in (("tags", {"a": 1}), ("query", ["a"]), ("seen_at", "noon"), ("seen_at", 1.8e12)):
            with pytest.raises(sacb.InputError, match=name):
                bandit.decide([CONTEXT | {name: cell}])
        history = bandit.history()
    assert history["tags"].tolist() == [CONTEXT["tags"], None, ["a", "b"], ["a", "b"]]
    assert history["seen_at"].tolist() == [
        CONTEXT["seen_at"],
        None,
        "1970-01-01T00:00:00+00:00",
        "2026-01-02T00:00:00",
    ]


@pytest.mark.parametrize("count", [3, 150])
def test_each_candidates_features_decide_and_are_recorded(where, count):
    generator, arms = np.random.default_rng(0), list(map(str, range(count)))
    settings = {
        "attributes": {"Price": [2.0] * count},
        "arm_features": {"score": "number", "price": "number"},
    }
    with create(where, {}, arms, **settings) as bandit:
        for _ in range(2):
            offered = [generator.choice(arms, 2, replace=False).tolist() for _ in range(200)]
            given = [{arm: {"score": generator.random()} for arm in own} for own in offered]
            made = bandit.decide([{}] * 200, given)
            scores = [own[arm]["score"] for own, arm in zip(given, made["arm"], strict=True)]
            bandit.reward(made["id"], generator.normal(scores, 0.1))
        assert np.mean(scores) > 0.6  # The better of two has 2/3.
        assert bandit.history()["attribute:score"][200:].tolist() == scores
        asked = {"0": {"score": 0.1}, "1": {"SCORE": "0.9", "price": 1}, "2": None}
        assert bandit.explain({}, asked)["estimate"][["0", "1"]].tolist() == pytest.approx(
            [0.1, 0.9], abs=0.1
        )
        bandit.decide_each([{"context": {}, "eligible": asked, "slots": 3}, {"context": {}, "slots": 3}])
        last = bandit.history()[400:403].set_index("arm")
        assert last["attribute:Price"].to_dict() == {"0": 2, "1": 1, "2": 2}
        assert json.loads(last["candidates"]["0"])["1"] == {"score": 0.9, "Price": 1}
        for wrong, message in (
            ({"scor": 1}, "no arm feature 'scor'"),
            ({"score": "high"}, "'score' must"),
            (1, "a dict"),
        ):
            with pytest.raises(sacb.InputError, match=message) as refused:
                bandit.decide([{}] * 2, [None, {"0": wrong}])
            assert refused.value.row == 1


def test_a_cursor_gives_what_is_new_or_has_changed(where):
    with create(where, {}, wait=60, silence=0, clock=(clock := Clock())) as bandit:

        def news():
            nonlocal cursor
            cursor = (part := bandit.history(since=cursor)).attrs["cursor"]
            assert list(part) == list(bandit.history(since=cursor))
            return dict(zip(part["id"], part["status"], strict=True))

        bandit.decide([{}] * 3, id=list("xyz"), unit=[None, None, "ann"])
        cursor = bandit.history().attrs["cursor"]
        assert news() == {}
        bandit.reward("x", 1)
        clock.now += 50
        bandit.decide({}, id="new")
        assert news() == {"x": "rewarded", "new": "pending"}
        clock.now += 20
        assert bandit.log(since=cursor)["id"].tolist() == list("xyz")
        assert news() == {"x": "rewarded", "y": "silent", "z": "silent"}
        bandit.reward("z", 1, metric="left")
        bandit.void("y")
        assert news() == {"y": "void", "z": "silent"}
        assert bandit.history(since=clock.now - 1)["id"].tolist() == ["y", "z"]
        bandit.erase("ann")
        assert list(news()) == ["x", "y", "new"]
        with pytest.raises(sacb.InputError, match="cursor of an earlier export"):
            bandit.history(since="yesterday")


@pytest.mark.parametrize("settled", [[], ["--settled"]])
def test_a_warehouse_learns_of_voids_and_erasures_and_keeps_what_was_pruned(command, settled):
    def synced():
        nonlocal table, cursor
        run = command("export", "s.db", *settled, "--since", cursor)
        part, cursor = pd.read_csv(io.StringIO(run.out), index_col="id"), run.err.split()[-1]
        for name in ("time", "replaces_since"):
            part[name] = pd.to_datetime(part[name], utc=True)
        if table is not None:
            is_gone = (table["time"] >= part["replaces_since"].min()) | table.index.isin(part.index)
            part = pd.concat([table[~is_gone], part])
        table = part
        return "".join(sorted(table["reward"].dropna().index))

    table, cursor = None, 0
    with create("s.db", {}, clock=(clock := Clock())) as bandit:
        for id in "abcdef":
            clock.now += 86_400
            bandit.reward(bandit.decide({}, id=id, unit=id), 1)
        assert synced() == "abcdef"
        bandit.void("f")
        assert synced() == "abcde"
        bandit.void("d")
        assert synced() == "abce"
        bandit.prune(table["time"]["b"])
        bandit.erase("b")
        assert synced() == synced() == "ace"
        assert len(bandit.history(since=cursor)) == 0
        bandit.erase(list("acdef"))
        bandit.history(since=cursor).to_parquet("part.parquet")
        assert pd.Timestamp(pd.read_parquet("part.parquet").attrs["replaces_since"]) < table["time"]["c"]


def test_an_evaluation_reads_the_journal_once(tmp_path, monkeypatch, quick_model):
    with create(tmp_path / "s.db", {}) as bandit:
        made = bandit.decide([{}] * 100)
        bandit.reward(made["id"], made.index % 2)
        bandit.reward(made["id"][::3], 1, metric="left")
        bandit.status()  # The model is now up to date.
        queries, pages = [], bandit._store.pages
        monkeypatch.setattr(bandit._store, "pages", lambda *query: queries.append(query[:2]) or pages(*query))
        assert "left" in sacb.evaluate(bandit).metrics
    assert queries and all(queries.count(query) == 1 for query in queries)


def test_files_go_in_with_candidates_and_come_out_in_parts(command):
    create("s.db", arm_features={"score": "number"}).close()
    pd.DataFrame([CONTEXT | {"tags": "sale|=1+1", "score:a": 0.25, "Score:b": 0.75}] * 2).to_csv(
        "in.csv", index=False
    )
    scores = pd.read_csv(io.StringIO(command("explain", "s.db", "--file", "in.csv").out))
    assert scores[["row", "arm"]].to_numpy().tolist() == [[2, "a"], [2, "b"], [3, "a"], [3, "b"]]
    cursor = command("export", "s.db", "--since", 0, "--out", "empty.parquet").err.split()[-1]
    command("decide", "s.db", "in.csv", "--eligible", "b")
    command("export", "s.db", "--since", cursor, "--out", "next.parquet")
    empty, part = map(pd.read_parquet, ("empty.parquet", "next.parquet"))
    assert (len(empty), pq.read_schema("empty.parquet")) == (0, pq.read_schema("next.parquet"))
    assert (part["attribute:score"].tolist(), list(part["tags"][0])) == ([0.75] * 2, ["sale", "=1+1"])
    assert len(command("export", "s.db", "--since", part["cursor"][0]).out.splitlines()) == 1
    pd.DataFrame([CONTEXT | {"seen_at": 46082.75}]).to_csv("serial.csv", index=False)
    assert "row 2, column 'seen_at': '46082.75' is no time" in command("decide", "s.db", "serial.csv").err
    assert '"[""sale"",""=1+1""]"' in command("export", "s.db").out


def test_a_plan_is_near_the_formula_for_an_even_split(command):
    """With floors of a half, half of the served units get the lift. Many looks prove it a bit sooner."""
    options = "--rate", "3%", "--traffic", "1,000", "--lift", 0.2, "--holdout", 0.2, "--floor", 0.5, "--json"
    found = json.loads(command("plan", *options).out)
    for key, power in (("days", 0.5), ("likely_days", 0.8)):
        z = anytime_z(1000 * found[key]) + norm.ppf(power)
        assert 0.7 < found[key] / (z**2 * (0.03 * 0.97 / 0.2 + 0.033 * 0.967 / 0.8) / 0.003**2 / 1000) < 1.05
    assert sacb.plan(0.03, 1000, 0.2, floor=0.2).days < sacb.plan(0.03, 1000, 0.2).days
    assert "write 3% as 0.03" in command("plan", "--rate", 3, "--traffic", 10, "--lift", 0.1).err


def test_a_tag_that_predicts_the_arm_is_refused_with_an_option_that_works(quick_model):
    generator = np.random.default_rng(0)
    has = generator.random((6000, 5)) < 0.4
    tags = ["|".join(np.array(["sale", "shoes", "new", "kids", "gift"])[row]) for row in has]
    arms = generator.random(6000) < np.where(has[:, 0], 0.8, 0.2)
    log = pd.DataFrame(
        {"tags": tags, "arm": 1 * arms, "reward": generator.random(6000) < 0.1 + 0.4 * has[:, 0]}
    )
    with pytest.raises(sacb.InputError, match=r"strata=\['tags'\]"):
        sacb.evaluate(log, randomised=True, policies=[])
    found = sacb.evaluate(log, randomised=True, policies=[], strata="tags")
    assert abs(found.difference(1, 0).value) < 0.05


@pytest.mark.parametrize("count", [2, 101])
def test_a_part_of_an_export_is_evaluated_as_the_whole_is(command, quick_model, count):
    generator = np.random.default_rng(0)
    with create("s.db", {"x": "number"}, map(str, range(count))) as bandit:
        made = bandit.decide({"x": generator.random(600)})
        bandit.reward(made["id"], generator.random(600))
    command("export", "s.db", "--settled", "--out", "whole.csv")
    command("export", "s.db", "--settled", "--since", 0, "--out", "part.csv")
    whole, part = (sacb.evaluate(name, policies=[]) for name in ("whole.csv", "part.csv"))
    assert (part.features, part.log.is_catalogue) == (("x",), count > 100)
    assert part.even_lift.interval == whole.even_lift.interval
