"""Catalogues with many categories: Multiscale's regret and the time of a step."""

import argparse
import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Times are for one core.

import numpy as np
from ratios import parse_seeds

import sacb


def by_town(payoffs, attributes=None):
    """`payoffs` has a row for each of some equally common towns."""
    return sacb.Problem(
        lambda x: payoffs[x[:, 0].astype(int)],
        contexts=lambda generator, n: generator.integers(len(payoffs), size=n),
        categories=[0],
        attributes=attributes,
    )


def named(brands):
    return {"brand": [f"b{brand}" for brand in brands]}


def regions(generator):
    styles, tastes = generator.random(101), generator.random((100, 1))
    return by_town(0.05 + 0.4 * np.exp(-((tastes - styles) ** 2) / 0.05), styles)


def brands(generator):
    brand = np.arange(2000) % 100
    rates = generator.uniform(0.02, 0.3, 100)[brand]
    return sacb.Problem(lambda x: np.tile(rates, (len(x), 1)), attributes=named(brand))


def loyalties(generator):
    brand = np.arange(400) % 20
    return by_town(0.05 + 0.4 * (generator.random((100, 20)) < 0.15)[:, brand], named(brand))


def favourites(generator):
    return by_town(0.05 + 0.4 * (generator.random((30, 150)) < 0.1))


def decoys(generator):
    shelf = sacb.problem("shelf").for_run(generator)
    attributes = {f"a{place}": column for place, column in enumerate(shelf.attributes.T)}
    return sacb.Problem(
        lambda x: shelf.means(x[:, 1:]),
        4,
        contexts=lambda draws, n: np.column_stack(
            [draws.integers(100, size=n), shelf.draw_contexts(draws, n)]
        ),
        categories=[0],
        attributes=attributes | named(generator.integers(70, size=shelf.arms)),
    )


PROBLEMS = {problem.__name__: problem for problem in (regions, brands, loyalties, favourites, decoys)}


def run(name, seed, steps=20_000):
    """The regret, and the CPU time of a step in microseconds."""
    problem = PROBLEMS[name](np.random.default_rng(seed))
    (record,) = sacb.simulate(problem, "multiscale", steps, 1, seed, batch=20, workers=1).records()
    return record["regret"], 1e6 * record["policy_seconds"] / steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", default=list(PROBLEMS), choices=PROBLEMS)
    parser.add_argument("--seeds", type=parse_seeds, default=range(100, 103), help="such as 100-104")
    options = parser.parse_args()
    for name in options.problems:
        regret, time = np.mean([run(name, seed) for seed in options.seeds], axis=0)
        print(f"| `{name}` | {regret:,.0f} | {time:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
