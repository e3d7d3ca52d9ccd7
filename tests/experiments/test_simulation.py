import json
from typing import ClassVar

import numpy as np
import pytest
from helpers import run_python

import sacb

POLICIES = ["sacb-published", "abse-published", "uniform"]


class Recorder:
    calls: ClassVar[list] = []

    def choose(self, x):
        self.calls.append("choose")
        return int(x[0] > 0.25)

    def learn(self, x, arm, reward):
        self.calls.append("learn")


def test_regret_uses_mean_payoffs_at_log_spaced_checkpoints():
    results = sacb.simulate("flat", ["fixed:arm=2"], horizon=50_000, runs=2)
    steps = results.checkpoints
    assert (steps[0], steps[-1]) == (1, 50_000)
    assert np.ptp(np.diff(np.log(steps[-40:]))) < 0.01
    assert results.regret("fixed:arm=2")[1] == pytest.approx(0.15 * steps)
    assert results.frame().iloc[-1].tolist() == ["fixed:arm=2", 1, 50_000, pytest.approx(7500)]


def test_results_depend_on_neither_workers_nor_company():
    frames = [sacb.simulate("waves", POLICIES, 40_000, 3, workers=n).frame() for n in (1, 2, 5)]
    assert frames[0].equals(frames[1]) and frames[0].equals(frames[2])
    alone = sacb.simulate("waves", ["uniform"], 40_000, 3).frame()
    assert alone["regret"].tolist() == frames[0].query("policy == 'uniform'")["regret"].tolist()
    assert not alone.equals(sacb.simulate("waves", ["uniform"], 40_000, 3, seed=1).frame())


def test_a_plain_python_policy_gets_rewards_in_batches():
    Recorder.calls.clear()
    results = sacb.simulate("power", [Recorder], horizon=40_000, runs=1, batch=17_000)
    assert Recorder.calls == [call for n in (17_000, 17_000, 6000) for call in ["choose"] * n + ["learn"] * n]
    assert results.records()[0]["regret"] == 0
    assert results.records()[0]["interval"] is None


def test_a_policy_object_is_copied_and_reseeded_for_each_run():
    policy = sacb.ABSE.published(3, 1, 5000, seed=0)
    results = sacb.simulate("waves", {"object": policy, "spec": "abse-published"}, 5000, 2)
    assert np.array_equal(results.regret("object"), results.regret("spec"))
    assert policy.probabilities([0.1]) == pytest.approx([1 / 3] * 3)


def test_a_plain_objects_generator_is_reseeded_for_each_run():
    class Coin(Recorder):
        def choose(self, x):
            return self.generator.integers(2)

    coin = Coin()
    coin.generator = np.random.default_rng()
    first, again = (sacb.simulate("flat", [coin], 2000, 3).regret("Coin")[:, -1].tolist() for _ in range(2))
    assert first == again
    assert len(set(first)) == 3


def test_the_interval_is_students():
    results = sacb.simulate("power", ["uniform"], 1000, 5)
    final, row = results.regret("uniform")[:, -1], results.summary().loc["uniform"]
    half = 2.776445 * final.std(ddof=1) / 5**0.5
    assert [row["low"], row["high"]] == pytest.approx([final.mean() - half, final.mean() + half])
    axes = results.plot().axes[0]
    assert axes.lines[0].get_ydata()[-1] == pytest.approx(final.mean())
    assert len(axes.collections) == 1


def test_contexts_in_natural_units_reach_cube_policies_by_rank():
    problem = sacb.Problem(
        lambda x: np.hstack([x > 40, x <= 40]), contexts=lambda generator, n: generator.lognormal(3.7, 1, n)
    )
    abse, uniform = sacb.simulate(problem, ["abse:lipschitz=1", "uniform"], 20_000, 1).summary()["regret"]
    assert abse < 0.1 * uniform


