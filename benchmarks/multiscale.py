"""Multiscale's robustness and cost: lock-outs, long horizons, units, speed against the peers, and memory."""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from regret import BATCH, compare, maker, world_of

import sacb


def final(problem, horizon, runs, batch=20):
    return sacb.simulate(problem, "multiscale", horizon, runs, seed=100, batch=batch).regret("multiscale")[
        :, -1
    ]


def lock_outs():
    for problem, runs, batch in (
        ("cusp", 100, 20),
        ("waves", 100, 20),
        ("checker", 100, 20),
        ("regulars:draw=0", 30, 1000),
    ):
        regrets = final(problem, None, runs, batch)
        median = np.median(regrets)
        print(f"{problem}: median {median:.0f}, worst {regrets.max() / median:.2f} times it")


def unlucky_starts():
    for means in ([0.5, 0.6], [0.5, 0.7]):
        shares = []
        for seed in range(20):
            generator, policy = np.random.default_rng(seed), sacb.Multiscale(2, 2, seed=seed)
            x, rewards = generator.random((20_040, 2)), 1.0 * (generator.random((20_040, 2)) < means)
            policy.learn(x[:40], [0, 1] * 20, rewards[:40, 0] * ([1, 0] * 20))
            shares.append(policy.play(x[40:], rewards[40:], 20)[-2000:].mean())
        print(f"{means}, best arm 0 of 20: its least share of the last tenth is {min(shares):.2f}")


def long_runs():
    for problem in ("power", "waves"):
        short, long = (
            sacb.simulate(problem, "multiscale", t, 1, seed=100).records()[0] for t in (10**5, 10**6)
        )
        growth = long["policy_seconds"] / short["policy_seconds"] / 10
        print(f"{problem}: regret {short['regret']:.0f} at 1e5, {long['regret']:.0f} at 1e6")
        print(f"{problem}: a step costs {growth:.2f} times as much at 1e6")


def units():
    plain = sacb.problem("clicks")

    class Rescaled(sacb.Problem):
        def draw_rewards(self, generator, means):
            return 37.3 * plain.draw_rewards(generator, (means + 5) / 37.3) - 5

    scale, shift = np.array([1e6, 1e-3]), np.array([18.0, -4.0])
    rescaled = Rescaled(
        lambda x: 37.3 * plain.payoffs((x - shift) / scale) - 5,
        dim=2,
        noise=0.0,
        contexts=lambda generator, n: generator.random((n, 2)) * scale + shift,
    )
    for name, regrets in (
        ("plain", final(plain, 20_000, 20)),
        ("rescaled", final(rescaled, 20_000, 20) / 37.3),
    ):
        print(f"clicks, {name}: {regrets.mean():.0f} ± {regrets.std(ddof=1) / 20**0.5:.0f}")


def speed():
    for problem in ("matern1.5", "dry_bean", "needle"):
        world = world_of(problem, OPTIONS.data)
        makers = {name: maker(name, world)[name] for name in ("Multiscale", "LightGBM")}
        runs = compare(world, makers, runs=3, seed=100, batch=BATCH, workers=1, progress=None).runs
        ours, theirs = ([run.policy_seconds / world.horizon for run in runs[name]] for name in makers)
        ratio = statistics.median(np.divide(theirs, ours))
        print(
            f"{problem}: {1e6 * statistics.median(ours):.1f} µs a step, {ratio:.1f} times as fast as LightGBM"
        )


def published():
    """Errors in 10,000 shuffled rows, learning after each, as papers on contextual bandits report them."""
    for name in ("mushroom", "magic", "shuttle", "covertype", "mnist"):
        table = sacb.LabelledData(OPTIONS.data / f"{name}.csv.gz", "label")
        world = table.environment(min(10_000, len(table.labels)), keep_order=False)
        results = compare(
            world, maker("Multiscale", world), runs=2, seed=100, batch=1, workers=1, progress=None
        )
        print(f"{name}: {results.records()[0]['regret']:,.0f} errors", flush=True)


def sizes():
    for arms, dim in ((2, 2), (10, 10), (100, 100), (2, 1000)):
        generator, policy = np.random.default_rng(0), sacb.Multiscale(arms, dim, seed=0)
        x, seconds = generator.random((10_000, dim)), []
        rewards = np.sin(4 * x[:, :1] + np.arange(arms)) + generator.normal(size=(len(x), 1))
        for rows in np.split(np.arange(len(x)), 100):
            start = sacb.compiling.cpu_seconds()
            policy.play(x[rows], rewards[rows], 20)
            seconds.append(sacb.compiling.cpu_seconds() - start)
        step = 1e6 * sum(seconds) / len(x)
        print(
            f"{arms} arms, {dim} features: {step:.0f} µs a step, at most {max(seconds):.2f} s for 100 steps"
        )


def compiling():
    """Each source folder, such as that of another release, compiles into an empty cache."""
    script = "import sacb, time; sacb.simulate('waves', horizon=300, runs=1); print(time.process_time())"
    for source in [Path(sacb.__file__).parents[1], *OPTIONS.beside]:
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache, "PYTHONPATH": str(source)}
            seconds = float(subprocess.check_output([sys.executable, "-c", script], env=environment))
        print(f"{source}: {seconds:.1f} s")


def memory():
    problem = sacb.problem("linear")
    generator = np.random.default_rng(0)
    policy = sacb.Multiscale(4, 4, seed=0)
    longest = regret = 0.0
    for chunk in range(1000):
        x = problem.draw_contexts(generator, 1000)
        means, start = problem.means(x), sacb.compiling.cpu_seconds()
        arms = policy.play(x, problem.draw_rewards(generator, means))
        longest = max(longest, sacb.compiling.cpu_seconds() - start)
        regret += (means.max(axis=1) - means[np.arange(1000), arms]).sum()
        if chunk + 1 in (100, 300, 1000):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"T = {1000 * (chunk + 1):,}: regret {regret:.0f}, {peak:.0f} MB, pause {longest:.2f} s")


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (memory, lock_outs, unlucky_starts, published, long_runs, units, speed, sizes, compiling)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of NAME.csv.gz files")
    parser.add_argument("--only", nargs="+", default=list(parts), choices=list(parts))
    parser.add_argument("--beside", nargs="+", type=Path, default=[], help="source folders to compile too")
    OPTIONS = parser.parse_args()
    for name in OPTIONS.only:
        parts[name]()
