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
from sacb.policies.multiscale.levels.curves import FIRST_SLOPE
from sacb.policies.multiscale.levels.products import Describer
from sacb.policies.multiscale.levels.splitting import Rows
from sacb.policies.multiscale.model import SCALARS, Model
from sacb.policies.multiscale.noise import Noise

_PLACING_ROWS = 768
# A small history is cheap to fit, and its estimates are far from settled. It gets up to so many passes.
_PASS_ROWS, _MAX_PASSES = 2000, 3


class Setting(NamedTuple):
    """What a fit is told besides the history."""

    attributes: Floats  # Each arm's, today.
    categories: tuple[int, ...]
    attribute_categories: tuple[int, ...]
    leading_means: Callable[[Floats], Floats]  # The last model's estimates of the leading arms at some contexts.
    strengths: Floats = np.ones((2, smooth.FAMILIES))  # See `SmoothFit`.
    roughness: Sequence[trees.Roughness] = ()  # That of each round of trees, in the last fit.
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
            means, self.rough, self.trend = np.full(len(rows), mean), np.zeros(len(rows)), np.zeros(len(rows))
        else:
            stretch = scale / rewards.scale if self.link == likelihood.IDENTITY else 1.0
            means = (rows["mean"] - rewards.centre) / rewards.scale
            self.rough, self.trend = stretch * rows["rough"], stretch * rows["trend"]
        self.predictors = likelihood.predictors_of(self.link, means)

    def run(self) -> Fit:
        count, setting = len(self.y), self.setting
        sample = with_recent(count, setting.novel, encoding.SAMPLE_ROWS)
        coding = encoding.fit(self.x, sample, setting.categories, self.tree_columns[self.arms], self.y)
        self.z = encoding.apply(coding, self.x)
        groups = min(self.arm_count, change.GROUPS)
        plain = Rows(self.z, self.rows["arm"] % groups, self.weights, self.weights * self.y)
        nodes, steps, leaves = change.lay_regions(plain, setting.recent, groups, self.generator)
        self.noise = Noise(self.link, self.y, self.weights, leaves, plain.arms, (len(nodes), groups))
        scalars = record(SCALARS, tree_share=1 / constants.TREES, tree_doubt=constants.TREE_DOUBT)
        self._fit_trend(scalars[0])
        basis, layout = self._place_curves()
        describer, attribute_layout = self._describe()
        attribute_terms = describer.terms(self.attributes)
        fit, pairs = self._fit_smooth(basis, layout, attribute_terms, attribute_layout)
        smooth_part, blocks = self.predictors.copy(), fit.own_parts(self.arm_count)
        describer, effects, arm_columns, variances = self._fit_categories(describer, attribute_terms)
        forest = self._fit_trees(variances)
        blocks[0]["tree_column"] = cells.FIRST_COLUMN + self.tree_columns[: self.arm_count]
        blocks[0]["category_column"] = arm_columns[: self.arm_count]
        precisions = self._finish(smooth_part, variances)
        scalars["baseline_variance"] = self.freedom / (precisions.sum() + 1)
        scalars["trend_variance"] += 1 / (precisions.sum() + 1)
        baseline = fit.solution.shared[: fit.width].astype(np.float32)
        model = Model(scalars, coding, basis, baseline, *blocks, fit.products(pairs, self.generator), effects, forest)
        self.rows["region"] = leaves
        regions = change.regions(nodes, steps, self.dispersions, self.rows)
        return Fit(model, describer, regions, fit.strengths, self.roughness, fit.own_prior, layout.families[layout.levels])

    def _linearised(self) -> tuple[Floats, Floats]:
        """Each row's precision and score at the present predictors."""
        self.means, slopes, curvatures = likelihood.scores(self.rewards, self.predictors, self.y)
        self.dispersions = self.noise.dispersions(slopes, curvatures, self.freedom)
        weights = self.weights / self.dispersions[self.noise.regions, self.noise.groups]
        return weights * curvatures, weights * slopes

    def _fit_trend(self, scalars: Record) -> None:
        precisions, scores = self._linearised()
        before, self.trend = self.trend, np.zeros(len(self.y))
        if not change.is_ordered_by_reward(self.y):
            self.trend, scalars.trend_variance, scalars.pace = trend.fit(
                self.arms, precisions, scores + precisions * before, self.unit
            )
            scalars.trend = self.trend[-1]
        self.predictors = self.predictors + self.trend - before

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
        pairs, *product_levels = products.select(layout, attribute_layout, evidence)
        if not self.attributes.shape[1]:
            pairs, product_levels = pairs[:0], [part[:0] for part in product_levels]
        sizes = smooth.own_sizes(self.pulls / max(self.pulls.sum(), 1), len(self.pulls), len(layout.levels))
        fit = smooth.SmoothFit(self.arms, sizes, layout, *product_levels, self.unit, self.setting.strengths)
        terms = curves.apply(basis, self.z[fit.order], len(pairs))
        terms[:, curves.TREND] = self.trend[fit.order]
        terms[:, fit.width :] = terms[:, pairs[:, 0]] * attribute_terms[fit.order][:, pairs[:, 1]]
        offsets = self.trend + constants.CARRY * self.rough
        self.predictors = self.predictors - (1 - constants.CARRY) * self.rough
        passes = _MAX_PASSES if self.is_fresh else min(_PASS_ROWS // (len(self.y) + 1) + 1, _MAX_PASSES)
        for turn in range(passes):
            precisions, scores = self._linearised()
            responses = self.predictors - offsets + scores / precisions
            self.predictors = offsets + fit.fit(terms, precisions, responses, -(-constants.PASSES // passes), turn == passes - 1)
            self.freedom = fit.solution.freedom
        self.predictors -= offsets - self.trend
        return fit, pairs

    def _fit_categories(self, describer: Describer, attribute_terms: Array) -> tuple[Describer, categories.Categories, Ints, Floats]:
        """Also returns each arm's column, and the variance of each row's effects."""
        effects, cells_of_rows = categories.lay_out(self.x, self.weights, self.setting.categories)
        codes = describer.codes(self.attributes, attribute_terms)
        most = categories.most_columns(effects, len(codes) + 1)
        describer, starts = products.with_columns(describer, codes, self.weights, most)
        own = cells.columns_by_weight(self.pulls, most if cells_of_rows else 1)
        columns = np.column_stack([describer.columns(self.attributes, attribute_terms), starts[-1] + own[self.arms]])
        effects, fitted, variances = categories.fit(
            effects, cells_of_rows, columns, np.append(starts, starts[-1] + own.max() + 1), *self._linearised(), self.unit
        )
        self.predictors += fitted
        return describer, effects, starts[-1] + own, variances

    def _fit_trees(self, variances: Floats) -> trees.Forest:
        """Adds the trees' variances to those given."""
        columns = self.tree_columns.max() + 1
        forest = trees.Forest.empty(columns)
        self.roughness = np.array(self.setting.roughness or [trees.usual_roughness()] * constants.ROUNDS).tolist()
        for turn in range(constants.ROUNDS if len(self.y) > 2 * (constants.LEAST + columns) and self.z.any() else 0):
            rows = Rows(self.z, self.tree_columns[self.arms], *self._linearised())
            forest, self.roughness[turn], (fitted, variance) = trees.with_round(forest, rows, 1 / len(self.pulls), self.unit, tuple(self.roughness[turn]), self.generator)
            self.predictors += fitted
            variances += variance
        return forest

    def _finish(self, smooth_part: Floats, variances: Floats) -> Floats:
        """Take each row's own reward out of its rough part, and write the rows. Return their precisions."""
        precisions, scores = self._linearised()
        leverage = precisions * variances / (1 + precisions * variances)
        self.predictors -= leverage / (1 - leverage) * scores / precisions
        precisions, rows, rewards = self._linearised()[0], self.rows, self.rewards
        rows["mean"] = rewards.centre + rewards.scale * self.means
        rows["rough"], rows["trend"] = self.predictors - smooth_part, self.trend
        residuals = self.y - self.means
        rewards.noise = math.sqrt((self.weights @ residuals**2 + 1) / (np.minimum(self.weights, 1).sum() + 1))
        rows["residual"] = change.clipped(residuals / rewards.noise - rows["excess"])
        return precisions


def fit(history: History, rewards: Record, setting: Setting, generator: np.random.Generator) -> Fit:
    """The history is in order of time. Its rows' estimates are overwritten, and so is the record of `rewards`."""
    return _Sweep(history, rewards, setting, generator).run()
