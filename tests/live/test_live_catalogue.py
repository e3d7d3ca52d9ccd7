"""A live bandit with attributes, many arms and slots."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from helpers import Clock

import sacb
from sacb.live.learning.follower import Follower
from sacb.server.access import Tokens
from sacb.server.app import create_app

SEEN = np.array([1, 0.6, 0.3])


def items(first, count):
    """An item's style is the fractional part of its number times the golden ratio."""
    numbers = np.arange(first, first + count)
    return pd.DataFrame(
        {"style": numbers * 0.618034 % 1, "shelf": np.where(numbers % 2, "odd", None)}, numbers
    )


def chances(tastes, arms):
    return 0.05 + 0.45 * np.exp(-((tastes - np.asarray(arms, dtype=int) * 0.618034 % 1) ** 2) / 0.02)


def create(where, count=150, **settings):
    settings = {"silence": "ignore", "seed": 0} | settings
    return sacb.Bandit.create(
        where, range(count), {"taste": "number"}, attributes=items(0, count), **settings
    )


def serve(bandit, rounds, slots=None, clock=None):
    """Returns the last round's mean chance of a click, were every slot seen."""
    generator = np.random.default_rng(0)
    for _ in range(rounds):
        people = pd.DataFrame({"taste": generator.random(100)})
        shown = bandit.decide(people, slots=slots)
        own = chances(people["taste"].to_numpy()[shown.index], shown["arm"])
        clicks = generator.random(len(own)) < own * (SEEN[shown["slot"] - 1] if slots else 1)
        if clock:
            clock.now += 60
            bandit.reward(shown["id"][clicks], 1)
        else:
            bandit.reward(shown["id"], clicks)
    return own.mean()


def test_items_come_change_and_go_with_no_rebuild_and_are_ranked_at_once(where, monkeypatch):
    with create(where) as bandit:
        assert serve(bandit, 20) > 0.4
        other = sacb.Bandit.open(where)
        monkeypatch.delattr(Follower, "warm_started")
        for day in range(1, 5):
            bandit.update_arms(range(150 * day, 150 * day + 150), items(150 * day, 150), retire_others=True)
        assert other.arms == [str(arm) for arm in range(600, 750)] and serve(other, 1) > 0.35
        bandit.update_arms([600, 0], {"style": [0.2, 0.8], "shelf": ["new", None]})
        assert other.explain({"taste": 0.2}, [600, 0]).index[0] == "600"
        assert other.explain({"taste": 0.8}, [600, 0]).index[0] == "0"
        assert bandit.attributes.loc["600"].tolist() == [0.2, "new"]


def test_a_stored_decision_does_not_grow_with_the_catalogue(tmp_path):
    sizes = []
    for count in (200, 5000):
        with create(path := tmp_path / f"{count}.db", count) as bandit:
            bandit.close()
            before = path.stat().st_size
            made = bandit.decide([{"taste": 0.5}] * 300).iloc[-1]
            assert bandit.explain(made["id"])["probability"][made["arm"]] == made["probability"]
        sizes.append(path.stat().st_size - before)
    assert sizes[1] < 1.1 * sizes[0]


def test_slots_are_distinct_and_their_probabilities_match_10_000_draws(tmp_path):
    with create(tmp_path / "s.db", 8, floor=0.02) as bandit:
        serve(bandit, 2, slots=3)
        shown = bandit.decide([{"taste": 0.3}] * 10_000, slots=3)
    assert (shown.groupby(level=0)["arm"].nunique() == 3).all() and shown["id"].is_unique
    cells = shown.groupby(["slot", "arm"])["probability"].agg(["size", "min", "max"])
    errors = (cells["size"] / 10_000 - cells["min"]) / np.sqrt(cells["min"] * (1 - cells["min"]) / 10_000)
    assert len(cells) == 24 and cells["min"].equals(cells["max"]) and errors.abs().max() < 4
    assert cells["min"].min() >= 0.02 and cells["min"].max() > 0.3


def test_a_slate_can_be_retried_but_not_reshaped(where):
    with create(where, 5) as bandit:
        slate = bandit.decide({"taste": 0.1}, id="page", slots=3)
        assert [one.id for one in slate] == ["page:1", "page:2", "page:3"]
        assert bandit.decide({"taste": 0.1}, id="page", slots=3) == slate
        for slots, eligible in ((2, None), (4, None), (3, [0, 1])):
            with pytest.raises(sacb.ReusedIdError):
                bandit.decide({"taste": 0.1}, eligible, id="page", slots=slots)
        assert bandit.history()["slot"].tolist() == [1, 2, 3]


