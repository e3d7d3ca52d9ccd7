"""Other libraries' bandits in the simulator.

They get unit-scale rewards, standardised numbers, and an indicator for each level of a category. Those that
handle categories themselves get the codes.
"""

from collections import defaultdict, deque

import gittins
import lightgbm
import numpy as np
import vowpalwabbit
from bayesianbandits import (
    Arm,
    ContextualAgent,
    EmpiricalBayesNormalRegressor,
    NormalInverseGammaRegressor,
    StabilizedForgetting,
    ThompsonSampling,
    UpperConfidenceBound,
)
from mabwiser.mab import MAB, LearningPolicy, NeighborhoodPolicy

import sacb


class Encoding:
    """The units of the features and rewards, and the levels of the categories, from a pilot sample."""

    def __init__(self, pilot, categories):
        self.categories = list(categories)
        self.levels = [np.unique(pilot.contexts[:, column]) for column in categories]
        self.centre, self.spread = pilot.contexts.mean(axis=0), pilot.contexts.std(axis=0)
        # A constant column is found by its range, since rounding leaves its deviation just above 0.
        self.spread[np.ptp(pilot.contexts, axis=0) == 0] = 1
        self.centre[self.categories], self.spread[self.categories] = 0, 1
        self.reward_unit = max(2 * pilot.rewards.std(), 1)

    def with_codes(self, contexts):
        return (contexts - self.centre) / self.spread

    def with_indicators(self, contexts):
        numbers = np.delete(self.with_codes(contexts), self.categories, axis=1)
        pairs = zip(self.categories, self.levels, strict=True)
        return np.hstack([numbers, *(contexts[:, [column]] == levels for column, levels in pairs)])


class Peer(sacb.Policy):
    """Subclasses write `start`, `decide` and `observe`. Rewards come in the order of the decisions."""

    takes_codes = False

    def __init__(self, arms, dim, seed, encoding):
        super().__init__(arms, dim, seed=seed)
        self.encoding = encoding
        self.encode = encoding.with_codes if self.takes_codes else encoding.with_indicators
        self.columns = self.encode(np.zeros((1, dim))).shape[1]
        self.generator = np.random.default_rng(seed)
        self.start()

    def _choose(self, contexts, eligible):
        return np.asarray(self.decide(self.encode(contexts))).reshape(-1)

    def _update(self, contexts, arms, rewards):
        self.observe(self.encode(contexts), arms, rewards / self.encoding.reward_unit)

    def _weights(self, *_):
        raise NotImplementedError("peers are only simulated")

    _state = _restore = _weights

    def draw(self, probabilities):
        running = np.cumsum(probabilities, axis=1)
        return (running < self.generator.random((len(running), 1)) * running[:, -1:]).sum(axis=1)


class VowpalWabbit(Peer):
    settings = "--squarecb --gamma_scale 1000"

    def start(self):
        interactions = "-q ax --cubic axx" if self.columns <= 16 else "-q ax"
        self.model = vowpalwabbit.Workspace(f"--cb_explore_adf {self.settings} {interactions} --quiet")
        self.actions = [f"|a arm{arm}" for arm in range(self.arms)]
        self.pending = deque()

    def decide(self, x):
        shared = ["shared |x " + " ".join(f"f{i}:{row[i]:.6g}" for i in np.flatnonzero(row)) for row in x]
        probabilities = [self.model.predict([line, *self.actions]) for line in shared]
        self.pending.extend(zip(shared, probabilities, strict=True))
        return self.draw(probabilities)

    def observe(self, x, arms, rewards):
        for arm, reward in zip(arms, rewards, strict=True):
            line, probabilities = self.pending.popleft()
            actions = list(self.actions)
            actions[arm] = f"0:{-reward}:{probabilities[arm]} {actions[arm]}"
            self.model.learn([line, *actions])


class ForgettingVowpalWabbit(VowpalWabbit):
    """A constant learning rate lets new rows displace old ones."""

    settings = "--epsilon 0.05 --power_t 0 -l 0.01"


class Gittins(Peer):
    def start(self):
        self.state = gittins.create(bits=12, horizon=3600.0)
        self.candidates = [(str(arm), {}) for arm in range(self.arms)]
        self.names, self.salt = [f"f{i}" for i in range(self.columns)], str(self.seed)

    def decide(self, x):
        contexts = [dict(zip(self.names, row, strict=True)) for row in x.tolist()]
        self.pending = [gittins.decide(self.state, row, self.candidates, 0.0, self.salt) for row in contexts]
        return [decision.chosen for decision in self.pending]

    def observe(self, x, arms, rewards):
        for decision, reward in zip(self.pending, rewards.tolist(), strict=True):
            gittins.learn(self.state, decision.decision_id, reward, 0.0)


class LinUCB(Peer):
    first_fit = 1

    def start(self):
        self.model, self.seen = self.make(), 0

    def make(self):
        return MAB(list(range(self.arms)), LearningPolicy.LinUCB(alpha=1.0), seed=self.seed % 2**31)

    def decide(self, x):
        if self.seen < self.first_fit:
            return self.generator.integers(self.arms, size=len(x))
        return self.model.predict(np.column_stack([np.ones(len(x)), x]))

    def observe(self, x, arms, rewards):
        self.model.partial_fit(arms, rewards, np.column_stack([np.ones(len(x)), x]))
        self.seen += len(x)


