"""One sweep of backfitting over the history: the smooth terms, the trend, the categories and the trees."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.policies.core.state import Record, record
from sacb.policies.multiscale import change, constants, encoding, partition, random_effects
from sacb.policies.multiscale.history import History, with_recent
from sacb.policies.multiscale.levels import cells, curves, products, trees, trend
from sacb.policies.multiscale.levels.categories import Totals
from sacb.policies.multiscale.levels.curves import Basis, Layout
from sacb.policies.multiscale.levels.products import Describer
from sacb.policies.multiscale.levels.splitting import Rows
from sacb.policies.multiscale.levels.trees import Roughness
from sacb.policies.multiscale.model import SCALARS, Model
from sacb.policies.multiscale.noise import Noise
from sacb.policies.multiscale.smooth import FAMILIES, SmoothFit, own_sizes
from sacb.policies.multiscale.sweep import Sweep

_PLACING_ROWS = 768
# A history with fewer rows is cheap to fit, and far from settled, so it gets a second Newton step.
_SETTLED_ROWS = 2000


class Setting(NamedTuple):
    """What a fit is told besides the history."""

    attributes: Floats  # Each arm's, today.
    categories: tuple[int, ...]
    attribute_categories: tuple[int, ...]
    leading_means: Callable[[Floats], Floats]  # The last model's estimates of the leading arms.
    strengths: Floats = np.ones((2, FAMILIES))  # See `SmoothFit`.
    roughness: Sequence[Roughness] = ()  # That of each round of trees, in the last fit.
    is_balanced: bool = False  # See `Refitter`.
    totals: Totals = Totals.none()
    recent: int = 0  # How many of the rows came since the last refit.
    novel: int = 0  # How many came since new kinds of customers began to come.


class Fit(NamedTuple):
    model: Model
    regions: partition.Regions
    smooth: SmoothFit
    effects: random_effects.Effects
    roughness: Sequence[Roughness]
    predictors: Floats  # Of each row, with its own reward left in.


def fit(history: History, rewards: Record, setting: Setting, generator: np.random.Generator) -> Fit:
    """The history is in order of time. Its estimates are overwritten, and so is the record of `rewards`."""
    arms, sweep = len(setting.attributes), Sweep(history, rewards, *setting.attributes.shape)
    sample = with_recent(len(sweep.y), setting.novel, encoding.SAMPLE_ROWS)
    coding = encoding.fit(sweep.x, sample, setting.categories, sweep.tree_columns[sweep.arms], sweep.y)
    z, groups = encoding.apply(coding, sweep.x), min(arms, partition.GROUPS)
    plain = Rows(z, history.rows["arm"] % groups, sweep.weights, sweep.weights * sweep.y)
    nodes, steps, leaves = partition.lay_regions(plain, setting.recent, groups, generator)
    sweep.noise = Noise(rewards.link, sweep.y, sweep.weights, leaves, plain.arms, (len(nodes), groups))

    basis, layout = _place_curves(sweep, z, setting, generator)
    describer, attribute_layout = _describe(sweep, setting, generator)
    smooth, pairs = _fit_smooth(sweep, z, basis, (layout, attribute_layout), describer, setting)
    scalars = _fit_trend(sweep, smooth, setting.is_balanced)
    kinds = setting.categories, setting.attribute_categories
    effects = random_effects.fit(sweep, smooth, kinds, setting.totals, describer, setting.attributes)
    forest, roughness, tree_variances = _fit_trees(sweep, z, smooth, setting.roughness, generator)
    predictors = sweep.predictors
    sweep.write_rows(effects.variances, tree_variances)

    blocks, means, roots = smooth.own_parts(arms)
    blocks["tree_column"] = cells.FIRST_COLUMN + sweep.tree_columns[:arms]
    blocks["category_column"], blocks["weight"] = effects.arm_columns[:arms], sweep.pulls[:arms]
    baseline = smooth.solution.shared[: smooth.width].astype(np.float32)
    shared = smooth.products(pairs, generator)
    rough = effects.match, effects.categories, forest
    model = Model(scalars, coding, basis, baseline, blocks, means, roots, shared, *rough)
    regions = partition.regions(nodes, steps, sweep.dispersions, history.rows)
    return Fit(model, regions, smooth, effects, roughness, predictors)


def _place_curves(
    sweep: Sweep, z: Array, setting: Setting, generator: np.random.Generator
) -> tuple[Basis, Layout]:
    """More bumps go where the two best arms are close, since only there can precision change a choice."""
    precisions, scores = sweep.linearised()
    centred = sweep.predictors - sweep.trend - sweep.predictors.sum() / (len(z) + 1)
    rows = Rows(z, sweep.tree_columns[sweep.arms], precisions, scores + precisions * centred)
    relevance = trees.relevance(rows, sweep.tree_columns.max() + 1, generator)
    sizes = [size for size in curves.BUMP_SIZES if 4 * size <= len(z) and z.any()]
    sample = with_recent(len(z), setting.novel, _PLACING_ROWS)
    gaps = np.ones(len(sample))
    if sizes and not sweep.is_fresh:
        gaps = np.ptp(np.sort(setting.leading_means(sweep.x[sample]))[:, -2:], axis=1)
    weights = 1 / (gaps + gaps.sum() / (len(gaps) + 1) / 2 + 1e-100)
    return curves.place(z[sample], relevance, weights / weights.sum(), sizes, generator)


def _describe(sweep: Sweep, setting: Setting, generator: np.random.Generator) -> tuple[Describer, Layout]:
    """Today's arms count beside the rows, so that attributes that were never tried have terms too."""
    count, arms, kinds = len(sweep.y), len(setting.attributes), setting.attribute_categories
    values, y = np.concatenate([sweep.attributes, setting.attributes]), np.append(sweep.y, np.zeros(arms))
    sample = np.append(with_recent(count, 0, _PLACING_ROWS // 2), count + with_recent(arms, 0, _PLACING_ROWS))
    coding = encoding.fit(values, sample, kinds, np.zeros(len(y), np.int64), y, products.MAX_COLUMNS)
    return products.describer(coding, values[sample], kinds, generator)


def _fit_smooth(
    sweep: Sweep,
    z: Array,
    basis: Basis,
    layouts: tuple[Layout, Layout],
    describer: Describer,
    setting: Setting,
) -> tuple[SmoothFit, Ints]:
    """It starts without the trees' part, so that the trees fit only what the smooth terms cannot."""
    described, count = describer.terms(sweep.attributes), len(z)
    slopes = described[:, layouts[1].families[layouts[1].levels] == curves.LINEAR]
    # Products are screened on the rewards and not the residuals, or those already fitted would drop out.
    (precisions, scores), fitted = sweep.linearised(), sweep.predictors - sweep.trend - sweep.effects
    scores += precisions * (fitted - fitted.sum() / (count + 1))
    evidence = ((z[:, basis.order].T * scores) @ slopes) ** 2
    pairs, levels, shares = products.select(*layouts, evidence, sweep.attributes.shape[1] > 0)
    # Pairs of features are only in the baseline, whose misfit would else pass for contrasts between arms.
    ownable = len(basis.gains) - len(basis.pairs)
    sizes = own_sizes(sweep.pulls / max(sweep.pulls.sum(), 1), len(sweep.pulls), ownable)
    smooth = SmoothFit(sweep.arms, sizes, layouts[0], levels, shares, sweep.unit, setting.strengths)
    terms = curves.apply(basis, z[smooth.order], len(pairs))
    terms[:, curves.TREND] = np.minimum(sweep.trend[smooth.order], 0.0)
    terms[:, smooth.width :] = terms[:, pairs[:, 0]] * described[smooth.order][:, pairs[:, 1]]
    offsets, sweep.predictors = sweep.trend + sweep.effects, sweep.predictors - sweep.trees
    # For each Newton step, how often the variances are updated.
    schedule = [0] if not count else [1, 1, 1] if sweep.is_fresh else [1, 1] if count < _SETTLED_ROWS else [2]
    # A heavy row can leave the estimates far off, and a Newton step is bounded, so it needs more of them.
    heaviest = sweep.weights[sweep.rows["merged"] == 0].max(initial=1.0)
    schedule += [1] * int(min(np.log2(heaviest), 16))
    for updates in schedule:
        precisions, scores = sweep.linearised()
        responses = sweep.predictors - offsets + scores / precisions
        sweep.predictors = offsets + smooth.fit(terms, precisions, responses, updates)
        sweep.freedom = smooth.freedom
    return smooth, pairs


def _fit_trend(sweep: Sweep, smooth: SmoothFit, is_balanced: bool) -> Array:
    """Returns the model's scalars. The trend waits for late rewards, as the test of change does."""
    precisions, scores = sweep.without_intercepts(smooth)
    scalars = record(SCALARS, tree_share=1 / constants.TREES)
    before, sweep.trend = sweep.trend, np.zeros(len(scores))
    count = len(scores) if is_balanced else change.settled_rows(sweep.rows)
    if not change.is_ordered_by_reward(sweep.y[:count]):
        rows = sweep.arms[:count], precisions[:count], (scores + precisions * before)[:count]
        found = trend.fit(*rows, smooth.intercept_variance, sweep.unit)
        sweep.trend[:count] = found[0]
        # If successes come before their failures, a filter would take each run of them for a trend.
        if not change.is_ordered_by_reward(sweep.y[np.argsort(sweep.rows["arrival"])]):
            scalars["trend_variance"], scalars["pace"] = found[1:]
        sweep.trend[count:] = scalars["trend"] = sweep.trend[count - 1]
    sweep.add_beside_intercepts(sweep.trend - before, precisions, smooth)
    scalars["precision"] = precisions.sum() / (sweep.weights.sum() + 1)
    scalars["baseline_variance"] = (sweep.freedom + 1) / (precisions.sum() + 1)
    return scalars


def _fit_trees(
    sweep: Sweep, z: Array, smooth: SmoothFit, last: Sequence[Roughness], generator: np.random.Generator
) -> tuple[trees.Forest, list[Roughness], Floats]:
    """Also returns each round's roughness, and the variance of each row's part."""
    sweep.trees, variances = np.zeros((2, len(z)))
    columns, usual = sweep.tree_columns.max() + 1, trees.usual_roughness(smooth.finest / sweep.unit)
    forest, roughness = trees.Forest.empty(columns), list(last or [usual] * constants.ROUNDS)
    for turn in range(constants.ROUNDS if len(z) > 2 * (2 + columns) and z.any() else 0):
        rows = Rows(z, sweep.tree_columns[sweep.arms], *sweep.linearised())
        prior = trees.Prior(1 / len(sweep.pulls), sweep.unit, usual, tuple(roughness[turn]))
        forest, roughness[turn], (fitted, variance) = trees.with_round(forest, rows, prior, generator)
        sweep.predictors = sweep.predictors + fitted
        sweep.trees += fitted
        variances += variance
    return forest, roughness, variances
