"""How the history holds the rewards of a catalogue.

A row's context goes on with the attributes that its arm had then, and last the arm. An arm whose number has
been handed out again is known by a negative one from then on. The row's `arm` field holds the arm's group, by
which changes are sought and rewards discounted: among few arms, each is a group of its own.
"""

import numpy as np

from sacb.arrays import Floats, Ints, Mask
from sacb.policies.multiscale.catalogue.model import FEW_ARMS
from sacb.policies.multiscale.history import History

_GROUPS = 32
# Beyond this many, arms that have gone share their numbers.
_GONE_ARMS = 2048


def groups(arms: int) -> int:
    return arms if arms <= FEW_ARMS else _GROUPS


def arms_of(history: History) -> Ints:
    return history.contexts[:, -1].astype(np.int64)


def has_whole_own_part(history: History, arms: int) -> Mask:
    """Whether each row's arm has categories' effects and a forest."""
    return (arms_of(history) >= 0) & (arms <= FEW_ARMS)


def split(history: History, attributes: int) -> tuple[Floats, Floats]:
    """Each row's context and attributes."""
    dim = history.contexts.shape[1] - 1 - attributes
    return history.contexts[:, :dim].copy(), history.contexts[:, dim:-1].copy()


def begun(history: History) -> History:
    """The history of a policy that had no catalogue, and so no attributes."""
    return History(np.column_stack([history.contexts, history.rows["arm"]]), history.rows)


def regrouped(history: History, arms: int) -> History:
    rows = history.rows.copy()
    rows["arm"] %= groups(arms)
    return history._replace(rows=rows)


def without_arms(history: History, arms: Ints) -> History:
    """A copy in which the rows of these arms belong to arms that have gone."""
    pulled, contexts = arms_of(history), history.contexts.copy()
    is_gone = np.isin(pulled, arms)
    # The numbers that hold the least weight are taken first, and most of them hold none.
    held = np.bincount(-1 - pulled[pulled < 0], history.rows["weight"][pulled < 0], _GONE_ARMS)
    places = np.unique(pulled[is_gone], return_inverse=True)[1] % _GONE_ARMS
    contexts[is_gone, -1] = -1 - np.argsort(held, kind="stable")[places]
    return history._replace(contexts=contexts)


def merged(
    old: History, fitted: Floats, residuals: Floats, excess: Floats, most: int, generator: np.random.Generator
) -> History:
    """At most `most` rows, each for rewards of one arm that have much the same `fitted` value.

    A cell may span distant contexts. So its row takes one member's context, and that member's fitted value
    plus the mean residual, since the mean reward would flatten every slope.
    """
    weights, pulled = old.rows["weight"], np.unique(arms_of(old), return_inverse=True)[1]
    ranks = np.argsort(np.argsort(-np.bincount(pulled, weights), kind="stable"), kind="stable")[pulled]
    is_pooled = ranks >= most // 2
    order = np.lexsort((fitted, np.minimum(ranks, most // 2)))
    chunks = np.empty(len(order), dtype=np.int64)
    chunks[order] = (np.cumsum(weights[order]) - weights[order]) * (most // 2 - 1) // weights.sum()
    contexts = np.column_stack([old.contexts, fitted])
    contexts[is_pooled, -2] = -1 - ranks[is_pooled] % _GONE_ARMS
    cells = chunks * most + np.minimum(ranks, most // 2)
    kept = History(contexts, old.rows).merged(cells, residuals, excess, generator)
    kept.rows["reward"] += kept.contexts[:, -1]
    return History(kept.contexts[:, :-1].copy(), kept.rows)
