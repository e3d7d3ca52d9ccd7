"""What each of Multiscale's constants is worth: regret with its effect taken away, over regret with it."""

import argparse
from functools import cache
from pathlib import Path
from statistics import geometric_mean
from unittest import mock

import numpy as np
from regret import BATCH, compare, maker, world_of

import sacb
from sacb.policies.multiscale import constants

# For each constant: the value that removes its effect or comes near that, and the problems that it is for.
ABLATIONS = {
    "GROWTH": (3.0, "matern5.5"),
    "MAX_KURTOSIS": (0.0, "linear"),
    "OUTLIERS": (1.0, "freaks"),
    "LEAST_CURVATURE": (1e-9, "skin"),
    "OWN_TERMS": (20, "waves"),
    "LEVEL_VARIANCE": (1e-5, "waves"),
    "PRODUCT_VARIANCE": (1e-6, "prices"),
    "DECAY": (1.0, "linear"),
    "HEREDITY": (0.0, "skin"),
    "SPREAD": (0.3, "waves"),
    "ROUNDS": (1, "skin"),
    "TREES": (1, "skin"),
    "CHANCE_GAIN": (1e9, "sparse"),
    "PRIOR_CHANGES": (1e-300, "flip"),
    "OPTIMISM": (0.0, "matern5.5"),
    "TIME_BONUS": (0.0, "checker"),
    "SOFTNESS": (1e-9, "prices"),
    "HEDGING": (0.0, "crowd"),
    "HEADROOM": (1e3, "skin"),
    "BASELINE_DOUBT": (1e-9, "flip"),
    "TREND_DOUBT": (1e-9, "wearout"),
    "RARE_ARM_VARIANCE": (0.0, "checker"),
    "FORCED": (0.0, "cusp"),
    "JACKPOT": (0.0, "jackpot"),
    "CHECKING": (0.0, "cusp"),
    "JUMP_RATE": (0.0, "comeback"),
}


def regret_with_freaks(seed):
    """Two arms convert 10% and 30%, and the worse one is once credited with three rewards of 99,999."""
    generator, policy = np.random.default_rng(seed), sacb.Multiscale(2, 1, seed=seed)
    x = generator.random((20_000, 1))
    rewards = (generator.random(x.shape) < [0.1, 0.3]) * generator.lognormal(3.5, 0.8, x.shape)
    policy.play(x[:2000], rewards[:2000], BATCH)
    policy.learn(x[:3], [0] * 3, [99_999] * 3)
    return (policy.play(x[2000:], rewards[2000:], BATCH) == 0).sum()


def regret_with_a_jackpot(seed):
    """One arm pays 1 with a noise of 1, and the other pays 100 once in 25 pulls."""
    generator = np.random.default_rng(seed)
    rewards = np.column_stack([generator.normal(1, 1, 8000), 100.0 * (generator.random(8000) < 0.04)])
    return (sacb.Multiscale(2, 1, seed=seed).play(generator.random((8000, 1)), rewards, BATCH) == 0).sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with skin.csv.gz")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=ABLATIONS, default=list(ABLATIONS))
    options = parser.parse_args()

    def regret(problem):
        if problem == "freaks":
            return np.mean([regret_with_freaks(seed) for seed in range(options.runs)])
        if problem == "jackpot":  # Only one run in several misses it.
            return np.mean([regret_with_a_jackpot(100 + seed) for seed in range(5 * options.runs)])
        world = world_of(problem, options.data)
        settings = {"runs": options.runs, "seed": 50, "batch": BATCH, "workers": 1, "progress": None}
        return compare(world, maker("Multiscale", world), **settings).records()[0]["regret"]

    usual = cache(regret)
    for name in options.only:
        value, problems = ABLATIONS[name][0], ABLATIONS[name][1].split()
        with mock.patch.object(constants, name, value):
            changed = [regret(problem) for problem in problems]
        ratio = geometric_mean(lost / usual(problem) for lost, problem in zip(changed, problems, strict=True))
        listed = ", ".join(f"`{problem}`" for problem in problems)
        print(f"| `{name}` | {getattr(constants, name):g} | {value:g} | {listed} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
