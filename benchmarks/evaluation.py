"""Measure `sacb evaluate`: how often its intervals hold the truth, what it says of real trials, and its cost.

python benchmarks/evaluation.py coverage [--logs 500] [--rows 2000] [--design NAME ...]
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
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import qmc

import sacb

# Name: mean rewards of the arms at (u, v), and the standard deviation of the noise, or None for yes/no.
PROBLEMS = {
    "tied": (lambda u, v: [0.3 + 0.4 * v] * 3, None),
    "one best": (lambda u, v: [0.3 + 0.3 * v, 0.35 + 0.3 * v], None),
    "crossing": (lambda u, v: [0.3 + 0.4 * u, 0.7 - 0.4 * u, 0.4 + 0.15 * np.sin(6 * v)], None),
    "rough": (lambda u, v: [5 + 3 * np.sin(12 * u), 1 + 7 * (v > 0.6), 5.5 + 0 * u], 4.0),
    "rare": (lambda u, v: [0.02 + 0.08 * u, 0.1 - 0.08 * u], None),
}
POPULATION = qmc.Sobol(2, seed=0).random(2**16)
BATCH = 10


def fixed(shares, x, rewards, generator):
    shares = np.array(shares[: rewards.shape[1]]) / sum(shares[: rewards.shape[1]])
    arms = generator.choice(len(shares), len(x), p=shares)
    return arms, shares[arms]


def by_feature(x, rewards, generator):
    chances = np.exp(2.5 * np.outer(x[:, 0] - 0.3, np.linspace(-1, 1, rewards.shape[1])))
    return draw(chances / chances.sum(axis=1, keepdims=True), generator)


def by_bandit(floors, x, rewards, generator):
    policy, parts = sacb.Multiscale(rewards.shape[1], 2, floor=floors / rewards.shape[1]), []
    for rows in np.split(np.arange(len(x)), range(BATCH, len(x), BATCH)):
        parts.append(draw(policy.probabilities(x[rows]), generator))
        policy.learn(x[rows], parts[-1][0], rewards[rows, parts[-1][0]])
    return map(np.concatenate, zip(*parts, strict=True))


def draw(chances, generator):
    arms = (generator.random((len(chances), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return arms, chances[np.arange(len(arms)), arms]


DESIGNS = {
    "uniform": partial(fixed, [1, 1, 1]),
    "unequal": partial(fixed, [6, 1, 2]),
    "by-feature": by_feature,
    "bandit": partial(by_bandit, 0.01),
    "no-floor": partial(by_bandit, 0.0),
}


def trial(design, problem, rows, seed):
    payoffs, noise = PROBLEMS[problem]
    generator = np.random.default_rng(seed)
    x = generator.random((rows, 2))
    means, everywhere = (np.column_stack(payoffs(*points.T)) for points in (x, POPULATION))
    rewards = generator.normal(means, noise) if noise else 1.0 * (generator.random(means.shape) < means)
    arms, chances = DESIGNS[design](x, rewards, generator)
    frame = pd.DataFrame(
        {"u": x[:, 0], "v": x[:, 1], "arm": arms, "reward": rewards[np.arange(rows), arms], "p": chances}
    )
    found = sacb.evaluate(frame, probability="p", policies=[], seed=seed)

    def holds(estimate, truth):
        return estimate.interval[0] <= truth <= estimate.interval[1]

    values = everywhere.mean(axis=0)
    choices = np.array(found.log.arm_names).astype(int)[found.fit.rule.choices]
    # The rule's shortfall is averaged over the log's rows, where it is far steadier than its value.
    learned = everywhere.max(axis=1).mean() - (means.max(axis=1) - means[np.arange(rows), choices]).mean()
    gain = round(learned - values.max(), 12)
    return {
        "design": design,
        "problem": problem,
        "arms": np.mean([holds(found.arms[name], values[int(name)]) for name in found.arms]),
        "learned": holds(found.learned, learned),
        "gain": holds(found.gain, gain),
        "claims": found.has_gain,
        "arm width": np.mean([np.ptp(arm.interval) for arm in found.arms.values()]) / rewards.std(),
        "gain error": (found.gain.value - gain) / rewards.std(),
    }


def coverage(designs, logs, rows):
    names = list(PROBLEMS)
    for design in designs:
        runs = pd.DataFrame(trial(design, names[seed % len(names)], rows, seed) for seed in range(logs))
        table = pd.concat([runs, runs.assign(problem="all")]).groupby(["design", "problem"], sort=False)
        print(table.mean().round(3).to_string(), flush=True)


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
        print(f"{name}: each arm within {furthest:.4f} of its mean", found, *found.findings(), sep="\n  ")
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
    parser.add_argument("part", choices=["coverage", "trials", "scaling"])
    parser.add_argument("data", type=Path, nargs="?", default=Path())
    parser.add_argument("--logs", type=int, default=500)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--design", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    options = parser.parse_args()
    if options.part == "coverage":
        coverage(options.design, options.logs, options.rows)
    else:
        {"trials": trials, "scaling": scaling}[options.part](options.data)
