"""The CPU time of `sacb reproduce`, start-up and plotting included, in gittins decisions and updates."""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from speed import PYTHON_STEPS, play_gittins, seconds_a_step

import sacb

BUDGET = 300_000_000


def measure(title, options, budget, environment):
    """Times gittins every few seconds while the command runs, so that both meet the same machine."""
    problem, generator = sacb.problem("study-1"), np.random.default_rng(0)
    x = problem.draw_contexts(generator, PYTHON_STEPS)
    values, table = x[:, 0].tolist(), problem.draw_rewards(generator, problem.means(x)).tolist()
    before, steps = children_seconds(), []
    command = [sys.executable, "-m", "sacb", "reproduce", *options]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            steps.append(seconds_a_step(lambda: play_gittins(values, table), PYTHON_STEPS))
            time.sleep(3)
    if process.returncode:
        sys.exit(process.returncode)
    seconds, step = children_seconds() - before, statistics.median(steps)
    print(
        f"{title}: {seconds:.1f} CPU s, or {seconds / step / 1e6:.1f} million gittins steps of "
        f"{step * 1e6:.2f} µs: {seconds / step / budget:.0%} of the budget",
        flush=True,
    )


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder for the results")
    parser.add_argument("--quick", action="store_true", help="leave out the full run")
    options = parser.parse_args()
    options.out.mkdir()  # Stored runs would make the times meaningless.
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        measure("Quick, compiling", ["--quick", "--out", options.out / "cold"], BUDGET / 20, environment)
        measure("Quick", ["--quick", "--out", options.out / "quick"], BUDGET / 20, environment)
        if not options.quick:
            measure("Full", ["--out", options.out / "full"], BUDGET, environment)


if __name__ == "__main__":
    main()
