import functools
import importlib
import json
import shutil
import sys
import threading
from pathlib import Path

import numba
import numpy as np
import pytest
import scipy.stats
from helpers import FIXTURES, run_python

import sacb
from sacb.experiments.sweeps import grid
from sacb.fingerprint import Fingerprint

FIXTURE = FIXTURES / "sweep-1"
SMALL = {"problems": "waves", "policies": "uniform", "horizons": 300, "runs": 2}
MODULE = """
import dataclasses, enum, functools, pathlib, re
import numba, numpy as np, sacb
import sweep_helper

class Side(enum.Enum):
    LEFT = 0

@dataclasses.dataclass
class Settings:
    cut: float = 0.25

@numba.njit
def root(x):
    return x**0.5

@functools.cache
def level():
    return float(pathlib.Path(__file__).with_name("level.txt").read_text())

def payoffs(x):
    return np.column_stack([np.full(len(x), level()), root.py_func(x[:, 0])])

class Base:
    @property
    def cut(self):
        return Settings().cut

class Cut(Base):
    words, pattern = {"a", "b", "c", "d"}, re.compile("a")

    def __init__(self):
        super().__init__()
        self.shift = float(pathlib.Path(__file__).with_name("shift.txt").read_text())

    def choose(self, x):
        from sweep_late import MARGIN
        return sweep_helper.arm(x[0] > self.cut + self.shift + MARGIN) or Side.LEFT.value

    def learn(self, x, arm, reward):
        pass
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    """A user's files, and a function that imports them afresh and sweeps."""
    files = {
        "sweep_own.py": MODULE,
        "sweep_helper.py": "def arm(right):\n    return int(right) * 1\n",
        "sweep_late.py": "MARGIN = 0.0\n",
        "level.txt": "0.5",
        "shift.txt": "0.0",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run():
        module = importlib.import_module("sweep_own")
        results = sacb.sweep(sacb.Problem(module.payoffs), [module.Cut, "uniform"], 200, 1, out=tmp_path)
        for name in ("sweep_own", "sweep_helper", "sweep_late"):
            del sys.modules[name]
        return results

    return run


def test_a_run_equals_the_simulators(tmp_path):
    problems, policies = ["waves", "bumps"], ["abse-published", "uniform"]
    for played in (32, 0):
        results = sacb.sweep(problems, policies, [500, 2e4], 2, [3, 7], out=tmp_path, batch=7)
        assert (results.played, results.reused) == (played, 32 - played)
        assert list(results) == [(problem, horizon) for problem in problems for horizon in (500, 20_000)]
        for (problem, horizon), cell in results.items():
            simulated = [sacb.simulate(problem, policies, horizon, 2, seed, batch=7) for seed in (3, 7)]
            for policy in policies:
                assert np.array_equal(cell.regret(policy), np.vstack([s.regret(policy) for s in simulated]))
    means = results.frame().groupby(["problem", "horizon", "policy"], sort=False)["regret"].mean()
    assert results.summary()["regret"].tolist() == pytest.approx(means.tolist())


@pytest.mark.parametrize(
    ("change", "played"),
    [
        ({"runs": 3}, 1),
        ({"policies": {"renamed": "uniform", "again": "uniform"}}, 0),
        ({"policies": ["uniform", "fixed"]}, 2),
        ({"horizons": [300, 301]}, 2),
        ({"seeds": [0, 1]}, 2),
        ({"batch": 2}, 2),
        ({"batch": "geometric:3"}, 2),
        ({"problems": {"waves": "flat"}}, 2),
        ({"policies": {"uniform": "fixed"}}, 2),
    ],
)
def test_only_what_is_new_is_played(tmp_path, change, played):
    sacb.sweep(**SMALL, out=tmp_path)
    assert sacb.sweep(**SMALL | change, out=tmp_path).played == played
    assert sacb.sweep(**SMALL, out=tmp_path).played == 0


def test_a_schedule_is_stored_under_its_steps(tmp_path):
    def sweep(batch):
        return sacb.sweep("power", "ucbogram", [100, 400], 1, out=tmp_path, batch=batch)

    simulated = sacb.simulate("power", "ucbogram", 400, 1, batch=[20])
    assert (sweep("geometric:2")["power", 400].regret("ucbogram") == simulated.regret("ucbogram")).all()
    assert (sweep(iter([20])).played, sweep(lambda horizon: [horizon**0.5]).played) == (1, 0)


def test_runs_of_another_release_are_kept_but_not_used(tmp_path, monkeypatch):
    sacb.sweep(**SMALL, out=tmp_path)
    monkeypatch.setattr(grid, "LIBRARY", "another")
    assert sacb.sweep(**SMALL, out=tmp_path).reused == 0
    assert sacb.stored_runs(tmp_path)["library"].value_counts().tolist() == [2, 2]


def test_an_edit_anywhere_in_sacb_changes_the_librarys_fingerprint(tmp_path):
    package = Path(sacb.__file__).parent
    shutil.copytree(package, tmp_path / "sacb", ignore=shutil.ignore_patterns("*.nb?"))
    with (tmp_path / "sacb" / "theory" / "rates.py").open("a") as source:
        source.write("EDITED = True\n")
    edited = run_python(
        "-c", "import sacb; print(sacb.experiments.sweeps.grid.LIBRARY)", cwd=tmp_path
    ).stdout.strip()
    assert edited != grid.LIBRARY
    assert edited.partition(",")[2] == grid.LIBRARY.partition(",")[2]


@pytest.mark.parametrize(
    ("file", "old", "new", "played"),
    [
        ("sweep_own.py", "class Base", "# A comment.\nclass Base", 0),
        ("sweep_own.py", "0.25", "0.3", 1),
        ("sweep_own.py", "return Settings().cut", "return -Settings().cut", 1),
        ("sweep_own.py", "x**0.5", "x**0.6", 2),
        ("sweep_helper.py", "* 1", "* 0", 1),
        ("sweep_late.py", "0.0", "0.1", 1),
        ("shift.txt", "0.0", "0.1", 1),
        ("level.txt", "0.5", "0.4", 2),
    ],
)
def test_an_edit_to_a_users_files_replays_what_it_touches(own, tmp_path, file, old, new, played):
    own()
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    assert own().played == played


def test_a_users_objects_resume_in_another_process(own, tmp_path):
    script = """
import numpy as np, sacb, sweep_own
class Coin(sweep_own.Cut):
    def choose(self, x):
        return self.generator.integers(2)
coin = Coin()
coin.generator = np.random.default_rng()
policies = [sweep_own.Cut, coin, sacb.Uniform(2, 1), lambda: sacb.ABSE.published(2, 1, 200)]
print(sacb.sweep([sacb.Problem(sweep_own.payoffs), "power"], policies, 200, 1, out=".").played)
"""
    assert [run_python("-c", script, cwd=tmp_path).stdout for _ in range(2)] == ["8\n", "0\n"]


NOTEBOOK = """
import dataclasses, enum, functools, typing
import numpy as np, sacb
LEVEL = 0.1
class Side(enum.Enum):
    LEFT = 0.2
class Pair(typing.NamedTuple):
    low: float = 0.3
@dataclasses.dataclass
class Weights:
    values: list = dataclasses.field(default_factory=lambda: [0.4])
def shifted(x, by, scale=0.5):
    return x * scale + by
def logged(function):
    @functools.wraps(function)
    def wrapper(x):
        return function(x) + 0.6
    return wrapper
class Mine(sacb.Fixed):
    @functools.cached_property
    def bonus(self):
        return 0.7
    @staticmethod
    def parts():
        return [LEVEL for _ in "ab"], Side, Pair, Weights, shift, wrapped, lambda: trained
shift = functools.partial(shifted, by=0.8)
wrapped = logged(np.sin)
trained = sacb.ABSE(2, 1, 100, seed=0)
trained.learn([0.5], 0, 0.9)
"""


def notebook_digest(source, cell="<cell 1>"):
    namespace = {"__name__": "__main__"}
    exec(compile(source, cell, "exec"), namespace)
    return Fingerprint("", namespace["Mine"]).digest


@pytest.mark.parametrize("old", [*(f"0.{digit}" for digit in range(1, 10)), "np.sin"])
def test_every_edit_in_a_notebook_changes_the_digest(old):
    edited = NOTEBOOK.replace(old, "np.cos" if old == "np.sin" else f"{old}5", 1)
    assert (
        notebook_digest(NOTEBOOK) == notebook_digest("\n" + NOTEBOOK, "<cell 2>") != notebook_digest(edited)
    )


def test_an_import_in_a_function_that_has_no_source_counts(own, tmp_path):
    source = "def Mine():\n    import sweep_late"
    before = notebook_digest(source)
    (tmp_path / "sweep_late.py").write_text("MARGIN = 0.1\n")
    assert notebook_digest(source) != before


def test_a_class_body_that_only_an_annotation_leads_to_still_counts():
    source = """
class Other:
    unit = float
    def method(x: unit): pass
class Mine:
    method = Other.method
"""
    edited = source.replace("float", "int")
    assert notebook_digest(source) == notebook_digest("\n" + source, "<cell 2>") != notebook_digest(edited)


def test_a_closure_may_hold_an_unbound_variable_or_any_dict():
    def closure(*values):
        for value in values:
            held = value
        return lambda: held

    values = [(), ({"__spec__": 1},), ({"__spec__": 2},), ({"a": 1, "b": 2},), ({"b": 2, "a": 1},)]
    assert len({Fingerprint("", closure(*value)).digest for value in values}) == len(values)


def test_a_file_edited_after_its_import_counts_only_once_it_is_reloaded(own, tmp_path):
    importlib.import_module("sweep_own")
    (tmp_path / "sweep_own.py").write_text(MODULE.replace("0.25", "0.9"))
    assert [own().played, own().played] == [2, 1]


def test_numpys_global_stream_is_no_setting():
    distribution = scipy.stats.beta(2, 2)
    before = Fingerprint("", distribution).digest
    distribution.rvs()
    assert before == Fingerprint("", distribution).digest != Fingerprint("", scipy.stats.beta(2, 3)).digest


def test_closures_and_arrays_are_told_apart():
    def closure(value):
        return numba.njit(lambda x: x * value)

    values = [
        1,
        1.0,
        True,
        "1",
        [1],
        (1,),
        {1},
        {1: 1},
        np.ones(1),
        np.ones((1, 1)),
        np.float32(1),
        np.sin,
        np.cos,
    ]
    first, again = ([Fingerprint("", closure(value)).digest for value in values] for _ in range(2))
    assert first == again
    assert len(set(first)) == len(values)


@pytest.mark.parametrize("name", sorted(sacb.policies.POLICIES))
def test_a_built_in_policy_object_has_a_steady_fingerprint(name):
    env = grid.simulated_environment("power", 1000)

    def digest():
        policy = env.make(name, grid.policy_factories(name)[name], None)
        return grid.policy_component(
            name, grid.policy_factories({name: policy})[name], env
        ).fingerprint.digest

    assert digest() == digest()


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: text.replace('"regret": [', '"regret": [1.5, '),
        lambda _: "[]",
    ],
)
def test_a_damaged_run_is_played_again(tmp_path, damage):
    first = sacb.sweep(**SMALL, out=tmp_path)
    file = next((tmp_path / "runs").iterdir())
    file.write_text(damage(file.read_text()))
    (tmp_path / "runs" / ".draft.part").write_text("{")
    again = sacb.sweep(**SMALL, out=tmp_path)
    assert (again.played, again.reused) == (1, 1)
    assert "damaged" in again.notes()[1]
    assert again.frame()["regret"].equals(first.frame()["regret"])


