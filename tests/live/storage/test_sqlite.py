"""What is particular to a store in a file."""

import ctypes
import errno
import multiprocessing
import os
import re
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import CUSTOMER, FIXTURES, OFFERS, customers, serve, work

import sacb
from sacb.live import deadlines, is_store
from sacb.live.learning import learner
from sacb.live.storage import sqlite, sqlite_file, wiping
from sacb.live.storage.store import trial_decision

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
        (lambda path: execute(path, "PRAGMA user_version = 4"), "newer sacb"),
        (lambda path: execute(path, "UPDATE setup SET json = '{'"), "damaged"),
    ],
)
def test_a_bad_file_is_refused_by_name_and_left_alone(path, spoil, message):
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(sacb.StoreError, match=f"offers #1.*{message}"):
        sacb.Bandit.open(path)
    assert path.read_bytes() == before


def test_a_read_only_backup_is_read_and_left_alone(path, monkeypatch):
    with sacb.Bandit.open(path) as bandit:
        bandit.back_up(backup := path.with_name("backup.db"))
    shutil.copy(FIXTURES / "store-1.db", old := path.with_name("old.db"))
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    access = os.access  # Permissions would not stop a test that runs as root.
    monkeypatch.setattr(os, "access", lambda file, mode: file not in before and access(file, mode))
    for file, count in ((path, 200), (backup, 200), (old, 5)):
        with sacb.Bandit.open(file) as bandit:
            assert bandit.status()["decisions"] == count
            with pytest.raises(sacb.StoreError, match="read-only"):
                bandit.decide(CUSTOMER)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_two_releases_keep_a_snapshot_each(path, monkeypatch):
    monkeypatch.setattr(learner, "CODE", "another release")
    sacb.Bandit.open(path).close()
    assert len(execute(path, "SELECT code FROM snapshots")) == 2


@pytest.mark.parametrize("change", ["SET code = 'another release'", "SET model = substr(model, 1, 900)"])
def test_the_model_is_rebuilt_from_the_record(path, change):
    with sacb.Bandit.open(path) as bandit:
        before = bandit.explain(CUSTOMER)
    assert execute(path, f"UPDATE snapshots {change} RETURNING 1")
    with sacb.Bandit.open(path) as bandit:
        assert bandit.explain(CUSTOMER).equals(before)


def test_a_backup_needs_no_hard_links_and_clears_a_killed_ones_draft(path, monkeypatch):
    def killed():
        monkeypatch.setattr(Path, "hardlink_to", lambda *_: os._exit(0))
        sacb.live.back_up(path, path.with_name("first.db"))

    def unsupported(*_):
        raise PermissionError

    (child := FORKED.Process(target=killed)).start()
    child.join()
    assert len(list(path.parent.glob("*.part"))) == 1
    monkeypatch.setattr(Path, "hardlink_to", unsupported)
    sacb.live.back_up(path, backup := path.with_name("second.db"))
    assert not list(path.parent.glob("*.part")) and len(sacb.Bandit.open(backup).history()) == 200


def crash_after_writing(path, count=300):
    def write():
        work(bandit := sacb.Bandit.open(path), count)
        os._exit(len(bandit.arms))

    (child := FORKED.Process(target=write)).start()
    child.join()
    assert child.exitcode == 3 and Path(f"{path}-wal").stat().st_size


@pytest.mark.parametrize("mishap", ["crash", "copied over", "cut short", "overwritten", "deleted"])
def test_restore_puts_a_backup_back(path, mishap):
    sacb.live.back_up(path, backup := path.with_name("backup.db"))
    with sacb.Bandit.open(backup) as bandit:  # Reading a backup leaves it one.
        expected = bandit.history()
    crash_after_writing(path, 20)
    if mishap == "copied over":
        shutil.copy(backup, path)
        with pytest.raises(sacb.InputError, match="sacb restore"):
            sacb.Bandit.open(path)
        assert is_store(path) and path.read_bytes() == backup.read_bytes()
    elif mishap == "deleted":
        path.unlink()
    elif mishap != "crash":
        path.write_bytes(path.read_bytes()[:9000] if mishap == "cut short" else b"?" * 9000)
    kept = sacb.restore(backup, path)
    assert sacb.Bandit.open(path).history().equals(expected)
    if mishap == "crash":
        assert len(sacb.Bandit.open(kept).history()) == 220


