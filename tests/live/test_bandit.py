import re
import threading
from datetime import timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import CUSTOMER, OFFERS, Clock, best_offers, customers, serve

import sacb
from sacb.arguments import call_with_accepted
from sacb.policies import POLICIES


@pytest.fixture
def create(tmp_path):
    made = []

    def make(**settings):
        made.append(sacb.Bandit.create(tmp_path / f"{len(made)}.db", **OFFERS | {"seed": 0} | settings))
        return made[-1]

    yield make
    for bandit in made:
        bandit.close()


def test_it_learns_and_keeps_a_small_exact_chance_for_every_arm(create):
    bandit = create()
    serve(bandit, 19)
    assert serve(bandit, 1, size=500, seed=19) > 0.9
    arm_stats = bandit.explain({"age": 25, "channel": "app"})
    assert arm_stats["estimate"].idxmax() == "coupon"
    assert arm_stats["estimate"].max() == pytest.approx(1, abs=0.1)
    assert arm_stats["probability"].min() >= 0.05 / 3 - 1e-12
    assert arm_stats["probability"].sum() == pytest.approx(1)


def test_stated_probabilities_agree_with_10_000_draws(create):
    bandit = create(floor=0.1, seed=None)
    serve(bandit, 6)
    decisions = bandit.decide([CUSTOMER] * 10_000)
    stated = bandit.explain(CUSTOMER)["probability"]
    assert decisions["probability"].tolist() == stated[decisions["arm"]].tolist()
    assert decisions["arm"].value_counts(normalize=True)[stated.index].tolist() == pytest.approx(
        stated, abs=0.03
    )
    assert stated.max() > 0.5


def test_a_decision_is_explained_as_it_was_drawn(create):
    bandit = create()
    serve(bandit, 2)
    before, decision = bandit.explain(CUSTOMER), bandit.decide(CUSTOMER)
    serve(bandit, 3)
    assert bandit.explain(decision).equals(before) and bandit.explain(decision.id).equals(before)
    assert not bandit.explain(CUSTOMER).equals(before)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])
def test_batches_are_read_by_name_with_missing_and_unseen_values(create, frame):
    bandit = create()
    serve(bandit, 10)
    columns = {"other": [1, 2, 3], " Channel": ["web", "fax", None], "AGE": [None, 30.0, 70.0]}
    assert len(bandit.decide(frame(columns))) == 3
    assert len(bandit.decide(frame({name: cells[1:2] for name, cells in columns.items()}))) == 1
    assert bandit.decide(frame({name: [] for name in columns})).columns.tolist() == [
        "id",
        "arm",
        "probability",
    ]
    stored = bandit.history().tail(4).fillna({"age": -1, "channel": "?"})
    assert stored["age"].tolist() == [-1, 30, 70, 30]
    assert stored["channel"].tolist() == ["web", "fax", "?", "fax"]
    assert bandit.reward([], []) == 0


def test_a_frames_index_is_kept_and_codes_are_one_category_however_typed(create):
    bandit = create()
    frame = pd.DataFrame({"age": [Decimal(1), "2", pd.NA], "channel": [7, 7.0, " 7"]}, [5, 9, 2])
    assert bandit.decide(frame).index.tolist() == [5, 9, 2]
    assert bandit.history()["channel"].tolist() == ["7"] * 3