def test_version_1_opens():
    run = sacb.stored_runs(FIXTURE).iloc[0]
    assert run[["problem", "policy", "horizon", "seed", "run"]].tolist() == ["flat", "fixed:arm=2", 10, 4, 0]
    assert run["regret"] == pytest.approx(10 * (0.55 - 0.4))


def test_an_error_keeps_the_runs_before_it(tmp_path):
    class Stray:
        def choose(self, x):
            return 2

        def learn(self, x, arm, reward):
            pass

    with pytest.raises(sacb.InputError, match="chose 2"):
        sacb.sweep(["flat", "power"], [Stray], 50, 2, out=tmp_path, workers=1)
    assert sacb.stored_runs(tmp_path)["problem"].tolist() == ["flat", "flat"]


def locked(x, lock=threading.Lock()):  # noqa: B008
    return np.hstack([x, x])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"problems": []}, "at least one problem"),
        ({"problems": ["flat", "flat"]}, "one name"),
        ({"problems": sacb.Problem(locked)}, "cannot pickle '_thread.lock'"),
        ({"horizons": [100, 100.0]}, "only once"),
        ({"horizons": [100, 0]}, "horizon must be"),
        ({"seeds": 10}, "must be a list"),
        ({"seeds": range(1000), "runs": 10_000}, "limit"),
        ({"problems": ["flat", "power"], "policies": "fixed:arm=4"}, "fixed:arm=4"),
        ({"client": "cluster"}, "distributed.Client"),
        ({"cluster": ""}, "address"),
        ({"cluster": "", "workers": 2}, "only one of"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, change, message):
    with pytest.raises(sacb.InputError, match=message):
        sacb.sweep(**SMALL | change, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_command(command):
    line = "sweep --problem flat --policy fixed:arm=2 --horizon 1e2 --horizon 200 --runs 2 --seed 1"
    line += " --seed 2 --out s"
    run = command(*line.split(), "--json", "--csv", "runs.csv")
    regrets = [cell["policies"][0]["regret"] for cell in json.loads(run.out)["results"]]
    assert regrets == pytest.approx([15, 30])
    assert len(Path("runs.csv").read_text().splitlines()) == 1 + 8
    again = command(*line.split())
    assert "fixed:arm=2" in again.out and "Found stored: 8" in again.err
    for mistake in (["--csv", "runs.csv"], ["--out", "runs.csv"]):
        refused = command(*line.split(), *mistake)
        assert refused.status == 2 and "runs.csv" in refused.err


def test_settings_held_by_a_function_or_its_wrapper_count():
    class Scaled:
        def __init__(self, function, factor):
            functools.update_wrapper(self, function)
            self.factor = factor

    def bonus():
        return bonus.size

    assert Fingerprint("", Scaled(bonus, 1)).digest != Fingerprint("", Scaled(bonus, 2)).digest
    bonus.size = 1
    before = Fingerprint("", bonus).digest
    bonus.size = 2
    assert Fingerprint("", bonus).digest != before


def test_pooled_seeds_keep_their_runs_apart(tmp_path):
    frame = sacb.sweep(**SMALL, seeds=[3, 7], out=tmp_path)["waves", 300].frame()
    assert frame.query("step == 300")["run"].tolist() == [0, 1, 2, 3]
