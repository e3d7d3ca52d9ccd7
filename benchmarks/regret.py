"""Run Multiscale, SACB and the peers on the same draws. Each finished run is stored, so a rerun resumes.

After a change to a policy, delete its files from the folder of runs.
"""

import argparse
import json
import os
from functools import partial
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Times are for one core.

import numpy as np
from peers import PEERS

import sacb
from sacb.experiments.factories import policy_factories
from sacb.experiments.runner import compare
from sacb.experiments.simulation import simulated_environment

SYNTHETIC = "power waves takagi matern0.5 matern1.5 matern5.5 linear clicks sparse checker flat pricing"
REAL = "skin magic htru2 shuttle occupancy dry_bean california electricity phoneme"
GROUPS = {"synthetic": SYNTHETIC.split(), "real": REAL.split()}
OURS = {"Multiscale": "multiscale", "SACB": "sacb", "Uniform": "uniform"}
HORIZON, BATCH = 20_000, 20
# Defaults are chosen on seeds below 100.
SEEDS = range(100, 110)
RUNS = Path(__file__).parent / "runs"


def world_of(problem, data):
    if problem in GROUPS["synthetic"]:
        return simulated_environment(problem, HORIZON)
    table = sacb.LabelledData(data / f"{problem}.csv.gz", "label")
    return table.environment(min(HORIZON, len(table.labels)))


def maker(policy, world):
    if policy in OURS:
        return policy_factories({policy: OURS[policy]})
    pilot = next(world.draw(np.random.SeedSequence(0)))
    spread = pilot.contexts.std(axis=0)
    units = pilot.contexts.mean(axis=0), np.where(spread > 0, spread, 1), max(2 * pilot.rewards.std(), 1)
    return policy_factories({policy: partial(PEERS[policy], units=units)})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of NAME.csv.gz files with the class in `label`")
    parser.add_argument("--runs", type=Path, default=RUNS, help="where runs are stored")
    parser.add_argument("--policies", nargs="+", default=[*OURS, *PEERS], choices=[*OURS, *PEERS])
    options = parser.parse_args()
    options.runs.mkdir(parents=True, exist_ok=True)
    worlds = {problem: world_of(problem, options.data) for group in GROUPS.values() for problem in group}
    for seed in SEEDS:
        for problem, world in worlds.items():
            for policy in options.policies:
                file = options.runs / f"{policy}-{problem}-{seed}.json"
                if file.exists():
                    continue
                results = compare(
                    world, maker(policy, world), runs=1, seed=seed, batch=BATCH, workers=1, progress=None
                )
                (record,) = results.records()
                run = {"policy": policy, "problem": problem, "seed": seed, "regret": record["regret"]}
                run["microseconds"] = 1e6 * record["policy_seconds"] / world.horizon
                with sacb.files.replacing(file) as draft:
                    draft.write(json.dumps(run).encode())
                print(run, flush=True)


if __name__ == "__main__":
    main()
