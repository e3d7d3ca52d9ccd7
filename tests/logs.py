"""Simulated logs with known truth, for the tests of evaluation."""

import numpy as np
import pandas as pd

import sacb


def crossing(x):
    """Each arm is worth 0.5, and the best rule 0.65."""
    return np.column_stack([0.2 + 0.6 * x, 0.8 - 0.6 * x])


def tied(x):
    return np.column_stack([0.3 + 0.4 * x] * 2)


def holds(estimate, truth):
    return estimate.interval[0] <= truth <= estimate.interval[1]


def trial(payoffs=crossing, rows=600, share=0.5, seed=0, names=("a", "b")):
    """`share` is the second arm's probability: a number, or a function of the feature."""
    generator = np.random.default_rng(seed)
    x = generator.random(rows)
    second = share(x) if callable(share) else np.full(rows, share)
    arms = (generator.random(rows) < second).astype(int)
    rewards = (generator.random(rows) < payoffs(x)[np.arange(rows), arms]).astype(int)
    chances = np.where(arms, second, 1 - second)
    return pd.DataFrame({"x": x, "arm": np.array(names)[arms], "reward": rewards, "p": chances})


def played(payoffs, rows, floor, seed):
    """A log that Multiscale collected."""
    generator, policy, parts = np.random.default_rng(seed), sacb.Multiscale(2, 1, floor=floor), []
    for x in generator.random((rows // 20, 20, 1)):
        chances = policy.probabilities(x)
        arms = (generator.random(20) < chances[:, 1]).astype(int)
        rewards = generator.random(20) < payoffs(x[:, 0])[np.arange(20), arms]
        policy.learn(x, arms, rewards)
        parts.append(np.column_stack([x, arms, rewards, chances[np.arange(20), arms]]))
    return pd.DataFrame(np.concatenate(parts), columns=["x", "arm", "reward", "p"])


def run_bandit(path, arms=("a", "b"), batches=8):
    generator, now = np.random.default_rng(0), [1.7e9]
    features = {"x": "number", "store_id": "category"}
    settings = {"floor": 0.15, "silence": "ignore", "seed": 0, "clock": lambda: now[0]}
    with sacb.Bandit.create(path, arms, features, **settings) as bandit:
        for _ in range(batches):
            contexts = pd.DataFrame(
                {"x": generator.random(100), "store_id": generator.choice(["1", "2"], 100)}
            )
            decisions = bandit.decide(contexts)
            means = crossing(contexts["x"])[np.arange(100), (decisions["arm"] != arms[0]).astype(int)]
            bandit.reward(decisions["id"], 1.0 * (generator.random(100) < means))
            now[0] += 86_400
