"""One suite for both databases."""

import logging
import multiprocessing
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from helpers import CUSTOMER, OFFERS, Clock, customers, serve, work
from postgres import PASSWORD

import sacb
from sacb.live import deadlines, upkeep
from sacb.live.learning import learner
from sacb.live.learning.follower import Follower

FORKED = multiprocessing.get_context("fork")
DAY = 86_400


@pytest.fixture
def bandit(where):
    with sacb.Bandit.create(where, **OFFERS, seed=0) as bandit:
        serve(bandit, 4)
        yield bandit


def learned(bandit):
    return int(bandit.status()["learned"].split()[0].replace(",", ""))


def test_create_never_overwrites_and_open_never_creates(where):
    with pytest.raises(sacb.StoreError, match="there is no store"):
        sacb.Bandit.open(where)
    sacb.Bandit.create(where, **OFFERS).decide(CUSTOMER)
    with pytest.raises(sacb.StoreError, match="exists already"):
        sacb.Bandit.create(where, **OFFERS)
    assert sacb.Bandit.open(where).status()["decisions"] == 1


def test_reopening_at_every_step_changes_no_decision(where, tmp_path):
    """The twin is a file, so the two databases also decide alike."""
    clock, histories = Clock(), []
    for store in (where, tmp_path / "twin.db"):
        bandit = sacb.Bandit.create(store, **OFFERS | {"wait": 500, "silence": 0}, seed=0, clock=clock)
        late = []
        for step in range(12):
            clock.now = 100 * step
            offers = bandit.decide(customers(100, step))
            bought = offers["id"][offers["arm"] == "coupon"].tolist()
            bandit.reward(late + bought[::3], 1)
            late = bought[1::3]
            if store is where:
                bandit.close()
                bandit = sacb.Bandit.open(store, clock=clock)
        histories.append(bandit.history()[["arm", "probability", "reward", "status"]])
    assert histories[0].equals(histories[1]) and histories[0]["probability"].max() > 0.9


@pytest.mark.parametrize("count", [1, 70])
def test_any_text_and_number_comes_back_as_it_was(where, count):
    names = ["'); DROP TABLE setup; --", 'a"b\\', "%s ? @x", "日本\t語"]
    with sacb.Bandit.create(where, names, {"%s": "number", "?": "category"}, silence="ignore") as bandit:
        for name, number in zip(names, [5e-324, -1e100, 0.1 + 0.2, 1 / 3], strict=True):
            ids, context = [f"{name}{row}" for row in range(count)], {"%s": number, "?": f"{name}\0!"}
            bandit.decide([context] * count, [name], id=ids, unit=name)
            assert (
                bandit.reward(ids, number, event=name) == count
                and bandit.reward(ids, number, event=name) == 0
            )
            stored = bandit.history().iloc[-1][["id", "arm", "unit", "reward", "%s", "?"]]
            assert stored.tolist() == [ids[-1], name, name, number, *context.values()]


def test_events_add_up_and_costs_come_off(where):
    with sacb.Bandit.create(where, **OFFERS, rewards=(0, 100), costs={"coupon": 2}) as bandit:
        bandit.decide([CUSTOMER] * 2, ["coupon"], id=["a", "b"])
        assert bandit.reward(["a", "a", "a"], [-0.3, 0.1, 0.2], event=["refund", 1, 2]) == 3
        assert (bandit.reward("b", 10), bandit.reward("b", 5, event=1), bandit.reward("b", 10)) == (1, 1, 0)
        bandit.configure(costs={"coupon": 3})
        assert bandit.history()[["reward", "cost"]].to_numpy().tolist() == [[0, 2], [15, 2]]
        assert bandit.log()["reward"].tolist() == [-2, 13] and bandit.status()["mean_reward"] == 5.5
        assert learned(bandit) == 2