def test_a_row_with_few_eligible_arms_gets_a_shorter_slate(where):
    with create(where, 5) as bandit:
        people, eligible = pd.DataFrame({"taste": [0.1, 0.2, 0.3]}, list("xyz")), [[0, 1], range(5), [4]]
        shown = bandit.decide(people, eligible, id=people.index, slots=3)
        assert shown["id"].tolist() == ["x:1", "x:2", "y:1", "y:2", "y:3", "z:1"]
        assert "".join(shown.index) == "xxyyyz" and shown["slot"].tolist() == [1, 2, 1, 2, 3, 1]
        assert set(shown["arm"]["x"]) == {"0", "1"} and shown.loc["z", "probability"] == 1
        assert bandit.decide(people, eligible, id=people.index, slots=3).equals(shown)


def test_the_best_arm_goes_to_the_best_slot_and_random_slates_are_marked(tmp_path):
    generator, quality, seen = np.random.default_rng(0), np.array([0.6, 0.3, 0.15, 0.05]), np.array([0.3, 1])
    with sacb.Bandit.create(tmp_path / "s.db", range(4), {}, silence="ignore", floor=0.05, seed=0) as bandit:
        for _ in range(8):
            shown = bandit.decide([{}] * 500, slots=2)
            chances = quality[shown["arm"].astype(int)] * seen[shown["slot"] - 1]
            bandit.reward(shown["id"], generator.random(1000) < chances)
        assert (shown["arm"][shown["slot"] == 2] == "0").mean() > 0.75
        log = bandit.log()
    random = log[log["is_random"]]
    assert len(random) / len(log) == pytest.approx(0.2, abs=0.03)
    assert (pd.crosstab(random["slot"], random["arm"], normalize="index") - 0.25).abs().max(axis=None) < 0.06


def test_a_warm_start_is_not_misled_by_the_slots_of_its_rows(tmp_path):
    """The poor arm was mostly on top, and so got more clicks."""
    generator = np.random.default_rng(0)
    slots = np.arange(6000) % 2
    is_good = (generator.random(6000) < 0.85) == slots
    clicks = generator.random(6000) < np.where(is_good, 0.4, 0.25) * np.take([1, 0.2], slots)
    with sacb.Bandit.create(tmp_path / "s.db", ["poor", "good"], {}, silence="ignore") as bandit:
        bandit.warm_start({"arm": np.where(is_good, "good", "poor"), "slot": slots + 1, "reward": clicks})
        assert bandit.explain({})["estimate"].tolist() == pytest.approx([0.25, 0.4], abs=0.07)
        with pytest.raises(sacb.InputError, match="a slot must be from 1 to 50, not 0"):
            bandit.warm_start({"arm": ["good"], "slot": [0], "reward": [1]})


def test_a_rebuilt_model_has_the_attributes_that_arms_had_then_even_if_they_are_gone(where):
    generator = np.random.default_rng(0)
    with sacb.Bandit.create(
        where, [0, 1], {}, attributes={"price": [1, 1]}, silence="ignore", seed=0
    ) as shop:
        for day in range(16):
            # Half of the arms are new, and the others have new prices.
            prices = pd.Series(
                generator.uniform(0, 1, 60), [*range(30), *range(30 * day + 30, 30 * day + 60)]
            )
            shop.update_arms(prices.index, {"price": prices.to_numpy()}, retire_others=True)
            made = shop.decide([{}] * 200, generator.choice(prices.index, (200, 1)), unit=day)
            then = prices[made["arm"].astype(int)].to_numpy()
            shop.reward(made["id"], generator.random(200) < 0.8 - 0.6 * then)
        assert shop.log()["attribute:price"].tail(200).tolist() == then.tolist()
        shop.update_arms(["cheap", "dear"], {"price": [0.1, 0.9]}, retire_others=True)
        shop.erase(0)
        assert shop.explain({})["estimate"][["cheap", "dear"]].tolist() == pytest.approx(
            [0.74, 0.26], abs=0.08
        )
        # An arm that was retired long ago is still known by its name.
        assert shop.decide({}, [30, "dear"]).arm == "dear" and len(shop.attributes) == 512


