import subprocess
import sys

import numpy as np


def wavy_rows(arms, dim, steps, seed=0, noise=0.1):
    generator = np.random.default_rng(seed)
    x = generator.random((steps, dim))
    means = 0.5 + 0.45 * np.sin(5 * x.sum(axis=1, keepdims=True) + 2.1 * np.arange(arms))
    return x, means + generator.normal(0, noise, means.shape)


def assert_same_decisions(make, reference, x, rewards):
    """At every step the policy draws evenly from just the arms that the reference allows."""
    policy, simulated = make(), make().play(x, rewards)
    for step, row in enumerate(x):
        allowed = sorted(reference.allowed(row))
        stated = policy.probabilities(row)
        assert np.flatnonzero(stated).tolist() == allowed, f"step {step}"
        assert stated.max() == 1 / len(allowed)
        arm = policy.choose(row)
        assert arm in allowed
        assert arm == simulated[step]
        policy.learn(row, arm, rewards[step, arm])
        reference.learn(row, arm, rewards[step, arm])
    return policy


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
