"""Stores of every format open whole."""

import multiprocessing
import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from helpers import CUSTOMER, FIXTURES, Clock

import sacb
from sacb.live.storage.records import Records

CLOCK = Clock()
CLOCK.now += 90


def copied(name, folder):
    return shutil.copy(FIXTURES / name, folder)


def assert_whole(bandit):
    rows = bandit.history().fillna({"reward": -1, "age": -1, "channel": "?"})
    assert rows[["id", "arm", "reward", "status", "age", "channel"]].to_numpy().tolist() == [
        ["a", "coupon", 12.5, "rewarded", 41, "app"],
        ["b", "shipping", 7, "rewarded", -1, "wéb"],
        ["c", "none", -1, "void", 30, "?"],
        ["d", "none", 0, "silent", 52, "007"],
        ["e", "bundle", -1, "pending", 41, "app"],
    ]
    assert bandit.arms == ["coupon", "shipping", "bundle"] and bandit.status()["past"] == 2
    explained = bandit.explain("e")
    assert explained["probability"].tolist() == [0, 0, 0, 1] and explained["estimate"]["bundle"] == 1.5


@pytest.mark.parametrize("name", ["store-1.db", "store-2.db"])
def test_a_store_opens_whole_and_stays_usable(tmp_path, name):
    """Its policy is Multiscale, whose new decisions may change between releases. Stored ones may not."""
    with sacb.Bandit.open(copied(name, tmp_path), clock=CLOCK) as bandit:
        assert_whole(bandit)
        assert bandit.decide(CUSTOMER, id="e") == ("e", "bundle", 1)
        assert (bandit.reward("e", 3), bandit.reward("b", 70)) == (1, 0)
        assert bandit.decide(CUSTOMER).arm in bandit.arms


def test_format_2_keeps_units_and_events(tmp_path):
    with sacb.Bandit.open(copied("store-2.db", tmp_path), clock=CLOCK) as bandit:
        assert (bandit.reward("a", 2.5, event="second"), bandit.erase("customer-1")) == (0, 1)


def test_a_store_of_format_1_can_be_copied_to_either_database_and_stays_as_it_is(tmp_path, where):
    sacb.copy(old := copied("store-1.db", tmp_path), where)
    with sacb.Bandit.open(where, clock=CLOCK) as bandit:
        assert_whole(bandit)
    assert (FIXTURES / "store-1.db").read_bytes() == (tmp_path / old).read_bytes()


@pytest.mark.parametrize("table", ["setup", "decisions", "past"])
def test_a_kill_while_migrating_loses_nothing(tmp_path, table):
    def migrate():
        insert = Records.insert
        Records.insert = lambda self, name, *rows: (insert(self, name, *rows), name == table and os._exit(7))
        sacb.Bandit.open(path)

    path = copied("store-1.db", tmp_path)
    (child := multiprocessing.get_context("fork").Process(target=migrate)).start()
    child.join()
    with sacb.Bandit.open(path, clock=CLOCK) as bandit:
        assert child.exitcode == 7
        assert_whole(bandit)


def unstated(folder, answered, amounts):
    """A store of format 1 with no `silence`, whose two arms are answered and paid so."""
    generator, path = np.random.default_rng(0), copied("store-1.db", folder)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE setup SET json = json_set(json, '$.wait', null, '$.silence', null)")
        for table in ("decisions", "rewards", "past"):
            db.execute(f"DELETE FROM {table}")
        for number, arm in enumerate([0, 1] * 1000, 1):
            outlook = np.array([[0.5, 0, 1]] * 2).tobytes()
            db.execute(
                "INSERT INTO decisions VALUES (?, ?, ?, ?, 0.5, ?, 41, 'app')", [number] * 3 + [arm, outlook]
            )
            if generator.random() < answered[arm]:
                value = amounts[arm] + generator.normal() * (amounts[0] != amounts[1])
                db.execute("INSERT INTO rewards VALUES (NULL, ?, ?, ?, ?)", [number, number, value, value])
    return sacb.Bandit.open(path)


@pytest.mark.parametrize("answered", [(1, 1), (0.7, 0.7), (0.8, 0.3)])
def test_silence_is_ignored_where_its_two_readings_agree(tmp_path, answered):
    with unstated(tmp_path, answered, (1.5, 0.5)) as bandit:
        assert bandit.settings["silence"] == "ignore"
        assert bandit.explain(CUSTOMER, ["coupon", "shipping"])["probability"]["coupon"] > 0.98


@pytest.mark.parametrize("amounts", [(40, 50), (50, 40), (1, 1)])
def test_where_they_differ_arms_are_chosen_evenly_until_it_is_told(tmp_path, amounts):
    with unstated(tmp_path, (0.2, 0.05), amounts) as bandit:
        with pytest.warns(sacb.SuccessesOnlyWarning):
            assert bandit.decide(CUSTOMER).probability == pytest.approx(1 / 3)
        with pytest.raises(sacb.InputError, match="what a missing reward means"):
            bandit.log()
        bandit.configure(wait=60, silence=0)
        assert bandit.explain(CUSTOMER, ["coupon", "shipping"])["probability"]["coupon"] > 0.9