def test_eligible_arms(create):
    listed, plain = create(), create()
    serve(listed, 6), serve(plain, 6)
    frame = customers(200)
    assert (
        listed.decide(frame, OFFERS["arms"]).drop(columns="id").equals(plain.decide(frame).drop(columns="id"))
    )
    chances = listed.explain({"age": 25, "channel": "app"}, ["shipping", "none"])["probability"]
    assert (chances["coupon"], chances.sum()) == (0, pytest.approx(1))
    own = listed.decide(frame[:2], [["none"], ["coupon"]])
    assert (own["arm"].tolist(), own["probability"].tolist()) == (["none", "coupon"], [1, 1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda b: b.decide({"age": 41}), sacb.InputError, "no column 'channel'"),
        (lambda b: b.decide([41, "app"]), sacb.InputError, "dict or a frame"),
        (lambda b: b.decide([CUSTOMER, CUSTOMER | {"age": "about 62"}]), sacb.InputError, "'age'.*about 62"),
        (lambda b: b.decide(CUSTOMER | {"age": np.inf}), sacb.InputError, "finite"),
        (lambda b: b.decide(CUSTOMER | {"channel": ["a"], "age": [1, 2]}), sacb.InputError, "one length"),
        (lambda b: b.decide([CUSTOMER | {"channel": ["a"]}]), sacb.InputError, "one category"),
        (lambda b: b.decide(customers(1).assign(channel=[["a"]])), sacb.InputError, "one category"),
        (lambda b: b.reward("b", 1, time=4e12), sacb.InputError, "seconds ahead"),
        (lambda b: b.reward("b", 1, time="2001-01-01"), sacb.ExpiredIdError, "before its decision"),
        (lambda b: b.reward("b", 1, time="noon"), sacb.InputError, "a date or a time"),
        (lambda b: b.retire_arm(OFFERS["arms"]), sacb.InputError, "from 1 to 10,000 arms"),
        (lambda b: b.configure(costs={"cupon": 1}), sacb.InputError, "no arm"),
        (lambda b: b.decide(CUSTOMER, []), sacb.InputError, "at least one arm"),
        (lambda b: b.decide(CUSTOMER, ["copon"]), sacb.InputError, "no arm 'copon'"),
        (lambda b: b.decide([CUSTOMER] * 2, id=["x", "x"]), sacb.ReusedIdError, "twice"),
        (lambda b: b.decide(CUSTOMER | {"age": 42}, id="a"), sacb.ReusedIdError, "another context"),
        (lambda b: b.reward(["b", "nobody"], 1), sacb.UnknownIdError, "'nobody'"),
        (lambda b: b.reward(["b", "a"], [1, 2]), sacb.ConflictingRewardError, "has the reward 1.0"),
        (lambda b: b.reward(["b", "b"], [1, 2]), sacb.ConflictingRewardError, "has the reward 1.0"),
        (lambda b: b.reward("b", -1e6), sacb.RewardRangeError, "from -5 to 500"),
        (lambda b: b.reward("b", np.nan), sacb.RewardRangeError, "nan"),
        (lambda b: b.reward(["b"], {1: 0}), sacb.InputError, "not a dict"),
        (lambda b: b.reward(b.history(), 1), sacb.InputError, "one column"),
        (lambda b: b.decide(CUSTOMER, id=pd.NaT), sacb.InputError, "an id must be"),
        (lambda b: b.correct(["a", "nobody"], 2), sacb.UnknownIdError, "'nobody'"),
        (lambda b: b.decide(CUSTOMER, id="a", unit="u"), sacb.ReusedIdError, "unit"),
        (lambda b: b.reward("a", -7, event="refund"), sacb.RewardRangeError, "-6 in all"),
        (lambda b: b.reward(["b", "b"], [1, 2], event="x"), sacb.ConflictingRewardError, "event 'x'"),
        (lambda b: b.configure(silence=None), sacb.InputError, "missing reward means"),
        (lambda b: b.add_feature("Age", "number"), sacb.InputError, "rename"),
        (lambda b: b.prune("2999-01-01"), sacb.InputError, "still be waiting"),
        (lambda b: b.prune(30), sacb.InputError, "a date or a time"),
        (lambda b: b.add_arm("none"), sacb.InputError, "already"),
        (lambda b: b.configure(policy="sacb"), sacb.InputError, "a horizon and bounds for 'age'"),
        (lambda b: b.warm_start(customers(2).assign(arm=["none", "?"], reward=1)), sacb.InputError, "no arm"),
    ],
)
def test_a_refused_call_changes_nothing(create, call, error, message):
    bandit = create(rewards=(-5, 500))
    bandit.decide([CUSTOMER] * 2, id=["a", "b"])
    bandit.reward("a", 1)
    history, status = bandit.history(), bandit.status()
    with pytest.raises(error, match=message):
        call(bandit)
    assert bandit.history().equals(history) and bandit.status() == status


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arms": ["a", " a"]}, "different names"),
        ({"arms": [str(arm) for arm in range(10_001)]}, "10,000 arms"),
        ({"features": {"age": "float"}}, "'number' or a 'category'"),
        ({"features": {"Reward": "number"}}, "rename"),
        ({"features": {f"f{n}": "number" for n in range(1001)}}, "at most 1,000 names"),
        ({"features": {}, "policy": "sacb", "horizon": 100}, "sacb needs at least one feature"),
        ({"wait": 60, "silence": None}, "what a missing reward means"),
        ({"silence": None}, "what a missing reward means"),
        ({"costs": {"cupon": 1}}, "no arm"),
        ({"silence": 0}, "needs wait"),
        ({"wait": 60, "silence": -1, "rewards": (0, 1)}, "silence"),
        ({"policy": "os:getcwd"}, "no policy"),
    ],
)
def test_a_refused_setup_leaves_no_file(create, tmp_path, settings, message):
    with pytest.raises(sacb.InputError, match=message):
        create(**settings)
    assert not list(tmp_path.iterdir())