def test_attributes_are_read_as_a_bare_policy_reads_them_and_a_new_one_is_refused(tmp_path):
    attributes = {"brand": [None, None], "price": [np.nan, np.nan]}
    bandit = sacb.Bandit.create(tmp_path / "a.db", list("ab"), {}, attributes=attributes, silence="ignore")
    assert bandit.attribute_kinds == {"brand": "category", "price": "number"}
    with pytest.raises(sacb.InputError, match="no attribute 'colour'"):
        bandit.update_arms(list("ab"), attributes | {"colour": ["red", "blue"]})


@pytest.mark.parametrize("silence", [0, "ignore"])
def test_an_item_is_not_credited_for_its_slot(tmp_path, silence):
    clock = Clock()
    with create(tmp_path / "s.db", 30, silence=silence, wait=3600, clock=clock, floor=0.005) as bandit:
        assert serve(bandit, 40, slots=3, clock=clock if silence == 0 else None) > 0.37
        assert bandit.status()["slots"] == pytest.approx(SEEN, abs=0.15)
        tastes = np.linspace(0.1, 0.9, 9)
        best = [bandit.explain({"taste": taste})["estimate"].nlargest(3).mean() for taste in tastes]
    # The mean over the slots would be 0.3.
    assert np.mean(best) == pytest.approx(0.47, abs=0.07)


def test_the_lift_over_random_slates_and_its_page(tmp_path):
    with create(tmp_path / "s.db", floor=0.002) as bandit:
        bandit.add_arm("<script>", attributes={"style": 0.5, "shelf": "<b>"})
        bandit.retire_arm("<script>")
        serve(bandit, 30, slots=3)
        found, log = sacb.evaluate(bandit), bandit.log()
    assert sacb.evaluate(log).even_lift == found.even_lift
    seen = SEEN[log["slot"].to_numpy(int) - 1]
    random = chances(log["taste"].to_numpy()[:, None], np.arange(150)).mean(axis=1)
    truth = (seen * (chances(log["taste"], log["arm"]) - random)).mean()
    assert found.has_lift and found.even_lift.interval[0] < truth < found.even_lift.interval[1] < 1.3 * truth
    assert [curve.attribute for curve in found.curves] == ["style"] and list(found.slots) == [1, 2, 3]
    found.report(page := tmp_path / "page.html")
    assert "beats random slates" in page.read_text()
    doing, _, details = page.read_text().partition("The details")
    assert details.count("<tr>") == 3 + 1 + 10 + 3  # Three headers, the lift, items and slots.
    assert "taste is under" in doing and "Usual style" in doing


def test_the_command_line_takes_a_file_of_items(command):
    Path("items.csv").write_text("sku,price,brand,aisle\n007,9.5,acme,1\n008,,=x,2\n009,3,acme,1\n")
    Path("today.csv").write_text("Brand,SKU,price,aisle\nacme,009,4,1\nnew,010,1,3\n")
    Path("visits.csv").write_text("\n".join(["visit", *map(str, range(40))]))
    made = command(
        "init", "s.db", "--items", "items.csv", "--attribute-category", "aisle", "--silence", "ignore"
    )
    assert "price (number), brand (category), aisle (category)" in made.err
    assert (
        "009, 010"
        in command("change", "s.db", "--items", "today.csv", "--item-column", "sku", "--retire-others").out
    )
    shown = pd.read_csv(
        io.StringIO(command("decide", "s.db", "visits.csv", "--slots", 2).out), dtype={"arm": str}
    )
    assert shown["row"].tolist()[:4] == [2, 2, 3, 3] and set(shown["arm"]) == {"009", "010"}
    assert command("report", "s.db").status == 0
    shown.assign(reward=shown["slot"] == 1).to_csv("clicks.csv", index=False)
    command("reward", "s.db", "clicks.csv")
    assert "The slots are worth 100%" in command("status", "s.db").out
    assert "random slates" in command("evaluate", "s.db", "--out", "found").out
    assert command("report", "s.db", "--overwrite").status == 0


def test_a_list_of_prices_is_an_attribute_and_a_list_of_names_changes_none(command):
    Path("items.csv").write_text("name,price,item_id\n" + "".join(f"p{n},{n},{n + 7}\n" for n in range(60)))
    Path("prices.csv").write_text("price\n5\n6\n")
    Path("stock.csv").write_text("name\np3\np4\n")
    made = command("init", "a.db", "--items", "items.csv", "--silence", "ignore")
    assert "Attributes: price (number)\nNot attributes: item_id." in made.err
    assert "p3, p4" in command("change", "a.db", "--items", "stock.csv", "--retire-others").out
    assert sacb.Bandit.open("a.db").attributes["price"]["p3"] == 3
    assert "--attribute price" in command("init", "b.db", "--items", "prices.csv", "--silence", "ignore").err
    command("init", "c.db", "--items", "prices.csv", "--attribute", "price", "--silence", "ignore")
    assert sacb.Bandit.open("c.db").attributes["price"].to_dict() == {"5": 5, "6": 6}


