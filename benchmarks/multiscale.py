"""Multiscale's robustness and cost: lock-outs, long horizons, units, speed against the peers, and memory."""

import argparse
import resource
import statistics
import time

import numpy as np

import sacb


def final(problem, horizon, runs, batch=20):
    return sacb.simulate(problem, "multiscale", horizon, runs, seed=100, batch=batch).regret("multiscale")[
        :, -1
    ]


def lock_outs():
    for problem in ("waves", "checker", "matern5.5:draw=0"):
        regrets = final(problem, 20_000, 100)
        median = np.median(regrets)
        print(f"{problem}: median {median:.0f}, worst {regrets.max() / median:.2f} times it")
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
            sacb.simulate(problem, "multiscale", t, 4, seed=100).records()[0] for t in (10**5, 10**6)
        )
        growth = long["policy_seconds"] / short["policy_seconds"] / 10
        print(f"{problem}: regret {short['regret']:.0f} at 1e5, {long['regret']:.0f} at 1e6")
        print(f"{problem}: a step costs {growth:.2f} times as much at 1e6")
    print("study-1:", final("study-1", None, 2, batch=1).round())
    print("study-2:", final("study-2", None, 4, batch=1).round())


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
    from regret import BATCH, compare, maker, world_of

    world, names = world_of("matern1.5", None), ("Multiscale", "LightGBM", "Fourier", "gittins")
    makers = {name: maker(name, world)[name] for name in names}
    runs = compare(world, makers, runs=7, seed=100, batch=BATCH, workers=1, progress=None).runs
    for name in names:
        pairs = zip(runs[name], runs["Multiscale"], strict=True)
        ratio = statistics.median(theirs.policy_seconds / ours.policy_seconds for theirs, ours in pairs)
        step = statistics.median(run.policy_seconds for run in runs[name]) / world.horizon
        print(f"{name}: {1e6 * step:.1f} µs a step, {ratio:.2f} times Multiscale's")
    rows = next(world.draw(np.random.SeedSequence(0)))
    for _ in range(2):  # The first pass compiles.
        policy, start = sacb.Multiscale(2, 2, seed=0), time.thread_time()
        for x, rewards in zip(rows.contexts, rows.rewards, strict=True):
            arm = policy.choose(x)
            policy.learn(x, arm, rewards[arm])
    print(f"One at a time from Python: {1e6 * (time.thread_time() - start) / len(rows.means):.1f} µs a step")


def memory():
    problem, generator, policy = (
        sacb.problem("linear"),
        np.random.default_rng(0),
        sacb.Multiscale(4, 4, seed=0),
    )
    longest = regret = 0.0
    for chunk in range(10_000):
        x = problem.draw_contexts(generator, 1000)
        means, start = problem.means(x), sacb.compiling.cpu_seconds()
        arms = policy.play(x, problem.draw_rewards(generator, means))
        longest = max(longest, sacb.compiling.cpu_seconds() - start)
        regret += (means.max(axis=1) - means[np.arange(1000), arms]).sum()
        if chunk + 1 in (100, 1000, 10_000):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"T = {1000 * (chunk + 1):,}: regret {regret:.0f}, {peak:.0f} MB, pause {longest:.2f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (memory, lock_outs, long_runs, units, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(parts), choices=list(parts))
    for name in parser.parse_args().only:
        parts[name]()
