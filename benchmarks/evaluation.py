"""Measure `sacb evaluate`: how often its intervals hold the truth, what it proves, and its cost.

python benchmarks/evaluation.py coverage [--logs 200] [--design NAME ...]
python benchmarks/evaluation.py lift [--logs 100]
python benchmarks/evaluation.py looks [--logs 200]
python benchmarks/evaluation.py peer [--logs 40]
python benchmarks/evaluation.py trials DATA
python benchmarks/evaluation.py scaling DATA

DATA is a folder with hillstrom, social_pressure, stroke_trial and warfarin, each as NAME.csv.gz.
"""

import argparse
import gzip
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from evaluation_logs import DESIGNS, POPULATION, PROBLEMS, as_stored, play

import sacb
from sacb.evaluation import lifts
from sacb.evaluation.cross_fitting import FOLDS, Rule
from sacb.evaluation.doubly_robust import Scorer

STORE_FLOORS = 0.05


def holds(estimate, truth):
    return estimate.interval[0] <= round(truth, 12) <= estimate.interval[1]


def trial(design, seed, number):
    case = DESIGNS[design](np.random.default_rng([seed, number]), number)
    try:
        found = sacb.evaluate(case.frame, policies=[], seed=number, **case.options)
    except sacb.InputError:
        return {"refused": True}
    values = {name: case.values[int(name) if name.isdigit() else 0] for name in found.arms}
    first, second = list(values)[:2]
    measured = {
        "refused": False,
        "arms": np.mean([holds(found.arms[name], value) for name, value in values.items()]),
        "difference": holds(found.difference(first, second), values[first] - values[second]),
        "lifts": np.mean([holds(found.lifts[name], case.deployed - value) for name, value in values.items()]),
        "false gain" if case.problem in ("tied", "one best") else f"found: {case.problem}": found.has_gain,
        "arm width": np.mean([np.ptp(arm.interval) for arm in found.arms.values()]) / found.log.rewards.std(),
    }
    if case.deployed <= case.values.max() + 1e-12:
        measured["false lift"] = found.has_lift
    if case.means is not None:
        means, best = (
            case.means[found.log.positions],
            np.max(PROBLEMS[case.problem][0](*POPULATION.T), axis=0),
        )
        choices = np.array(found.log.arm_names).astype(int)[found.fit.rule.choices]
        learned = best.mean() - (means.max(axis=1) - means[np.arange(len(means)), choices]).mean()
        measured |= {
            "rule": holds(found.learned, learned),
            "gain": holds(found.gain, learned - case.values.max()),
        }
    return measured


def coverage(designs, logs, seed):
    for design in designs:
        runs = pd.DataFrame(trial(design, seed, number) for number in range(logs)).astype(float)
        print(design, *(f"{name} {mean:.3f}" for name, mean in runs.mean().items()), sep=" | ", flush=True)


def bandit_log(age, means, batch, generator):
    """What a store with the default floor records, and the mean of what its decisions earn."""
    rewards = 1.0 * (generator.random(means.shape) < means)
    chances, arms = play(age[:, None] * 1.0, rewards, STORE_FLOORS, batch, generator)
    return as_stored({"age": age}, arms, rewards, chances), (means * chances).sum(axis=1).mean()


def lift(logs, seed):
    """Three arms convert 6% under age 40 and 3% above, the reverse, and 3% throughout."""
    runs = []
    for number in range(logs):
        generator = np.random.default_rng([seed, number])
        age = generator.integers(20, 60, 80_000)
        means = np.where(age[:, None] < 40, [0.06, 0.03, 0.03], [0.03, 0.06, 0.03])
        frame, deployed = bandit_log(age, means, 1000, generator)
        found, truths = sacb.evaluate(frame, probability="p"), deployed - means.mean(axis=0)
        each = [found.lifts[str(arm)] for arm in range(3)]
        runs.append(
            {
                "proved": found.has_lift,
                "proved at any time": all(one.anytime_interval[0] > 0 for one in each),
                "rule's gain proved": found.has_gain,
                "covered": np.mean([holds(*pair) for pair in zip(each, truths, strict=True)]),
                **{f"true lift {arm}": truths[arm] for arm in range(3)},
                **{f"error {arm}": each[arm].value - truths[arm] for arm in range(3)},
            }
        )
    print(pd.DataFrame(runs).astype(float).agg(["mean", "sem"]).T.round(5))


def looks(logs, seed, days=60, daily=200):
    """All arms are alike. Each day's predictions rest on earlier days alone, so one fit serves every look."""
    runs = []
    for number in range(logs):
        generator = np.random.default_rng([seed, number])
        age = generator.integers(20, 60, days * daily)
        means = np.tile(np.where(age[:, None] < 40, 0.06, 0.03), 2 + number % 2)
        found = sacb.evaluate(bandit_log(age, means, daily, generator)[0], probability="p")
        scorer, log, seen = Scorer(found.fit), found.log, []
        targets, even = {log.arm_names[arm]: scorer.always(arm) for arm in log.estimable}, scorer.even_split()
        for day in range(1, days + 1):
            rows = np.arange(len(log)) < day * daily
            by_arm = {name: lifts.lift(log, target, rows) for name, target in targets.items()}
            look = replace(found, lifts=by_arm, even_lift=lifts.lift(log, even, rows))
            lows = np.array([(one.interval[0], one.anytime_interval[0]) for one in by_arm.values()])
            seen.append([look.has_lift, *(lows > 0).all(axis=0), *(lows > 0).any(axis=0)])
        runs.append(np.any(seen, axis=0))
    names = [
        "claimed",
        "every arm, one look",
        "every arm, any time",
        "some arm, one look",
        "some arm, any time",
    ]
    print(pd.Series(np.mean(runs, axis=0), names))


