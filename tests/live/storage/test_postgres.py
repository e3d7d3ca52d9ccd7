"""What is particular to a store on PostgreSQL."""

import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import CUSTOMER, OFFERS, customers, serve, work
from postgres import PASSWORD

import sacb
from sacb.live.rewards import add_rewards
from sacb.live.storage.postgres_records import PostgresRecords


@pytest.fixture
def replicas(postgres):
    address = postgres.new_address()
    with sacb.Bandit.create(address, **OFFERS) as one, sacb.Bandit.open(address) as other:
        serve(one, 2)
        yield one, other


def test_a_reward_that_commits_late_holds_up_no_one_and_is_learned_once(replicas):
    one, other = replicas
    late, store = one.decide(CUSTOMER).id, one._store
    with store.writing() as records:
        state = store.state(records)
        add_rewards(records, state.setup, state.now, [(late, 1.0, None, None, None)], False)
        records.flush()
        work(other, 20)
        assert other.status()["learned"].startswith("120 rewards")
    assert [replica.status()["learned"][:11] for replica in replicas] == ["121 rewards"] * 2


def test_a_decision_that_commits_late_is_learned_and_the_journal_then_settles(replicas):
    one, other = replicas
    with one._store.writing() as records:
        stored = records.find_decisions([one.history()["id"][0]]).popitem()[1]
        records.add_decisions([stored._replace(id="late")])
        assert records.last("decisions") == 101
        work(other, 3)
        assert other._learner.catch_up().cursors[0].settled == 100
    other.reward("late", 1)
    assert other.status()["learned"].startswith("104 rewards")
    assert other._learner.follower.cursors[0].settled == 104


def test_a_replica_whose_rows_were_lost_in_a_failover_rebuilds(replicas):
    one, other = replicas
    other.status()
    with one._store.writing() as records:
        records.execute("DELETE FROM @reports WHERE decision > 50; DELETE FROM @decisions WHERE number > 50")
        records.resume_numbers()
    serve(one, 1, size=60)
    assert [replica.status()["learned"][:11] for replica in replicas] == ["110 rewards"] * 2


def test_a_failover_that_spares_the_last_row_is_noticed_too(replicas, monkeypatch):
    """Rows commit out of order, so those that a standby lacks need not be the last."""
    one, other = replicas
    other._learner._save(other._learner.catch_up(), 0)
    with one._store.writing() as records:
        records.execute("DELETE FROM @reports WHERE number BETWEEN 91 AND 93")
    head = PostgresRecords.head
    monkeypatch.setattr(PostgresRecords, "head", lambda records: (*head(records)[:-1], 1.0))
    other.decide(customers(100))
    with sacb.Bandit.open(one._where) as new:
        assert [own._learner.follower.model.summary().memory for own in (other, new)] == [97] * 2


def test_the_time_is_the_databases(replicas, monkeypatch):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: 0.0)
    replicas[0].decide(CUSTOMER)
    assert replicas[0].history()["time"].iloc[-1].timestamp() == pytest.approx(now, abs=60)


def test_an_outage_is_named_and_then_over(replicas, postgres, command):
    one, other = replicas
    other.status()
    postgres.stop()
    try:
        with pytest.raises(sacb.OutageError) as caught:
            one.decide(CUSTOMER)
        assert {type(error) for error in one.decide_each([{"context": CUSTOMER}] * 3)} == {sacb.OutageError}
        refused = command("status", postgres.address())
    finally:
        postgres.start()
    assert not isinstance(caught.value, sacb.InputError) and refused.status == 75
    work(one, 1), work(other, 1)
    assert other.status()["learned"].startswith("102 rewards")


def test_it_works_behind_a_pooler_in_transaction_mode(postgres, tmp_path):
    address = postgres.new_address(postgres.start_pooler())
    for wrong in (address.replace(PASSWORD, "wrong"), address.replace("/postgres?", "/absent?")):
        with pytest.raises(sacb.InputError, match="cannot be used: "):
            sacb.Bandit.open(wrong)
    with sacb.Bandit.create(address, **OFFERS) as bandit:
        with sacb.Bandit.create(f"{address}-2", **OFFERS) as second, ThreadPoolExecutor(8) as pool:
            list(pool.map(work, [bandit] * 6 + [second] * 2, [30] * 8))
        bandit.decide(customers(100), unit="gone")
        assert bandit.erase("gone") == 100 and bandit.status()["learned"].startswith("180 rewards")
        bandit.back_up(tmp_path / "backup.db")
    assert len(sacb.Bandit.open(tmp_path / "backup.db").history()) == 180


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://shop:wrong-{secret}@127.0.0.1:{port}/postgres",
        "postgresql://shop:{secret}@127.0.0.1:{port}/absent",
        "postgresql://shop@127.0.0.1:{port}/postgres",
        "postgresql://shop@127.0.0.1:{port}/postgres?password={secret}&bandit=absent",
        "postgresql://shop:{secret}@127.0.0.1:{port}/postgres?colour=red",
        "postgresql://shop:{secret}%zz@127.0.0.1:{port}/postgres",
        "postgresql://shop:{secret}/x@127.0.0.1:{port}/postgres",
        "postgresql://shop:x@{secret}@127.0.0.1:{port}/postgres",
        "postgresql:/shop:{secret}@127.0.0.1:{port}/postgres",
        "host=127.0.0.1 port={port} password={secret}",
        "postgresql+psycopg://shop:{secret}@127.0.0.1:{port}/postgres",
        "postgresql://shop:{secret}@127.0.0.1:{port}/postgres?bandit=a;b",
    ],
)
def test_a_wrong_address_is_no_outage_and_no_error_shows_the_password(postgres, address):
    with pytest.raises(sacb.InputError) as caught:
        sacb.Bandit.open(address.format(secret=PASSWORD, port=postgres.port))
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_what_postgresql_cannot_hold_is_bad_input(replicas):
    for id in ("a\0b", "".join(map(str, range(20_000)))):
        with pytest.raises(sacb.InputError, match="cannot hold"):
            replicas[0].decide(CUSTOMER, id=id)
    refused, made = replicas[0].decide_each([{"context": CUSTOMER, "unit": unit} for unit in ("a\0b", "ab")])
    assert "cannot hold" in str(refused) and isinstance(made, sacb.Decision)
    assert replicas[0].status()["decisions"] == 101 and PASSWORD not in repr(replicas[0])


def test_without_the_driver_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sacb.live.storage.postgres", None)
    with pytest.raises(sacb.InputError, match=r"sacb\[postgres\]"):
        sacb.Bandit.open("postgresql://shop@127.0.0.1/absent")
