"""What a Multiscale policy has learned, in a few numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sacb.arrays import Floats, Ints
from sacb.policies.multiscale import likelihood, reward_model
from sacb.policies.multiscale.catalogue import ledger, terms
from sacb.policies.multiscale.catalogue import model as catalogue
from sacb.policies.multiscale.forgetting import Changes
from sacb.policies.multiscale.history import History, evenly_spaced
from sacb.policies.multiscale.online import MultiscaleState

SCALES = ("constant", "linear", "very wide", "wide", "medium", "narrow", "rough")
# Context matters only if it moves the predictions by more than this share of the noise's variance.
_NOTICEABLE = 0.002
_SUMMARISED_CELLS = 30_000
# In a catalogue, the features' shares are those of the arms with the most rewards.
_SUMMARISED_ARMS = 8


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


def summarise(state: MultiscaleState, history: History, changes: Changes, names: Sequence[str]) -> Summary:
    model, pulls = state.model, state.arm_stats["pulls"]
    sample = history.take(evenly_spaced(len(history.rows), _SUMMARISED_CELLS // max(len(names), 30)))
    if isinstance(model, catalogue.CatalogueModel):
        sample = sample.take(ledger.arms_of(sample) >= 0)
        contexts, arms = sample.contexts[:, : len(names)].copy(), ledger.arms_of(sample)
        parts, leading = (
            np.zeros((len(arms), len(SCALES))),
            np.argsort(-pulls, kind="stable")[:_SUMMARISED_ARMS],
        )
        catalogue.split_by_level(model, contexts, arms, terms.SCALES[model.shared_terms.term_levels], parts)
    else:
        contexts, arms = sample.contexts, sample.rows["arm"].copy()
        parts, leading = np.zeros((len(arms), len(SCALES))), np.arange(len(pulls))
        reward_model.split_by_level(model, contexts, arms, parts)
    scale, scales = scale_shares(parts, arms, state.likelihood["noise"][0])
    features = dict.fromkeys(names, 0.0)
    if scale != SCALES[0]:
        features = feature_shares(contexts, names, lambda x: catalogue.standardised(model, x, leading)[0])
    return Summary(
        rewards=tuple(pulls.tolist()),
        noise=likelihood.noise_sd(state.likelihood[0]),
        scale=scale,
        scales=scales,
        features=features,
        memory=float(state.progress["memory"][0]),
        changes=tuple(changes.times[(changes.discounts < 1).any(axis=1)].tolist()),
        shifts=tuple(changes.times[changes.shifts != 0].tolist()),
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