def test_a_log_holds_a_decision_only_once_its_wait_is_over(create):
    clock = Clock()
    bandit, frame = create(wait=timedelta(hours=1), silence=0, clock=clock), customers(3000)
    decisions = bandit.decide(frame)
    bandit.reward(decisions["id"][decisions["arm"] == best_offers(frame)], 1)
    assert bandit.log().empty
    clock.now += 3601
    assert (bandit.decide(frame)["arm"] == best_offers(frame)).mean() > 0.93
    assert bandit.log()["reward"].tolist() == (decisions["arm"] == best_offers(frame)).tolist()
    late = decisions["id"][decisions["arm"] != best_offers(frame)].iloc[0]
    with pytest.raises(sacb.ExpiredIdError):
        bandit.reward(late, 1)
    assert bandit.reward(late, 1, skip_expired=True) == 0


@pytest.mark.parametrize(
    "spelled",
    [
        lambda times: times.astype("int64") / 1e6,
        lambda times: times.tz_convert("Asia/Tokyo"),
        lambda times: times.tz_localize(None).to_numpy(),
        lambda times: pl.Series(times.tz_localize(None).to_numpy()),
        lambda times: [time.isoformat() for time in times.tz_convert("America/Lima")],
    ],
)
def test_a_reward_is_timely_by_when_it_happened(create, spelled):
    clock = Clock()
    bandit = create(wait=3600, silence=0, clock=clock)
    ids = bandit.decide(customers(3))["id"]
    times = spelled(pd.to_datetime(clock.now + np.array([10, 3599, 3601]), unit="s", utc=True).as_unit("us"))
    clock.now += 86_400
    with pytest.raises(sacb.ExpiredIdError, match="3,601 seconds after") as caught:
        bandit.reward(ids, 1, time=times)
    assert caught.value.row == 2 and bandit.reward(ids, 1, time=times, skip_expired=True) == 2
    assert bandit.log()["reward"].tolist() == [1, 1, 0]


def test_successes_alone_under_ignore_are_noticed_and_can_be_mended(create):
    clock = Clock()
    bandit, frame = create(clock=clock), customers(2000)
    decisions = bandit.decide(frame)
    bandit.reward(decisions["id"][decisions["arm"] == best_offers(frame)], 1)
    assert "only successes" in bandit.status()["warning"]
    clock.now += 100
    bandit.configure(wait=60, silence=0)
    assert bandit.status()["warning"] is None
    assert (bandit.decide(frame)["arm"] == best_offers(frame)).mean() > 0.85


@pytest.mark.parametrize(("reward", "share"), [(0, 0.3), (5, 1), (5, 0.3)])
def test_lost_or_always_positive_rewards_are_learned(create, reward, share):
    bandit, frame = create(), customers(1000)
    decisions = bandit.decide(frame).sample(frac=share, random_state=0)
    bandit.reward(decisions["id"], reward + (decisions["arm"] == "coupon"))
    assert bandit.explain(CUSTOMER)["probability"]["coupon"] > 0.8 and bandit.status()["warning"] is None


