"""A user's compiled policy always runs the code as it stands, and a sweep stores it under that code."""

import importlib
import json
import sys

import cloudpickle
import numba
import pytest
from helpers import run_python

import sacb
from sacb.compiling import kernel
from sacb.fingerprint import pickled_by_value

POLICY = """
from typing import NamedTuple
import numpy as np, sacb
import kernel_helper

class State(NamedTuple):
    first: np.ndarray
    second: np.ndarray

SHIFT = 0

def weigh(state, x, eligible, weights):
    weights[:] = 0.0
    weights[state.first[0] + SHIFT + kernel_helper.offset()] = 1.0

def update(state, x, arm, reward):
    return False

class Mine(sacb.CompiledPolicy):
    loops = sacb.Loops(weigh, update)

    def __init__(self, arms, dim, **options):
        super().__init__(arms, dim, **options)
        self._arrays = State(first=np.array([0]), second=np.array([3]))
"""
HELPER = "OFFSET = 0\n\ndef offset():\n    return OFFSET\n"
# Prints the regrets from `simulate` and from a sweep, the runs played, and the kernels found in the cache.
SCRIPT = """
import sacb, kernel_policy
simulated = sacb.simulate("flat", "kernel_policy:Mine", 100, 1).records()[0]["regret"]
swept = sacb.sweep("flat", "kernel_policy:Mine", 100, 1, out="sweep")
hits = kernel_policy.Mine(5, 3).loops.play_rows.__wrapped__.stats.cache_hits.total()
print([round(simulated), round(swept.frame()["regret"][0].item()), swept.played, hits])
"""
# The arms of `flat` trail the best by 0.05, 0.1, 0.15, 0 and 0.05.
REGRETS = [5, 10, 15, 0, 5]


@pytest.fixture
def files(tmp_path, monkeypatch):
    (tmp_path / "kernel_policy.py").write_text(POLICY)
    (tmp_path / "kernel_helper.py").write_text(HELPER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    for name in ("kernel_policy", "kernel_helper"):
        sys.modules.pop(name, None)


def test_an_edit_to_a_kernel_or_its_helper_reaches_the_next_process(files):
    def run_after(file, old, new):
        (files / file).write_text((files / file).read_text().replace(old, new))
        run = run_python("-B", "-c", SCRIPT, cwd=files)
        assert run.returncode == 0, run.stderr
        return json.loads(run.stdout)

    assert run_after("kernel_policy.py", "", "")[:3] == [REGRETS[0], REGRETS[0], 1]
    assert run_after("kernel_policy.py", "SHIFT = 0", "SHIFT = 1")[:3] == [REGRETS[1], REGRETS[1], 1]
    assert run_after("kernel_helper.py", "return OFFSET", "return 1")[:3] == [REGRETS[2], REGRETS[2], 1]
    assert run_after("kernel_policy.py", "SHIFT =", "# A comment.\nSHIFT =") == [REGRETS[2], REGRETS[2], 0, 1]


def test_a_change_within_a_process_reaches_each_new_policy_and_no_old_one(files):
    module, helper = map(importlib.import_module, ("kernel_policy", "kernel_helper"))
    helper.offset = numba.njit(helper.offset)
    old = module.Mine(5, 3)
    assert helper.offset() == 0

    def regrets():
        swept = sacb.sweep("flat", {"old": old, "new": module.Mine}, 100, 1, out=files)
        return swept.frame()["regret"].tolist()

    assert regrets() == pytest.approx([REGRETS[0], REGRETS[0]])
    helper.OFFSET = 2
    assert regrets() == pytest.approx([REGRETS[0], REGRETS[2]])
    helper.OFFSET = 5
    with pytest.raises(IndexError):
        regrets()


def test_a_state_whose_fields_are_reordered_is_compiled_again(files):
    module = importlib.import_module("kernel_policy")
    assert module.Mine(5, 3).choose([0.5] * 3) == 0
    swapped = "first: np.ndarray\n    second:", "second: np.ndarray\n    first:"
    (files / "kernel_policy.py").write_text(POLICY.replace(*swapped))
    run = run_python(
        "-c", "import kernel_policy; print(kernel_policy.Mine(5, 3).choose([0.5] * 3))", cwd=files
    )
    assert run.stdout == "0\n", run.stderr


def test_a_policy_travels_to_a_process_that_lacks_its_files(files, tmp_path_factory):
    with pickled_by_value([importlib.import_module("kernel_policy").__name__, "kernel_helper"]):
        sent = cloudpickle.dumps(sys.modules["kernel_policy"].Mine)
    folder = tmp_path_factory.mktemp("worker")
    (folder / "sent").write_bytes(sent)
    script = "import pickle; print(pickle.load(open('sent', 'rb'))(5, 3).choose([0.5] * 3))"
    run = run_python("-c", script, cwd=folder)
    assert run.stdout == "0\n", run.stderr


def test_a_users_own_kernel_stays_out_of_the_cache():
    assert kernel(lambda x: x).stats.cache_path is None
