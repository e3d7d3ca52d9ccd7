"""Who got what lately: a shallow tree that predicts from the features which arms were given."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sacb.arrays import Ints
from sacb.estimation import policy_tree
from sacb.evaluation.logs.log import Log
from sacb.inference.intervals import Z

# The latest quarter of the rows is described, within these bounds.
_FEWEST_ROWS, _MOST_ROWS = 1_000, 6_000
_CLASSES, _BINS, _ATTRIBUTES, _LEADING_ARMS = 20, 4, 6, 3


class Audience(NamedTuple):
    """A kind of customer, with its leading arms' shares and the quartiles of their numeric attributes."""

    description: str
    share: float
    arms: dict[str, float]
    quartiles: dict[str, tuple[float, float]]


def find(log: Log) -> list[Audience]:
    log = log.take(np.arange(len(log))[-min(max(len(log) // 4, _FEWEST_ROWS), _MOST_ROWS) :])
    given = log.row_attributes.iloc[:, :_ATTRIBUTES]
    names = pd.Series(np.array(log.arm_names, object)[log.arms])
    # Among many prices or items no single arm is common, but a range of prices or a brand may be.
    traits = [names, pd.to_numeric(names, errors="coerce"), *(column for _, column in given.items())]
    leaves = max((_tree(log, _classes(trait)) for trait in traits), key=lambda tree: tree[0])[1]
    audiences, numbers = [], given.select_dtypes("number")
    for leaf in leaves:
        inside = leaf.holds(log.contexts)
        shares = np.bincount(log.arms[inside], log.weights[inside]) / log.weights[inside].sum()
        leading = np.argsort(-shares, kind="stable")[:_LEADING_ARMS]
        own = numbers.loc[inside].dropna(axis=1, how="all")
        audiences.append(
            Audience(
                policy_tree.in_words(leaf, log.contexts, log.features.names, log.features.categories),
                float(np.average(inside, weights=log.weights)),
                {log.arm_names[arm]: float(shares[arm]) for arm in leading if shares[arm]},
                {str(name): tuple(one.quantile([0.25, 0.75], "nearest")) for name, one in own.items()},
            )
        )
    return audiences


def _classes(trait: "pd.Series[float]") -> Ints:
    """A class for each row: a number's quartile, or else one of the commonest values. Others get -1."""
    if trait.dtype.kind in "if":
        trait = (_BINS * trait.rank(pct=True)).transform(np.ceil)
    return trait.value_counts().index[:_CLASSES].get_indexer(pd.Index(trait))


def _tree(log: Log, classes: Ints) -> tuple[float, list[policy_tree.Leaf]]:
    """A tree's score and its leaves. It is grown on the even rows.

    The score is how many more of the odd rows it predicts right than the commonest class does.
    """
    is_given = (classes[:, None] == np.arange(max(classes.max(), 0) + 1)).astype(np.float64)
    leaves = policy_tree.leaves(log.contexts[::2], is_given[::2], log.features.categories)
    commonest, told = int(is_given[::2].sum(axis=0).argmax()), np.empty(len(log), np.int64)
    for leaf in leaves:
        told[leaf.holds(log.contexts)] = leaf.arm
    gains = ((told == classes).astype(np.int64) - (classes == commonest))[1::2]
    # This is McNemar's test, so that chance alone does not make up kinds of customers.
    is_real = gains.sum() > 2 * Z * np.sqrt(abs(gains).sum())
    return (float(gains.sum()), leaves) if is_real else (0.0, [policy_tree.Leaf((), commonest, 0.0)])
