import multiprocessing
import os
import random
import resource
import shutil
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from helpers import CUSTOMER, OFFERS, Clock, customers, serve

import sacb
from sacb.live import is_store

FORKED = multiprocessing.get_context("fork")


@pytest.fixture
def path(tmp_path):
    with sacb.Bandit.create(tmp_path / "offers #1?.db", **OFFERS, seed=0) as bandit:
        serve(bandit, 4)
    return tmp_path / "offers #1?.db"


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def test_create_never_overwrites_and_open_never_creates(path):
    before = path.read_bytes()
    with pytest.raises(sacb.StoreError, match="exists already"):
        sacb.Bandit.create(path, **OFFERS)
    with pytest.raises(sacb.StoreError, match=r"no store .*typo"):
        sacb.Bandit.open(path.with_name("typo.db"))
    with pytest.raises(sacb.StoreError, match="folder must exist"):
        sacb.Bandit.create(path.parent / "absent" / "new.db", **OFFERS)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]
    assert is_store(path) and not is_store(__file__) and not is_store(path.with_name("typo.db"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]), "damaged"),
        (
            lambda path: path.write_bytes((data := path.read_bytes())[:8192] + bytes(4096) + data[12288:]),
            "damaged",
        ),
        (lambda path: path.write_text("arm,reward\n" * 100), "not a bandit's store"),
        (lambda path: path.write_text(""), "not a bandit's store"),
        (lambda path: execute(path, "PRAGMA application_id = 0"), "not a bandit's store"),
        (lambda path: execute(path, "PRAGMA user_version = 2"), "newer sacb"),
        (lambda path: execute(path, "UPDATE setup SET json = '{'"), "damaged"),
    ],
)
def test_a_bad_file_is_refused_by_name_and_left_alone(path, spoil, message):
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(sacb.StoreError, match=f"offers #1.*{message}"):
        sacb.Bandit.open(path)
    assert path.read_bytes() == before


def test_a_store_in_a_read_only_folder_is_still_known_for_one(path, monkeypatch):
    def connect(*arguments, **options):  # Permissions would not stop a test that runs as root.
        error = sqlite3.OperationalError("attempt to write a readonly database")
        error.sqlite_errorcode = sqlite3.SQLITE_READONLY_DIRECTORY
        raise error

    monkeypatch.setattr(sqlite3, "connect", connect)
    with pytest.raises(sacb.StoreError, match="must be writable"):
        sacb.evaluate(path)


@pytest.mark.parametrize("change", ["SET code = 'another release'", "SET model = substr(model, 1, 900)"])
def test_the_model_is_rebuilt_from_the_record(path, change):
    with sacb.Bandit.open(path) as bandit:
        before = bandit.explain(CUSTOMER)
    assert execute(path, f"UPDATE snapshot {change} RETURNING 1")
    with sacb.Bandit.open(path) as bandit:
        assert bandit.explain(CUSTOMER).equals(before)


def test_reopening_at_every_step_changes_no_decision(path):
    with sacb.Bandit.create(twin := path.with_name("twin.db"), **OFFERS, seed=0) as steady:
        serve(steady, 4)
        for step in range(15):
            with sacb.Bandit.open(path) as restarted:
                serve(restarted, 1, 10, step), serve(steady, 1, 10, step)
    histories = [sacb.Bandit.open(store).history()[["arm", "probability"]] for store in (path, twin)]
    assert histories[0].equals(histories[1])


def test_a_restored_backup_reuses_no_id(path):
    with sacb.Bandit.open(path) as bandit:
        bandit.back_up(backup := path.with_name("backup.db"))
        lost = bandit.decide(CUSTOMER)
    with sacb.Bandit.open(backup) as restored:
        assert restored.decide(CUSTOMER).id != lost.id and len(restored.history()) == 201
        with pytest.raises(sacb.UnknownIdError):
            restored.reward(lost.id, 1)


@pytest.fixture
def version_1(tmp_path):
    shutil.copy(Path(__file__).parent / "fixtures" / "store-1.db", tmp_path)
    clock = Clock()
    clock.now += 90
    with sacb.Bandit.open(tmp_path / "store-1.db", clock=clock) as bandit:
        yield bandit


