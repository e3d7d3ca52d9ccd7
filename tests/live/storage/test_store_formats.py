"""Stores of every format open whole."""

import multiprocessing
import os
import re
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import psycopg
import pytest
from helpers import CUSTOMER, FIXTURES, Clock

import sacb
from sacb.live.storage.postgres_records import PostgresRecords
from sacb.live.storage.sqlite import SQLiteRecords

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


@pytest.mark.parametrize("name", ["store-1.db", "store-2.db", "store-3.db"])
def test_a_store_opens_whole_and_stays_usable(tmp_path, name):
    """Its policy is Multiscale, whose new decisions may change between releases. Stored ones may not."""
    with sacb.Bandit.open(copied(name, tmp_path), clock=CLOCK) as bandit:
        assert_whole(bandit)
        assert bandit.decide(CUSTOMER, id="e") == ("e", "bundle", 1)
        assert (bandit.reward("e", 3), bandit.reward("b", 70)) == (1, 0)
        assert bandit.decide(CUSTOMER).arm in bandit.arms


@pytest.mark.parametrize(("age", "spent"), [(0, 7), (100, 0)])
def test_a_budget_that_was_stored_under_its_period_still_counts(tmp_path, age, spent):
    settings = {"costs": {"a": 1}, "budget": 10, "period": 100, "period_start": CLOCK(), "silence": "ignore"}
    with sacb.Bandit.create(path := tmp_path / "s.db", ["a", "b"], {}, **settings, clock=CLOCK) as bandit:
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("INSERT INTO spending VALUES ('budget', ?, 7, 0)", [round(CLOCK()) - age])
        bandit.decide({}, ["a"]), bandit.decide({}, ["a"])
        assert bandit.status()["limits"]["budget"]["spent"] == spent + 2


def test_format_2_keeps_units_events_and_attributes(tmp_path):
    with closing(sqlite3.connect(path := copied("store-2.db", tmp_path))) as db, db:
        described = (
            """'$.attributes', json('{"size":"number"}'), '$.attribute_rows', json('[[1],[2],[3],[4]]')"""
        )
        db.execute(f"UPDATE setup SET json = json_set(json, {described}, '$.costs.bundle', 2)")
    with sacb.Bandit.open(path, clock=CLOCK) as bandit:
        assert bandit.history()["attribute:size"].tolist() == [1, 2, 3, 3, 4]
        assert bandit.settings["costs"] == {"bundle": 2}
        assert (bandit.reward("a", 2.5, event="second"), bandit.reward("a", 12.5)) == (0, 0)
        assert bandit.erase("customer-1") == 1


def test_a_store_of_format_1_can_be_copied_to_either_database_and_stays_as_it_is(tmp_path, where):
    sacb.copy(old := copied("store-1.db", tmp_path), where)
    with sacb.Bandit.open(where, clock=CLOCK) as bandit:
        assert_whole(bandit)
    assert (FIXTURES / "store-1.db").read_bytes() == (tmp_path / old).read_bytes()


def on_postgresql(address):
    """Puts the fixture of format 2 there, with its last report still in the inbox."""
    url, _, name = address.partition("?bandit=")
    with closing(sqlite3.connect(f"file:{FIXTURES / 'store-2.db'}?immutable=1", uri=True)) as old:
        statements = [line for line in old.iterdump() if line.startswith(("CREATE", "INSERT"))]
    with psycopg.connect(url) as db:
        db.execute(f'CREATE SCHEMA "sacb_{name}"; SET search_path = "sacb_{name}"')
        for statement in statements:
            db.execute(re.sub(r"X'(\w*)'", r"'\\x\1'", statement).replace("BLOB", "BYTEA"))
        db.execute(
            "CREATE TABLE format AS SELECT 2 AS version; CREATE SEQUENCE numbers START 6;"
            "CREATE TABLE inbox AS SELECT *, 1 AS entry, 1 AS call FROM journal WHERE position = 10;"
            "ALTER TABLE inbox DROP position; DELETE FROM journal WHERE position = 10"
        )
    return address


@pytest.mark.parametrize("statement", ["INSERT INTO @reports", "DROP TABLE @old_past"])
@pytest.mark.parametrize("name", ["store-1.db", "store-2.db", "postgres"])
def test_a_kill_while_migrating_loses_nothing(tmp_path, request, name, statement):
    def migrate():
        execute = kind.execute

        def dying(records, query, *parameters):
            cursor = execute(records, query, *parameters)
            return os._exit(7) if statement in query else cursor

        kind.execute = dying
        sacb.Bandit.open(store)

    kind = PostgresRecords if name == "postgres" else SQLiteRecords
    store = (
        on_postgresql(request.getfixturevalue(name).new_address())
        if name == "postgres"
        else copied(name, tmp_path)
    )
    (child := multiprocessing.get_context("fork").Process(target=migrate)).start()
    child.join()
    assert child.exitcode == 7
    assert_whole(sacb.Bandit.open(store, clock=CLOCK, read_only=True))
    with sacb.Bandit.open(store, clock=CLOCK) as bandit:
        assert_whole(bandit)
        assert (bandit.reward("b", 70), bandit.reward(bandit.decide(CUSTOMER), 3)) == (0, 1)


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