def test_a_past_log_of_successes_alone_is_noticed(create):
    with pytest.warns(sacb.SuccessesOnlyWarning, match="past log"):
        create().warm_start(customers(30).assign(arm=OFFERS["arms"] * 10, reward=1))


def test_a_decision_stands_for_its_id(create):
    bandit = create()
    one, other = bandit.decide(CUSTOMER), bandit.decide(CUSTOMER)
    assert (bandit.reward(one, 0), bandit.reward([one, other], 0), bandit.void(other)) == (1, 1, 1)


def test_an_interrupted_call_doubles_no_reward(create, monkeypatch):
    bandit, update = create(), sacb.Multiscale.learn
    serve(bandit, 10)

    def interrupted(*arguments, **options):
        update(*arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sacb.Multiscale, "learn", interrupted)
        serve(bandit, 1)
    assert bandit.status()["learned"].startswith("550 rewards")


def test_status_names_the_features(create):
    serve(bandit := create(), 10)
    assert re.search(r"predict the reward: channel \d+%, age \d+%", bandit.status()["learned"])


def test_a_code_written_as_a_float_is_the_same_category(create):
    bandit, past = create(), customers(300).assign(channel=["7", "8"] * 150, arm=OFFERS["arms"] * 100)
    bandit.warm_start(past.assign(reward=past["channel"] == "7"))
    whole, pointed, other = (bandit.explain(CUSTOMER | {"channel": code}) for code in (7, "7.0", "7.5"))
    assert whole.equals(pointed) and not whole.equals(other)


def test_corrections_give_the_model_of_a_record_that_was_always_right(create):
    mended, right, frame = create(), create(), customers(300)
    ids, rewards = [f"c{row}" for row in range(300)], np.arange(300.0) % 7
    mended.decide(frame, id=ids), right.decide(frame, id=ids)
    right.reward(ids[1:], rewards[1:])
    mended.reward(ids, [400, 300, *rewards[2:]])
    assert (mended.void("c0"), mended.correct("c1", 1), mended.correct("c1", 1)) == (1, 1, 0)
    found, wanted = (bandit.explain(CUSTOMER) for bandit in (mended, right))
    assert found["estimate"].tolist() == pytest.approx(wanted["estimate"], abs=0.3)
    assert found["sd"].tolist() == pytest.approx(wanted["sd"], rel=0.5)
    assert mended.status()["learned"].startswith("299 rewards")


def test_arms_come_and_go_repeatably(create):
    runs = []
    for bandit in (create(), create()):
        serve(bandit, 4)
        pending = bandit.decide(CUSTOMER, ["coupon"])
        bandit.add_arm("$x$")
        bandit.retire_arm("coupon")
        assert bandit.arms == ["shipping", "none", "$x$"] and bandit.reward(pending.id, 1) == 1
        for _ in range(10):
            decisions = bandit.decide(customers(30), ["coupon", "none", "$x$"])
            bandit.reward(decisions["id"], 3 * (decisions["arm"] == "$x$"))
        runs.append(bandit.log())
    assert runs[0]["arm"].equals(runs[1]["arm"])
    assert (runs[0]["arm"].tail(60) == "$x$").mean() > 0.9
    assert (runs[0]["probability:$x$"][:200] == 0).all() and (runs[0]["probability:coupon"][201:] == 0).all()
    bandit.add_arm("coupon")
    # The other old arm has since fallen to 0, and that may have been a fall of all.
    estimates = bandit.explain({"age": 25, "channel": "app"})["estimate"]
    assert estimates["coupon"] > 2 * estimates["none"]


def test_a_past_log_counts_once_even_if_it_has_grown(create):
    bandit, past = create(), customers(30).assign(arm=OFFERS["arms"] * 10, reward=[0, 1] * 15)
    logs = past[:20], past[:20][::-1], past, past, past.iloc[[25, 25]], past.iloc[[25, 25]]
    assert [bandit.warm_start(log) for log in logs] == [20, 0, 10, 0, 2, 2]
    assert bandit.status()["past"] == 34