def test_import_loads_no_table_or_plot_library_and_a_second_start_compiles_nothing():
    imports = """
import sys, sacb
assert not {"pandas", "matplotlib", "pyarrow", "narwhals"} & set(sys.modules)
"""
    script = """
from numba.core import event
with event.install_recorder("numba:compile") as compiles:
    sacb.simulate("study-2", ["sacb-published", "uniform", "multiscale"], 5000, 1)
    policy = sacb.ABSE.published(2, 1, 100)
    policy.learn([0.5], policy.choose([0.5]), 1.0)
print(len(compiles.buffer))
"""
    exec(script, {"sacb": sacb})
    second = run_python("-c", imports + script)
    assert second.stdout == "0\n", second.stderr


def test_a_name_that_starts_with_an_underscore_stays_in_the_legend():
    legend = sacb.simulate("flat", {"_control": "uniform", "b": "fixed"}, 10, 1).plot().axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["_control", "b"]


FOUR = sacb.Problem(lambda x: np.tile([0.1, 0.7, 0.3, 0.5], (len(x), 1)))


class Slate:
    learned: ClassVar[list] = []

    def __init__(self, slate=(0, 1)):
        self.slate = slate

    def choose(self, x, slots):
        return self.slate

    def learn(self, x, arm, reward):
        self.learned.append(reward)


@pytest.mark.parametrize(
    ("slots", "loss"), [(2, 1.2 - 0.8), ([1, 0.5], 0.95 - 0.45), ([0.5, 1], 0.95 - 0.75)]
)
def test_regret_is_against_the_best_slate(slots, loss):
    results = sacb.simulate(FOUR, Slate, 100, 1, slots=slots)
    assert results.regret("Slate")[0] == pytest.approx(loss * results.checkpoints)


def test_a_slot_pays_only_if_it_is_seen_and_has_its_own_noise():
    Slate.learned.clear()
    sacb.simulate(FOUR, Slate((1, 3)), 4000, 1, batch=7, slots=[1, 0.4])
    rewards = np.reshape(Slate.learned, (4000, 2))
    assert rewards.mean(axis=0) == pytest.approx([0.7, 0.2], abs=0.025)
    assert abs(np.corrcoef(rewards.T)[0, 1]) < 0.05


def test_multiscale_fills_slots_itself_and_the_others_one_at_a_time(command):
    found = sacb.simulate(FOUR, ["multiscale", "uniform"], 2000, 6, batch=20, slots=[1, 0.5]).summary()[
        "regret"
    ]
    assert found["uniform"] == pytest.approx(2000 * (0.95 - 1.5 * 0.4), rel=0.05)
    assert found["multiscale"] < 0.25 * found["uniform"]
    line = ["simulate", "flat", "--policy", "fixed:arm=2", "--horizon", 20, "--runs", 1, "--json", "--slots"]
    lost = [json.loads(command(*line, slots).out)["policies"][0]["regret"] for slots in ("1", "1,1e-9", "5")]
    assert lost == pytest.approx([3, 3, 0])
    run = command("simulate", "flat", "--slots", 2, "--horizon", 20, "--runs", 1, "--json")
    assert [policy["name"] for policy in json.loads(run.out)["policies"]] == ["multiscale", "uniform"]
    assert "--slots must be a whole number from 1 to 5" in command(*line, "6").err


@pytest.mark.parametrize(
    ("policy", "slots", "message"),
    [
        ("uniform", [1, 0], "above 0"),
        ("uniform", [100, 60], "from 0 to 1"),
        ("uniform", [], "from 1 to 4 chances"),
        (Recorder, 2, r"choose\(x, slots\)"),
        (Slate((1, 1)), 2, "not 2 distinct arms"),
        (Slate((1, 4)), 2, "not 2 distinct arms"),
        (Slate(), 3, "not 3 distinct arms"),
    ],
)
def test_slots_that_cannot_be_filled_are_refused(policy, slots, message):
    with pytest.raises(sacb.InputError, match=message):
        sacb.simulate(FOUR, policy, 10, 1, slots=slots)
