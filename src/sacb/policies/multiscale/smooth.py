"""Fits the smooth terms and their variances: the baseline, the products, and each arm's own."""

import numpy as np
import scipy

from sacb.arrays import Array, Floats, Ints
from sacb.policies.multiscale import constants, posterior, variances
from sacb.policies.multiscale.levels import curves
from sacb.policies.multiscale.levels.curves import CONSTANT, TREND, Layout
from sacb.policies.multiscale.levels.products import Products
from sacb.policies.multiscale.model import BLOCK
from sacb.policies.multiscale.variances import Evidence

# The products' families follow those of the context.
FIRST_PRODUCT, FAMILIES = 9, 24
AVERAGE, CONTRAST = range(2)
# The kinds of levels, after the constant and the trend.
_CONTEXT, _PRODUCTS = 2, 3
_FLAT, _ABSENT = 100.0, 1e-9
# See `posterior.own_roots`. A margin below 1 keeps the covariances positive definite.
_MAX_COUPLING = 0.98
# Arms of one size are solved together, so sizes come from a short ladder.
_SIZES = np.unique(np.round(2 ** np.arange(0, 9.1, 0.5)).astype(np.int64))


def own_sizes(shares: Floats, arms: int, width: int) -> Ints:
    """How many terms each arm owns. Half of the budget is split evenly, and half by `shares` of the rows."""
    earned = constants.OWN_TERMS * (shares + 1 / arms) / 2
    return np.minimum(_SIZES[np.maximum(_SIZES.searchsorted(earned, "right") - 1, 0)], width)