def test_corrections_voids_and_new_arms_rebuild_nothing(bandit, where, monkeypatch):
    other, ids = sacb.Bandit.open(where), bandit.history()["id"]
    monkeypatch.delattr(Follower, "warm_started")
    bandit.correct(ids[0], 0), bandit.void(ids[1:4]), bandit.correct(ids[1], 1), bandit.add_arm("new")
    bandit.retire_arm("none"), bandit.configure(floor=0.01)
    assert learned(bandit) == learned(other) == 198
    assert np.isfinite(other.explain(CUSTOMER)["sd"]).tolist() == [True, True, False, True]


def test_an_added_feature_is_missing_in_old_rows_and_may_be_left_out(bandit, where):
    other, first = sacb.Bandit.open(where), bandit.decide(CUSTOMER, id="first")
    bandit.add_feature("member", "category")
    assert (
        other.decide(CUSTOMER | {"member": "yes"}, id="first") == first
        and len(other.decide(customers(2))) == 2
    )
    for round in range(8):
        frame = customers(100, round).assign(channel="kiosk", member=["yes", "no"] * 50)
        offers = other.decide(frame)
        other.reward(
            offers["id"], right := offers["arm"] == np.where(frame["member"] == "yes", "coupon", "none")
        )
    assert right.mean() > 0.85 and bandit.history()["member"].isna().sum() == 203


def test_erase_and_prune_remove_rows_from_the_store_and_the_model(where):
    clock = Clock()
    with sacb.Bandit.create(where, **OFFERS, clock=clock) as bandit:
        bandit.warm_start(customers(3).assign(arm=OFFERS["arms"], reward=0, unit=["u0", "u1", None]))
        for day in range(10):
            ids = bandit.decide(customers(20, day), unit=[f"u{row % 4}" for row in range(20)])["id"]
            bandit.reward(ids, np.arange(20) % 3, event="order")
            clock.now += DAY
        assert [bandit.status()[period]["decisions"] for period in ("last_day", "last_week")] == [20, 140]
        assert (bandit.erase(["u1", "u3"]), bandit.erase("u3"), learned(bandit)) == (101, 0, 102)
        assert set(bandit.history()["unit"]) == {"u0", "u2"}
        assert bandit.prune(datetime.fromtimestamp(clock.now - 3 * DAY, UTC)) == 70
        work(bandit, 5)
        assert (len(bandit.history()), learned(bandit)) == (35, 37)


def test_a_copy_is_whole_in_either_direction(bandit, where, tmp_path):
    bandit.warm_start(customers(3).assign(arm=OFFERS["arms"], reward=1, probability=0.5))
    bandit.reward(bandit.decide(CUSTOMER, unit=7, id="x"), 3, event="order")
    bandit.decide(CUSTOMER)
    sacb.copy(where, file := tmp_path / "copy.db")
    sacb.copy(file, back := f"{where}-2")
    for store in (file, back):
        with sacb.Bandit.open(store) as copy:
            assert copy.history().equals(bandit.history()) and copy.log().equals(bandit.log())
            assert copy.status() == bandit.status() and copy.reward("x", 3, event="order") == 0
            work(copy, 2)
            assert learned(copy) == 206


def test_a_store_is_evaluated_by_its_path_or_address(bandit, where, command):
    assert sacb.evaluate(where).deployed.value == pytest.approx(bandit.history()["reward"].mean())
    run = command("report", where, "--out", "page.html")
    assert run.status == 0 and PASSWORD not in run.out + run.err + Path("page.html").read_text(
        encoding="utf-8"
    )


def test_a_restore_reaches_open_handles_and_reuses_no_id(bandit, where, tmp_path):
    bandit.back_up(backup := tmp_path / "backup.db")
    lost = bandit.decide(CUSTOMER)
    work(bandit, 10)
    bandit.add_feature("later", "number")
    kept = sacb.restore(backup, where)
    assert bandit.decide(CUSTOMER).id != lost.id and learned(bandit) == 200
    with pytest.raises(sacb.UnknownIdError):
        bandit.reward(lost.id, 1)
    assert sacb.Bandit.open(kept).reward(lost.id, 1) == 1


