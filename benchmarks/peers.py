"""Other libraries' bandits in the simulator. They get standardised features and unit-scale rewards."""

from collections import deque

import gittins
import lightgbm
import numpy as np
import vowpalwabbit
from bayesianbandits import Arm, ContextualAgent, NormalInverseGammaRegressor, ThompsonSampling
from mabwiser.mab import MAB, LearningPolicy, NeighborhoodPolicy

import sacb


class Peer(sacb.Policy):
    """Subclasses write `start`, `decide` and `observe`. Rewards come in the order of the decisions."""

    def __init__(self, arms, dim, seed, units):
        super().__init__(arms, dim, seed=seed)
        self.centre, self.spread, self.reward_unit = units
        self.generator = np.random.default_rng(seed)
        self.start()

    def _choose(self, contexts, eligible):
        return np.asarray(self.decide((contexts - self.centre) / self.spread)).reshape(-1)

    def _update(self, contexts, arms, rewards):
        self.observe((contexts - self.centre) / self.spread, arms, rewards / self.reward_unit)

    def _weights(self, *_):
        raise NotImplementedError("peers are only simulated")

    _state = _restore = _weights

    def draw(self, probabilities):
        running = np.cumsum(probabilities, axis=1)
        return (running < self.generator.random((len(running), 1)) * running[:, -1:]).sum(axis=1)


class VowpalWabbit(Peer):
    def start(self):
        self.model = vowpalwabbit.Workspace(
            "--cb_explore_adf --squarecb --gamma_scale 1000 -q ax --cubic axx --quiet"
        )
        self.actions = [f"|a arm{arm}" for arm in range(self.arms)]
        self.pending = deque()

    def decide(self, x):
        shared = ["shared |x " + " ".join(f"f{i}:{value:.6g}" for i, value in enumerate(row)) for row in x]
        probabilities = [self.model.predict([line, *self.actions]) for line in shared]
        self.pending.extend(zip(shared, probabilities, strict=True))
        return self.draw(probabilities)

    def observe(self, x, arms, rewards):
        for arm, reward in zip(arms, rewards, strict=True):
            line, probabilities = self.pending.popleft()
            actions = list(self.actions)
            actions[arm] = f"0:{-reward}:{probabilities[arm]} {actions[arm]}"
            self.model.learn([line, *actions])


class Gittins(Peer):
    def start(self):
        self.state = gittins.create(bits=12, horizon=3600.0)
        self.candidates = [(str(arm), {}) for arm in range(self.arms)]
        self.names, self.salt = [f"f{i}" for i in range(self.dim)], str(self.seed)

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
        self.frequencies = self.generator.standard_normal((self.dim, 150)) * scales
        self.phases = self.generator.uniform(0, 2 * np.pi, 150)
        arms = [Arm(arm, learner=NormalInverseGammaRegressor()) for arm in range(self.arms)]
        self.agent = ContextualAgent(arms, ThompsonSampling(), random_seed=self.seed)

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


class LightGBM(Peer):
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
        if self.seen >= max(1.15 * self.fitted, 10 * self.arms):
            x, arms, rewards = map(np.concatenate, zip(*self.batches, strict=True))
            self.models = [self.fit(x[arms == arm], rewards[arms == arm]) for arm in range(self.arms)]
            self.gamma = 3 * np.sqrt(self.arms * self.seen) / (rewards.std() or np.inf)
            self.fitted = self.seen

    def fit(self, x, rewards):
        if len(x) < 2:
            return lambda rows: np.ones(len(rows))
        settings = {"num_leaves": 15, "min_data_in_leaf": 10, "num_threads": 1, "verbose": -1}
        booster = lightgbm.train(settings, lightgbm.Dataset(x, rewards), 60)
        return lambda rows: booster.predict(rows, num_threads=1)


PEERS = {
    "VW": VowpalWabbit,
    "gittins": Gittins,
    "LinUCB": LinUCB,
    "kNN": Neighbours,
    "Fourier": Fourier,
    "LightGBM": LightGBM,
}