def test_a_version_1_store_opens_whole(version_1):
    rows = version_1.history().fillna({"reward": -1, "age": -1, "channel": "?"})
    assert rows[["id", "arm", "reward", "status", "age", "channel"]].to_numpy().tolist() == [
        ["a", "coupon", 12.5, "rewarded", 41, "app"],
        ["b", "shipping", 7, "rewarded", -1, "wéb"],
        ["c", "none", -1, "void", 30, "?"],
        ["d", "none", 0, "silent", 52, "007"],
        ["e", "bundle", -1, "pending", 41, "app"],
    ]
    assert version_1.arms == ["coupon", "shipping", "bundle"] and version_1.status()["past"] == 2
    assert version_1.explain("e")["probability"].tolist() == [0, 0, 0, 1]


def test_a_version_1_store_stays_usable(version_1):
    """Its policy is Multiscale, whose new decisions may change between releases. Stored ones may not."""
    assert version_1.decide(CUSTOMER, id="e") == ("e", "bundle", 1)
    assert version_1.reward("e", 3) == 1 and version_1.decide(CUSTOMER).arm in version_1.arms


def test_a_unc_path_is_refused_as_such_and_not_as_damage(path, monkeypatch):
    monkeypatch.setattr(Path, "as_uri", lambda self: f"file://server/share/{self.name}")  # As on Windows.
    for call in (sacb.Bandit.open, sacb.evaluate, lambda path: sacb.Bandit.create(f"{path}2", **OFFERS)):
        with pytest.raises(sacb.StoreError, match=r"network \(UNC\) path.*local disk"):
            call(path)
    assert not is_store(__file__) and list(path.parent.iterdir()) == [path]


def work(bandit, count):
    for _ in range(count):
        decision = bandit.decide(CUSTOMER)
        bandit.reward(decision.id, decision.arm == "none")


def test_threads_and_forked_processes_share_a_store_and_its_rewards(tmp_path):
    with sacb.Bandit.create(tmp_path / "shared.db", **OFFERS) as bandit:
        work(bandit, 1)
        children = [FORKED.Process(target=work, args=(bandit, 100)) for _ in range(3)]
        for child in children:
            child.start()
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(work, [bandit] * 3, [100] * 3))
        for child in children:
            child.join()
        assert [child.exitcode for child in children] == [0] * 3
        assert bandit.status()["rewarded"] == 601 and bandit.status()["learned"].startswith("601 rewards")


def test_a_handle_that_only_decides_learns_from_another_and_repeats_none_of_its_draws(tmp_path):
    one, other = sacb.Bandit.create(tmp_path / "s.db", **OFFERS, seed=0), sacb.Bandit.open(tmp_path / "s.db")
    assert not one.decide([CUSTOMER] * 40)["arm"].equals(other.decide([CUSTOMER] * 40)["arm"])
    serve(one, 10)
    assert other.explain(other.decide(CUSTOMER)).equals(one.explain(CUSTOMER))


def acknowledge_for_ever(path, pipe):
    bandit = sacb.Bandit.open(path)
    while True:
        id = bandit.decide(CUSTOMER).id
        os.write(pipe, f"decided:{id} ".encode())
        bandit.reward(id, 0.0)
        os.write(pipe, f"rewarded:{id} ".encode())


def test_nothing_acknowledged_is_lost_to_a_kill(path):
    delays, said = random.Random(0), []
    for _ in range(15):
        reader, writer = os.pipe()
        (child := FORKED.Process(target=acknowledge_for_ever, args=(path, writer))).start()
        os.close(writer)
        with os.fdopen(reader) as pipe:
            first = pipe.read(1)
            time.sleep(delays.uniform(0, 0.03))
            child.kill()
            child.join()
            said += [word.split(":") for word in (first + pipe.read()).split()]
    with sacb.Bandit.open(path) as bandit:
        status = bandit.history().set_index("id")["status"]
        assert len(said) >= 15 and status.index.is_unique
        assert all(id in status and (what == "decided" or status[id] == "rewarded") for what, id in said)
        assert bandit.status()["learned"].startswith(f"{(status == 'rewarded').sum():,} rewards")


def test_a_full_disk_gives_a_clear_error_and_an_intact_store(path):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with sacb.Bandit.open(path) as bandit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
        try:
            with pytest.raises(sacb.StoreError, match="full"):
                bandit.decide(customers(5000))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
        assert bandit.status()["decisions"] == 200
        assert bandit.reward(bandit.decide(CUSTOMER).id, 1) == 1
