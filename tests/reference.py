"""The published policies in plain Python, written from the papers and sharing no code with the package.

Each has `allowed(x)`, the arms that it may pull next, and `learn(x, arm, reward)`.
"""

import itertools
import math

import numpy as np


def width(tau, n):
    return 2 * math.sqrt(2 * max(math.log(n / tau), 1) / tau)


def cell_of(x, bins):
    return tuple(min(int(value * bins), bins - 1) for value in x)


def least_pulled(samples):
    fewest = min(map(len, samples.values()))
    return {arm for arm, seen in samples.items() if len(seen) == fewest}


def polynomial_fit(samples, point, degree):
    """The least-squares polynomial's value at `point`, or None if the samples do not determine it."""
    powers = [p for p in itertools.product(range(degree + 1), repeat=len(point)) if sum(p) <= degree]
    design = np.array([[np.prod((np.array(x) - point) ** p) for p in powers] for x, _ in samples])
    if len(samples) < len(powers):
        return None
    return np.linalg.lstsq(design, [y for _, y in samples], rcond=None)[0][0]


class Elimination:
    def __init__(self, arms, n, gamma):
        self.samples = {arm: [] for arm in arms}
        self.n, self.gamma, self.rounds = n, gamma, 0

    def learn(self, arm, reward):
        self.samples[arm].append(reward)
        if all(len(seen) > self.rounds for seen in self.samples.values()):
            self.rounds += 1
            means = {arm: sum(seen) / len(seen) for arm, seen in self.samples.items()}
            floor = max(means.values()) - self.gamma * width(self.rounds, self.n)
            self.samples = {arm: seen for arm, seen in self.samples.items() if means[arm] >= floor}


class ABSE:
    def __init__(self, arms, dim, horizon, smoothness, lipschitz=1.0, gamma=2.0):
        self.dim, self.horizon, self.beta, self.gamma = dim, horizon, smoothness, gamma
        self.c0 = 2 * lipschitz * dim ** (smoothness / 2)
        self.k0 = math.ceil(math.log2(horizon / (arms * math.log(arms))) / (dim + 2 * smoothness))
        self.cells = {(0, (0,) * dim): Elimination(range(arms), horizon, gamma)}

    def find(self, x):
        return next(key for k in itertools.count() if (key := (k, cell_of(x, 2**k))) in self.cells)

    def allowed(self, x):
        return least_pulled(self.cells[self.find(x)].samples)

    def learn(self, x, arm, reward):
        depth, corner = self.find(x)
        cell = self.cells[depth, corner]
        cell.learn(arm, reward)
        spent = cell.rounds and width(cell.rounds, cell.n) <= 2 * self.c0 * 2 ** (-depth * self.beta)
        if spent and len(cell.samples) > 1 and depth < self.k0:
            del self.cells[depth, corner]
            for child in itertools.product(*[(2 * i, 2 * i + 1) for i in corner]):
                self.cells[depth + 1, child] = Elimination(cell.samples, cell.n / 2**self.dim, self.gamma)


class SACB:
    def __init__(self, arms, dim, horizon, smoothness, q, gamma, undersmoothing, grid, wait, base):
        self.arms, self.q, self.wait, self.make_base = arms, q, wait, base
        self.low, self.high = smoothness
        log_log = math.log(math.log(horizon), q)
        self.g = math.ceil((self.low + dim - 1) * math.log(horizon, q) / (2 * self.high + dim) ** 2)
        self.bins = math.ceil(q**self.g)
        self.bandwidth = q ** -(self.g + math.ceil(log_log / self.low))
        self.threshold = gamma * math.log(horizon) ** (dim / (2 * self.low) + 0.5)
        self.shift = undersmoothing * (2 * dim / self.low + 4) * log_log
        self.offsets = list(itertools.product(np.linspace(0, 1, grid), repeat=dim))
        cells = list(itertools.product(range(self.bins), repeat=dim))
        self.round = dict.fromkeys(cells, math.ceil(2 * self.g * self.low))
        self.samples = {cell: {arm: [] for arm in range(arms)} for cell in cells}
        self.r_last = math.ceil(2 * self.g * self.high + (2 * dim / self.low + 4) * log_log)
        self.base, self.steps = None, 0

    def allowed(self, x):
        return self.base.allowed(x) if self.base else least_pulled(self.samples[cell_of(x, self.bins)])

    def differences(self, cell):
        degree = math.ceil(self.high) - 1
        for seen, offset in itertools.product(self.samples[cell].values(), self.offsets):
            point = (np.array(cell) + offset) / self.bins
            near = [(x, y) for x, y in seen if max(abs(x - point)) <= self.bandwidth]
            if (fine := polynomial_fit(near, point, degree)) is not None:
                yield abs(fine - polynomial_fit(seen, point, degree))

    def learn(self, x, arm, reward):
        if self.base:
            self.base.learn(x, arm, reward)
            return
        self.steps += 1
        cell = cell_of(x, self.bins)
        self.samples[cell][arm].append((x, reward))
        r = self.round[cell]
        if any(len(seen) < math.ceil(self.q**r) for seen in self.samples[cell].values()):
            return
        fires = max(self.differences(cell), default=0) > self.threshold / self.q ** (r / 2)
        self.samples[cell] = {arm: [] for arm in range(self.arms)}
        self.round[cell] += 1
        if fires:
            self.r_last = min(self.r_last, r)
        if (fires and not self.wait) or min(self.round.values()) > self.r_last:
            self.unclipped = (self.r_last - self.shift) / (2 * self.g)
            self.base = self.make_base(min(max(self.unclipped, self.low), self.high))
