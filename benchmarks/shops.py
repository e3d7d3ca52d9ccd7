"""Multiscale against three simple peers, on campaigns whose rewards come in large batches."""

import argparse
import os
from functools import cache
from pathlib import Path
from statistics import geometric_mean

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pandas as pd
from ratios import parse_seeds
from scipy.special import expit
from shop_peers import SHOP_PEERS

import sacb

BUILT_IN = ["winner", "regulars", "subjects", "weekends", "baskets", "minutes"]
# For each campaign that rests on a real trial, its file and its batch.
TRIALS = {"mailing": ("hillstrom", 4000), "turnout": ("social_pressure", 1000)}
SHOPS = [*BUILT_IN, *TRIALS]


@cache
def trial(path):
    """A trial's customers, and each arm's rate by a logistic model of it that is cubic in their ranks."""
    log = pd.read_csv(path).sample(frac=1, random_state=0).head(100_000)
    indicators, rewards = pd.get_dummies(log.pop("arm")).to_numpy(float), log.pop("reward").to_numpy(float)
    customers = pd.get_dummies(log, drop_first=True).astype(float)
    ranks = customers.rank(pct=True) - 0.5
    graded = ranks.loc[:, customers.nunique() > 5]
    terms = np.hstack([ranks, graded**2, graded**3])
    terms = np.column_stack([np.ones(len(terms)), (terms - terms.mean(axis=0)) / terms.std(axis=0)])
    blocks = np.column_stack([np.ones(len(terms)), indicators])
    design = (blocks[:, :, None] * terms[:, None]).reshape(len(terms), -1)
    # Only the arms' own slopes are shrunk.
    penalties = np.full((blocks.shape[1], terms.shape[1]), 0.01)
    penalties[1:, 1:], coefficients = 30, np.zeros(design.shape[1])
    for _ in range(6):
        rates = expit(design @ coefficients)
        curvature = design.T * (rates * (1 - rates)) @ design + np.diag(penalties.ravel())
        coefficients += np.linalg.solve(
            curvature, (rewards - rates) @ design - penalties.ravel() * coefficients
        )
    shared, *own = coefficients.reshape(penalties.shape)
    return customers.to_numpy(), expit(terms @ np.add(own, shared).T)


def campaign(name, seed, data):
    """Contexts, every arm's mean and reward, and the batch."""
    generator = np.random.default_rng(seed)
    if name in TRIALS:
        (x, means), batch = trial(data / f"{TRIALS[name][0]}.csv.gz"), TRIALS[name][1]
        rows = generator.permutation(len(x))[:64_000]
        x, means = x[rows], generator.permutation(means[rows], axis=1)
        return x, means, 1.0 * (generator.random((len(x), 1)) < means), batch
    problem = sacb.problem(name).for_run(generator)
    still = problem.at_time(np.arange(problem.horizon) / problem.horizon)
    x = still.draw_contexts(generator, problem.horizon)
    means = still.means(x)
    return x, means, still.draw_rewards_at(generator, x, means), problem.batch


def regret(policy, x, means, rewards, batch, seed):
    if policy == "Multiscale":
        arms = sacb.Multiscale(means.shape[1], x.shape[1], seed=seed).play(x, rewards, batch)
    else:
        peer, arms = SHOP_PEERS[policy](means.shape[1], x.shape[1], seed), np.empty(len(x), dtype=int)
        x = (x - x.mean(axis=0)) / x.std(axis=0)
        for rows in np.split(np.arange(len(x)), len(x) // batch):
            arms[rows] = peer.choose(x[rows])
            peer.learn(x[rows], arms[rows], rewards[rows, arms[rows]])
    return (means.max(axis=1) - means[np.arange(len(x)), arms]).sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with hillstrom.csv.gz and social_pressure.csv.gz")
    parser.add_argument("--shops", nargs="+", default=SHOPS, choices=SHOPS)
    parser.add_argument("--seeds", type=parse_seeds, default=range(100, 120), help="such as 100-104")
    options, policies, ratios = parser.parse_args(), ["Multiscale", *SHOP_PEERS], []
    print(f"| Shop | Ratio | {' | '.join(policies)} |\n| --- |{' ---: |' * (len(policies) + 1)}")
    for name in options.shops:
        runs = []
        for seed in options.seeds:
            drawn = campaign(name, seed, options.data)
            runs.append([regret(policy, *drawn, seed) for policy in policies])
        means = np.mean(runs, axis=0)
        ratios.append(means / means[1:].min())
        cells = [f"**{mean:,.0f}**" if mean == means.min() else f"{mean:,.0f}" for mean in means]
        print(f"| `{name}` | {ratios[-1][0]:.2f} | {' | '.join(cells)} |", flush=True)
    print(
        f"| **Score** | | {' | '.join(f'{geometric_mean(column):.2f}' for column in np.transpose(ratios))} |"
    )


if __name__ == "__main__":
    main()
