"""Run Multiscale, SACB and the peers on the same draws. Each finished run is stored, so a rerun resumes.

After a change to a policy, run it with --fresh.
"""

import argparse
import itertools
import json
import os
from functools import partial
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Times are for one core.

import numpy as np
from peers import PEERS, Encoding
from ratios import parse_seeds

import sacb
from sacb.experiments.factories import policy_factories
from sacb.experiments.runner import compare
from sacb.experiments.simulation import simulated_environment

SYNTHETIC = "power waves takagi matern0.5 matern1.5 matern5.5 linear clicks sparse checker flat pricing"
REAL = "skin magic htru2 shuttle occupancy dry_bean california electricity phoneme"
DRIFT = "flip seasons tide wearout district comeback electricity-ordered occupancy-ordered"
WIDE = "needle dense towns crowd rare"
RISKY = "cusp loans"
GROUPS = {"synthetic": SYNTHETIC.split(), "real": REAL.split(), "drift": DRIFT.split(), "wide": WIDE.split()}
GROUPS["risky"] = RISKY.split()
PROBLEMS = [problem for group in GROUPS.values() for problem in group]
OURS = {"Multiscale": "multiscale", "SACB": "sacb", "Uniform": "uniform"}
# A policy runs on every problem, unless it is listed here.
ONLY_ON = {
    "SACB": GROUPS["synthetic"] + GROUPS["real"],
    "VW-forgets": GROUPS["drift"],
    "Fourier-forgets": GROUPS["drift"],
    "LightGBM-forgets": GROUPS["drift"],
    "Thompson-by-town": ["towns"],
}
MAX_ROWS, BATCH = 20_000, 20
# Defaults are chosen on seeds below 100.
SEEDS = range(100, 110)
RUNS = Path(__file__).parent / "runs"


def world_of(problem, data):
    if problem in sacb.problems.PROBLEMS:
        return simulated_environment(problem, None)
    name = problem.removesuffix("-ordered")
    table = sacb.LabelledData(data / f"{name}.csv.gz", "label")
    return table.environment(min(MAX_ROWS, len(table.labels)), keep_order=name != problem)


def maker(policy, world):
    if policy in OURS:
        return policy_factories({policy: OURS[policy]})
    encoding = Encoding(next(world.draw(np.random.SeedSequence(0))), world.categories)
    return policy_factories({policy: partial(PEERS[policy], encoding=encoding)})


def store_run(file, policy, problem, seed, world):
    results = compare(world, maker(policy, world), runs=1, seed=seed, batch=BATCH, workers=1, progress=None)
    (record,) = results.records()
    run = {"policy": policy, "problem": problem, "seed": seed, "regret": record["regret"]}
    run["microseconds"] = 1e6 * record["policy_seconds"] / world.horizon
    with sacb.files.replacing(file) as draft:
        draft.write(json.dumps(run).encode())
    print(run, flush=True)


def main():
    policies = [*OURS, *PEERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of NAME.csv.gz files with the class in `label`")
    parser.add_argument("--runs", type=Path, default=RUNS, help="where runs are stored")
    parser.add_argument("--groups", nargs="+", default=[], choices=GROUPS, help="by default all")
    parser.add_argument("--problems", nargs="+", default=[], choices=PROBLEMS, help="besides any --groups")
    parser.add_argument("--policies", nargs="+", default=policies, choices=policies)
    parser.add_argument("--seeds", nargs="+", type=parse_seeds, default=[SEEDS], help="such as 100-104 107")
    parser.add_argument("--fresh", action="store_true", help="first delete the selected runs")
    options = parser.parse_args()

    problems = [problem for group in options.groups for problem in GROUPS[group]] + options.problems
    worlds = {problem: world_of(problem, options.data) for problem in problems or PROBLEMS}
    seeds = sorted(set().union(*options.seeds))
    selected = {
        options.runs / f"{policy}-{problem}-{seed}.json": (policy, problem, seed)
        for seed, problem, policy in itertools.product(seeds, worlds, options.policies)
        if problem in ONLY_ON.get(policy, PROBLEMS)
    }
    if not selected:
        parser.error("none of these policies runs on these problems")
    options.runs.mkdir(parents=True, exist_ok=True)
    if options.fresh:
        for file in selected:
            file.unlink(missing_ok=True)
    for file, (policy, problem, seed) in selected.items():
        if not file.exists():
            store_run(file, policy, problem, seed, worlds[problem])


if __name__ == "__main__":
    main()
