"""Time ABSE on study-1 against gittins, on one core. Each ratio is the median over rounds that time both."""

import os
import statistics
import subprocess
import sys
import time

import gittins
import numpy as np

import sacb

STEPS, PYTHON_STEPS, ROUNDS = 2_000_000, 50_000, 15
MEMORY_PROBE = """
import resource, sacb
sacb.simulate("study-1", ["sacb-published", "abse-published:smoothness=0.9"], {horizon}, runs=2)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def seconds_a_step(run, steps):
    start = time.thread_time()
    run()
    return (time.thread_time() - start) / steps


def play_gittins(values, table):
    state, candidates = gittins.create(bits=12, horizon=3600.0), [("0", {}), ("1", {})]
    for value, reward in zip(values, table, strict=True):
        decision = gittins.decide(state, {"x": value}, candidates, 0.0, "benchmark")
        gittins.learn(state, decision.decision_id, reward[decision.chosen], 0.0)


def main():
    peaks = [
        float(subprocess.check_output([sys.executable, "-c", MEMORY_PROBE.format(horizon=horizon)]))
        for horizon in (10**5, 10**7, 10**8)  # The first run fills the cache of compiled kernels.
    ]
    print(f"Peak memory: {peaks[1]:.0f} MB at T = 1e7, {peaks[2]:.0f} MB at T = 1e8")

    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    problem, generator = sacb.problem("study-1"), np.random.default_rng(0)
    x = problem.draw_contexts(generator, STEPS)
    rewards = problem.draw_rewards(generator, problem.means(x))
    rows = list(x[:PYTHON_STEPS])
    values = x[:PYTHON_STEPS, 0].tolist()
    table = rewards[:PYTHON_STEPS].tolist()

    def abse():
        return sacb.ABSE.published(arms=2, dim=1, horizon=STEPS, smoothness=0.9, seed=0)

    def from_python():
        policy = abse()
        for row, reward in zip(rows, table, strict=True):
            arm = policy.choose(row)
            policy.learn(row, arm, reward[arm])

    timers = {
        "gittins, decide and learn": lambda: seconds_a_step(
            lambda: play_gittins(values, table), PYTHON_STEPS
        ),
        "ABSE, rewards drawn beforehand": lambda: seconds_a_step(lambda: abse().play(x, rewards), STEPS),
        "ABSE, whole simulated step": lambda: (
            sacb.simulate(problem, [abse()], runs=1, workers=1).records()[0]["seconds"] / STEPS
        ),
        "ABSE, choose and learn from Python": lambda: seconds_a_step(from_python, PYTHON_STEPS),
    }
    rounds = [[timer() for timer in timers.values()] for _ in range(ROUNDS + 1)][1:]
    for column, name in enumerate(timers):
        step = statistics.median(times[column] for times in rounds)
        ratio = statistics.median(times[0] / times[column] for times in rounds)
        print(f"{name:36}{step * 1e9:8.0f} ns a step{ratio:8.1f} times as fast as gittins")


if __name__ == "__main__":
    main()
