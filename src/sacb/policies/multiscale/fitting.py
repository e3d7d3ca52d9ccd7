"""One sweep of backfitting over the history: the trend, the smooth terms, the categories and the trees.

Each row remembers its estimate and the parts of it, so a sweep starts where the last one ended. The rough parts
that it remembers leave out its own reward, or else the smooth terms would take their noise for signal.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints
from sacb.policies.core.state import Record, record
from sacb.policies.multiscale import change, constants, encoding, likelihood, smooth
from sacb.policies.multiscale.history import History, with_recent
from sacb.policies.multiscale.levels import categories, cells, curves, products, trees, trend
from sacb.policies.multiscale.levels.categories import Totals
from sacb.policies.multiscale.levels.cells import MEAN, VARIANCE
from sacb.policies.multiscale.levels.curves import FIRST_SLOPE
from sacb.policies.multiscale.levels.products import Describer
from sacb.policies.multiscale.levels.splitting import Rows
from sacb.policies.multiscale.model import SCALARS, Model
from sacb.policies.multiscale.noise import Noise

_PLACING_ROWS = 768
# A small history is cheap to fit, and its estimates are far from settled. It gets up to so many passes.
_PASS_ROWS, _MAX_PASSES = 2000, 2


class Setting(NamedTuple):
    """What a fit is told besides the history."""

    attributes: Floats  # Each arm's, today.
    categories: tuple[int, ...]
    attribute_categories: tuple[int, ...]
    leading_means: Callable[[Floats], Floats]  # The last model's estimates of the leading arms at some contexts.
    strengths: Floats = np.ones((2, smooth.FAMILIES))  # See `SmoothFit`.
    roughness: Sequence[trees.Roughness] = ()  # That of each round of trees, in the last fit.
    is_balanced: bool = False  # See `Refitter`.
    totals: Totals = Totals.none()
    recent: int = 0  # The last so many rows came since the last refit,
    novel: int = 0  # and so many since new kinds of customers began to come.


class Fit(NamedTuple):
    model: Model
    describer: Describer
    regions: change.Regions
    strengths: Floats
    roughness: Sequence[trees.Roughness]
    own_prior: Floats
    families: Ints
    predictors: Floats  # Of each row, with its own reward left in.
    by_feature: list[tuple[Ints, Floats]]  # For each feature with categories: some rows, and its effect on them.


class _Sweep:
    """Writes the rows' estimates, regions and residuals, and the likelihood's record."""

    def __init__(self, history: History, rewards: Record, setting: Setting, generator: np.random.Generator) -> None:
        self.rows, self.rewards, self.setting, self.generator = history.rows, rewards, setting, generator
        self.weights, self.arm_count = history.rows["weight"].copy(), len(setting.attributes)
        dim = history.contexts.shape[1] - setting.attributes.shape[1]
        self.x, self.attributes = (np.ascontiguousarray(part) for part in np.hsplit(history.contexts, [dim]))
        # Arms that have gone are fitted too, so that what was theirs alone is not credited to their attributes.
        gone, self.arms = np.unique(self.rows["arm"][self.rows["arm"] < 0]), self.rows["arm"].copy()
        self.arms[self.arms < 0] = self.arm_count + gone.searchsorted(self.arms[self.arms < 0])
        self.pulls = np.bincount(self.arms, self.weights, self.arm_count + len(gone)).astype(float)
        self.tree_columns = cells.columns_by_weight(self.pulls, trees.MAX_COLUMNS)
        self.freedom = 0.0
        self._start()

    def _start(self) -> None:
        rows, rewards, (link, scale) = self.rows, self.rewards, (self.rewards.link, self.rewards.scale)
        self.y = likelihood.fit(rewards, rows["reward"], self.weights)
        self.link, self.unit = int(rewards.link), likelihood.PRIOR_UNITS[rewards.link]
        self.is_fresh = link != rewards.link or not 0.25 < scale / rewards.scale < 4 or np.isnan(rows["mean"]).any()
        if self.is_fresh:
            mean = (self.weights @ self.y + (self.link != likelihood.IDENTITY) / 2) / (self.weights.sum() + 1)
            means, (self.trend, self.effects, self.trees) = np.full(len(rows), mean), np.zeros((3, len(rows)))
        else:
            stretch = scale / rewards.scale if self.link == likelihood.IDENTITY else 1.0
            means = (rows["mean"] - rewards.centre) / rewards.scale
            self.trend, self.effects, self.trees = (stretch * rows[part] for part in ("trend", "effects", "trees"))
        # A new row has the trend as it was when its reward came, which the order of rewards may have swayed.
        self.predictors = likelihood.predictors_of(self.link, means) - self.trend
        self.trend = trend.by_period(self.trend)
        self.predictors += self.trend

    def run(self) -> Fit:
        count, setting = len(self.y), self.setting
        sample = with_recent(count, setting.novel, encoding.SAMPLE_ROWS)
        coding = encoding.fit(self.x, sample, setting.categories, self.tree_columns[self.arms], self.y)
        self.z = encoding.apply(coding, self.x)
        groups = min(self.arm_count, change.GROUPS)
        plain = Rows(self.z, self.rows["arm"] % groups, self.weights, self.weights * self.y)
        nodes, steps, leaves = change.lay_regions(plain, setting.recent, groups, self.generator)
        self.noise = Noise(self.link, self.y, self.weights, leaves, plain.arms, (len(nodes), groups))
        scalars = record(SCALARS, tree_share=1 / constants.TREES, tree_doubt=constants.TREE_DOUBT, product_doubt=constants.PRODUCT_DOUBT)
        basis, layout = self._place_curves()
        describer, attribute_layout = self._describe()
        attribute_terms = describer.terms(self.attributes)
        fit, pairs = self._fit_smooth(basis, layout, attribute_terms, attribute_layout)
        self._fit_trend(scalars[0], fit)
        describer, effects, arm_columns, of_effects = self._fit_categories(describer, attribute_terms, fit)
        blocks = fit.own_parts(self.arm_count)
        forest, of_trees = self._fit_trees(fit.finest / self.unit)
        blocks[0]["tree_column"] = cells.FIRST_COLUMN + self.tree_columns[: self.arm_count]
        blocks[0]["category_column"] = arm_columns[: self.arm_count]
        predictors = self.predictors.copy()
        precisions = self._finish(of_effects, of_trees)
        scalars["baseline_variance"] = self.freedom / (precisions.sum() + 1)
        baseline = fit.solution.shared[: fit.width].astype(np.float32)
        model = Model(scalars, coding, basis, baseline, *blocks, fit.products(pairs, self.generator), effects, forest)
        self.rows["region"] = leaves
        regions = change.regions(nodes, steps, self.dispersions, self.rows)
        return Fit(model, describer, regions, fit.strengths, self.roughness, fit.own_prior, layout.families[layout.levels], predictors, self.by_feature)

    def _linearised(self) -> tuple[Floats, Floats]:
        """Each row's precision and score at the present predictors."""
        self.means, slopes, curvatures = likelihood.scores(self.rewards, self.predictors, self.y)
        self.dispersions = self.noise.dispersions(slopes, curvatures, self.freedom)
        weights = self.weights / self.dispersions[self.noise.regions, self.noise.groups]
        return weights * curvatures, weights * slopes

    def _fit_trend(self, scalars: Record, fit: smooth.SmoothFit) -> None:
        """It waits for late rewards, as the test of change does."""
        precisions, scores = self._without_intercepts(fit)
        before, self.trend = self.trend, np.zeros(len(self.y))
        settled = slice(count := len(self.y) if self.setting.is_balanced else change.settled_rows(self.rows))
        if not change.is_ordered_by_reward(self.y[settled]):
            rows = self.arms[settled], precisions[settled], (scores + precisions * before)[settled]
            self.trend[settled], scalars.trend_variance, scalars.pace = trend.fit(*rows, fit.intercept_variance, self.unit)
            self.trend[count:] = scalars.trend = self.trend[count - 1]
        self._add_beside_intercepts(self.trend - before, precisions, fit)

    def _without_intercepts(self, fit: smooth.SmoothFit) -> tuple[Floats, Floats]:
        """For a part that is easily confused with the arms' constants, and so is fitted together with them."""
        precisions, scores = self._linearised()
        return precisions, scores + precisions * fit.intercepts[self.arms]

    def _add_beside_intercepts(self, part: Floats, precisions: Floats, fit: smooth.SmoothFit) -> None:
        before, count = fit.intercepts, len(self.pulls)
        totals = np.bincount(self.arms, precisions, count) + 1 / fit.intercept_variance
        fit.intercepts = before - np.bincount(self.arms, precisions * part, count) / totals
        self.predictors += part + (fit.intercepts - before)[self.arms]

    def _place_curves(self) -> tuple[curves.Basis, curves.Layout]:
        """More bumps go where the two best arms are close, since only there does precision change a choice."""
        count, columns = len(self.y), self.tree_columns.max() + 1
        precisions, scores = self._linearised()
        centred = self.predictors - self.trend - (np.mean(self.predictors) if count else 0.0)
        rows = Rows(self.z, self.tree_columns[self.arms], precisions, scores + precisions * centred)
        relevance = trees.relevance(rows, columns, self.generator)
        sizes = [size for size in constants.BUMPS if size * constants.ROWS_PER_BUMP <= count and self.z.any()]
        sample = with_recent(count, self.setting.novel, _PLACING_ROWS)
        gaps = np.ones(len(sample))
        if sizes and not self.is_fresh:
            gaps = np.ptp(np.sort(self.setting.leading_means(self.x[sample]))[:, -2:], axis=1)
        weights = 1 / (gaps + constants.CLOSENESS * gaps.sum() / (len(gaps) + 1) + 1e-100)
        return curves.place(self.z[sample], relevance, weights / weights.sum(), sizes, self.generator)

    def _describe(self) -> tuple[Describer, curves.Layout]:
        """Today's arms count beside the rows, so that attributes that were never tried have terms too."""
        setting, count = self.setting, len(self.y)
        values, y = np.concatenate([self.attributes, setting.attributes]), np.append(self.y, np.zeros(self.arm_count))
        sample = np.append(with_recent(count, 0, _PLACING_ROWS // 2), count + with_recent(self.arm_count, 0, _PLACING_ROWS))
        coding = encoding.fit(values, sample, setting.attribute_categories, np.zeros(len(y), np.int64), y, products.MAX_COLUMNS)
        return products.describer(coding, values[sample], setting.attribute_categories, self.generator)

    def _fit_smooth(
        self, basis: curves.Basis, layout: curves.Layout, attribute_terms: Array, attribute_layout: curves.Layout
    ) -> tuple[smooth.SmoothFit, Ints]:
        slopes = attribute_terms[:, FIRST_SLOPE:][:, : np.count_nonzero(attribute_layout.families == curves.LINEAR)]
        evidence = ((self.z[:, basis.order].T * (self.weights * (self.y - self.means))) @ slopes) ** 2
        pairs, *product_levels = products.select(layout, attribute_layout, evidence, self.attributes.shape[1] > 0)
        sizes = smooth.own_sizes(self.pulls / max(self.pulls.sum(), 1), len(self.pulls), len(layout.levels))
        fit = smooth.SmoothFit(self.arms, sizes, layout, *product_levels, self.unit, self.setting.strengths)
        terms = curves.apply(basis, self.z[fit.order], len(pairs))
        terms[:, curves.TREND] = self.trend[fit.order]
        terms[:, fit.width :] = terms[:, pairs[:, 0]] * attribute_terms[fit.order][:, pairs[:, 1]]
        offsets = self.trend + self.effects
        self.predictors = self.predictors - self.trees
        passes = _MAX_PASSES + 1 if self.is_fresh else min(_PASS_ROWS // (len(self.y) + 1) + 1, _MAX_PASSES)
        for turn in range(passes := passes if len(self.y) else 1):
            precisions, scores = self._linearised()
            responses = self.predictors - offsets + scores / precisions
            self.predictors = offsets + fit.fit(terms, precisions, responses, -(-constants.PASSES // passes) * (len(self.y) > 0), turn == passes - 1)
            self.freedom = fit.solution.freedom
        self.predictors -= offsets - self.trend
        return fit, pairs

    def _fit_categories(self, describer: Describer, attribute_terms: Array, fit: smooth.SmoothFit) -> tuple[Describer, categories.Categories, Ints, Floats]:
        """Also returns each arm's column, and the variance of each row's effects."""
        totals, count = self.setting.totals, len(self.y)
        unmerged = self.weights * (self.rows["merged"] == 0)
        effects, observed = categories.lay_out(self.x, unmerged, totals, self.setting.categories)
        codes = describer.codes(self.attributes, attribute_terms)
        most = categories.most_columns(effects, len(codes) + 1)
        describer, starts = products.with_columns(describer, codes, self.weights, most)
        own = starts[-1] + cells.columns_by_weight(self.pulls, most if observed else 1)
        groups = describer.columns(self.attributes, attribute_terms), describer.items(self.setting.attributes).columns[totals.arms]
        columns = np.column_stack([np.concatenate(groups), own[np.append(self.arms, totals.arms)]])
        table, starts = np.zeros((len(effects.codes), 2, own.max() + 1), np.float32), np.append(starts, own.max() + 1)
        prior = self.unit * constants.CELL_VARIANCE / (len(observed) + 1) / (len(codes) + 1)
        self.effects = np.zeros(count)
        if codes:
            self._fit_groups(table[:1], columns[:count, :-1], starts[:-1], prior, fit)
        # A total counts as a row of its own, whose other parts are fixed.
        rewards, expected = ((part - self.rewards.centre) / self.rewards.scale for part in totals[4:])
        y, weights = np.append(self.y, rewards), np.append(self.weights, totals.weights)
        predictors = np.append(self.predictors, likelihood.predictors_of(self.link, expected))
        weights /= np.append(self.dispersions[self.noise.regions, self.noise.groups], np.full(len(rewards), self.dispersions[0].mean()))
        parts = [np.zeros((2, len(places))) for places, _ in observed]
        for _ in range(constants.NEWTON):
            for feature, (places, cell), part in zip(effects.features, observed, parts, strict=True):
                _, scores, precisions = weights[places] * likelihood.scores(self.rewards, predictors[places], y[places])
                predictors[places] -= part[MEAN]
                entries = table[feature["first"] : feature["end"] + 1]
                part[:] = categories.fit(entries, cell, columns[places], starts, precisions, scores + precisions * part[MEAN], prior)
                predictors[places] += part[MEAN]
        self.by_feature = [(places[places < count], part[MEAN, places < count]) for (places, _), part in zip(observed, parts, strict=True)]
        self.effects, self.predictors, variances = self.effects + predictors[:count] - self.predictors, predictors[:count], np.zeros(len(y))
        for (places, _), part in zip(observed, parts, strict=True):
            variances[places] += part[VARIANCE]
        return describer, effects._replace(table=table), own, variances[:count]

    def _fit_groups(self, entries: Array, columns: Ints, starts: Ints, prior: float, fit: smooth.SmoothFit) -> None:
        """What each group of arms is worth to all customers."""
        precisions, scores = self._without_intercepts(fit)
        # With the arms' constants integrated out, one good item does not make a good brand.
        kept = 1 / (1 + fit.intercept_variance * np.bincount(self.arms, precisions))[self.arms]
        everyone = np.zeros(len(scores), np.int64)
        self.effects = categories.fit(entries, everyone, columns, starts, kept * precisions, kept * scores, prior)[MEAN]
        self._add_beside_intercepts(self.effects, precisions, fit)

    def _fit_trees(self, finest: Floats) -> tuple[trees.Forest, Floats]:
        """Also returns the variance of each row's part."""
        self.trees, variances = np.zeros((2, len(self.y)))
        columns = self.tree_columns.max() + 1
        forest = trees.Forest.empty(columns)
        usual = trees.usual_roughness(finest)
        self.roughness = list(self.setting.roughness or [usual] * constants.ROUNDS)
        for turn in range(constants.ROUNDS if len(self.y) > 2 * (constants.LEAST + columns) and self.z.any() else 0):
            rows = Rows(self.z, self.tree_columns[self.arms], *self._linearised())
            forest, self.roughness[turn], (fitted, variance) = trees.with_round(forest, rows, 1 / len(self.pulls), self.unit, usual, tuple(self.roughness[turn]), self.generator)
            self.predictors += fitted
            self.trees += fitted
            variances += variance
        return forest, variances

    def _finish(self, of_effects: Floats, of_trees: Floats) -> Floats:
        """Take each row's own reward out of its rough parts, and write the rows. Return their precisions."""
        scores, rows, rewards = self._linearised()[1], self.rows, self.rewards
        rows["effects"], rows["trees"] = self.effects - of_effects * scores, self.trees - of_trees * scores
        self.predictors -= (of_effects + of_trees) * scores
        precisions = self._linearised()[0]
        rows["mean"], rows["trend"] = rewards.centre + rewards.scale * self.means, self.trend
        residuals = self.y - self.means
        rewards.noise = math.sqrt((self.weights @ residuals**2 + 1) / (np.minimum(self.weights, 1).sum() + 1))
        rows["residual"] = change.clipped(residuals / rewards.noise - rows["excess"])
        return precisions


def fit(history: History, rewards: Record, setting: Setting, generator: np.random.Generator) -> Fit:
    """The history is in order of time. Its rows' estimates are overwritten, and so is the record of `rewards`."""
    return _Sweep(history, rewards, setting, generator).run()
