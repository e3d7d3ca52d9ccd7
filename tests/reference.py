"""The published policies in plain Python, written from the papers and sharing no code with the package.

Each has `allowed(x)`, the arms that it may pull next, and `learn(x, arm, reward)`.
"""

import itertools
import math
from collections import defaultdict
from statistics import NormalDist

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


class BSE:
    def __init__(self, arms, dim, horizon, smoothness, gamma):
        self.bins = int((horizon / (arms * math.log(arms))) ** (1 / (2 * smoothness + dim)))
        self.cells = defaultdict(lambda: Elimination(range(arms), horizon / self.bins**dim, gamma))

    def allowed(self, x):
        return least_pulled(self.cells[cell_of(x, self.bins)].samples)

    def learn(self, x, arm, reward):
        self.cells[cell_of(x, self.bins)].learn(arm, reward)


class UCBogram:
    def __init__(self, arms, dim, horizon, smoothness):
        self.bins = int((horizon / math.log(horizon)) ** (1 / (2 * smoothness + dim)))
        self.cells, self.t = defaultdict(lambda: [[] for _ in range(arms)]), 1

    def allowed(self, x):
        cell = self.cells[cell_of(x, self.bins)]
        index = [sum(y) / len(y) + math.sqrt(2 * math.log(self.t) / len(y)) if y else math.inf for y in cell]
        return {arm for arm, value in enumerate(index) if value == max(index)}

    def learn(self, x, arm, reward):
        self.cells[cell_of(x, self.bins)][arm].append(reward)
        self.t += 1


class SmoothBandit:
    """The epoch form, without its test of regularity."""

    def __init__(self, arms, dim, horizon, smoothness, concentration, bins):
        self.power, self.degree, self.bins = 2 * smoothness + dim, math.ceil(smoothness) - 1, bins
        self.length = lambda k: math.ceil(
            8 * (math.log(horizon * bins**dim) * 4**k / concentration) ** (self.power / (2 * smoothness))
            + 8 * math.log(horizon)
        )
        self.active = {cube: set(range(arms)) for cube in itertools.product(range(bins), repeat=dim)}
        self.epoch, self.samples = 1, []

    def allowed(self, x):
        return self.active[cell_of(x, self.bins)]

    def fit(self, arm, centre):
        own = [(x, y) for x, pulled, y in self.samples if pulled == arm]
        near = [(x, y) for x, y in own if math.dist(x, centre) <= len(own) ** (-1 / self.power)]
        return polynomial_fit(near, centre, self.degree)

    def learn(self, x, arm, reward):
        self.samples.append((x, arm, reward))
        if len(self.samples) == self.length(self.epoch):
            for cube, arms in self.active.items():
                if len(arms) > 1:
                    fits = {arm: self.fit(arm, (np.array(cube) + 0.5) / self.bins) for arm in arms}
                    self.active[cube] = {
                        arm for arm in arms if max(fits.values()) - fits[arm] <= 2**-self.epoch
                    }
            self.epoch, self.samples = self.epoch + 1, []


class SimpleSmoothBandit:
    """Of degree 1, with balls around the nearest anchor and a radius reset when the samples grow by half."""

    def __init__(self, arms, dim, smoothness):
        self.arms, self.power, self.samples, self.radius, self.due = arms, 2 * smoothness + dim, [], 0.5, 1

    def allowed(self, x):
        count = math.ceil(2 / self.radius)
        anchor = (np.array(cell_of(x, count)) + 0.5) / count
        near = [row for row in self.samples if math.dist(row[0], anchor) <= self.radius]
        own = [[(point, y) for point, pulled, y in near if pulled == arm] for arm in range(self.arms)]
        if forced := {arm for arm in range(self.arms) if len(own[arm]) < 2 * (len(x) + 1)}:
            return forced
        fits = []
        for rows in own:
            design = np.array([[1, *(point - x)] for point, _ in rows])
            solution, (squares,), *_ = np.linalg.lstsq(design, [y for _, y in rows])
            fits.append(
                (solution[0], squares / (len(rows) - len(x) - 1) * np.linalg.inv(design.T @ design)[0, 0])
            )
        z, (lead, variance) = NormalDist().inv_cdf(1 - 1 / (2 * len(self.samples) + 2)), max(fits)
        return {arm for arm, fit in enumerate(fits) if lead - fit[0] <= z * math.sqrt(variance + fit[1])}

    def learn(self, x, arm, reward):
        self.samples.append((x, arm, reward))
        if len(self.samples) == self.due:
            self.radius, self.due = 0.5 * self.due ** (-1 / self.power), math.ceil(1.5 * self.due)


class KNNUCB:
    """Scans all samples, with the block of cells around x on each dyadic grid as its neighbourhoods."""

    def __init__(self, arms, dim, theta, phi, noise=None):
        self.arms, self.dim, self.theta, self.phi, self.noise = arms, dim, theta, phi, noise
        self.samples, self.grids = [], [1]

    def allowed(self, x):
        bounds = [self.upper_bound(x, arm) for arm in range(self.arms)]
        return {arm for arm, bound in enumerate(bounds) if bound == max(bounds)}

    def upper_bound(self, x, arm):
        own = [(point, y) for point, pulled, y in self.samples if pulled == arm]
        rewards = [y for _, _, y in self.samples]
        spread = max(rewards, default=0) - min(rewards, default=0)
        sigma = self.measured_noise(own, spread) if self.noise is None else self.noise
        candidates = []
        for bins in self.grids:
            block = [(max(cell - 1, 0) / bins, min(cell + 2, bins) / bins) for cell in cell_of(x, bins)]
            radius = max(abs(end - value) for ends, value in zip(block, x, strict=True) for end in ends)
            near = [y for point, y in own if all(a <= v < b for (a, b), v in zip(block, point, strict=True))]
            if near:
                width = sigma * math.sqrt(self.theta * math.log(len(rewards) + 1) / len(near))
                candidates.append((width + self.phi * spread * radius, sum(near) / len(near)))
        return sum(min(candidates)) if candidates else math.inf

    def measured_noise(self, own, spread):
        cells = defaultdict(list)
        for point, y in own:
            cells[cell_of(point, self.grids[-1])].append(y)
        squares = sum((y - sum(cell) / len(cell)) ** 2 for cell in cells.values() for y in cell)
        return math.sqrt((squares + spread**2 / 4) / (len(own) - len(cells) + 1))

    def learn(self, x, arm, reward):
        self.samples.append((x.tolist(), arm, float(reward)))
        count = len(self.samples)
        if count >= 16 and math.log2(count).is_integer():
            self.grids = [2**level for level in range(30) if 2 ** (level * self.dim) <= count / self.arms]
