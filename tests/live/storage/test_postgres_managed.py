"""A PostgreSQL that someone else runs: limited roles, their settings, standbys, stalls and subscribers."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from helpers import CUSTOMER, OFFERS, customers, serve, work
from postgres import PASSWORD, Postgres

import sacb
from sacb.live import deadlines
from sacb.live.learning.model import Model
from sacb.live.storage import postgres_records

RIGHTS = "GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT {rights} ON ALL TABLES IN SCHEMA {schema} TO {role}"
WRITING = "SELECT, INSERT, UPDATE, DELETE"


@pytest.fixture
def bandit(postgres):
    with sacb.Bandit.create(postgres.new_address(), **OFFERS) as bandit:
        serve(bandit, 2)
        yield bandit


def schema_of(address):
    return f'"sacb_{address.rpartition("=")[2]}"'


def new_role(postgres, address, rights=None, *settings):
    """Its name, and the address as it would give it."""
    role = f"role{postgres.names}"
    postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    if rights:
        postgres.sql(RIGHTS.format(schema=schema_of(address), role=role, rights=rights))
    for setting in settings:
        postgres.sql(f"ALTER ROLE {role} SET {setting}")
    return role, address.replace("shop:", f"{role}:")


def test_a_stalled_server_fails_a_call_by_its_deadline_and_stores_nothing_when_it_wakes(
    bandit, postgres, monkeypatch
):
    bandit._learner.finish()
    state = bandit._store.state()
    with postgres.frozen():
        for call in (lambda: bandit.decide(CUSTOMER), bandit.ping):
            with monkeypatch.context() as patch, deadlines.within(0.2), pytest.raises(sacb.OutageError):
                patch.setattr(bandit._store, "recent_state", lambda: state)  # So that the row is sent.
                call()
    bandit.add_arm("this waits for all writers")
    assert bandit.status()["decisions"] == 100


def test_a_replica_that_freezes_in_a_write_holds_up_no_decision_and_is_cut_off(bandit, monkeypatch):
    with ThreadPoolExecutor(1) as pool, pytest.raises(sacb.OutageError):
        with monkeypatch.context() as patch:
            patch.setattr(postgres_records, "IDLE_SECONDS", 1.5)
            (frozen := bandit._store.writing()).__enter__().flush()
        change = pool.submit(bandit.add_arm, "new")
        time.sleep(0.05)
        work(bandit, 2)
        assert not change.done() and change.result() is None and "new" in bandit.arms
        frozen.__exit__(None, None, None)


def test_a_role_that_only_reads_gets_status_and_an_evaluation(bandit, postgres, command, quick_model):
    _, address = new_role(postgres, bandit._where, "SELECT")
    postgres.sql(f"DELETE FROM {schema_of(address)}.snapshots")
    found = command("status", address)
    assert (found.status, found.err) == (0, "") and "Learned from 100 rewards" in found.out
    assert sacb.evaluate(address).deployed.value == pytest.approx(bandit.history()["reward"].mean())


def test_a_hosts_settings_and_limits_change_no_result(bandit, postgres):
    settings = ["extra_float_digits = 0", "synchronous_commit = off", "bytea_output = escape"]
    settings += ["default_transaction_isolation = serializable", "search_path = ''"]
    role, address = new_role(postgres, bandit._where, WRITING, *settings)
    postgres.sql(f"ALTER ROLE {role} CONNECTION LIMIT 2")
    with sacb.Bandit.open(address) as limited, ThreadPoolExecutor(4) as pool:
        made = limited.decide(CUSTOMER, id="one")
        assert [limited.reward(made, 1 / 3) for _ in range(2)] == [1, 0]
        assert limited.decide(CUSTOMER, id="one") == made and limited.history().equals(bandit.history())
        list(pool.map(work, [limited] * 4, [5] * 4))
        with limited._store.writing() as records:
            assert records.execute("SHOW synchronous_commit").fetchone() == ("on",)


def test_a_connection_that_was_read_only_is_dropped_once_writes_are_allowed(bandit, postgres):
    role, address = new_role(postgres, bandit._where, WRITING, "default_transaction_read_only = on")
    with sacb.Bandit.open(address) as limited:
        for call in (limited.ping, lambda: limited.decide(CUSTOMER)):
            with pytest.raises(sacb.OutageError, match="read-only"):
                call()
        assert limited.status()["decisions"] == 100
        postgres.sql(f"ALTER ROLE {role} RESET ALL")
        work(limited, 2)


def test_a_schema_that_an_administrator_made_is_used(postgres):
    role, address = new_role(postgres, postgres.new_address())
    postgres.sql(f"CREATE SCHEMA {schema_of(address)} AUTHORIZATION {role}")
    with sacb.Bandit.create(address, **OFFERS) as bandit:
        bandit.decide(CUSTOMER, unit="gone")
        assert bandit.erasure("gone") == (1, None)


@pytest.mark.parametrize("pruned", [0, 50])
def test_a_sequence_that_lags_gives_one_error_with_the_remedy(bandit, postgres, pruned):
    table = f"{schema_of(bandit._where)}.decisions"
    postgres.sql(f"DELETE FROM {table} WHERE number <= {pruned}; ALTER TABLE {table} ALTER number RESTART")
    for call in (lambda: bandit.decide(CUSTOMER, unit="a-private-unit"), bandit.ping):
        with pytest.raises(sacb.StoreError, match="a sequence lags") as caught:
            call()
    assert "a-private-unit" not in (postgres.folder / "log").read_text()
    postgres.sql(str(caught.value).partition("run: ")[2])
    bandit.ping(), work(bandit, 1)


def test_it_learns_and_removes_rows_under_a_publication(bandit, postgres):
    postgres.sql(f"CREATE PUBLICATION warehouse FOR TABLES IN SCHEMA {schema_of(bandit._where)}")
    bandit.decide(CUSTOMER, unit="gone"), bandit.retire_arm("none"), work(bandit, 5)
    assert bandit.erase("gone") == 1 and bandit.status()["learned"].startswith("105 rewards")


def test_erase_leaves_no_trace_or_says_what_is_left_and_who_can_remove_it(bandit, postgres):
    schema, units = schema_of(bandit._where), [f"customer-{row % 20:02}" for row in range(400)]
    ids = bandit.decide(customers(400), unit=units, id=[f"{unit}/{row}" for row, unit in enumerate(units)])[
        "id"
    ]
    bandit.reward(ids, 1, event=units)
    postgres.sql(f"ANALYZE {schema}.decisions, {schema}.reports")

    def traces():
        postgres.sql("CHECKPOINT")
        paths = postgres.sql(
            f"SELECT pg_relation_filepath(oid) FROM pg_class WHERE relnamespace = '{schema}'::regnamespace"
        )
        stored = [(postgres.folder / "data" / path).read_bytes() for (path,) in paths]
        statistics = str(
            postgres.sql("SELECT s::text FROM pg_stats s WHERE schemaname LIKE 'sacb%'")
        ).encode()
        return sum(b"customer-17" in data for data in [*stored, statistics])

    with sacb.Bandit.open(new_role(postgres, bandit._where, WRITING)[1]) as limited:
        with psycopg.connect(postgres.address()) as elsewhere:
            elsewhere.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            with pytest.warns(sacb.ErasureWarning, match="does not own the tables.*owner can erase again"):
                assert limited.erase("customer-17") == 20
            with pytest.warns(sacb.ErasureWarning, match="an older transaction"):
                bandit.erase("customer-17")
        assert traces() and bandit.erasure("customer-17") == (0, None) and not traces()
        work(limited, 1)


def test_large_tables_are_rewritten_only_if_asked_and_erase_says_so(bandit, monkeypatch, command):
    monkeypatch.setattr("sacb.live.storage.postgres.MAX_REWRITTEN_BYTES", 1000)
    bandit.decide(CUSTOMER, unit="gone")
    with pytest.warns(sacb.ErasureWarning, match="copies may remain.*hold up decisions.*rewrite=True"):
        assert bandit.erase("gone") == 1
    assert "--rewrite" in command("erase", bandit._where, "gone").err
    assert not command("erase", bandit._where, "gone", "--rewrite").err
    assert bandit.erasure("gone") == (0, None)


@pytest.mark.parametrize("limits", [{}, {"caps": {"coupon": 0.5}, "stock": {"shipping": 10**6}}])
def test_a_long_snapshot_elsewhere_leaves_the_cost_of_a_call_flat(postgres, monkeypatch, limits):
    """A snapshot, as pg_dump holds, keeps every old version of a row, and a query may have to pass them."""
    address, name = postgres.new_address(), f"flat{postgres.names}"
    tables = f"FROM pg_statio_user_tables WHERE relid::regclass::text LIKE '{schema_of(address)}.%'"

    def pages_so_far():
        bandit._store.close()  # A backend reports its counts when it ends.
        while postgres.sql(f"SELECT 1 FROM pg_stat_activity WHERE application_name = '{name}'"):
            time.sleep(0.01)
        return postgres.sql(f"SELECT sum(heap_blks_hit) {tables}")[0][0]

    def pages_for_a_call():
        before = pages_so_far()
        work(bandit, 10), bandit.ping()
        return int(pages_so_far() - before) / 10

    with (
        sacb.Bandit.create(f"{address}&application_name={name}", **OFFERS, **limits) as bandit,
        psycopg.connect(postgres.address()) as elsewhere,
    ):
        monkeypatch.setattr(bandit._learner, "keep_up", lambda *_, **__: None)
        elsewhere.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        first = pages_for_a_call()
        work(bandit, 300)
        assert 0 < pages_for_a_call() < 1.5 * first


def test_a_wrong_password_is_no_outage(bandit, postgres, command):
    role, address = new_role(postgres, bandit._where, WRITING)
    with sacb.Bandit.open(address) as replica:
        postgres.sql(f"ALTER ROLE {role} PASSWORD 'another'")
        replica._store.close()
        with pytest.raises(sacb.StoreError, match="password authentication failed") as caught:
            replica.decide(CUSTOMER)
    assert not isinstance(caught.value, sacb.OutageError) and command("status", address).status == 2
    # Where an error has a code, its language does not matter.
    translated = bandit._store._translated
    assert not isinstance(translated(psycopg.errors.InvalidPassword("falsch")), sacb.OutageError)
    assert isinstance(translated(psycopg.errors.CannotConnectNow("authentication failed")), sacb.OutageError)


def test_a_standby_gives_reports_and_then_takes_over(bandit, postgres, command):
    with Postgres(primary=postgres) as standby:
        alone = bandit._where.replace(f":{postgres.port}", f":{standby.port}")
        both = bandit._where.replace(f":{postgres.port}", f":{standby.port},127.0.0.1:{postgres.port}")
        assert "Learned from 100 rewards" in command("status", alone).out
        with pytest.raises(sacb.OutageError, match="read-only"):
            sacb.Bandit.open(alone).ping()
        with sacb.Bandit.open(both) as replica:
            standby.stop()
            work(replica, 3)
            assert replica.status()["learned"].startswith("103 rewards")
            postgres.stop()
            try:
                standby.start(), standby.promote()
                work(replica, 1)
                assert replica.status()["learned"].startswith("101 rewards")
            finally:
                postgres.start()


def test_a_slow_first_compilation_does_not_cost_a_sticky_decision_its_turn(postgres, monkeypatch):
    pauses, scores = [1.5], Model.scores

    def compiling(*arguments):
        time.sleep(pauses.pop() if pauses else 0)
        return scores(*arguments)

    with sacb.Bandit.create(postgres.new_address(), **OFFERS, sticky=60, lazy=True) as bandit:
        monkeypatch.setattr(postgres_records, "IDLE_SECONDS", 1.0)
        monkeypatch.setattr(Model, "scores", compiling)
        assert bandit.decide(CUSTOMER, unit="ann").arm in bandit.arms


def test_statistics_keep_no_features_that_a_request_gave_its_arms(postgres):
    address, settings = postgres.new_address(), {"silence": "ignore", "arm_features": {"seen": "category"}}
    with sacb.Bandit.create(address, ["a", "b"], {}, **settings) as bandit:
        bandit.decide([{}] * 3, {"a": {"seen": "by-ann"}}, unit="ann")
        postgres.sql(f"ANALYZE {schema_of(address)}.decisions")
        bandit.erase("ann")
    assert "by-ann" not in str(postgres.sql("SELECT s::text FROM pg_stats s WHERE schemaname LIKE 'sacb%'"))
