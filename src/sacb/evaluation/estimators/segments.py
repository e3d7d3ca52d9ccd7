"""The rule in words: a shallow tree, grown on some of the rows and scored on the others."""

from dataclasses import dataclass

import numpy as np

from sacb.arrays import Ints
from sacb.estimation import policy_tree
from sacb.evaluation.estimators.cross_fitting import Fit
from sacb.evaluation.estimators.reward_model import RewardModel
from sacb.evaluation.estimators.targets import Targets
from sacb.inference import intervals
from sacb.inference.intervals import Estimate

_GROWN_ROWS = 10_000


@dataclass(frozen=True)
class Segment:
    """A leaf of the tree."""

    description: str
    arm: str
    share: float  # Of all decisions.
    rows: int  # The held-out decisions in it, which the tree was not grown on.
    gain: Estimate | None  # On those, over `baseline`. None if that is its arm, or it has no such rows.
    baseline: str  # The single arm that was best on the other rows.


def find(fit: Fit) -> tuple[list[Segment], Ints]:
    """The segments, and each row's position among them."""
    log, generator = fit.log, np.random.default_rng(0)
    is_held_out = fit.folds >= 3 if fit.blocks is None else np.arange(len(log)) >= 0.6 * len(log)
    model = RewardModel(log, fit.arms)
    model.learn(np.flatnonzero(~is_held_out), generator)
    rows = log.sample(_GROWN_ROWS)
    predicted = model.predict(log.contexts[rows])[0][:, : len(fit.arms)] - log.standard_costs[fit.arms]
    means = np.where(fit.available[rows], predicted, log.payoff_range[0])
    baseline = int(fit.arms[means.sum(axis=0).argmax()])
    targets, positions = Targets(fit), np.empty(len(log), dtype=np.int64)
    segments: list[Segment] = []
    for leaf in policy_tree.leaves(log.contexts[rows], means, log.features.categories):
        inside = leaf.holds(log.contexts)
        positions[inside], scored, gain = len(segments), inside & is_held_out, None
        if (arm := int(fit.arms[leaf.arm])) != baseline and scored.any():
            gain = intervals.advantage(log, targets.following(arm), targets.following(baseline), scored)
        share, count = float(np.average(inside, weights=log.weights)), round(log.weights[scored].sum())
        description = policy_tree.in_words(leaf, log.contexts, log.features.names, log.features.categories)
        segments.append(Segment(description, log.arm_names[arm], share, count, gain, log.arm_names[baseline]))
    return segments, positions
