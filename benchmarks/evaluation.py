"""Measure `sacb evaluate`: how often its intervals hold the truth, what it proves, and its cost.

python benchmarks/evaluation.py coverage [--logs 200] [--design NAME ...] [--quick-model]
python benchmarks/evaluation.py lift [--logs 100]
python benchmarks/evaluation.py looks [--logs 200]
python benchmarks/evaluation.py peer [--logs 40]
python benchmarks/evaluation.py trials DATA
python benchmarks/evaluation.py scaling DATA

--quick-model puts binned means in place of Multiscale, as the model of the rewards.
DATA is a folder with hillstrom, social_pressure, stroke_trial and warfarin, each as NAME.csv.gz.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from evaluation_logs import DESIGNS, POPULATION, PROBLEMS, as_stored, play
from evaluation_models import use_binned_means

import sacb
from sacb.evaluation.estimators import gains
from sacb.evaluation.estimators.cross_fitting import FOLDS, Rule
from sacb.evaluation.estimators.targets import Targets, as_logged
from sacb.inference import intervals

STORE_FLOORS = 0.05


def holds(estimate, truth):
    return estimate.interval[0] <= round(truth, 12) <= estimate.interval[1]


def own_rule(case, generator):
    """A rule over the first two arms, and its value. It goes by a feature where one matters, or by a coin."""
    names = sorted(set(case.frame["arm"]))
    if case.means is not None:
        means = np.column_stack(PROBLEMS[case.problem][0](*POPULATION.T))
        return lambda x: 1 * (x["u"] > 0.5), np.where(POPULATION[:, 0] > 0.5, means[:, 1], means[:, 0]).mean()
    if "weight" in case.options:
        return lambda x: [names[0]] * len(x), case.values[0]
    return lambda x: generator.choice(names[:2], len(x)), case.values[:2].mean()


def trial(design, seed, number):
    generator = np.random.default_rng([seed, number])
    case = DESIGNS[design](generator, number)
    rule, rule_value = own_rule(case, generator)
    try:
        found = sacb.evaluate(case.frame, policies=[], seed=number, rule=rule, **case.options)
    except sacb.InputError:
        return {"refused": True}
    measured = {"refused": False}
    if "redeemed" in case.frame:
        measured["left out"] = "redeemed" not in found.features
    if not found.log.has_fixed_shares:  # There it is only the noise in the arms' shares.
        measured["even"] = holds(found.even_lift, case.deployed - case.values.mean())
    measured["carry-over found" if case.carries_over else "false carry-over"] = found.carries_over
    if case.deployed <= case.values.max() + 1e-12 and not found.log.is_catalogue:
        measured["false lift"] = found.has_lift
    if found.per == "slot":
        error = found.even_lift.value - case.deployed + case.values.mean()
        return measured | {
            "lift proved": found.has_lift,
            "bias in widths": error / np.ptp(found.even_lift.interval),
        }
    values = {name: case.values[int(name) if name.isdigit() else 0] for name in list(found.arms)[:5]}
    first, second = list(values)[:2]
    measured |= {
        "arms": np.mean([holds(found.arms[name], value) for name, value in values.items()]),
        "difference": holds(found.difference(first, second), values[first] - values[second]),
        "lifts": np.mean([holds(found.lifts[name], case.deployed - value) for name, value in values.items()]),
        "own rule": holds(found.rule, rule_value),
        "its lifts": np.mean(
            [
                holds(found.rule.lift, rule_value - case.deployed),
                holds(found.rule.lifts[second], rule_value - values[second]),
            ]
        ),
        "false gain" if case.problem in ("tied", "one best") else f"found: {case.problem}": found.has_gain,
        "arm width": np.ptp(found.arms[first].interval) / found.log.rewards.std(),
    }
    if case.means is not None:
        means = case.means[found.log.positions]
        best = np.max(PROBLEMS[case.problem][0](*POPULATION.T), axis=0)
        choices = np.array(found.log.arm_names).astype(int)[found.fit.rule.choices]
        learned = best.mean() - (means.max(axis=1) - means[np.arange(len(means)), choices]).mean()
        measured |= {
            "learned": holds(found.learned, learned),
            "gain": holds(found.gain, learned - case.values.max()),
        }
    return measured


def coverage(designs, logs, seed):
    for design in designs:
        start = time.process_time()
        runs = pd.DataFrame(trial(design, seed, number) for number in range(logs)).astype(float)
        figures = [f"{name} {mean:.3f}" for name, mean in runs.mean().items()]
        print(design, *figures, f"{time.process_time() - start:.0f} s", sep=" | ", flush=True)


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
        targets, log, seen = Targets(found.fit), found.log, []
        rivals = [targets.even_split(), *map(targets.following, log.estimable)]
        for day in range(1, days + 1):
            rows = np.arange(len(log)) < day * daily
            even, *by_arm = (intervals.advantage(log, as_logged(log, one), one, rows) for one in rivals)
            lows = np.array([(one.interval[0], one.anytime_interval[0]) for one in by_arm])
            has_lift = even.anytime_interval[0] > 0 and (lows[:, 0] > 0).all()
            seen.append([has_lift, *(lows > 0).all(axis=0), *(lows > 0).any(axis=0)])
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
            gain, end = gains.gain(Targets(fit), Rule(choices, swapped), log.estimable), time.process_time()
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


def cost(path):
    """The exit status, CPU seconds and peak megabytes of the command."""
    child = subprocess.Popen(
        [sys.executable, "-m", "sacb", "evaluate", path, "--randomised"], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    return os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def scaling(folder):
    """The trial's voters, drawn with replacement and given new arms."""
    voters, generator = pd.read_csv(folder / "social_pressure.csv.gz"), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        for arms, rows in ((4, 300_000), (4, 3_000_000), (3000, 100_000), (3000, 1_000_000)):
            log = voters.sample(rows, replace=True, random_state=0)
            log.assign(arm=generator.integers(arms, size=rows)).to_csv(
                path := Path(scratch, "log.csv"), index=False
            )
            status, seconds, megabytes = cost(path)
            print(
                f"{arms} arms, {rows:,} rows: status {status}, {seconds:.1f} CPU s, {megabytes:,.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["coverage", "lift", "looks", "peer", "trials", "scaling"])
    parser.add_argument("data", type=Path, nargs="?", default=Path())
    parser.add_argument("--logs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--design", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--quick-model", action="store_true")
    options = parser.parse_args()
    if options.quick_model:
        use_binned_means()
    {
        "coverage": lambda: coverage(options.design, options.logs or 200, options.seed),
        "lift": lambda: lift(options.logs or 100, options.seed),
        "looks": lambda: looks(options.logs or 200, options.seed),
        "peer": lambda: peer(options.logs or 40, options.seed),
        "trials": lambda: trials(options.data),
        "scaling": lambda: scaling(options.data),
    }[options.part]()