def test_slots_and_items_over_http(tmp_path):
    create(tmp_path / "s.db", 3).close()
    with TestClient(create_app(tmp_path / "s.db", Tokens()), "http://localhost") as client:
        arms = [{"name": name, "attributes": {"style": 0.5, "shelf": None}} for name in ("a", "b")]
        assert client.post("/update-arms", json={"arms": arms, "retire_others": True}).json()["arms"] == [
            "a",
            "b",
        ]
        slate = client.post("/decide", json={"context": {"taste": 1}, "slots": 2, "id": 5}).json()
        assert slate["id"] == "5:1" and {one["arm"] for one in slate["slots"]} == {"a", "b"}
        batch = client.post(
            "/decide/batch", json={"decisions": [{"context": {"taste": 1}, "id": 5}], "slots": 2}
        )
        assert batch.json() == {"decisions": [slate]}
        rows = [{"context": {"taste": 1}, "eligible": arms} for arms in (["b"], None)]
        short = client.post("/decide/batch", json={"decisions": rows, "slots": 3}).json()["decisions"]
        assert [len(slate["slots"]) for slate in short] == [1, 2]


def test_another_policy_refuses_what_it_cannot_do(tmp_path):
    settings = {"policy": "uniform"}
    with pytest.raises(sacb.InputError, match="takes no attributes"):
        create(tmp_path / "s.db", 3, **settings)
    bandit = sacb.Bandit.create(
        tmp_path / "s.db", ["a", "b"], {"taste": "number"}, silence="ignore", **settings
    )
    with pytest.raises(sacb.InputError, match="fills no slots"):
        bandit.decide({"taste": 0}, slots=2)


def test_attributes_are_matched_to_arms_by_an_index_that_names_them(tmp_path):
    prices = pd.Series([1.0, 2.0, 3.0], list("abc"), name="price")
    bandit = sacb.Bandit.create(tmp_path / "a.db", list("cba"), {}, attributes=prices, silence="ignore")
    assert bandit.attributes["price"].to_dict() == {"a": 1, "b": 2, "c": 3}
    bandit.update_arms(["c", "a"], 10 * bandit.attributes.sort_index())
    assert bandit.attributes["price"].to_dict() == {"a": 10, "b": 2, "c": 30}
    bandit.update_arms([907, 15], pd.DataFrame({"sku": [15, 907], "price": [15, 907]}).set_index("sku"))
    assert bandit.attributes["price"]["907"] == 907
    for names, attributes, message in [
        (["a", "d"], prices, "has 0 rows for 'd'"),
        ([7, 3], pd.DataFrame({"price": [1, 2]}, [3, 7]), "in another order"),
        (["a", "b"], {"price": {"b": 2, "a": 1}}, "a dict of lists"),
    ]:
        with pytest.raises(sacb.InputError, match=message):
            bandit.update_arms(names, attributes)


def test_a_stray_cell_does_not_turn_a_numeric_attribute_into_a_category(tmp_path):
    with pytest.raises(sacb.InputError, match="'about 62'"):
        sacb.Bandit.create(
            tmp_path / "a.db", list("ab"), {}, attributes={"price": [9.5, "about 62"]}, silence="ignore"
        )


def test_a_new_item_is_ranked_by_its_cost_too(tmp_path):
    bandit = create(tmp_path / "a.db", costs=dict.fromkeys(range(0, 150, 3), 0.3))
    serve(bandit, 10)
    bandit.update_arms(["free", "dear"], {"style": [0.5, 0.5], "shelf": [None, None]}, costs={"dear": 0.3})
    estimates = bandit.explain({"taste": 0.5}, ["free", "dear"])["estimate"]
    assert estimates["free"] - estimates["dear"] == pytest.approx(0.3, abs=0.12)


def test_the_longest_id_of_a_slate_can_be_rewarded_over_http(tmp_path):
    create(tmp_path / "a.db").close()
    with TestClient(create_app(tmp_path / "a.db", Tokens()), "http://localhost") as client:
        made = client.post("/decide", json={"context": {"taste": 0.5}, "id": "a" * 256, "slots": 10}).json()
        assert client.post("/reward", json={"id": made["slots"][-1]["id"], "reward": 1}).json() == {
            "count": 1
        }