def test_restore_refuses_a_damaged_backup_and_a_foreign_database(path):
    (damaged := path.with_name("damaged.db")).write_bytes(path.read_bytes()[:9000])
    execute(foreign := path.with_name("orders.db"), "CREATE TABLE orders (a)")
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    for backup, store in ((damaged, path), (path, foreign), (path, path)):
        with pytest.raises(sacb.StoreError):
            sacb.restore(backup, store)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_erased_rows_leave_no_trace_in_any_file(path):
    with sacb.Bandit.open(path) as bandit, sacb.Bandit.open(path) as other:
        frame, units = customers(3000), [f"customer-{row % 500:03}" for row in range(3000)]
        is_erased = np.array(units) == "customer-017"
        frame.loc[is_erased, ["age", "channel"]] = 47.123456789, "a-rare-channel"
        bandit.reward(bandit.decide(frame, unit=units)["id"], np.arange(3000) % 2, event=units)
        traces = [b"customer-017", b"a-rare-channel", b"47.123456789"]

        def found():
            # Another process reads them, since closing the store's file here would drop this one's locks.
            data = subprocess.run(["cat", *path.parent.iterdir()], capture_output=True, check=True).stdout
            return [trace in data for trace in traces]

        def remembers(handle):
            handle.explain(CUSTOMER)
            return 47.123456789 in handle._learner.follower.model.policy._fitted.history.contexts

        assert all(found()) and remembers(other)
        assert bandit.erase("customer-017") == 6
        assert not any(found()) and not remembers(bandit) and not remembers(other)


def test_a_foreign_lock_is_an_outage_and_not_bad_input(path, monkeypatch):
    monkeypatch.setattr(deadlines, "WAIT_SECONDS", 0)
    monkeypatch.setattr(sqlite_file, "_WAIT_SECONDS", 0.01)
    with sacb.Bandit.open(path) as bandit, closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        with pytest.raises(sacb.OutageError, match="locked") as caught:
            bandit.decide(CUSTOMER)
        assert not isinstance(caught.value, ValueError)
        db.execute("ROLLBACK")
        assert bandit.decide(CUSTOMER).arm in bandit.arms


@pytest.mark.parametrize("meanwhile", [lambda path: None, lambda path: crash_after_writing(path, 20)])
def test_a_fork_from_c_loses_nothing(path, meanwhile):
    bandit = sacb.Bandit.open(path)
    work(bandit, 1)
    waiting, go = os.pipe()
    if not (child := ctypes.PyDLL(None).fork()):
        try:
            os.read(waiting, 1)
            work(bandit, 30)
        finally:
            os._exit(0)
    bandit.close()
    meanwhile(path)
    crashed = 20 * Path(f"{path}-wal").exists()
    os.write(go, b".")
    os.waitpid(child, 0)
    assert sacb.Bandit.open(path).status()["rewarded"] == 231 + crashed


def test_a_unc_path_is_refused_as_such_and_not_as_damage(path, monkeypatch):
    monkeypatch.setattr(Path, "as_uri", lambda self: f"file://server/share/{self.name}")  # As on Windows.
    for call in (sacb.Bandit.open, sacb.evaluate, lambda path: sacb.Bandit.create(f"{path}2", **OFFERS)):
        with pytest.raises(sacb.StoreError, match=r"network \(UNC\) path.*local disk"):
            call(path)
    assert not is_store(__file__) and list(path.parent.iterdir()) == [path]


def test_a_full_disk_gives_a_clear_error_and_an_intact_store(path):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with sacb.Bandit.open(path) as bandit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
        try:
            with pytest.raises(sacb.OutageError, match="full"):
                bandit.decide(customers(5000))
            assert bandit.reward(bandit.decide(CUSTOMER).id, 1) == 1, "the log must not keep the room"
            resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
            with pytest.raises(sacb.OutageError, match="full"):
                bandit.ping()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
        assert bandit.status()["decisions"] == 201
        assert bandit.reward(bandit.decide(CUSTOMER).id, 1) == 1


def erased_in_file(path, erased):
    data = subprocess.run(["cat", *path.parent.iterdir()], capture_output=True, check=True).stdout
    return {unit.decode() for unit in re.findall(rb"customer-\d{5}", data)} & set(erased)


@pytest.mark.parametrize("wipes", [True, False])
def test_erase_clears_the_copies_that_rebalancing_leaves_while_others_write(path, monkeypatch, wipes):
    """Without the wiping, `secure_delete` and a checkpoint leave some. So this can see them."""
    units = [f"customer-{unit:05}" for unit in np.random.default_rng(0).integers(0, 5000, 12_000)]
    erased, wipe_pages, calls = sorted(set(units))[::5], wiping._wipe_pages, []

    def add(some):
        with bandit._store.writing() as records:
            records.add_decisions([trial_decision()._replace(unit=unit) for unit in some])

    def write_and_wipe(*arguments):
        if not calls:  # The pages of the index go to the log with their gaps, and stay in a cache.
            add(f"{unit[:-1]}+" for unit in erased)
        calls.append(wipes and wipe_pages(*arguments))

    monkeypatch.setattr(wiping, "_wipe_pages", write_and_wipe)
    with sacb.Bandit.open(path, lazy=True) as bandit:
        add(units)
        count, remains = bandit.erasure(erased)
        add(f"{unit[:-1]}-" for unit in erased)
        assert remains is None and bool(erased_in_file(path, erased)) != wipes
    assert execute(path, "PRAGMA integrity_check") == [("ok",)]
    assert execute(path, "SELECT count(1) FROM decisions") == [(12_200 - count + 2 * len(erased),)]


