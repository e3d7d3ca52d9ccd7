"""What a Multiscale policy has learned, in a few numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sacb.arrays import Floats, Ints

SCALES = ("constant", "linear", "very wide", "wide", "medium", "narrow", "rough")
# Context matters only if it moves the predictions by more than this share of the noise's variance.
_NOTICEABLE = 0.002


@dataclass(frozen=True)
class Summary:
    """
    Attributes:
        rewards: How many rewards each arm has had.
        noise: The standard deviation of a reward about its prediction.
        scale: The scale that moves the predictions most, or "constant" if the context hardly does.
        scales: Each scale's share of the variation that the context causes in predictions.
        features: Each feature's share of the change in predictions when it is shuffled, largest first.
        memory: How many rewards the model still rests on, after all that it has forgotten.
        changes: When the payoffs changed so that older rewards were discounted. These are the `times` given
            to `learn`, or else counts of rewards. The latest 64 changes and shifts are kept.
        shifts: When all arms' rewards moved together.
    """

    rewards: tuple[int, ...]
    noise: float
    scale: str
    scales: dict[str, float]
    features: dict[str, float]
    memory: float
    changes: tuple[float, ...]
    shifts: tuple[float, ...]

    def __str__(self) -> str:
        def listed(shares: dict[str, float]) -> str:
            return (
                ", ".join(f"{name} {share:.0%}" for name, share in shares.items() if share >= 0.005) or "none"
            )

        latest = ", ".join(f"{time:,.0f}" for time in self.changes[-3:])
        changed = f"Payoffs last changed at {latest}" if latest else "No change of payoffs was found"
        return (
            f"{sum(self.rewards):,} rewards, noise {self.noise:.3g}. The winning scale is {self.scale}.\n"
            f"Scales: {listed(self.scales)}\nFeatures: {listed(self.features)}\n"
            f"Memory: {self.memory:,.0f} rewards. {changed}."
        )


def scale_shares(parts: Floats, arms: Ints, noise: float) -> tuple[str, dict[str, float]]:
    """`parts` holds each scale's part of each row's prediction."""
    variances = np.zeros(len(SCALES))
    for arm in np.unique(arms):
        variances += parts[arms == arm].var(axis=0) * np.mean(arms == arm)
    if variances.sum() <= _NOTICEABLE * noise:
        return SCALES[0], {name: float(name == SCALES[0]) for name in SCALES}
    return SCALES[variances.argmax()], dict(zip(SCALES, (variances / variances.sum()).tolist(), strict=True))


def feature_shares(
    contexts: Floats, names: Sequence[str], predict: Callable[[Floats], Floats]
) -> dict[str, float]:
    means, order = predict(contexts), np.random.default_rng(0).permutation(len(contexts))
    changes = np.zeros(len(names))
    for feature in range(len(names)):
        shuffled = contexts.copy()
        shuffled[:, feature] = contexts[order, feature]
        changes[feature] = ((predict(shuffled) - means) ** 2).sum()
    shares = changes / (changes.sum() or 1.0)
    return {names[feature]: float(shares[feature]) for feature in np.argsort(-shares, kind="stable")}