class Neighbours(LinUCB):
    first_fit = 50

    def make(self):
        greedy, nearest = LearningPolicy.EpsilonGreedy(0.05), NeighborhoodPolicy.KNearest(50)
        return MAB(list(range(self.arms)), greedy, nearest, seed=self.seed % 2**31)


class Fourier(Peer):
    def start(self):
        scales = np.repeat([1.0, 3.0, 9.0], 50) / np.sqrt(self.dim)
        self.frequencies = self.generator.standard_normal((self.columns, 150)) * scales
        self.phases = self.generator.uniform(0, 2 * np.pi, 150)
        arms = [Arm(arm, learner=self.learner()) for arm in range(self.arms)]
        self.agent = ContextualAgent(arms, self.exploration(), random_seed=self.seed)

    def learner(self):
        return NormalInverseGammaRegressor()

    def exploration(self):
        return ThompsonSampling()

    def expand(self, x):
        return np.column_stack(
            [np.ones(len(x)), x, np.cos(x @ self.frequencies + self.phases) * (2 / 50) ** 0.5]
        )

    def decide(self, x):
        return self.agent.pull(self.expand(x))

    def observe(self, x, arms, rewards):
        features = self.expand(x)
        for arm in np.unique(arms):
            self.agent.select_for_update(int(arm)).update(features[arms == arm], rewards[arms == arm])


class EmpiricalBayesFourier(Fourier):
    def learner(self):
        return EmpiricalBayesNormalRegressor()

    def exploration(self):
        return UpperConfidenceBound(alpha=0.9, samples=100)


class ForgettingFourier(Fourier):
    def learner(self):
        return NormalInverseGammaRegressor(forgetting=StabilizedForgetting(0.999))


class LightGBM(Peer):
    takes_codes = True

    def start(self):
        self.batches, self.seen, self.fitted, self.models = [], 0, 0, None

    def decide(self, x):
        if self.models is None:
            return self.generator.integers(self.arms, size=len(x))
        means = np.column_stack([model(x) for model in self.models])
        best = np.arange(len(x)), means.argmax(axis=1)
        probabilities = 1 / (self.arms + self.gamma * (means[best][:, None] - means))
        probabilities[best] += 1 - probabilities.sum(axis=1)
        return self.draw(probabilities)

    def observe(self, x, arms, rewards):
        self.batches.append((x, arms, rewards))
        self.seen += len(x)
        if self.seen >= max(self.next_refit(), 10 * self.arms):
            x, arms, rewards = self.training_rows()
            self.models = [self.fit(x[arms == arm], rewards[arms == arm]) for arm in range(self.arms)]
            self.gamma = 3 * np.sqrt(self.arms * self.seen) / (rewards.std() or np.inf)
            self.fitted = self.seen

    def next_refit(self):
        return 1.15 * self.fitted

    def training_rows(self):
        return map(np.concatenate, zip(*self.batches, strict=True))

    def fit(self, x, rewards):
        if len(x) < 2:
            return lambda rows: np.ones(len(rows))
        settings = {"num_leaves": 15, "min_data_in_leaf": 10, "num_threads": 1, "verbose": -1}
        data = lightgbm.Dataset(x, rewards, categorical_feature=self.encoding.categories)
        booster = lightgbm.train(settings, data, 60)
        return lambda rows: booster.predict(rows, num_threads=1)


class ForgettingLightGBM(LightGBM):
    def next_refit(self):
        return self.fitted + 200

    def training_rows(self):
        return (part[-3000:] for part in super().training_rows())


class ThompsonByCategory(Peer):
    """Beta-Bernoulli Thompson sampling for each level apart. It ignores the numeric features."""

    takes_codes = True

    def start(self):
        # For each level, the two parameters of each arm's Beta posterior.
        self.posteriors = defaultdict(lambda: np.ones((2, self.arms)))

    def posteriors_at(self, x):
        return [self.posteriors[tuple(codes)] for codes in x[:, self.encoding.categories]]

    def decide(self, x):
        return [self.generator.beta(*posterior).argmax() for posterior in self.posteriors_at(x)]

    def observe(self, x, arms, rewards):
        for posterior, arm, reward in zip(self.posteriors_at(x), arms, rewards, strict=True):
            posterior[:, arm] += reward, 1 - reward


PEERS = {
    "VW": VowpalWabbit,
    "gittins": Gittins,
    "LinUCB": LinUCB,
    "kNN": Neighbours,
    "Fourier": Fourier,
    "Fourier-EB": EmpiricalBayesFourier,
    "LightGBM": LightGBM,
    "VW-forgets": ForgettingVowpalWabbit,
    "Fourier-forgets": ForgettingFourier,
    "LightGBM-forgets": ForgettingLightGBM,
    "Thompson-by-town": ThompsonByCategory,
}
