"""Problems and policies named as `module:name`."""

import json
import sys

import pytest

import sacb

MODULE = """
import numpy as np
import sacb

print("loading")
number = 3

def make(gap=0.25):
    return sacb.Problem(lambda x: np.tile([0.5, 0.5 - gap], (len(x), 1)))

ready = make(0.1)

def broken():
    raise RuntimeError("no data")

class Always:
    def __init__(self, arms, arm=0):
        self.arm = arm
    def choose(self, x):
        return self.arm
    def learn(self, x, arm, reward):
        pass

class Failing(Always):
    def learn(self, x, arm, reward):
        1 / 0

second = Always(2, 1)

def payoffs(x):
    return x.repeat(2, axis=1)

class Sign(Always):
    def __init__(self, K):
        pass
    def choose(self, x):
        return x[0] > -1
"""


@pytest.fixture(autouse=True)
def modules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # As under the console script, the current folder is not on the path.
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    sources = {"mine": MODULE, "pricing": MODULE, "needy": "import not_there", "garbled": "def ("}
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source)
    yield
    for name in sources:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("spec", "gap"), [("mine:ready", 0.1), ("mine:make:gap=0.4", 0.4), ("pricing:make", 0.25)]
)
def test_simulate(command, spec, gap):
    policies = [
        word for name in ("Always", "Always:arm=1", "second") for word in ("--policy", f"mine:{name}")
    ]
    run = command("simulate", spec, *policies, "--horizon", 50, "--runs", 2, "--json")
    regrets = [policy["regret"] for policy in json.loads(run.out)["policies"]]
    assert regrets == pytest.approx([0, 50 * gap, 50 * gap])


def test_a_comparison_may_stand_for_an_arm():
    assert sacb.simulate("mine:ready", "mine:Sign:K=2", 50, 1).records()[0]["regret"] == pytest.approx(5)


def test_replay(command, tmp_path):
    (tmp_path / "rows.csv").write_text("x,label\n" + "".join(f"{i},{'ab'[i < 3]}\n" for i in range(10)))
    run = command("replay", "rows.csv", "--label", "label", "--policy", "mine:Always", "--json")
    assert json.loads(run.out)["policies"][0]["regret"] == 3


def test_theory(command):
    assert json.loads(command("theory", "mine:ready", "--json").out)["margin"]["gaps"] == pytest.approx([0.1])


def test_a_stored_bandit_imports_nothing():
    with pytest.raises(sacb.InputError, match="no policy 'mine"):
        sacb.Bandit.create(
            "a.db", arms=["a", "b"], rewards=(0, 1), features={"x": "number"}, policy="mine:Always"
        )
    assert "mine" not in sys.modules


def test_a_users_object_keeps_its_name():
    assert sacb.problem("mine:ready").name == "mine:ready"
    assert sys.modules["mine"].ready.name == "problem"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent:make"], "no module 'absent'"),
        (["mine.py:make"], "write mine:make"),
        (["mine:mak"], "did you mean 'make'"),
        (["mine:number"], "gives int"),
        (["mine:make:gaps=1"], "its keys are gap"),
        (["mine:payoffs"], "wrap it in a sacb.Problem"),
        (["--policy", "mine:Sign"], "named arms, dim"),
        (["mine:broken"], "RuntimeError: no data"),
        (["needy:make"], "No module named 'not_there'"),
        (["garbled:make"], "SyntaxError"),
        (["--policy", "mine:ready"], "is no policy"),
        (["--policy", "mine:Failing"], "mine.py, line 26"),
    ],
)
def test_mistakes(command, arguments, message):
    run = command("simulate", *arguments, "--horizon", 10)
    assert (run.status, run.out) == (2, "")
    assert message in run.err