def peer(logs, seed):
    """The forest picks arms on the same folds, and its picks get the same scores and interval."""
    from econml.policy import DRPolicyForest
    from sklearn.dummy import DummyClassifier

    warnings.simplefilter("ignore")
    for problem in ("crossing", "rough"):
        runs = []
        for number in range(-1, logs):  # The first run only loads both.
            case = DESIGNS["uniform"](np.random.default_rng([seed, number + 1]), number, problem)
            start = time.process_time()
            found = sacb.evaluate(case.frame, probability="p")
            middle, fit, log = time.process_time(), found.fit, found.log
            choices, swapped = np.empty(len(log), dtype=int), np.empty(len(fit.swap_rows), dtype=int)
            for fold in range(FOLDS):
                # It is told that the shares are fixed, which also halves its time.
                forest = DRPolicyForest(model_propensity=DummyClassifier(), n_jobs=1, random_state=fold)
                rows = fit.folds != fold
                forest.fit(log.rewards[rows], log.arms[rows], X=log.contexts[rows])
                picks, is_next = forest.predict(log.contexts), fit.folds[fit.swap_rows] == (fold + 1) % FOLDS
                choices[~rows], swapped[is_next] = picks[~rows], picks[fit.swap_rows[is_next]]
            gain, end = Scorer(fit).gain(Rule(choices, swapped)), time.process_time()
            ours, theirs = (found.has_gain, found.gain.value), (gain.interval[0] > 0, gain.value)
            runs.append([*ours, middle - start, *theirs, end - middle])
        table = np.mean(runs[1:], axis=0).reshape(2, 3)
        print(
            problem,
            pd.DataFrame(table, ["sacb", "forest"], ["found", "gain", "seconds"]),
            sep="\n",
            flush=True,
        )


def trials(folder):
    generator = np.random.default_rng(0)
    names = ("hillstrom", "social_pressure", "stroke_trial")
    frames = {name: pd.read_csv(folder / f"{name}.csv.gz") for name in names}
    shuffled = generator.permutation(frames["hillstrom"]["reward"])
    frames["hillstrom, shuffled"] = frames["hillstrom"].assign(reward=shuffled)
    # As a trial: each patient gets a random dose, which pays 1 if it is the right one.
    patients = pd.read_csv(folder / "warfarin.csv.gz")
    doses = generator.choice(sorted(set(patients["label"])), len(patients))
    frames["warfarin"] = patients.drop(columns="label").assign(arm=doses, reward=doses == patients["label"])
    for name, frame in frames.items():
        found, plain = sacb.evaluate(frame, randomised=True), frame.groupby("arm")["reward"].mean()
        furthest = max(abs(arm.value - plain[label]) for label, arm in found.arms.items())
        widths = [f"{np.ptp(one.interval):.5f}" for one in (*found.arms.values(), found.learned, found.gain)]
        print(f"{name}: each arm within {furthest:.4f} of its mean", found, *found.findings(), sep="\n  ")
        print(f"  Widths of the arms, the rule and the gain: {' '.join(widths)}", *found.notes, sep="\n  ")
    print(sacb.replay(sacb.LabelledData(folder / "warfarin.csv.gz", "label")).summary())


def cost(path, cap=None):
    """The exit status, CPU seconds and peak megabytes of the command."""
    child = subprocess.Popen(
        [sys.executable, "-m", "sacb", "evaluate", path, "--randomised"],
        stdout=subprocess.DEVNULL,
        preexec_fn=cap and partial(resource.setrlimit, resource.RLIMIT_DATA, (cap, cap)),
    )
    _, status, usage = os.wait4(child.pid, 0)
    return os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def scaling(folder):
    header, body = gzip.decompress((folder / "social_pressure.csv.gz").read_bytes()).split(b"\n", 1)
    many_arms = b"".join(b"%d,1,1950,2,0,male\n" % (row % 100) for row in range(600_000))
    cases = {"once": (body, 1), "ten times": (body, 10), "too many rows": (body, 40)}
    cases["too many rows for 100 arms"] = (many_arms, 1)
    with tempfile.TemporaryDirectory() as scratch:
        for name, (rows, copies) in cases.items():
            with Path(scratch, "log.csv").open("wb") as file:
                file.writelines([header, b"\n", *[rows] * copies])
            status, seconds, megabytes = cost(file.name, cap=2**31 if name.startswith("too") else None)
            print(f"{name}: status {status}, {seconds:.1f} CPU s, {megabytes:,.0f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["coverage", "lift", "looks", "peer", "trials", "scaling"])
    parser.add_argument("data", type=Path, nargs="?", default=Path())
    parser.add_argument("--logs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--design", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    options = parser.parse_args()
    {
        "coverage": lambda: coverage(options.design, options.logs or 200, options.seed),
        "lift": lambda: lift(options.logs or 100, options.seed),
        "looks": lambda: looks(options.logs or 200, options.seed),
        "peer": lambda: peer(options.logs or 40, options.seed),
        "trials": lambda: trials(options.data),
        "scaling": lambda: scaling(options.data),
    }[options.part]()
