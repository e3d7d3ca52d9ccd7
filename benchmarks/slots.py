"""A live bandit on `tastes` with three slots, which are seen 100%, 60% and 30% of the time."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import sacb

SEEN, BATCH = np.array([1, 0.6, 0.3]), 100


def run(store, seed, pages):
    """Late slates over the best, each slot's learned worth, and whether the lift's interval is right."""
    generator = np.random.default_rng(seed)
    problem, earned, best, random = sacb.problem("tastes").for_run(generator), [], [], []
    features = dict.fromkeys("xy", "number")
    with sacb.Bandit.create(
        store, range(problem.arms), features, attributes=problem.attributes, silence="ignore", seed=seed
    ) as bandit:
        for _ in range(pages // BATCH):
            means = problem.means(x := problem.draw_contexts(generator, BATCH))
            shown = bandit.decide(pd.DataFrame(x, columns=list(features)), slots=3)
            chances = SEEN * np.take_along_axis(means, shown["arm"].to_numpy(int).reshape(-1, 3), axis=1)
            bandit.reward(shown["id"], generator.random(chances.size) < chances.ravel())
            earned.append(chances.mean())
            best.append((SEEN * -np.sort(-means)[:, :3]).mean())
            random.append(SEEN.mean() * means.mean())
        (low, high), worth = sacb.evaluate(bandit).even_lift.interval, bandit.status()["slots"]
    late = slice(3 * len(earned) // 4, None)
    return sum(earned[late]) / sum(best[late]), *worth, low <= np.mean(earned) - np.mean(random) <= high


def runs(seeds, pages):
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            yield run(Path(folder, "store"), seed, pages)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", type=int, default=5, help="Runs of 20,000 pages.")
    parser.add_argument("--short", type=int, default=100, help="Runs of 2,000 pages, for the interval.")
    given = parser.parse_args()
    shares, *worths, _ = np.transpose(list(runs(range(100, 100 + given.long), 20_000)))
    print(f"late slates earn {shares.mean():.1%} of the best, and at least {shares.min():.1%}")
    print("the slots are taken to be worth", *(f"{worth.mean():.2f}" for worth in worths), flush=True)
    covered = [found[-1] for found in runs(range(200, 200 + given.short), 2_000)]
    print(f"the lift's interval holds the truth in {sum(covered)} of {len(covered)} runs")