def test_a_restore_gives_back_no_budget_or_stock(where, tmp_path):
    clock, limits = Clock(), {"costs": {"coupon": 1}, "budget": 10, "period": DAY, "stock": {"shipping": 10}}
    with sacb.Bandit.create(where, **OFFERS, **limits, clock=clock) as bandit:
        bandit.decide([CUSTOMER] * 3, ["shipping"])
        bandit.back_up(backup := tmp_path / "backup.db")
        bandit.decide([CUSTOMER] * 7, ["shipping"]), bandit.decide([CUSTOMER] * 10, ["coupon"])
        sacb.restore(backup, where)
        assert len(bandit.history()) == 3 and set(bandit.decide(customers(50))["arm"]) == {"none"}
        clock.now += DAY
        assert bandit.decide(CUSTOMER, ["coupon", "shipping"]).arm == "coupon"


def test_threads_and_forked_processes_share_a_store_and_its_rewards(bandit):
    children = [FORKED.Process(target=work, args=(bandit, 60)) for _ in range(3)]
    for child in children:
        child.start()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [bandit] * 3, [60] * 3))
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * 3
    assert bandit.status()["rewarded"] == learned(bandit) == 560


def test_racing_retries_and_events_each_count_once(bandit):
    def race(thread):
        arms = [bandit.decide(CUSTOMER, id=f"r{n}").arm for n in range(25)]
        return arms, sum(bandit.reward([f"r{n}"] * 2, 1, event=["same", thread]) for n in range(25))

    with ThreadPoolExecutor(4) as pool:
        arms, counts = zip(*pool.map(race, range(4)), strict=True)
    assert all(own == arms[0] for own in arms) and sum(counts) == 125
    assert bandit.history()["reward"][200:].tolist() == [5] * 25 and learned(bandit) == 225


def test_a_handle_that_only_decides_learns_from_another_and_repeats_none_of_its_draws(where):
    one, other = sacb.Bandit.create(where, **OFFERS, seed=0), sacb.Bandit.open(where)
    assert not one.decide([CUSTOMER] * 40)["arm"].equals(other.decide([CUSTOMER] * 40)["arm"])
    serve(one, 10)
    other.decide(CUSTOMER)
    other._learner.finish()
    assert other.explain(other.decide(CUSTOMER)).equals(one.explain(CUSTOMER))


def test_decisions_in_a_row_read_no_state_yet_follow_every_change(where, monkeypatch):
    with sacb.Bandit.create(where, **OFFERS) as one, sacb.Bandit.open(where) as other:
        monkeypatch.setattr("sacb.live.storage.store._RECENT_SECONDS", 60)
        with monkeypatch.context() as patch:
            patch.setattr(one._learner, "keep_up", lambda *_, **__: None)
            patch.setattr(one._store, "state", None)
            one.decide(CUSTOMER), time.sleep(0.05), one.decide(CUSTOMER)
        assert np.diff(one.history()["time"])[0].total_seconds() > 0.04
        other.add_arm("new")
        assert one.decide(CUSTOMER, ["new"]).arm == "new"
        other.retire_arm(OFFERS["arms"])
        assert one.decide(CUSTOMER)[1:] == ("new", 1)
        other.reward(other.decide(CUSTOMER), 1)
        one.decide(CUSTOMER)
        assert one._store.recent_state().last_report == 1


def test_a_fault_in_learning_fails_no_call_and_shows_in_status(bandit, where, monkeypatch, caplog):
    def fail(*_, **__):
        raise np.linalg.LinAlgError("not positive definite")

    with monkeypatch.context() as patch, caplog.at_level(logging.ERROR, "sacb"):
        patch.setattr(sacb.Multiscale, "learn", fail)
        work(bandit, 2)
        with sacb.Bandit.open(where) as started_meanwhile:
            for handle in (bandit, started_meanwhile):
                found = handle.status()
                assert "stalled (LinAlgError: not positive definite)" in found["warning"]
                assert found["learning"]["unlearned"] >= 2 and found["learning"]["lag_seconds"] > 0
                assert handle.decide(CUSTOMER).arm in OFFERS["arms"]
    assert "LinAlgError" in caplog.text and learned(bandit) == 202
    assert bandit.status()["learning"] == {"unlearned": 0, "lag_seconds": 0, "stalled": None}


