"""What each of Multiscale's constants is worth: regret with its effect taken away, over regret with it."""

import argparse
from functools import cache
from pathlib import Path
from statistics import geometric_mean
from unittest import mock

import catalogue_categories
import numpy as np
from regret import BATCH, compare, maker, world_of

import sacb
from sacb.policies.multiscale import constants

# For each constant: the value that removes its effect or comes near that, and the problems that it is for.
ABLATIONS = {
    "EARLY_REWARDS": (0, "matern5.5 california"),
    "MAX_KURTOSIS": (0.0, "dense linear"),
    "BASE_GAIN": (1e9, "sparse needle"),
    "NO_BUMPS_CHANCE": (0.0, "linear flat"),
    "OWN_STRENGTH_CHANCE": (1.0, "linear waves"),
    "RARE_ARM_VARIANCE": (0.0, "pricing clicks"),
    "HYPERPRIOR_REWARDS": (1e9, "linear flat"),
    "LEVEL_VARIANCE": (1e-9, "towns"),
    "MAX_TREES": (1, "checker california"),
    "MIN_STEP_SIGNAL": (0.0, "power waves"),
    "UNRESOLVED_SHARE": (1e9, "skin sparse"),
    "SHARED_VARIANCE": (1e9, "matern0.5 matern1.5"),
    "OUTLIERS": (1.0, "freaks"),
    "PRIOR_CHANGES": (1e-300, "flip district"),
    "RUN_LENGTH": (1, "occupancy-ordered electricity-ordered"),
    "COMMON_LOG_ODDS": (-5.0, "tide"),
    "BONUS": (0.0, "checker matern1.5"),
    "RIVAL_BONUS": (0.0, "waves linear"),
    "TIME_BONUS": (0.0, "linear checker"),
    "HEADROOM": (1e3, "skin california"),
    "SOFTNESS": (1e-9, "pricing matern1.5"),
    "JUMP_RATE": (0.0, "comeback"),
    "JACKPOT_ODDS": (0.0, "jackpot"),
    "SHARED_LINEAR_VARIANCE": (1e-6, "shelf tastes"),
    "SHARED_CURVE_VARIANCE": (1e-9, "tastes"),
    "SHARED_HYPERPRIOR_REWARDS": (1e9, "shelf"),
    "OWN_VARIANCE": (1e-6, "shelf"),
    "OWN_CURVE_VARIANCE": (1e-9, "unrelated"),
    "CAUTION_VARIANCE": (0.0, "unrelated"),
    "EXPLAINED_VARIANCE": (1e-9, "unrelated"),
    "CAUTIOUS_ARMS": (1e9, "brands"),
    "CATEGORY_VARIANCE": (1e-9, "regions"),
    "CATEGORY_EVIDENCE": (-1e9, "decoys"),
    "SHORT_LIST": (0, "tastes"),
    "VISITORS": (0, "tastes"),
    "CROWDED_RIVAL_BONUS": (0.0, "tastes"),
    "CROWDED_JUMP_RATE": (0.05, "shelf"),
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
    parser.add_argument("data", type=Path, help="a folder with skin.csv.gz and california.csv.gz")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=ABLATIONS, default=list(ABLATIONS))
    options = parser.parse_args()

    def regret(problem):
        if problem == "freaks":
            return np.mean([regret_with_freaks(seed) for seed in range(options.runs)])
        if problem == "jackpot":  # Only one run in several misses it.
            return np.mean([regret_with_a_jackpot(100 + seed) for seed in range(10 * options.runs)])
        if problem in catalogue_categories.PROBLEMS:
            return np.mean([catalogue_categories.run(problem, 50 + run)[0] for run in range(options.runs)])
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
