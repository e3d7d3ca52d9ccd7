import gc
import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings
from postgres import Postgres, program

from sacb.cli import main
from sacb.evaluation.estimators import reward_model

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")
# Numba, pandas and Matplotlib make so many objects that, by default, collecting takes a tenth of the time.
gc.set_threshold(50_000)


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `sacb` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sacb", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run


@pytest.fixture
def quick_model(monkeypatch):
    """Binned means in place of Multiscale, for the tests of evaluation that do not turn on its model."""
    models = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "evaluation_models.py"))
    monkeypatch.setattr(reward_model, "Multiscale", models["BinnedMeans"])


@pytest.fixture
def no_pictures(monkeypatch):
    """For the tests of a page's words, since its pictures take most of its time."""
    from sacb.evaluation.report import page
    from sacb.plots.page import _templates

    monkeypatch.setattr(page, "_arm_pictures", lambda _: ({"values": None, "curves": {}}, {}))
    monkeypatch.setattr(page, "_over_time", lambda *_: (None, {}))
    monkeypatch.setitem(_templates.filters, "svg", str)


@pytest.fixture(scope="session")
def postgres():
    if not (program("initdb") and program("pgbouncer")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL and PgBouncer are not installed")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def where(request, tmp_path):
    """The path or address for a new store, on each database."""
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    return request.getfixturevalue("postgres").new_address()