def test_an_update_that_hangs_holds_up_no_call_with_a_deadline_and_shows_as_stalled(bandit, monkeypatch):
    monkeypatch.setattr(learner, "_STALLED_SECONDS", 0)
    with bandit._learner._updating.get(), deadlines.within(1):
        assert bandit.reward(bandit.decide(CUSTOMER).id, 1) == 1 and len(bandit.decide(customers(100))) == 100
        assert bandit.progress().unlearned == 1 and "has been running" in bandit.progress().stalled


def test_removals_go_in_steps_between_which_others_decide(bandit, where, monkeypatch):
    monkeypatch.setattr(upkeep, "_STEP_ROWS", 60)
    bandit.decide(customers(130), unit="gone")
    delete, steps, now = bandit._store.delete_decisions, [], datetime.now(UTC)

    def step(ids):
        steps.append(len(ids))
        if len(steps) == 4:
            raise sacb.OutageError("cut short")
        work(other, 1)
        return delete(ids)

    monkeypatch.setattr(bandit._store, "delete_decisions", step)
    with sacb.Bandit.open(where) as other:
        assert bandit.erase("gone") == 130
        with pytest.raises(sacb.OutageError):
            bandit.prune(now)
        assert bandit.prune(now) == 140 and steps == [60] * 6 and learned(other) == 5


def test_a_row_that_lists_no_arms_may_have_any_and_costs_no_list(where):
    with sacb.Bandit.create(where, list(map(str, range(200))), {}, silence="ignore", floor=1) as bandit:
        made = bandit.decide([{}] * 2, [["7", "8"], None], id=["a", "b"])
        assert made["probability"].tolist() == pytest.approx([1 / 2, 1 / 200])
        assert bandit.decide([{}] * 2, [["7", "8"], None], id=["a", "b"]).equals(made)


def test_a_ping_leaves_nothing_and_takes_no_number(bandit):
    before = bandit.history()
    bandit.ping()
    assert (
        bandit.history().equals(before) and bandit.decide(CUSTOMER) and bandit._state().last_decision == 201
    )


def test_nul_is_refused_where_postgresql_could_not_hold_it(bandit):
    for call in (
        lambda: bandit.decide(CUSTOMER, id="a\0b"),
        lambda: bandit.decide(CUSTOMER, unit="a\0b"),
        lambda: bandit.reward(bandit.decide(CUSTOMER), 1, event="a\0b"),
        lambda: bandit.add_arm("a\0b"),
    ):
        with pytest.raises(sacb.InputError, match="NUL"):
            call()


def acknowledge_for_ever(where, pipe):
    bandit = sacb.Bandit.open(where)
    while True:
        id = bandit.decide(CUSTOMER).id
        os.write(pipe, f"decided:{id} ".encode())
        bandit.reward(id, 0.0)
        os.write(pipe, f"rewarded:{id} ".encode())


def test_nothing_acknowledged_is_lost_to_a_kill(bandit, where):
    delays, said = random.Random(0), []
    for _ in range(8):
        reader, writer = os.pipe()
        (child := FORKED.Process(target=acknowledge_for_ever, args=(where, writer))).start()
        os.close(writer)
        with os.fdopen(reader) as pipe:
            first = pipe.read(1)
            time.sleep(delays.uniform(0, 0.03))
            child.kill()
            child.join()
            said += [word.split(":") for word in (first + pipe.read()).split()]
    status = bandit.history().set_index("id")["status"]
    assert len(said) >= 8 and status.index.is_unique
    assert all(id in status and (what == "decided" or status[id] == "rewarded") for what, id in said)
    assert learned(bandit) == (status == "rewarded").sum()
