"""Compiles, or loads from the cache, every kernel that a live bandit can come to need."""

from functools import cache

import numpy as np

from sacb.live.learning.lessons import LESSON
from sacb.live.learning.model import Model, Question
from sacb.live.setup import CATEGORY, NUMBER, Setup

_ROWS = 200


def prepare(setup: Setup) -> None:
    _exercise(setup.policy, setup.horizon and min(setup.horizon, _ROWS))


@cache
def _exercise(policy: str, horizon: int | None) -> None:
    """Take a small model through all that a real one may do."""
    features = {"number": NUMBER, "category": CATEGORY}
    setup = Setup(["a", "b"], features, None, None, None, None, policy, horizon, {"number": (0, 1)}, None)
    model, generator = Model.untrained(setup), np.random.default_rng(0)
    contexts = [(value, "ab"[value > 0.5]) for value in generator.random(_ROWS).tolist()]
    lessons, times = np.zeros(_ROWS, LESSON), np.arange(_ROWS, dtype=np.float64)
    lessons["arm"], lessons["after"] = generator.integers(2, size=_ROWS), generator.random(_ROWS)
    rewards = model.rewards(lessons, model.encode(contexts), times)
    model.learn(rewards)
    model.revise(rewards)
    model.summary()
    model = model.following(setup.with_arms(["c"], None, None, False)) or model
    model.arm_scores(
        Question(contexts, setup.active, np.ones((1, 2), dtype=np.bool_), 1, np.zeros(_ROWS, np.uint64))
    )