def test_a_past_log_counts_once_after_an_erasure_and_leaves_no_trace_of_it(create):
    past = customers(48).assign(arm=OFFERS["arms"] * 16, reward=[0, 1] * 24, unit=range(48))
    kept = []
    for erased in (19, 99):
        bandit = create()
        bandit.warm_start(past[:20].replace({"unit": {19: erased}}))
        assert bandit.erase(erased) == 1
        kept.append(bandit._store.state().setup.to_json().replace(bandit._store.state().setup.revision, ""))
    assert kept[0] == kept[1]
    bandit.add_feature("basket", "number")
    logs = past[:19], past[25:], past[:25].drop(19), past[:25].drop(19)[::-1], past[25:]
    assert [bandit.warm_start(log) for log in logs] == [0, 23, 5, 0, 0]


def test_a_call_just_after_another_process_has_changed_the_store(create):
    """Its first try goes by the state from before the change."""
    bandit = create(seed=None)
    with sacb.Bandit.open(bandit.name) as other:
        other.add_arm("new")
        assert bandit.decide(CUSTOMER, iter(["new"])).arm == "new"
        other.retire_arm("new")
        made = bandit.decide([CUSTOMER], [iter(["new", "none"])], id=iter("a"), unit=iter("u"))
        assert made.loc[0, ["id", "arm"]].tolist() == ["a", "none"]
        other.configure(holdout=0.5)
        first = other.decide(CUSTOMER, id="b", unit="v")
        assert bandit.decide(CUSTOMER, id="b", unit="v")._asdict() == first._asdict()


def test_an_export_keeps_the_rows_of_a_prune_that_was_cut_short(create, monkeypatch):
    bandit = create(clock=(clock := Clock()), wait=60)
    bandit.decide(customers(300))
    clock.now += 1000
    bandit.decide(CUSTOMER, unit="gone")
    copy, before = bandit.history(), pd.Timestamp(clock.now - 500, unit="s", tz="UTC")
    delete = bandit._store.delete_decisions

    def delete_and_fail(ids):
        delete(ids)
        raise sacb.OutageError("the disk is full")

    monkeypatch.setattr(bandit._store, "delete_decisions", delete_and_fail)
    with pytest.raises(sacb.OutageError):
        bandit.prune(before)
    bandit.erase("gone")
    assert pd.Timestamp(bandit.history(copy.attrs["cursor"]).attrs["replaces_since"]) > copy["time"][0]


def test_the_log_has_the_rewards_of_an_upload_that_has_just_come_in_pieces(create):
    bandit, bought = create(clock=(clock := Clock()), wait=3600, silence=0, lazy=True), []
    for _ in range(3):
        ids, time = bandit.decide(customers(40))["id"].tolist(), clock.now + 60
        clock.now += 86_400
        for piece in (ids[:5], ids[-5:]):
            bandit.reward(piece, 1, time=time)
            bought, clock.now = bought + piece, clock.now + 5
    log = bandit.log()
    assert len(log) == 120 and (log["reward"] == log["id"].isin(bought)).all()
    assert bandit.status()["mean_reward"] == pytest.approx(0.25)


def test_warm_start(create):
    bandit, past = create(), customers(1500).assign(offer=OFFERS["arms"] * 500)
    assert bandit.warm_start(past.assign(won=past["offer"] == best_offers(past)), "offer", "won") == 1500
    assert bandit.history().empty and serve(bandit, 1, size=200, seed=1) > 0.9


@pytest.mark.parametrize("settings", [{}, {"wait": 60, "silence": 0}])
def test_a_bandit_with_no_features_finds_the_best_arm(create, settings):
    clock = Clock()
    bandit = create(features={}, clock=clock, **settings)
    assert bandit.warm_start({"arm": OFFERS["arms"], "reward": [0, 1, 0]}) == 3
    assert bandit.warm_start(customers(3).assign(arm=OFFERS["arms"], reward=[0, 0, 0])) == 3
    first = bandit.decide({}, id="first")
    assert bandit.decide({"unread": [1, 2]}, id="first") == first and bandit.reward(first, 0) == 1
    for batch in ([{}] * 50, pd.DataFrame(index=range(50)), pl.DataFrame({"unread": range(50)})):
        decisions = bandit.decide(batch)
        assert bandit.reward(decisions["id"], decisions["arm"] == "shipping") == 50
        clock.now += 61
    assert bandit.explain({})["probability"]["shipping"] > 0.9
    assert bandit.history().shape == (151, 6) and bandit.log().shape == (151, 8)
    assert bandit.status()["learned"].startswith("157 rewards")


