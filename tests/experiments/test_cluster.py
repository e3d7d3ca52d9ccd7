"""Sweeps on a real Dask cluster of two processes, on loopback."""

import importlib
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
from distributed import Client, LocalCluster
from helpers import ROOT

import sacb
from sacb.experiments.sweeps import cluster, grid

GRID = {"problems": ["study-1", "waves"], "policies": ["sacb-published", "uniform"], "horizons": 200_000}
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}


@pytest.fixture(scope="module")
def client():
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as local, Client(local) as client:
        yield client


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return numbers(sacb.sweep(**GRID, out=tmp_path_factory.mktemp("local")))


def numbers(results):
    return [
        (key, run.policy, run.run, run.regret.tolist(), run.smoothness, run.hand_over_step)
        for key, cell in results.items()
        for runs in cell.runs.values()
        for run in runs
    ]


def test_dask_gives_the_local_numbers(client, expected, tmp_path):
    assert numbers(sacb.sweep(**GRID, out=tmp_path, cluster=client.scheduler.address)) == expected


@pytest.mark.parametrize("killed_on_dask", [False, True])
def test_a_killed_sweep_resumes_elsewhere(client, expected, tmp_path, killed_on_dask):
    line = "-m sacb sweep --problem study-1 --problem waves --policy sacb-published --policy uniform"
    where = ["--cluster", client.scheduler.address] if killed_on_dask else ["--workers", "1"]
    with subprocess.Popen(
        [sys.executable, *line.split(), "--horizon=2e5", "--out", tmp_path, *where]
    ) as process:
        while process.poll() is None and not any(tmp_path.glob("runs/*.json")):
            time.sleep(0.005)
        process.kill()
    resumed = sacb.sweep(**GRID, out=tmp_path, client=None if killed_on_dask else client)
    assert resumed.reused > 0 and resumed.played > 0
    assert numbers(resumed) == expected


def test_a_users_module_travels_to_workers_that_lack_it(client, tmp_path, monkeypatch):
    source = """
import numpy as np, sacb
def payoffs(x): return np.hstack([x * 0 + LEVEL, x * 0])
def problem(): return sacb.Problem(payoffs)
class Second:
    def choose(self, x): return 1
    def learn(self, x, arm, reward): pass
"""
    (tmp_path / "only_here.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("only_here")
    for module.LEVEL in (0.5, 0.25):
        results = sacb.sweep("only_here:problem", "only_here:Second", 100, 2, out=tmp_path, client=client)
        assert results.frame()["regret"].tolist() == [100 * module.LEVEL] * 2


def test_a_worker_with_other_code_is_refused(client, tmp_path, monkeypatch):
    for module in (cluster, grid):
        monkeypatch.setattr(module, "LIBRARY", "another release")
    with pytest.raises(sacb.InputError, match=r"a worker has sacb .* this sweep has another release"):
        sacb.sweep(**GRID, out=tmp_path, client=client)
    assert not any(tmp_path.glob("runs/*"))


# This is the last to use the cluster, so that the new worker need not import sacb.
def test_a_worker_killed_part_way_changes_nothing(client, expected, tmp_path):
    victim, killed_at = min(client.run(os.getpid).values()), []

    def kill_once(done, total):
        if not killed_at:
            os.kill(victim, signal.SIGKILL)
            killed_at.append(done / total)

    assert numbers(sacb.sweep(**GRID, out=tmp_path, client=client, progress=kill_once)) == expected
    assert killed_at[0] < 0.5
    assert victim not in client.run(os.getpid, on_error="ignore").values()


def test_a_lost_scheduler_is_one_error(tmp_path):
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", **LOOPBACK) as local,
        pytest.raises(sacb.InputError, match="lost the Dask scheduler"),
    ):
        sacb.sweep(**GRID, out=tmp_path, cluster=local.scheduler_address, progress=lambda *_: local.close())
    assert len(sacb.stored_runs(tmp_path)) >= 2


def test_a_cluster_that_cannot_work_is_one_error(command, monkeypatch):
    monkeypatch.setattr(cluster, "_TIMEOUT_SECONDS", 1)

    def error(address):
        run = command("sweep", "--problem", "flat", "--policy", "uniform", "--out", "s", "--cluster", address)
        assert run.status == 2
        return run.err

    with LocalCluster(n_workers=0, **LOOPBACK) as empty:
        assert "has no workers" in error(empty.scheduler_address)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert "cannot reach a Dask scheduler" in error(address)
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert 'pip install "sacb[dask]"' in error(address)


def test_the_documented_commands_keep_every_port_on_loopback():
    page = (ROOT / "docs" / "sweeps.md").read_text()
    lines = [line for line in page.splitlines() if line.startswith("dask ")]
    assert len(lines) == 2
    assert all("--host 127.0.0.1" in line and "--dashboard-address 127.0.0.1:0" in line for line in lines)
