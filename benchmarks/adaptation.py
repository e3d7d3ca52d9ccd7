"""What calibrated SACB pays for not knowing β: its mean and worst regret, and the cost of its steps."""

import argparse
import itertools
from pathlib import Path
from unittest import mock

import numpy as np

import sacb
from sacb.estimation import histogram
from sacb.policies.papers.abse import calibrated

# The constants were chosen on seeds below 200.
SEED = 1000
FAMILIES = list(itertools.product(("power", "cusp", "takagi"), (1, 2)))
BETAS = (0.3, 0.5, 0.7, 0.9)
RUNS = {20_000: 100, 200_000: 20, 2_000_000: 5}


def against_told(family, dim, beta, horizon, runs):
    """Each run's regret for SACB and for ABSE told β, and the ratio of their time."""
    policies = {"sacb": "sacb", "told": f"abse:smoothness={beta}"}
    results = sacb.simulate(f"{family}:smoothness={beta},dim={dim}", policies, horizon, runs, SEED)
    ours, told = (record["policy_seconds"] for record in results.records())
    return results.regret("sacb")[:, -1], results.regret("told")[:, -1], ours / told


def means(_):
    print(f"SACB's mean regret over that of ABSE told β, for β = {BETAS}")
    slowest = dict.fromkeys(RUNS, 0.0)
    for family, dim in FAMILIES:
        cells = []
        for horizon, runs in RUNS.items():
            found = [against_told(family, dim, beta, horizon, runs) for beta in BETAS]
            cells.append(", ".join(f"{ours.mean() / told.mean():.2f}" for ours, told, _ in found))
            slowest[horizon] = max(slowest[horizon], *(ratio for *_, ratio in found))
        print(f"| `{family}` | {dim} | {' | '.join(cells)} |", flush=True)
    print(
        "SACB's step over ABSE's, at most:", {horizon: round(ratio, 2) for horizon, ratio in slowest.items()}
    )


def worst_runs(_):
    cases = [(family, dim, beta, 20_000) for family, dim in FAMILIES for beta in (0.3, 0.9)]
    for case in [*cases, ("power", 1, 0.35, 2_000_000), ("power", 1, 0.6, 2_000_000)]:
        ours, told, _ = against_told(*case, 200)
        spreads = (
            f"median {np.median(r):,.0f}, worst {r.max() / np.median(r):.1f} times" for r in (ours, told)
        )
        print(case, "SACB {}; ABSE {}".format(*spreads), flush=True)


def ablation(_):
    changes = [
        (calibrated, "_UNSEEN_IF_ESTIMATED", calibrated._UNSEEN_IF_ESTIMATED),
        (calibrated, "_UNSEEN_IF_ESTIMATED", 0.5),
        (calibrated, "_RESOLUTION", 1.0),
        (histogram, "_LOG_ODDS", 3.0),
        (histogram, "_PRIOR_SD", 100.0),
        (histogram, "_SCATTER", 0.0),
    ]
    for module, name, value in changes:
        with mock.patch.object(module, name, value):
            problems = ("power:smoothness=0.3", "cusp:smoothness=0.6", "takagi:smoothness=0.9")
            regrets = [
                sacb.simulate(spec, "sacb", 100_000, 100, SEED).regret("sacb")[:, -1] for spec in problems
            ]
        cells = (f"{r.mean():,.0f} (worst {r.max():,.0f})" for r in regrets)
        print(f"| `{name}` = {value:g} | {' | '.join(cells)} |", flush=True)


def show(results):
    print(f"{results.name}, T = {results.checkpoints[-1]:,}")
    for record in results.records():
        found = "" if record["smoothness"] is None else f"β̂ {record['smoothness']:.2f}"
        step = 1e9 * record["policy_seconds"] / len(results.runs[record["name"]]) / results.checkpoints[-1]
        print(f"  {record['name']:34}{record['regret']:10,.0f}{step:8.0f} ns  {found}", flush=True)


def other_problems(data):
    for study in ("study-1", "study-2"):
        show(sacb.simulate(study, ["sacb", "abse"], runs=5, seed=SEED))
    smooth = [
        "abse",
        "smoothbandit:smoothness=3",
        "smoothbandit-simple:smoothness=3",
        "sacb:smoothness=0.2..3",
    ]
    show(sacb.simulate("matern5.5", smooth, 20_000, 20, SEED))
    for name in ("skin", "california"):
        table = sacb.LabelledData(data / f"{name}.csv.gz", "label")
        show(sacb.replay(table, ["sacb", "abse", "sacb-published", "abse-published"], runs=10, seed=SEED))


def main():
    parts = {part.__name__: part for part in (means, worst_runs, ablation, other_problems)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with skin.csv.gz and california.csv.gz")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        parts[name](options.data)


if __name__ == "__main__":
    main()