def test_a_bandit_takes_1000_features(create):
    names, generator = [f"f{n}" for n in range(1000)], np.random.default_rng(0)
    bandit = create(arms=["low", "high"], features=dict.fromkeys(names, "number"))
    for _ in range(3):
        frame = pd.DataFrame(generator.normal(size=(150, 1000)), columns=names)
        decisions = bandit.decide(frame)
        bandit.reward(decisions["id"], right := (decisions["arm"] == "high") == (frame["f999"] > 0))
    assert right.mean() > 0.8
    assert bandit.history()[names].tail(150).to_numpy().tolist() == frame.to_numpy().tolist()


@pytest.mark.parametrize("name", POLICIES)
def test_every_policy_decides_in_a_bandit_as_it_does_alone(create, name):
    rounds, size, ages = 4, 1000, np.linspace(21, 69, 25)
    settings = {"policy": name, "horizon": rounds * size * 2, "bounds": {"age": (20, 70)}, "floor": 0}
    bandit = create(arms=["young", "old"], features={"age": "number"}, **settings)
    shape = {"arms": 2, "dim": 1, "horizon": settings["horizon"], "seed": 0}
    alone = call_with_accepted(POLICIES[name], {}, **shape)

    def scaled(ages):
        return (np.clip((ages - 20) / 50, 0, 1) if alone.needs_cube else ages)[:, None]

    for round in range(rounds):
        frame = customers(size, round)
        decisions = bandit.decide(frame)
        arms = (decisions["arm"] == "old").to_numpy(int)
        rewards = 1.0 * (arms == (frame["age"] > 45)).to_numpy()
        bandit.reward(decisions["id"], rewards)
        alone.learn(scaled(frame["age"].to_numpy()), arms, rewards)

    explained = [bandit.explain({"age": age}) for age in ages]
    probabilities = np.array([stats["probability"] for stats in explained])
    assert probabilities == pytest.approx(alone.probabilities(scaled(ages)))
    if name not in ("uniform", "fixed"):  # Two policies that had learned nothing would agree too.
        untrained = call_with_accepted(POLICIES[name], {}, **shape)
        assert probabilities != pytest.approx(untrained.probabilities(scaled(ages)), abs=0.1)
    assert explained[0]["estimate"]["young"] == pytest.approx(1, abs=0.1)
    assert explained[-1]["estimate"]["young"] < 0.5

    bandit.add_arm("bundle")
    assert bandit.decide({"age": None}, ["bundle"]).probability == 1


@pytest.mark.parametrize("change", ["refit", "rebuild"])
def test_deciding_goes_on_while_the_model_is_remade(create, tmp_path, monkeypatch, change):
    bandit = create()
    serve(bandit, 2)
    other, refit = sacb.Bandit.open(tmp_path / "0.db"), sacb.Multiscale._refit
    decisions = other.decide(customers(90))
    reached, released = threading.Event(), threading.Event()

    def slow_refit(policy, memory):
        if len(memory.history.rows):
            reached.set()
            assert released.wait(20)
        refit(policy, memory)

    monkeypatch.setattr(sacb.Multiscale, "_refit", slow_refit)
    work = {
        "refit": lambda: other.reward(decisions["id"], 0),
        "rebuild": lambda: other.add_feature("new", "number"),
    }
    (worker := threading.Thread(target=work[change])).start()
    assert reached.wait(20)
    ids = {handle.decide(CUSTOMER).id for handle in (bandit, other) for _ in range(30)}
    assert worker.is_alive() and len(ids) == 60
    released.set()
    worker.join()
    assert bandit.explain(CUSTOMER).equals(other.explain(CUSTOMER))
