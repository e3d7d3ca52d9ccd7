"""Exports of slates and of catalogues, and reward against the arms' attributes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from logs import holds

import sacb
from sacb.evaluation.report.wording import Wording

pytestmark = pytest.mark.usefixtures("quick_model")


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
    assert command("report", "log.csv", "--recommendations", "r.csv").status == 0
    assert Wording(stored).claims["What has it earned?"].headline in Path("log.html").read_text()
    assert len(pd.read_csv("r.csv")) == len(shuffled)


@pytest.mark.parametrize("since", [[], ["--since", 0]])
def test_an_export_keeps_the_stores_control_limits_and_the_direction_of_its_metrics(command, since):
    settings = {"control": "0", "caps": {"2": 0.2}, "costs": {"1": 0.1}, "higher_is_better": ["joined, paid"]}
    with sacb.Bandit.create("s.db", range(3), {}, silence="ignore", seed=0, **settings) as bandit:
        made = bandit.decide([{}] * 1500)
        bandit.reward(made["id"], (made["arm"] == "2") | (made.index % 4 == 0))
        bandit.reward(made["id"][made["arm"] != "0"], 1, metric="joined, paid")
    command("export", "s.db", "--settled", *since, "--out", "log.csv")
    stored, found = (sacb.evaluate(name, policies=[]) for name in ("s.db", "log.csv"))
    assert (found.control, found.features, found.metrics) == ("0", (), stored.metrics)
    assert found.verdict == stored.verdict and "Review the limits" in found.verdict
    from_a_database = pd.read_csv("log.csv").rename(columns=str.upper)
    assert sacb.evaluate(from_a_database, policies=[]).verdict.lower() == stored.verdict.lower()
    with pytest.raises(sacb.InputError, match="costs come off its rewards"):
        sacb.evaluate("log.csv", minimise=True)


def test_slates_are_never_taken_for_an_ordinary_log(tmp_path):
    log, history = played(tmp_path / "s.db", 5, 2)
    for table, options, message in [
        (history, {}, "only its settled decisions"),
        (log.drop(columns="choices"), {}, "no column 'choices'"),
        (log.drop(columns="id"), {}, "no column 'id'"),
        (log[["id", "arm", "probability", "slot", "reward"]], {"probability": "probability"}, "holds slates"),
        (log, {"randomised": True}, "leave out randomised"),
        (log.tail(4), {}, "needs two arms with 5 rewards"),
        (log.assign(choices=1), {}, "is no number of eligible arms"),
    ]:
        with pytest.raises(sacb.InputError, match=message):
            sacb.evaluate(table, **options)
    assert sacb.evaluate(log.drop(columns="time")).over_time()["start"][0] == 0


@pytest.mark.parametrize("name", ["slot", "choices"])
def test_a_feature_does_not_make_a_log_one_of_slates(tmp_path, name):
    log, _ = played(tmp_path / "s.db", 3, features=[name], rows=40)
    assert sacb.evaluate(log).features == (name,)


@pytest.mark.parametrize("values", [[1, 2], [2, 3, 4], [5, 9], ["few", "many"], [3]])
def test_a_column_called_choices_spares_no_log_its_audit(values):
    generator, rows = np.random.default_rng(0), 3000
    is_new, arms = generator.random(rows) < 0.5, generator.integers(3, size=rows)
    columns = {
        "id": range(rows),
        "time": range(rows),
        "new": is_new,
        "choices": generator.choice(values, rows),
    }
    log = pd.DataFrame(columns | {"arm": arms, "probability": 1 / 3, "reward": generator.random(rows) < 0.3})
    found = sacb.evaluate(log, policies=[])
    assert holds(found.even_lift, 0) and ("choices" in found.features) == (values != [3])
    with pytest.raises(sacb.InputError, match="the arms depend on 'new'"):
        sacb.evaluate(log.assign(arm=np.where(is_new & (arms == 2), 0, arms)))


def test_a_few_prices_get_a_curve_too(tmp_path):
    played(tmp_path / "s.db", 4, rows=4000, attributes={"price": [40, 30, 20, 10]}, floor=0.1)
    found = sacb.evaluate(tmp_path / "s.db")
    (curve,) = found.curves
    assert curve.points == pytest.approx([10, 20, 30, 40])
    assert curve.series[:, 0] == pytest.approx([0.75, 0.5, 0.25, 0], abs=0.08)
    found.report(page := tmp_path / "page.html")
    assert "The mean reward by price" in page.read_text()


def test_a_curve_goes_by_the_price_that_an_arm_had_when_it_was_given():
    generator = np.random.default_rng(0)
    price, times = generator.uniform(10, 90, 8000), pd.date_range("2026-01-01", periods=8000, freq="min")
    columns = {
        "id": range(8000),
        "time": times,
        "arm": generator.integers(3, size=8000),
        "probability": 1 / 3,
    }
    found = sacb.evaluate(
        pd.DataFrame(columns | {"reward": 100 - price, "attribute:price": price}), policies=[]
    )
    (curve,) = found.curves
    assert not found.features and curve.points == pytest.approx(np.arange(15, 90, 10), abs=1.5)
    assert curve.series[:, 0] == pytest.approx(100 - curve.points)


def test_among_many_arms_the_answer_is_the_lift_over_random_ones():
    generator, chances = np.random.default_rng(0), np.append(np.full(27, 0.1 / 27), [0.3] * 3)
    arms = generator.choice(30, 3000, p=chances)
    log = pd.DataFrame(
        {"arm": arms, "reward": (arms >= 27) + generator.normal(0, 0.5, 3000), "p": chances[arms]}
    )
    log["p"] *= np.resize([0.9, 1.1], 3000)  # Probabilities that vary are no experiment's.
    words = Wording(sacb.evaluate(log, probability="p", control=0))
    assert words.verdict.startswith("The logged policy beats an even split")
    assert len(words.listed) <= 11 and {"0", "27", "28", "29"} <= set(words.listed)


def test_advice_on_a_file_of_items_names_an_option_that_works(command):
    Path("items.csv").write_text("sku,size\na,38\nb,40\nc,XL\n")
    arguments = "init", "s.db", "--items", "items.csv", "--silence", "ignore"
    assert "pass --attribute-category size" in command(*arguments).err
    assert command(*arguments, "--attribute-category", "size").status == 0


def test_amounts_in_the_first_column_are_not_taken_for_the_items_names(command):
    Path("items.csv").write_text("stock,sku\n38,a\n40,b\n")
    run = command("init", "s.db", "--items", "items.csv", "--silence", "ignore")
    assert run.status == 2 and "--item-column sku or --item-column stock" in run.err


def pages(clicks, says_which=True, count=6000):
    """One page in five is random. The others show the first three of ten arms, which appeal most."""
    generator = np.random.default_rng(0)
    is_random = generator.random((count, 1)) < 0.2
    shown = np.where(is_random, generator.random((count, 10)).argsort(axis=1)[:, :3], np.arange(3))
    ids = [f"page-{page}:{slot}" for page in range(count) for slot in (1, 2, 3)]
    columns = {"id": ids, "arm": shown.ravel(), "slot": [1, 2, 3] * count, "choices": 10}
    columns["probability"] = (0.02 + 0.8 * (shown == np.arange(3))).ravel()
    columns |= {"is_random": is_random.repeat(3)} if says_which else {}
    return pd.DataFrame(columns | {"reward": clicks(0.5 - 0.05 * shown, generator).ravel()})


@pytest.mark.parametrize("says_which", [True, False])
def test_a_click_that_only_moves_between_slots_is_no_lift(says_which):
    def one_click(appeal, generator):
        return (appeal == appeal.max(axis=1, keepdims=True)) & (generator.random((len(appeal), 1)) < 0.4)

    found = sacb.evaluate(pages(one_click, says_which))
    assert holds(found.even_lift, 0) and np.ptp(found.even_lift.interval) < 0.02 and not found.has_lift


@pytest.mark.parametrize("says_which", [True, False])
@pytest.mark.parametrize("is_stated", [True, False])
def test_slates_that_are_alike_have_no_lift_whatever_their_lists_lengths(says_which, is_stated):
    """A stated floor makes long lists random more often, and their customers click more on anything."""
    generator, count = np.random.default_rng(0), 6000
    choices = generator.choice([4, 20], (count, 1))
    chances = 0.02 * choices if is_stated else np.full((count, 1), 0.2)
    is_random = generator.random((count, 1)) < chances
    shuffled = (generator.random((count, 20)) + (np.arange(20) >= choices)).argsort(axis=1)[:, :2]
    shown = np.where(is_random, shuffled, np.arange(2))
    columns = {"id": [f"{page}:{slot}" for page in range(count) for slot in (1, 2)], "slot": [1, 2] * count}
    columns |= {"arm": shown.ravel(), "choices": choices.repeat(2)}
    columns["probability"] = (chances / choices + (1 - chances) * (shown == np.arange(2))).ravel()
    columns |= {"is_random": is_random.repeat(2)} if says_which else {}
    clicks = generator.random(shown.shape) < 0.03 * choices
    lift = sacb.evaluate(pd.DataFrame(columns | {"reward": clicks.ravel()})).even_lift
    assert abs(lift.value) < 0.03 and np.ptp(lift.interval) < 0.07


def test_slates_have_their_true_lift_and_take_every_option():
    log = pages(lambda appeal, generator: generator.random(appeal.shape) < appeal)
    found = sacb.evaluate(log)
    difference = log["reward"].mean() - log["reward"][log["is_random"]].mean()
    assert found.even_lift.value == pytest.approx(difference, abs=0.001) and not found.features
    assert sacb.evaluate(log.drop(columns="is_random")).even_lift.value == pytest.approx(
        difference, abs=0.005
    )
    assert found.per == "slot" and found.has_lift and holds(found.even_lift, 0.8 * (0.45 - 0.275))
    found = sacb.evaluate(
        log, costs={0: 0.3}, minimise=True, control=9, rule=lambda x: [5] * len(x), policies="uniform"
    )
    assert holds(found.arms["0"], 0.8) and holds(found.rule, 0.25) and found.control == "9"
    assert not found.has_lift and found.best_arm in "789"
    assert found.replays["uniform"].decisions > 20 and found.to_dict()["per"] == "slot"


def test_an_outside_log_with_thousands_of_arms(tmp_path):
    generator = np.random.default_rng(0)
    shown = generator.poisson(4000, 2000)
    clicks = generator.binomial(shown, np.where(np.arange(2000) == 1234, 0.06, 0.02))
    log = pd.DataFrame({"arm": range(2000), "impressions": shown, "reward": clicks})
    found = sacb.evaluate(log, randomised=True, weight="impressions")
    assert len(found.arms) == 2000 and found.best_arm == "1234" and holds(found.difference(1234, 7), 0.04)
    assert found.arms["7"].value == pytest.approx(clicks[7] / shown[7], abs=1e-4)
    assert (found.summary()["kind"] == "arm").sum() == 100


def test_a_store_with_more_categories_than_a_file_may_have(tmp_path):
    with sacb.Bandit.create(
        tmp_path / "s.db", ["a", "b"], {"town": "category"}, silence="ignore", seed=0
    ) as bandit:
        made = bandit.decide(pd.DataFrame({"town": [f"t{number}" for number in range(10_100)]}))
        bandit.reward(made["id"], made["arm"] == "a")
        assert sacb.evaluate(bandit).best_arm == "a"
