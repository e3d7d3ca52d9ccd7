"""KNNUCB's regret beside kNN-UCB on exact nearest neighbours, and its step time as the horizon grows."""

import math
from functools import partial

import numpy as np

import sacb

SEED, RUNS, SHORT_HORIZON = 2018, 8, 4000
# Both are told σ, so that they differ only in their neighbourhoods.
NOISE = {"power": 0.5, "cusp": 0.5, "takagi": 0.1, "power:dim=2": 0.5, "cusp:dim=2": 0.5}


class ExactKNNUCB:
    """Sorts all samples by distance in the maximum norm and tries every k, with θ = φ = 1."""

    def __init__(self, arms, dim, horizon, noise):
        self.arms, self.noise, self.steps = arms, noise, 0
        self.x, self.pulled, self.rewards = np.zeros((horizon, dim)), np.zeros(horizon), np.zeros(horizon)

    def choose(self, x):
        if self.steps < self.arms:
            return self.steps
        distances = abs(self.x[: self.steps] - x).max(axis=1)
        spread, bounds = np.ptp(self.rewards[: self.steps]), []
        for arm in range(self.arms):
            # A neighbour of another arm adds to the radius and not to the count, so no best k ends on one.
            own = np.flatnonzero(self.pulled[: self.steps] == arm)
            own = own[distances[own].argsort()]
            widths = self.noise * np.sqrt(math.log(self.steps + 1) / np.arange(1, len(own) + 1))
            uncertainties = widths + spread * distances[own]
            best = uncertainties.argmin()
            bounds.append(self.rewards[own[: best + 1]].mean() + uncertainties[best])
        return int(np.argmax(bounds))

    def learn(self, x, arm, reward):
        self.x[self.steps], self.pulled[self.steps], self.rewards[self.steps] = x, arm, reward
        self.steps += 1


def compare_regret():
    print(f"Mean regret ± standard error at T = {SHORT_HORIZON:,}, {RUNS} runs")
    for problem, noise in NOISE.items():
        policies = {
            "exact": partial(ExactKNNUCB, noise=noise),
            "told σ": f"knn-ucb:noise={noise}",
            "defaults": "knn-ucb",
        }
        results = sacb.simulate(problem, policies, SHORT_HORIZON, RUNS, SEED, workers=1)
        finals = {name: results.regret(name)[:, -1] for name in policies}
        cells = [f"{name} {r.mean():.1f} ± {r.std(ddof=1) / RUNS**0.5:.1f}" for name, r in finals.items()]
        print(f"{problem:14}", *cells, sep="   ")


def time_steps():
    print("CPU time of a step, with the recounts")
    for dim in (1, 2, 3):
        times = []
        for horizon, runs in ((20_000, 20), (2_000_000, 1)):
            results = sacb.simulate(f"power:dim={dim}", ["knn-ucb"], horizon, runs, SEED, workers=1)
            times.append(results.records()[0]["policy_seconds"] / (horizon * runs) * 1e9)
        short, long = times
        print(f"d = {dim}: {short:.0f} ns at T = 2e4, {long:.0f} ns at 2e6, ratio {long / short:.2f}")


if __name__ == "__main__":
    compare_regret()
    time_steps()
