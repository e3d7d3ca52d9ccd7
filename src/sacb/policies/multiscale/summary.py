"""What a Multiscale policy has learned, in a few numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sacb.arrays import Array, Floats
from sacb.policies.multiscale import encoding, likelihood
from sacb.policies.multiscale.change import Changes
from sacb.policies.multiscale.fitted import Fitted
from sacb.policies.multiscale.history import History, evenly_spaced
from sacb.policies.multiscale.levels import curves

SCALES = ("constant", "linear", "very wide", "wide", "medium", "narrow", "rough")
# For each family of smooth terms, its place in SCALES.
_SCALE_OF_FAMILY = np.array([0, 0, 1, 2, 2, 2, 3, 4, 5])
# Context matters only if it moves the predictions by more than this share of the noise's variance.
_NOTICEABLE = 0.002
_SUMMARISED_CELLS = 30_000
# A shift moves the trend by so many standard deviations of the rewards, within a run of periods.
_SHIFT, _PERIODS = 0.2, 96


@dataclass(frozen=True)
class Summary:
    """
    Attributes:
        rewards: How many rewards each arm has had.
        noise: The standard deviation of a reward about its prediction.
        scale: The scale that moves the predictions most, or "constant" if the context hardly does.
        scales: Each scale's share of the variation that the context causes in predictions.
        features: What predicts the reward: each feature's share of the change in predictions when it is
            shuffled, largest first.
        choice: What the choice depends on: each feature's share of the reward that is lost when the best arm
            is picked with that feature shuffled, largest first. All are 0 if one arm suits everyone.
        memory: How many rewards the model still rests on, after all that it has forgotten.
        changes: When the payoffs changed so that older rewards were discounted. These are the `times` given
            to `learn`, or else counts of rewards. The latest 64 are kept.
        shifts: When all arms' rewards moved together.
    """

    rewards: tuple[int, ...]
    noise: float
    scale: str
    scales: dict[str, float]
    features: dict[str, float]
    choice: dict[str, float]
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
            f"Scales: {listed(self.scales)}\n"
            f"Features that decide the choice: {listed(self.choice)}\n"
            f"Features that predict the reward: {listed(self.features)}\n"
            f"Memory: {self.memory:,.0f} rewards. {changed}."
        )


def summarise(fitted: Fitted, changes: Changes, names: Sequence[str]) -> Summary:
    history, rewards = fitted.history, fitted.state.likelihood[0]
    sample = history.take(evenly_spaced(len(history.rows), _SUMMARISED_CELLS // max(len(names), 30)))
    sample = sample.take(sample.rows["arm"] >= 0)
    contexts = sample.contexts[:, : len(names)].copy()
    means = fitted.leading_means(contexts)
    scale, scales = SCALES[0], {name: float(name == SCALES[0]) for name in SCALES}
    changed = lost = np.zeros(len(names))
    if len(means) and means.var(axis=0).max() > _NOTICEABLE * rewards.noise**2:
        variances = _variances_by_scale(fitted, sample, len(names))
        scale = SCALES[variances.argmax()]
        scales = dict(zip(SCALES, _shares(variances).tolist(), strict=True))
        changed, lost = _shuffling_effects(fitted, contexts, means)
    return Summary(
        rewards=tuple(fitted.state.arm_stats["pulls"].tolist()),
        noise=float(rewards.scale * rewards.noise) if rewards.distinct >= likelihood.MANY - 1 else 0.0,
        scale=scale,
        scales=scales,
        features=_ranked(names, changed),
        # A loss that the rewards so far could not have shown is no dependence.
        choice=_ranked(names, lost * (lost > rewards.noise / np.sqrt(len(history.rows) + 1) / 2)),
        memory=float(history.rows["weight"].sum()),
        changes=tuple(changes.times.tolist()),
        shifts=_shifts(
            history.rows[history.rows["merged"] == 0], likelihood.PRIOR_UNITS[rewards.link] ** 0.5
        ),
    )


def _variances_by_scale(fitted: Fitted, sample: History, dim: int) -> Floats:
    """How much each scale's part of the predictor varies between the contexts of one arm."""
    model, arms = fitted.state.model, sample.rows["arm"]
    terms = curves.apply(model.basis, encoding.apply(model.encoding, sample.contexts))
    pairs, described = model.products.pairs, fitted.describer.items(sample.contexts[:, dim:].copy()).terms
    coefficients = np.tile(model.baseline, (len(arms), 1))
    np.add.at(coefficients.T, pairs[:, 0], (described[:, pairs[:, 1]] * model.products.means).T)
    is_of_scale, variances = _SCALE_OF_FAMILY[fitted.families][:, None] == np.arange(len(SCALES)), 0.0
    for arm in np.unique(arms):
        own, block = arms == arm, model.blocks[arm]
        coefficients[own, : block["size"]] += model.own_means[block["means"] :][: block["size"]]
        parts = (terms[own] * coefficients[own]) @ is_of_scale
        parts[:, 0], parts[:, -1] = 0.0, sample.rows["trees"][own] + sample.rows["effects"][own]
        variances = variances + parts.var(axis=0) * own.sum()
    return np.asarray(variances, dtype=float)


def _shuffling_effects(fitted: Fitted, contexts: Floats, means: Floats) -> Floats:
    """For each feature when it is shuffled: the squared change in the estimates, and the mean reward lost."""
    order, effects = np.random.default_rng(0).permutation(len(contexts)), np.zeros((2, contexts.shape[1]))
    for feature in range(contexts.shape[1]):
        shuffled = contexts.copy()
        shuffled[:, feature] = contexts[order, feature]
        misled = fitted.leading_means(shuffled)
        earned = means[np.arange(len(means)), misled.argmax(axis=1)]
        effects[:, feature] = ((misled - means) ** 2).sum(), (means.max(axis=1) - earned).mean()
    return effects


def _shifts(rows: Array, unit: float) -> tuple[float, ...]:
    """The steepest moment of each rise or fall of the trend that is large enough."""
    periods = np.array_split(
        rows[np.argsort(rows["time"], kind="stable")], min(_PERIODS, len(rows) // 32 + 1)
    )
    steps = np.diff([period["trend"].mean() if len(period) else 0.0 for period in periods])
    runs = np.split(np.arange(len(steps)), np.flatnonzero(np.diff(np.sign(steps))) + 1)
    large = [run for run in runs if abs(steps[run].sum()) > _SHIFT * unit]
    return tuple(float(periods[run[abs(steps[run]).argmax()] + 1]["time"][0]) for run in large)


def _shares(amounts: Floats) -> Floats:
    return amounts / (amounts.sum() or 1.0)


def _ranked(names: Sequence[str], amounts: Floats) -> dict[str, float]:
    return {names[place]: float(_shares(amounts)[place]) for place in np.argsort(-amounts, kind="stable")}
