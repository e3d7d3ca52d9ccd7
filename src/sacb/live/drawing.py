"""From a model's scores to the arms that are shown, with every probability exact.

A single choice is a slate of one. The floor is the chance that a slate is drawn wholly at random, in place of
the policy's. That coin is tossed here, since the record must say how it fell, whichever the policy.
"""

import hashlib
import secrets
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.live import deadlines
from sacb.live.forking import ProcessLocal
from sacb.live.learning import slots
from sacb.live.learning.learner import Learner
from sacb.live.setup import Setup
from sacb.live.storage.schema import ARM_STATS, Candidates, Cells
from sacb.policies.core.policy import Scores

# A model has one working space, so threads must take turns to score.
_scoring = ProcessLocal(threading.Lock(), lambda _: threading.Lock())
# In a server, more probabilities than this come from a copy of the model, so that other calls need not wait.
_MAX_SHARED_CELLS = 2**15


class Question(NamedTuple):
    """Contexts, and the store's `arms` to score. `allowed` has a row for each context, or one for all.

    Each context has `random_bits` for the policy, for the coin and for each slot, and perhaps `candidates`.
    Limits add `prices` to the arms' costs, and keep the chance of a random slate to `most_random`.
    """

    contexts: Sequence[Cells]
    arms: Ints
    allowed: Mask
    slots: int
    random_bits: Array
    candidates: Sequence[Candidates] | None = None
    prices: Floats | None = None
    most_random: float = 1.0

    def take(self, rows: slice) -> "Question":
        if len(self.contexts[rows]) == len(self.contexts):
            return self
        return self._replace(
            contexts=self.contexts[rows],
            allowed=self.allowed[rows] if len(self.allowed) > 1 else self.allowed,
            random_bits=self.random_bits[rows],
            candidates=self.candidates and self.candidates[rows],
        )


class Draws(NamedTuple):
    """The ARM_STATS (n, S, A) of the arms in question in each slot, and which `columns` (n, S) were drawn."""

    stats: Array
    columns: Ints
    is_random: Mask

    def first(self, count: int) -> "Draws":
        return self if count == len(self.columns) else Draws._make(part[:count] for part in self)


def random_bits(seed: int | None, first_number: int, count: int, slots: int) -> Array:
    """With a seed, each row is a hash of the seed and a decision's unique number."""
    size = 8 * (2 + slots)
    if seed is None:
        random_bytes = secrets.token_bytes(size * count)
    else:
        keys = (f"{seed}:{number}".encode() for number in range(first_number, first_number + count))
        random_bytes = b"".join(hashlib.shake_128(key).digest(size) for key in keys)
    return np.frombuffer(random_bytes, "<u8").reshape(count, 2 + slots)


def draw(setup: Setup, learner: Learner, question: Question) -> Draws:
    deadlines.check()  # A large batch is drawn in pieces, and stops when nobody waits for it any more.
    contexts, arms, allowed, length, bits, candidates, prices, most_random = question
    (follower, model), choices = learner.serving(setup), allowed.sum(axis=1)
    stats, uniforms = np.empty((len(contexts), length, len(arms)), ARM_STATS), (bits >> 11) * 2.0**-53
    # A store that has yet to be told what silence means chooses evenly, as does one that awaits a new model.
    if model is None or setup.silence is None:
        unknown = np.full((len(contexts), len(arms)), np.nan)
        sds = np.full_like(unknown, np.inf)
        scores = Scores(np.zeros(stats.shape[:2], np.int64), np.zeros(stats.shape), unknown, sds)
        chances = np.ones(len(choices))
    else:
        is_long = deadlines.is_set() and stats.size > _MAX_SHARED_CELLS
        with nullcontext() if is_long else _scoring.get():
            scorer = model.copied() if is_long else model
            scores = scorer.scores(contexts, arms, allowed, length, bits[:, 0], candidates, prices)
        spreads = np.full(len(choices), setup.spread) if setup.floor is None else setup.floor * choices
        chances = np.minimum(spreads, most_random)
    columns, probabilities = scores[:2]
    if columns[0, 0] < 0:
        columns = _pick(probabilities[:, 0], uniforms[:, 0])[:, None]
    if length > 1:
        order = slots.ranks(follower.worth, length)
        columns, probabilities = columns[:, order], probabilities[:, order]
    if (is_random := uniforms[:, 1] < chances).any():
        left = np.broadcast_to(allowed, scores.means.shape)[is_random]
        for slot in range(length):
            columns[is_random, slot] = picked = _pick(left, uniforms[is_random, 2 + slot])
            left[np.arange(len(left)), picked] = False
    floors = (chances / choices)[:, None] * allowed
    stats["probability"] = np.minimum((1 - chances)[:, None, None] * probabilities + floors[:, None], 1.0)
    stats["arm"], stats["estimate"], stats["sd"] = arms, scores.means[:, None], scores.sds[:, None]
    return Draws(stats, columns, is_random)


def _pick(weights: Floats | Mask, uniforms: Floats) -> Ints:
    """A column of each row, with a chance in proportion to its weight."""
    totals = weights.cumsum(axis=1)
    return (totals > uniforms[:, None] * totals[:, -1:]).argmax(axis=1)