class SmoothFit:
    """The design of one refit, with its latest solution. Rows are sorted by arm inside, and arms by size."""

    def __init__(
        self,
        arms: Ints,
        sizes: Ints,
        layout: Layout,
        product_levels: Ints,
        product_shares: Floats,
        unit: float,
        strengths: Floats,
    ) -> None:
        """`strengths` are the last fit's variances over their centres, for each side and family."""
        self.ranks = np.argsort(np.argsort(sizes, kind="stable"), kind="stable")
        self.order = np.argsort(self.ranks[arms], kind="stable")
        self.sizes, self.row_ranks = np.sort(sizes), self.ranks[arms][self.order]
        self.starts = self.row_ranks.searchsorted(np.arange(len(sizes) + 1))
        self.unit, self.freedom = unit, 0.0
        self.width, self.term_families = len(layout.levels), layout.families[layout.levels]
        self.levels = np.concatenate([layout.levels, len(layout.families) + product_levels])
        self.families = np.concatenate([layout.families, FIRST_PRODUCT + np.arange(len(product_shares))])
        is_partial = np.bincount(self.levels, np.arange(len(self.levels)) >= sizes.min()) > 0
        self.ties = np.where(is_partial, 0.0, 1 / len(sizes))
        shares = unit * curves.prior_shares(layout)
        self.centres = np.tile(constants.LEVEL_VARIANCE * shares, (2, 1))
        self.centres[:, CONSTANT] = _FLAT, unit * constants.LEVEL_VARIANCE / constants.DECAY
        self.centres[:, TREND] = _ABSENT
        of_products = np.tile(unit * constants.PRODUCT_VARIANCE * product_shares, (2, 1))
        self.centres = np.hstack([self.centres, of_products])
        self.likely = self.centres * strengths[:, self.families]
        self.plausible = self.likely.copy()
        # An arm that was idle while the trend fell may not have followed it, so it is worth exploring.
        self.plausible[CONTRAST, TREND] = constants.TREND_DOUBT

    def fit(self, terms: Array, precisions: Floats, responses: Floats, updates: int) -> Floats:
        """Update the variances so often, and return each row's fitted value. `terms` are in `order`."""
        self.system = posterior.equations(
            terms, precisions[self.order], responses[self.order], self.starts, self.sizes
        )
        average, contrast = self.likely  # These are views, which follow each update.
        for _ in range(updates):
            *sides, self.freedom = posterior.evidence(self.system, self.levels, average, contrast, self.ties)
            for side, evidence in enumerate(sides):
                self._update(side, evidence)
        self.solution = posterior.solve(self.system, self.levels, average, contrast, self.ties)
        values = terms @ self.solution.shared.astype(np.float32)
        for block, means in zip(self.system.blocks, self.solution.own, strict=True):
            rows = slice(self.starts[block.arms[0]], self.starts[block.arms[-1] + 1])
            own = means.astype(np.float32)[self.row_ranks[rows] - block.arms[0]]
            values[rows] += np.einsum("ij,ij->i", terms[rows, : means.shape[1]], own)
        fitted = np.empty(len(values))
        fitted[self.order] = values
        return fitted

    def _update(self, side: int, evidence: Evidence) -> None:
        """The constant, the context's levels and the products say nothing of each other's strength."""
        kinds = np.searchsorted([TREND, curves.LINEAR, FIRST_PRODUCT], self.families, "right")
        for kind in (_CONTEXT, _PRODUCTS) if side == AVERAGE else (CONSTANT, _CONTEXT):
            if (own := kinds == kind).any():
                part = Evidence(*(sums[own] for sums in evidence))
                # What moves all the arms' rewards most is also likeliest to move them apart.
                is_heterogeneity = side == CONTRAST and kind == _CONTEXT
                inherited = is_heterogeneity * constants.HEREDITY * self.likely[AVERAGE, own]
                centres = self.centres[side, own] + inherited
                # A few arms that start alike must not convince it that arms never differ.
                breadth = 0.5 if kind == CONSTANT else 1.0
                found = variances.update(
                    self.likely[side, own], part, centres, self.families[own], is_heterogeneity, breadth
                )
                self.likely[side, own], self.plausible[side, own] = found

    @property
    def strengths(self) -> Floats:
        counts = np.bincount(self.families, minlength=FAMILIES)
        totals = np.array([np.bincount(self.families, part, FAMILIES) for part in self.likely / self.centres])
        return np.where(counts > 0, totals / np.maximum(counts, 1), 1.0)

    @property
    def intercept_variance(self) -> float:
        return self.likely[CONTRAST, CONSTANT]

    @property
    def intercepts(self) -> Floats:
        """Each arm's own constant."""
        return np.concatenate([part[:, CONSTANT] for part in self.solution.own])[self.ranks]

    @intercepts.setter
    def intercepts(self, values: Floats) -> None:
        for block, part in zip(self.system.blocks, self.solution.own, strict=True):
            part[:, CONSTANT] = values[np.argsort(self.ranks)[block.arms]]

    @property
    def finest(self) -> Floats:
        """The two variances of the context's narrowest bumps."""
        return self.likely[:, self.families == self.term_families.max()].sum(axis=1)

    @property
    def own_prior(self) -> Floats:
        return self.plausible[CONTRAST, self.levels[: self.width]]

    def own_parts(self, arms: int) -> tuple[Array, Array, Array]:
        """The blocks of the first `arms`, and all the means and roots."""
        blocks = np.zeros(len(self.sizes), BLOCK)
        blocks["size"], squares = self.sizes, self.sizes**2
        blocks["means"], blocks["root"] = np.cumsum(self.sizes) - self.sizes, np.cumsum(squares) - squares
        shares = (self.likely[CONTRAST] / np.bincount(self.levels))[self.levels[: self.width]]
        shares[self.term_families == curves.PAIRS] = 0.0
        blocks["unowned"] = shares.sum() - np.cumsum(shares)[self.sizes - 1].clip(max=shares.sum())
        # A flat leader says little of how a rarely played arm varies.
        blocks["unowned"] += self.unit * constants.RARE_ARM_VARIANCE / (len(self.sizes) - 1) ** 2
        couplings = _MAX_COUPLING * np.maximum(self.ties - self.likely[AVERAGE] / self.likely[CONTRAST], 0)
        # An arm that has not been seen where the baseline is high or low may not follow it there.
        baseline = np.sqrt(constants.BASELINE_DOUBT) * self.solution.shared[: self.width]
        baseline[: TREND + 1] = 0.0
        roots = posterior.own_roots(self.system, couplings[self.levels], self.own_prior, baseline)
        means = np.concatenate(self.solution.own, axis=None, dtype=np.float32)
        return blocks[self.ranks[:arms]], means, np.concatenate(roots, axis=None)

    def products(self, pairs: Ints, generator: np.random.Generator) -> Products:
        """The rows of their root are mixed by a random orthogonal map, so that a few are a fair sketch."""
        own = slice(self.width, None)
        if not len(pairs):
            return Products(pairs, np.zeros(0, np.float32), np.zeros(0, np.float32))
        sds = np.sqrt(self.plausible[AVERAGE, self.levels])
        root = (posterior.whitening(posterior.totals(self.system)[0], sds) * sds)[own, own].astype(np.float32)
        signs = generator.choice(np.array([-1, 1], np.float32), (len(pairs), 1))
        mixed = scipy.fft.dct(signs * root, axis=0, norm="ortho")
        return Products(pairs, self.solution.shared[own].astype(np.float32), mixed.ravel())
