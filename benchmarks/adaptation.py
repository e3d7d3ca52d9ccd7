"""What calibrated SACB pays for not knowing β: its mean and worst regret, on curves too."""

import argparse
import itertools
from pathlib import Path
from unittest import mock

import numpy as np

import sacb
from sacb.estimation import histogram
from sacb.policies.papers.tree_ucb import policy as tree_ucb
from sacb.reproduction import similarity

# The constants were chosen on seeds below 200.
SEED, HORIZON = 1000, 200_000
BETAS = (0.25, 0.5, 0.75, 1)
FIXED = {
    "ABSE": [
        f"abse:smoothness={beta},lipschitz={lipschitz}"
        for beta, lipschitz in itertools.product(BETAS, (0.125, 0.25, 0.35, 0.5, 0.7, 1, 2, 4, "auto"))
    ],
    "UCBogram": [f"ucbogram:smoothness={beta}" for beta in (0.25, 0.4, 0.5, 0.6, 0.75, 1)],
}
ORDERS = np.arange(10)
CURVES = {
    "line": lambda t: np.tile(t, 10),
    "powers": lambda t: t ** (ORDERS + 1),
    "cosines": lambda t: 0.5 + 0.5 * np.cos(np.pi * (ORDERS + 1) * t),
    "helix": lambda t: 0.5 + 0.4 * np.sin(2 * np.pi * (1 + ORDERS // 2) * t + ORDERS % 2 * np.pi / 2),
    "loops": lambda t: 0.5 + 0.45 * np.sin(np.pi * (1 + ORDERS % 3) * t + ORDERS),
    # No constant was chosen on this one.
    "knot": lambda t: 0.5 + 0.4 * np.sin(np.sqrt(7 + 23 * ORDERS) * t + ORDERS**2),
}


def beside_a_tie(across, noise):
    problem = similarity.BumpsBesideATie(similarity.CASE, 1 / across, 0.5)
    problem.noise = noise
    return problem


PROBLEMS = {spec: spec for spec in ("power", "cusp", "takagi", "bumps")} | {
    "Bumps of width ⅓ beside a tie": beside_a_tie(3, "bernoulli")
}
QUIET = {spec: spec for spec in (f"{name}:noise=0.05" for name in ("power", "cusp", "bumps"))} | {
    "takagi:noise=0.02": "takagi:noise=0.02",
    "Bumps of width ⅓ beside a tie, σ = 0.05": beside_a_tie(3, 0.05),
    "Bumps of width 1/23, σ = 0.01": f"bumps:width={1 / 23},noise=0.01",
    "Bumps of width 1/45, σ = 0.01": f"bumps:width={1 / 45},noise=0.01",
}


def regrets(problem, runs, horizon=HORIZON):
    return sacb.simulate(problem, "sacb", horizon, runs, SEED, workers=1).final_regret("sacb")


def hindsight(_):
    print(
        "SACB's mean over 20 runs, the best ABSE's and UCBogram's on those runs, and the ratio to the lesser"
    )
    for name, problem in (PROBLEMS | QUIET).items():
        results = sacb.simulate(
            problem, ["sacb", *itertools.chain(*FIXED.values())], HORIZON, 20, SEED, workers=1
        )
        means = results.summary()["regret"]
        ours, best = means["sacb"], [means[specs].min() for specs in FIXED.values()]
        print(f"| {name} | {ours:.0f} | {best[0]:.0f} | {best[1]:.0f} | {ours / min(best):.2f} |", flush=True)


def worst_runs(_):
    print("SACB's mean and median over 200 runs, and its worst run over that median")
    cases = [(name, problem, HORIZON) for name, problem in (PROBLEMS | QUIET).items()]
    for name, problem, horizon in [*cases, ("Width ⅓, σ = 0.05, T = 2¹⁹", beside_a_tie(3, 0.05), 2**19)]:
        found = regrets(problem, 200, horizon)
        median = np.median(found)
        print(f"| {name} | {found.mean():.0f} | {median:.0f} | {found.max() / median:.1f} |", flush=True)


def along(curve, spec, runs):
    """Mean regret where the policy sees the point of a curve in place of the problem's one feature."""
    problem, total = sacb.problem(spec), 0.0
    for seed in range(SEED, SEED + runs):
        generator = np.random.default_rng(seed)
        t = generator.random((HORIZON, 1))
        x, payoffs = curve(t), problem.means(t)
        policy = sacb.SACB(problem.arms, x.shape[1], HORIZON, seed=seed)
        arms = policy.play(x, problem.draw_rewards(generator, payoffs))
        total += (payoffs.max(axis=1) - payoffs[np.arange(HORIZON), arms]).sum()
    return total / runs


def curves(_):
    print(f"Mean regret over 20 runs in one dimension, and the ratio to it on the curves {list(CURVES)}")
    for spec in ("power", "cusp", "takagi", "waves"):
        flat = along(lambda t: t, spec, 20)
        ratios = (f"{along(curve, spec, 20) / flat:.2f}" for curve in CURVES.values())
        print(f"| `{spec}` | {flat:.0f} | {' | '.join(ratios)} |", flush=True)


def ablation(_):
    problems = ["cusp:smoothness=0.9", "takagi", f"bumps:width={1 / 45},noise=0.01", "sparse"]
    problems.append(f"bumps:smoothness=0.3,margin=0,width={1 / 23},noise=0.01")
    print(f"Mean and worst regret of 100 runs of 50,000 steps, on {problems}")
    changes = [
        (tree_ucb, "_EXPLORATION", tree_ucb._EXPLORATION),
        (tree_ucb, "_EXPLORATION", 0.25),
        (tree_ucb, "_CONTRAST_SHARE", 0.0),
        (tree_ucb, "_RANGE_SHARE", 0.1),
        (tree_ucb, "_UNSEEN", 0.0),
        (tree_ucb, "_RESOLUTION", 100.0),
        (tree_ucb, "_FORCED_PULLS", 0.0),
        (histogram, "_LOG_ODDS", 0.0),
        (histogram, "_PRIOR_SD", 100.0),
    ]
    for module, name, value in changes:
        with mock.patch.object(module, name, value):
            cells = [f"{r.mean():,.0f} ({r.max():,.0f})" for r in (regrets(p, 100, 50_000) for p in problems)]
        print(f"| `{name}` = {value:g} | {' | '.join(cells)} |", flush=True)


def show(results):
    print(f"{results.name}, T = {results.checkpoints[-1]:,}")
    for record in results.records():
        found = "" if record["smoothness"] is None else f"β̂ {record['smoothness']:.2f}"
        step = 1e9 * record["policy_seconds"] / len(results.runs[record["name"]]) / results.checkpoints[-1]
        print(f"  {record['name']:34}{record['regret']:10,.0f}{step:8.0f} ns  {found}", flush=True)


def other_problems(data):
    for study in ("study-1", "study-2"):
        show(sacb.simulate(study, ["sacb", "abse"], runs=5, seed=SEED, workers=1))
    smooth = [
        "abse",
        "smoothbandit:smoothness=3",
        "smoothbandit-simple:smoothness=3",
        "sacb:smoothness=0.2..3",
    ]
    show(sacb.simulate("matern5.5", smooth, 20_000, 20, SEED, workers=1))
    for name in ("skin", "california"):
        table = sacb.LabelledData(data / f"{name}.csv.gz", "label")
        show(
            sacb.replay(
                table, ["sacb", "abse", "sacb-published", "abse-published"], runs=10, seed=SEED, workers=1
            )
        )


def main():
    parts = {part.__name__: part for part in (hindsight, worst_runs, curves, ablation, other_problems)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with skin.csv.gz and california.csv.gz")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        parts[name](options.data)


if __name__ == "__main__":
    main()
