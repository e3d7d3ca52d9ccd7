"""Which tags and words the model gets to see: those that the rewards are shown to depend on.

Each column costs some regret, and most words are noise. So each word is tested for a difference in reward
among all rows, among each arm's, and among those of arms with like attributes.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr

from sacb.arrays import Floats, Ints
from sacb.live.learning import encoding
from sacb.live.learning.encoding import WORDED_KINDS, Vocabulary
from sacb.live.names import NUMBER
from sacb.live.setup import Setup
from sacb.live.storage import Store
from sacb.live.storage.schema import LESSON_COLUMNS, StoreState, as_cells
from sacb.policies.multiscale.policy import MAX_DIM

MAX_WORDS = 64
# The latest rows of the journal that are tested, and as many of a warm start.
ROWS = 50_000
# The chance that a test picks any word that is noise.
_FALSE_CHANCE = 0.02
# A word is tested in a group only if so many rows have it and as many lack it.
_MIN_ROWS = 8
_MAX_ATTRIBUTES = 8
# The next test comes when the decisions or the reports have grown by this factor, or by half of ROWS.
_GROWTH = 1.25
# A new word costs a rebuild, so to take another's room its score must be this much higher.
_HEAD_START = 10.0


class Screen(NamedTuple):
    """A model's `vocabulary`, and the numbers of the last decision and report when that was chosen."""

    vocabulary: Vocabulary = ()
    made_at: Sequence[int] = (-1, -1)

    def is_due(self, state: StoreState) -> bool:
        pairs = zip((state.last_decision, state.last_report), self.made_at, strict=True)
        has_words = encoding.has_words(state.setup.features)
        return has_words and any(now > min(_GROWTH * then, then + ROWS / 2) for now, then in pairs)

    def adds_to(self, earlier: "Screen") -> bool:
        return not set(map(tuple, self.vocabulary)) <= set(map(tuple, earlier.vocabulary))

    def renewed(self, store: Store, state: StoreState, numbers: Floats, lessons: Floats) -> "Screen":
        """`lessons` has the reward and the weight of the decisions with these numbers.

        A word stays once it has been chosen, unless stronger ones need its room.
        """
        rows = _rows(store, numbers, lessons)
        found = _scores(state.setup, rows) if rows else {}
        known = {(name, word) for name, word in self.vocabulary}
        ranked = sorted({*known, *(key for key in found if found[key] > 0)})
        ranked.sort(key=lambda key: -found.get(key, 0.0) - _HEAD_START * (key in known))
        room = min(MAX_WORDS, MAX_DIM - len(encoding.columns(state.setup.features, ())))
        return Screen(sorted(ranked[:room]), (state.last_decision, state.last_report))


def _rows(store: Store, numbers: Floats, lessons: Floats) -> list[tuple[Any, ...]]:
    """Each is (arm, context, attributes, reward, weight)."""
    latest = np.flatnonzero(lessons[1] > 0)[-ROWS:]
    taught = dict(zip(numbers[latest].astype(np.int64).tolist(), lessons[:, latest].T.tolist(), strict=True))
    pages = store.pages(
        "decisions", LESSON_COLUMNS["decisions"], min(taught, default=1) - 1, max(taught, default=0)
    )
    rows = [(*row[1:], *taught[row[0]]) for page in pages for row in page if row[0] in taught and row[1] >= 0]
    with store.reading() as records:
        last = records.last("past")
    past = store.pages("past", (*LESSON_COLUMNS["past"], "value"), max(last - ROWS, 0), last)
    return rows + [(*row[1:], 1.0) for page in past for row in page]


def _scores(setup: Setup, rows: list[tuple[Any, ...]]) -> dict[tuple[str, str], float]:
    arms, contexts, attributes, rewards, weights = zip(*rows, strict=True)
    worded = [(at, *pair) for at, pair in enumerate(setup.features.items()) if pair[1] in WORDED_KINDS]
    words = (
        [(name, word) for at, name, kind in worded for word in encoding.words(kind, cells[at])]
        for cells in as_cells(contexts, len(setup.features))
    )
    groupings = _groupings(setup, np.array(arms), attributes)
    return scores(words, groupings, np.array(rewards), np.array(weights), _FALSE_CHANCE)


def scores(
    words: Iterable[Iterable[Any]], groupings: Iterable[Ints], rewards: Floats, weights: Floats, chance: float
) -> dict[Any, float]:
    """For each word in the rows, the log of how far its best p-value is below its share of a false `chance`.

    That share goes by how common it is, so a long tail of rare words does not hide a common one.
    """
    keys, owners, found = dict[Any, int](), list[int](), list[int]()
    for row, own in enumerate(words):
        found += [keys.setdefault(word, len(keys)) for word in own]
        owners += [row] * (len(found) - len(owners))
    if not keys:
        return {}
    pairs, best, tests = np.array([owners, found]), np.zeros(len(keys)), np.zeros(len(keys))
    for groups in groupings:
        tested, zs = _z_scores(pairs, groups, rewards, weights)
        np.maximum.at(best, tested, abs(zs))
        tests += np.bincount(tested, minlength=len(keys))
    shares = np.bincount(found) / len(found) / np.maximum(tests, 1)
    return dict(zip(keys, (np.log(chance * shares / 2) - log_ndtr(-best)).tolist(), strict=True))


def _groupings(setup: Setup, arms: Ints, attributes: Sequence[str | None]) -> Iterator[Ints]:
    yield 0 * arms
    yield np.unique(arms, return_inverse=True)[1]
    kinds = list(setup.all_attributes.values())
    # What is given with each request comes last, and is the likeliest to matter.
    columns = encoding.as_numbers([row[-_MAX_ATTRIBUTES:] for row in as_cells(attributes, len(kinds))]).T
    for kind, values in zip(kinds[-_MAX_ATTRIBUTES:], np.nan_to_num(columns), strict=True):
        yield np.unique(values > np.median(values) if kind == NUMBER else values, return_inverse=True)[1]


def _z_scores(pairs: Ints, groups: Ints, rewards: Floats, weights: Floats) -> tuple[Ints, Floats]:
    """A score test for each word in each group that has it. `pairs` has rows, and the words in them."""
    rows, sizes = pairs[0], np.bincount(groups, weights)
    errors = weights * (rewards - (np.bincount(groups, weights * rewards) / sizes)[groups])
    cells, places = np.unique(pairs[1] * len(sizes) + groups[rows], return_inverse=True)
    words, own = np.divmod(cells, len(sizes))
    counts, sums, squares = (np.bincount(places, part[rows]) for part in (weights, errors, errors**2))
    # The word's own squares keep one rare, large reward from passing for proof.
    variances = np.maximum(squares, counts * (np.bincount(groups, errors**2) / sizes)[own])
    is_tested = (np.minimum(counts, sizes[own] - counts) >= _MIN_ROWS) & (variances > 0)
    return words[is_tested], sums[is_tested] / np.sqrt((variances * (1 - counts / sizes[own]))[is_tested])
