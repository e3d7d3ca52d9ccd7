import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"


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


class Clock:
    def __init__(self):
        self.now = 1e9

    def __call__(self):
        return self.now


OFFERS = {
    "arms": ["coupon", "shipping", "none"],
    "features": {"age": "number", "channel": "category"},
    "silence": "ignore",
}
CUSTOMER = {"age": 41, "channel": "app"}


def customers(count, seed=0):
    generator = np.random.default_rng(seed)
    return pd.DataFrame(
        {"age": generator.uniform(18, 80, count), "channel": generator.choice(["app", "web"], count)}
    )


def best_offers(frame):
    return np.where(frame["channel"] == "web", "none", np.where(frame["age"] < 45, "coupon", "shipping"))


def serve(bandit, rounds, size=50, seed=0):
    """Rewards the best offer with 1 and the others with 0. Returns the last round's share of best offers."""
    for round in range(rounds):
        frame = customers(size, seed + round)
        decisions = bandit.decide(frame)
        bandit.reward(decisions["id"], right := decisions["arm"] == best_offers(frame))
    return right.mean()


def work(bandit, count):
    for _ in range(count):
        decision = bandit.decide(CUSTOMER)
        bandit.reward(decision.id, decision.arm == "none")


def refit(policy):
    """Make a Multiscale refit now."""
    progress = policy._fitted.state.progress
    progress["due"] = progress["steps"]
    policy._maintain()
