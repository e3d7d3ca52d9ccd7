"""Units, strata and the audit: whatever predicts the arms is accounted for, or the log is refused."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from logs import holds, tied, trial
from scipy.stats import ttest_ind

import sacb
from sacb.evaluation.logs.draws import Draws, threshold

ROWS = 1500
pytestmark = pytest.mark.usefixtures("quick_model")


def evaluate(frame, **options):
    return sacb.evaluate(frame.drop(columns="p", errors="ignore"), randomised=True, policies=[], **options)


def campaigns(count=12):
    """Each had its own split and its own rate. The second arm adds 0.02, and pooling says that it loses."""
    generator = np.random.default_rng(0)
    which = generator.integers(count, size=8000)
    arms = 1 * (generator.random(8000) < np.where(which % 2, 0.5, 0.2))
    bought = generator.random(8000) < np.where(which % 2, 0.04, 0.3) + 0.02 * arms
    return pd.DataFrame({"key": which + 100, "arm": arms, "reward": bought})


def by_store(stores=12):
    generator = np.random.default_rng(0)
    store = np.arange(ROWS) % stores
    rewards = generator.normal(size=stores)[store] + generator.normal(0, 0.1, ROWS)
    return pd.DataFrame({"key": store, "arm": generator.permutation(stores)[store] % 2, "reward": rewards})


def returning(customers=40):
    generator = np.random.default_rng(2)
    who = generator.integers(customers, size=ROWS)
    rewards = generator.normal(size=customers)[who] + generator.normal(0, 0.5, ROWS)
    return pd.DataFrame({"key": who, "arm": generator.integers(2, size=ROWS), "reward": rewards})


def visits(users=3000):
    """Users were randomised. The second arm brings 3 visits for 2, and 0.45 orders for 0.36."""
    generator = np.random.default_rng(0)
    arms = generator.integers(2, size=users)
    who = generator.permutation(np.repeat(np.arange(users), 1 + generator.poisson(1 + arms)))
    bought = generator.random(len(who)) < np.where(arms[who], 0.15, 0.18)
    return pd.DataFrame({"key": who, "arm": arms[who], "reward": bought})


def ramped(first=0.1):
    """The split went to 50/50 as the reward rose. Both arms earn 0.4."""
    frame = trial(
        lambda x: np.column_stack([0.1 + 0.6 * (x >= 0.5)] * 2), ROWS, lambda x: np.where(x < 0.5, first, 0.5)
    )
    frame = frame.sort_values("x", ignore_index=True)
    return frame.drop(columns="x"), pd.Timestamp("2025-01-22") + pd.to_timedelta(20 * frame["x"] // 1, "D")


TELLING_NAMES = ["user_id", "campaign_id", "customer", "date", "time", "count", "clicks", "unit", "weight"]


@settings(max_examples=15)
@given(st.sampled_from(TELLING_NAMES) | st.from_regex(r"[A-Z][a-z]{6,9}", fullmatch=True), st.booleans())
def test_no_name_of_a_column_turns_a_right_answer_into_a_wrong_one(name, is_text):
    def renamed(frame):
        return frame.assign(key="k" + frame["key"].astype(str) if is_text else frame["key"]).rename(
            columns={"key": name}
        )

    with pytest.raises(sacb.InputError, match=f"pass strata=\\['{name}'\\]"):
        evaluate(renamed(campaigns()))
    assert holds(evaluate(renamed(campaigns()), strata=name).difference(1, 0), 0.02)
    assert np.ptp(evaluate(renamed(by_store())).difference(1, 0).interval) > 1
    # Forty customers with a standard deviation of 1 give an interval about 0.64 wide, and the rows 0.16.
    assert np.ptp(evaluate(renamed(returning())).arms["0"].interval) > 0.45
    assert evaluate(renamed(visits())).best_arm == "1"


@pytest.mark.parametrize("count", [2, 12, 400])
def test_strata_give_the_stratified_difference(count):
    frame = campaigns(count)
    with pytest.raises(sacb.InputError, match=r"depend on 'key'.*pass strata=\['key'\]"):
        evaluate(frame)
    means = frame.groupby(["key", "arm"])["reward"].mean().unstack().dropna()
    sizes = frame["key"].value_counts()
    found = evaluate(frame.assign(key=frame["key"] * 7), strata="key", exclude="key")
    expected = np.average(means[1] - means[0], weights=sizes[means.index])
    # The model's predictions move it by a small part of its interval.
    assert abs(found.difference(1, 0).value - expected) < np.ptp(found.difference(1, 0).interval) / 8
    assert f"each of {count} strata" in found.notes[0]


def test_the_refusal_of_pooled_campaigns_names_one_option():
    with pytest.raises(sacb.InputError, match=r"^[^=]*pass strata=\['campaign_id'\]$"):
        evaluate(campaigns().rename(columns={"key": "campaign_id"}))


def test_no_other_role_hides_a_column_that_predicts_the_arm():
    for options in ({"unit": "key"}, {"include": "key"}, {"categories": "key"}):
        with pytest.raises(sacb.InputError, match=r"pass strata=\['key'\]"):
            evaluate(campaigns(), **options)
    assert "Otherwise pass strata=['key']" in evaluate(campaigns(), exclude="key").notes[0]


def test_arms_that_depend_on_features_are_refused():
    with pytest.raises(sacb.InputError, match=r"depend on 'x'.*pass strata=\['x'\]"):
        evaluate(trial(share=lambda x: 0.2 + 0.6 * x))
    with pytest.raises(sacb.InputError, match=r"depend on 'x'.*Correct the probabilities"):
        sacb.evaluate(
            trial(share=lambda x: 0.2 + 0.6 * x).assign(p=np.resize([0.48, 0.52], 600)), probability="p"
        )
    frame = trial().assign(side=np.arange(600) % 2)
    with pytest.raises(sacb.InputError, match="depend on 'x' and 'side'"):
        evaluate(frame.assign(arm=(frame["x"] > 0.5) ^ frame["side"]))
    with pytest.raises(sacb.InputError, match="'x'"):
        evaluate(frame.assign(arm=frame["x"].round(2) > 0.5).round({"x": 2}))


@pytest.mark.parametrize("share", [0.5, 0.03, lambda x: 0.02 + 0.96 * (x > 0.5)])
def test_the_statistic_is_at_most_standard_normal_for_honest_draws_and_large_for_others(share):
    log = sacb.evaluate(trial(rows=ROWS, share=share), probability="p", policies=[]).log
    generator, draws = np.random.default_rng(0), Draws(log)
    placebos = [draws.within(generator.integers(cells, size=ROWS)) for cells in [2, 20, 500] * 300]
    assert np.mean(np.greater(placebos, 2.33)) <= 0.02 and max(placebos) < threshold(900)
    assert draws.within(log.arms[draws.rows]) > threshold(900)


def test_a_significant_but_slight_imbalance_passes():
    lines = pd.DataFrame(
        {"half": [0, 0, 1, 1], "arm": [0, 1, 0, 1], "n": [505, 495, 495, 505], "reward": 0.1}
    )
    assert evaluate(lines.assign(n=10**5 * lines["n"]), weight="n").arms


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%a, %d %b %Y", "%Y年%m月%d日"])
def test_a_split_that_changed_is_refused_until_its_dates_are_strata(spelling):
    frame, dates = ramped()
    frame["Datum"] = dates.dt.strftime(spelling).mask(frame.index == 7)
    with pytest.raises(sacb.InputError, match=r"pass strata=\['Datum'\]"):
        evaluate(frame.sample(frac=1, random_state=0))
    found = evaluate(frame.sample(frac=1, random_state=0), strata="Datum")
    assert "each of 2 strata" in found.notes[0] and "blank (1)" in found.notes[0]
    assert holds(found.difference("a", "b"), 0) and np.ptp(found.difference("a", "b").interval) < 0.25
    assert evaluate(frame, strata="Datum").over_time()["start"][0] == pd.Timestamp("2025-01-22", tz="UTC")


def test_a_stated_time_is_a_stratum_only_if_the_split_changed():
    frame, dates = ramped()
    with pytest.raises(sacb.InputError, match=r"order of the rows.*add each row's date"):
        evaluate(frame)
    found = evaluate(frame.assign(step=np.where(dates < "2025-02-01", "pilot", "launch")), time="step")
    assert "each of 2 strata" in found.notes[0] and holds(found.arms["b"], 0.4)
    for options in ({"time": "date"}, {"strata": "date"}):
        assert not evaluate(ramped(first=0.5)[0].assign(date=dates), **options).notes


def test_a_period_without_an_arm_says_nothing_of_it():
    frame, dates = ramped(first=0)
    found = evaluate(frame.assign(date=dates), strata="date")
    assert holds(found.arms["b"], 0.4) and found.arms["b"].overlap == pytest.approx(0.5, abs=0.03)
    assert holds(found.difference("a", "b"), 0) and np.ptp(found.difference("a", "b").interval) < 0.2
    with pytest.raises(sacb.InputError, match="one after another"):
        evaluate(frame.assign(date=dates, arm=dates > "2025-01-31"))
    with pytest.raises(sacb.InputError, match="follow one another"):
        evaluate(frame.assign(day=dates.dt.day_of_year, arm=dates > "2025-01-31"))


@pytest.mark.parametrize("options", [{}, {"exclude": "key"}, {"unit": "key", "per_decision": True}])
def test_a_few_randomised_stores_give_students_interval(options):
    means = by_store().groupby(["arm", "key"])["reward"].mean()
    student, found = ttest_ind(means[0], means[1]).confidence_interval(), evaluate(by_store(), **options)
    assert found.per == "decision" and 1 < np.ptp(found.difference(0, 1).interval) / np.ptp(student) < 2


@pytest.mark.parametrize("options", [{}, {"unit": "key"}, {"costs": {1: 0.01}}])
def test_randomised_users_are_compared_by_their_totals(options):
    frame = visits()
    net = frame["reward"] - frame["arm"] * ("costs" in options) * 0.01
    totals = net.groupby([frame["arm"], frame["key"]]).sum()
    found = evaluate(
        frame.assign(date=pd.date_range("2025-01-01", periods=len(frame), freq="min")), **options
    )
    welch = ttest_ind(totals[1], totals[0], equal_var=False).confidence_interval()
    assert found.per == "unit" and found.difference(1, 0).interval == pytest.approx(welch, abs=0.003)
    assert "for each “key”" in found.verdict and len(found.recommendations()) == 3000
    assert holds(evaluate(frame, per_decision=True).difference(1, 0), -0.03)


def test_randomised_cities_with_a_line_for_each_day_are_compared_by_their_totals():
    generator, city = np.random.default_rng(0), np.arange(20).repeat(14)
    shown = generator.poisson(100 + 40 * city)
    lines = pd.DataFrame(
        {"city": city, "arm": city % 2, "n": shown, "reward": generator.binomial(shown, 0.1)}
    )
    found = evaluate(lines, weight="n", unit="city")
    assert found.arms["1"].value == pytest.approx(lines["reward"][city % 2 == 1].sum() / 10, rel=0.05)


def test_two_files_that_were_joined_and_numbered_are_an_ordinary_log():
    assert evaluate(trial().sort_values("arm").assign(id=np.arange(600))).has_gain


def test_users_who_switched_arm_count_for_their_first():
    frame = visits()
    strays = frame["key"].duplicated() & (np.random.default_rng(1).random(len(frame)) < 0.08)
    switched = frame.assign(arm=frame["arm"] ^ (1 * strays))
    with pytest.raises(sacb.InputError, match="pass unit='key'"):
        evaluate(switched)
    assert evaluate(switched, unit="key").arms == evaluate(frame).arms


def test_variants_of_the_arms_are_not_taken_for_randomised_units():
    frame = trial(rows=ROWS)
    frame["creative"] = frame["arm"] + (frame.index % np.where(frame["arm"] == "a", 2, 6)).astype(str)
    with pytest.raises(sacb.InputError, match="each value of 'creative' has one arm"):
        evaluate(frame)
    assert evaluate(frame, exclude="creative").log.units is None


def test_of_several_ids_the_one_that_rewards_go_by_is_the_unit():
    frame = returning().rename(columns={"key": "user_id"}).assign(item_id=np.arange(ROWS) % 31)
    assert evaluate(frame).log.unit_name == "user_id"


def test_a_smooth_feature_or_a_declared_list_widens_no_interval():
    frame = returning()
    for found in (
        evaluate(
            frame.assign(reward=frame["reward"].sample(frac=1, random_state=0).to_numpy() + frame["key"] / 10)
        ),
        evaluate(frame, include="key"),
    ):
        assert found.log.possible_units is None and not found.notes


@pytest.mark.parametrize("repeats", ["runs", "moved", "coarse copies"])
def test_visits_without_an_id_are_refused(repeats):
    generator = np.random.default_rng(1)
    frame = trial(tied, 400).assign(y=generator.random(400), z=generator.random(400))
    if repeats == "runs":
        frame = by_store(100).sort_values("key", kind="stable").drop(columns="key")
    elif repeats == "moved":
        frame = frame.iloc[generator.integers(400, size=800)]
        frame[["x", "y", "z"]] += generator.normal(0, 0.01, (800, 3))
    else:
        frame = pd.concat([(4 * frame[["x", "y", "z"]] // 1).join(frame[["arm", "reward"]])] * 5)
    with pytest.raises(sacb.InputError, match="Add the id of whatever was randomised"):
        evaluate(frame)


def test_households_without_an_id_get_the_interval_that_their_id_gives():
    generator = np.random.default_rng(0)
    home = np.repeat(np.arange(3000), generator.choice([1, 2], 3000, p=[0.2, 0.8]))
    frame = pd.DataFrame({"arm": generator.integers(2, size=3000), "reward": generator.normal(size=3000)})
    frame = frame.iloc[home].assign(x=generator.random(len(home)))
    found = evaluate(frame)
    # A sum of 1 or 2 equal rewards has the variance 3.4, so rows alone would give an interval 27% narrower.
    expected = 2 * 1.96 * np.sqrt(4 * 3.4 / 3000) / 1.8
    assert np.ptp(found.difference(1, 0).interval) == pytest.approx(expected, rel=0.1)
    assert "each run of one arm" in found.notes[0] and not found.carries_over
    assert evaluate(frame.assign(town_id=home // 100)).log.unit_name == "town_id"
    with pytest.raises(sacb.InputError, match="Add the id of whatever was randomised"):
        evaluate(frame.assign(item_id=generator.integers(30, size=len(home))))


def test_copies_of_rows_count_once():
    once = trial(tied, 600)
    found = evaluate(pd.concat([once, *[once[:200]] * 4]))
    assert not found.has_gain and found.per == "decision" and "one of 600 units" in found.notes[0]


def test_like_rows_with_draws_of_their_own_stay_apart():
    frame = trial(rows=ROWS, share=lambda x: 0.02 + 0.96 * (x > 0.5)).round({"x": 3})
    for rows in (frame, frame.sort_values(["arm", "x"])):
        assert sacb.evaluate(rows, probability="p", policies=[]).log.units is None


def test_the_chance_of_treatment_is_refused_and_the_remedy_works():
    frame = trial(tied, ROWS, lambda x: 0.2 + 0.6 * x)
    frame = frame.assign(p=0.2 + 0.6 * frame["x"]).drop(columns="x")
    with pytest.raises(sacb.InputError, match="1 minus that in the untreated rows"):
        sacb.evaluate(frame, probability="p")
    mended = frame.assign(p=frame["p"].where(frame["arm"] == "b", 1 - frame["p"]))
    assert holds(sacb.evaluate(mended, probability="p").arms["a"], 0.5)


@pytest.mark.parametrize("name", ["user_id", "Kunde"])
@pytest.mark.parametrize("is_spoiled", [True, False])
def test_earlier_offers_that_affect_later_rewards_are_reported(name, is_spoiled):
    generator = np.random.default_rng(0)
    coupons = generator.random((5, 1000)) < 0.3
    waits = (coupons.cumsum(axis=0) > coupons) & ~coupons & is_spoiled
    bought = generator.random(coupons.shape) < 0.1 + 0.3 * generator.random(1000) * ~waits + 0.1 * coupons
    found = evaluate(
        pd.DataFrame({name: np.tile(np.arange(1000), 5), "arm": coupons.ravel(), "reward": bought.ravel()})
    )
    assert found.carries_over == ("Only a holdout can tell" in found.verdict) == is_spoiled


@pytest.mark.parametrize("is_spoiled", [True, False])
def test_carry_over_is_found_though_a_bandit_settles_on_the_coupon(is_spoiled):
    generator = np.random.default_rng(0)
    chances = np.array([0.2, 0.3, 0.9, 0.97, 0.97, 0.97])[:, None] + np.zeros(2500)
    coupons = generator.random(chances.shape) < chances
    waits = (coupons.cumsum(axis=0) > coupons) & ~coupons & is_spoiled
    columns = {"user_id": np.tile(np.arange(2500), 6), "arm": coupons.ravel()}
    columns["reward"] = (generator.random(chances.shape) < 0.3 - 0.15 * waits).ravel()
    frame = pd.DataFrame(columns | {"p": np.where(coupons, chances, 1 - chances).ravel()})
    assert sacb.evaluate(frame, probability="p").carries_over == is_spoiled


def test_a_log_that_could_hardly_show_carry_over_says_so():
    frame = trial(share=lambda x: 0.97 - 0.94 * (x > 0.5))
    returning, new = (
        sacb.evaluate(frame.assign(user_id=frame.index % users), probability="p") for users in (200, 590)
    )
    assert not returning.carries_over and "the choices vary too little" in returning.verdict
    assert "holdout" not in new.verdict


@pytest.mark.parametrize("kind", ["campaign", "day", "weekend", "night"])
def test_a_split_that_varies_too_finely_for_ranges_is_refused_and_then_stratified(kind):
    generator, rows = np.random.default_rng(0), 8000
    days = np.sort(generator.random(rows)) * 200
    key = pd.Timestamp("2025-01-06") + pd.to_timedelta(days // 1 if kind == "day" else days, "D").round("s")
    is_odd = days % 1 < 0.25 if kind == "night" else days % 7 >= 5
    if kind == "campaign":
        key = generator.integers(1000, size=rows)
        is_odd = (generator.random(1000) < 0.5)[key]
    arms = 1 * (generator.random(rows) < np.where(is_odd, 0.7, 0.2))
    bought = generator.random(rows) < np.where(is_odd, 0.05, 0.4) + 0.02 * arms
    frame = pd.DataFrame({"key": key, "arm": arms, "reward": bought})
    with pytest.raises(sacb.InputError, match=r"pass strata=\['key'\]"):
        evaluate(frame)
    difference = evaluate(frame, strata="key").difference(1, 0)
    assert holds(difference, 0.02) and np.ptp(difference.interval) < 0.1


def test_a_named_index_is_a_column():
    assert evaluate(visits().set_index("key")).per == "unit"
    assert evaluate(visits().set_index("key", drop=False)).per == "unit"
    with pytest.raises(sacb.InputError, match=r"pass strata=\['key'\]"):
        evaluate(campaigns().set_index("key", append=True))


def test_a_column_called_status_is_audited_and_can_be_a_stratum():
    frame = campaigns(2).rename(columns={"key": "status"})
    frame = frame.assign(id=frame.index, time=frame.index, probability=np.where(frame["arm"], 0.35, 0.65))
    with pytest.raises(sacb.InputError, match=r"pass strata=\['status'\]"):
        evaluate(frame)
    assert holds(evaluate(frame, strata="status").difference(1, 0), 0.02)


@pytest.mark.parametrize("are_trials", [False, True])
def test_rare_counts_are_totals_only_if_they_rise_with_their_weights(are_trials):
    generator, frame = np.random.default_rng(0), trial(rows=ROWS)
    weights = generator.choice([5, 20], ROWS)
    rewards = generator.binomial(weights, 0.02) if are_trials else generator.poisson(0.2, ROWS)
    found = evaluate(frame.assign(reward=rewards, w=weights), weight="w")
    assert found.deployed.value == pytest.approx(0.02 if are_trials else 0.2, rel=0.25)
