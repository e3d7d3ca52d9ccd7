"""Multiscale on catalogues: regret and speed against the peers, items that are replaced, slots, and scale."""

import argparse
import os
import resource
from functools import partial

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Times are for one core.

import numpy as np
from catalogue_peers import CATALOGUE_PEERS
from peers import Encoding
from ratios import parse_seeds

import sacb
from sacb.experiments.simulation import simulated_environment

PROBLEMS = ["shelf", "tastes", "prices", "unrelated"]
STEPS, BATCH = 20_000, 20
SEEN = np.array([1.0, 0.6, 0.3])


def factory(policy, problem):
    if policy == "Multiscale":
        return lambda arms, dim, seed, attributes: sacb.Multiscale(
            arms, dim, attributes=attributes, seed=seed
        )
    if policy == "No-attributes":
        return lambda arms, dim, seed: sacb.Multiscale(arms, dim, seed=seed)
    pilot = next(simulated_environment(problem, None).draw(np.random.SeedSequence(0)))
    return partial(CATALOGUE_PEERS[policy], encoding=Encoding(pilot, ()))


def run(policy, problem, seed, steps=STEPS):
    """The regret, and the CPU time of a step in microseconds."""
    results = sacb.simulate(problem, factory(policy, problem), steps, 1, seed, batch=BATCH, workers=1)
    (record,) = results.records()
    return record["regret"], 1e6 * record["policy_seconds"] / steps


def regret(options):
    for problem in options.problems:
        for policy in options.policies:
            regrets, times = np.transpose(
                [run(policy, problem, seed, options.steps) for seed in options.seeds]
            )
            print(
                f"{problem}, {policy}: regret {regrets.mean():,.0f}, at worst {regrets.max():,.0f}; "
                f"{times.mean():,.0f} µs a step",
                flush=True,
            )


def regret_with_turnover(name, seed):
    """On `shelf`, with a random tenth of the items replaced every 2,000 decisions."""
    generator = np.random.default_rng(seed)
    attributes, appeal = generator.standard_normal((200, 3)), generator.standard_normal(200)
    policy, total = factory(name, "shelf")(arms=200, dim=3, seed=seed, attributes=attributes), 0.0
    for _ in range(STEPS // 2000):
        x = generator.standard_normal((2000, 3))
        means = 1 / (1 + np.exp(2.5 - 0.3 * (x @ attributes.T + appeal)))
        arms = policy.play(x, generator.random((len(x), 1)) < means, BATCH)
        total += (means.max(axis=1) - means[np.arange(len(x)), arms]).sum()
        gone = generator.choice(200, 20, replace=False)
        attributes[gone], appeal[gone] = generator.standard_normal((20, 3)), generator.standard_normal(20)
        if name == "Multiscale":
            policy.retire_arms(gone)
            policy.add_arms(len(gone), attributes[gone])
        else:
            policy.replace(gone, attributes[gone])
    return total


def turnover(options):
    for policy in options.policies:
        regrets = [regret_with_turnover(policy, seed) for seed in options.seeds]
        print(f"{policy}: regret {np.mean(regrets):,.0f}, at worst {max(regrets):,.0f}", flush=True)


def share_of_best_slate(seed):
    """On `tastes`, from the last checkpoint before the last quarter of the decisions."""
    problem = sacb.problem(f"tastes:draw={seed}")
    results = sacb.simulate(problem, "multiscale", STEPS, 1, seed, batch=BATCH, slots=SEEN, workers=1)
    late = np.searchsorted(results.checkpoints, 0.75 * STEPS) - 1
    (lost,) = results.regret("multiscale")
    means = problem.means(problem.draw_contexts(np.random.default_rng(seed), STEPS))
    best = (-np.sort(-means)[:, : len(SEEN)] @ SEEN).mean()
    return 1 - (lost[-1] - lost[late]) / (STEPS - results.checkpoints[late]) / best


def slots(options):
    shares = [share_of_best_slate(seed) for seed in options.seeds]
    print(f"Late slates earn {np.mean(shares):.1%} of the best, at worst {min(shares):.1%}")


def scale(options):
    for problem in ("shelf", "tastes"):
        for arms in (1000, 10_000):
            lost, time = run("Multiscale", f"{problem}:arms={arms}", options.seeds[0], options.steps)
            print(f"{problem}, {arms:,} arms: regret {lost:,.0f}; {time:,.0f} µs a step", flush=True)
    print(f"Peak memory of this process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB")


def main():
    parts = {part.__name__: part for part in (regret, turnover, slots, scale)}
    policies = ["Multiscale", *CATALOGUE_PEERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--problems", nargs="+", default=PROBLEMS, choices=PROBLEMS)
    parser.add_argument("--policies", nargs="+", default=policies, choices=[*policies, "No-attributes"])
    parser.add_argument("--seeds", type=parse_seeds, default=range(100, 110), help="such as 100-104")
    parser.add_argument("--steps", type=int, default=STEPS, help="for regret and scale")
    options = parser.parse_args()
    options.seeds = sorted(options.seeds)
    parts[options.part](options)


if __name__ == "__main__":
    main()