def test_erase_leaves_the_locks_of_this_programs_own_connections(path):
    """Without them, another process would take itself for the last, and delete the log that is in use."""
    read = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('ANALYZE'); db.close()"
    with closing(sqlite3.connect(path, isolation_level=None)) as own:
        own.execute("CREATE TABLE notes (text)")
        with sacb.Bandit.open(path) as bandit:
            bandit.decide(CUSTOMER, unit="gone")
            assert bandit.erase("gone") == 1
        subprocess.run([sys.executable, "-c", read, path], check=True)
        assert Path(f"{path}-wal").exists()


def test_erase_says_so_if_the_disk_refuses_the_zeros(path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(wiping, "_wipe_pages", refuse)
    with sacb.Bandit.open(path) as bandit:
        bandit.decide(CUSTOMER, unit="gone")
        with pytest.warns(sacb.ErasureWarning, match="full"):
            assert bandit.erase("gone") == 1


def test_erase_needs_little_room(path, monkeypatch):
    sizes, empty_log = [], wiping.empty_log

    def measured(db):
        sizes.append(sum(file.stat().st_size for file in path.parent.iterdir()))
        return empty_log(db)

    monkeypatch.setattr(wiping, "empty_log", measured)
    with sacb.Bandit.open(path, lazy=True) as bandit:
        with bandit._store.writing() as records:
            records.add_decisions([trial_decision(10_000)._replace(unit=str(unit)) for unit in range(200)])
        bandit.close()
        before = path.stat().st_size
        assert bandit.erasure("7") == (1, None) and max(sizes) < 1.2 * before


def test_erase_says_what_a_long_read_or_an_unusual_file_keeps(path, monkeypatch):
    monkeypatch.setattr(sqlite, "_LOG_ATTEMPTS", 1)
    with sacb.Bandit.open(path) as bandit, closing(sqlite3.connect(path, isolation_level=None)) as db:
        bandit.decide(CUSTOMER, unit=(unit := "customer-00001"))
        db.execute("BEGIN").execute("SELECT 1 FROM setup").fetchall()
        assert "a long read" in bandit.erasure(unit)[1] and erased_in_file(path, [unit])
        db.executescript("PRAGMA auto_vacuum = FULL; VACUUM")
        assert "rewrite=True" in bandit.erasure(unit)[1]
        assert bandit.erasure(unit, rewrite=True) == (0, None) and not erased_in_file(path, [unit])


def test_writers_take_turns_on_windows_too(path, monkeypatch):
    """There, a lock belongs to a handle, starts at its position, and is refused with `PermissionError`."""
    owners, held = {}, []

    def locking(file, mode, count):
        place = os.fstat(file).st_ino, os.lseek(file, 0, os.SEEK_CUR), count
        if mode == "unlock":
            assert owners.pop(place) == file
        elif owners.setdefault(place, file) != file:
            raise PermissionError

    with sacb.Bandit.open(path) as bandit:
        bandit.decide(CUSTOMER)
        windows = SimpleNamespace(locking=locking, LK_NBLCK="lock", LK_UNLCK="unlock")
        monkeypatch.setattr(sqlite_file, "msvcrt", windows, raising=False)
        monkeypatch.setattr(sqlite_file, "sys", SimpleNamespace(platform="win32"))
        monkeypatch.delattr(sqlite_file, "fcntl")
        another_process = sqlite_file.SQLiteFile(path)
        with another_process.turn(), deadlines.within(0.05), pytest.raises(sacb.OutageError, match="process"):
            bandit.decide(CUSTOMER)
        with bandit._store.writing() as records:
            records.db.set_trace_callback(lambda statement: held.append((statement, len(owners))))
        assert held == [("COMMIT", 1)] and not owners and bandit.decide(CUSTOMER)


def test_a_reader_who_cannot_write_the_file_sees_new_decisions(path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    with sacb.Bandit.open(path, lazy=True) as reader:
        assert len(reader.history()) == 200
        (
            child := FORKED.Process(target=lambda: monkeypatch.undo() or work(sacb.Bandit.open(path), 3))
        ).start()
        child.join()
        assert len(reader.history()) == 203


def test_a_writer_that_has_frozen_is_awaited_only_until_the_deadline(path):
    def freeze():
        with bandit._store.writing():
            os.kill(os.getpid(), signal.SIGSTOP)

    with sacb.Bandit.open(path) as bandit:
        (child := FORKED.Process(target=freeze)).start()
        os.waitpid(child.pid, os.WUNTRACED)
        try:
            with deadlines.within(0.1), pytest.raises(sacb.OutageError, match="another process"):
                bandit.decide(CUSTOMER)
        finally:
            child.kill()
            child.join()
        assert bandit.decide(CUSTOMER)
