"""All of a Multiscale's arrays, and how they answer questions and take on new arms."""

from typing import NamedTuple

import numpy as np

from sacb.arrays import Array, Floats, Ints, Mask
from sacb.policies.core.policy import Scores
from sacb.policies.core.state import flattened, record
from sacb.policies.multiscale import exploration, likelihood, model, online, smooth
from sacb.policies.multiscale.fitting import Fit
from sacb.policies.multiscale.history import History
from sacb.policies.multiscale.levels.products import Describer, Items
from sacb.policies.multiscale.model import Work
from sacb.policies.multiscale.online import Question, State

# Bumps are placed where the best two of so many most played arms are close.
_LEADING_ARMS = 32
# Attributes that differ by decision are turned into terms for about so many candidates at a time.
_CANDIDATES = 2**16


class Memory(NamedTuple):
    """All that a refit starts from."""

    history: History
    progress: Array
    likelihood: Array
    arm_stats: Array
    attributes: Floats  # Each arm's, today.

    @classmethod
    def empty(cls, dim: int, attributes: Floats, costs: Floats) -> "Memory":
        stats = np.zeros(len(costs), exploration.ARM)
        stats["cost"] = costs
        history, rewards = History.empty(dim + attributes.shape[1]), record(likelihood.LIKELIHOOD, scale=1)
        return cls(history, record(online.PROGRESS), rewards, stats, attributes)

    def afresh(self, history: History, values: Floats, pulls: Ints, steps: int, clock: float) -> "Memory":
        """The same arms with this history, which has no estimates yet. The rewards' `values` set the link."""
        _, _, rewards, stats, _ = Memory.empty(0, self.attributes, self.arm_stats["cost"])
        likelihood.note_values(rewards[0], values)
        stats["played"], stats["pulls"], stats["plainness"] = steps, pulls, pulls
        progress = record(online.PROGRESS, steps=steps, clock=clock)
        return Memory(history, progress, rewards, stats, self.attributes)

    def copy(self) -> "Memory":
        """A refit changes only the records in place."""
        return self._replace(
            progress=self.progress.copy(), likelihood=self.likelihood.copy(), arm_stats=self.arm_stats.copy()
        )


class Fitted(NamedTuple):
    """A policy replaces this as a whole, so that Ctrl-C leaves it with all of a change or none."""

    state: State
    question: Question  # About all the arms, of which those in use are eligible.
    describer: Describer
    own_prior: Floats  # The variances of a new arm's own terms.
    families: Ints  # Of the context's terms.

    @classmethod
    def of(cls, memory: Memory, fit: Fit, floor: float, retired: tuple[int, ...]) -> "Fitted":
        history, progress, rewards, stats, attributes = memory
        stats["is_new"] = False
        arms, items = np.arange(len(stats)), fit.effects.describer.items(attributes)
        work, tuning = Work.of(fit.model, items), exploration.settings(floor)
        state = State(progress, history, rewards, fit.model, fit.regions, tuning, stats, work)
        question = Question.of(arms, ~np.isin(arms, retired)[None], items)
        return cls(state, question, fit.effects.describer, fit.smooth.own_prior, fit.smooth.term_families)

    @property
    def memory(self) -> Memory:
        state = self.state
        return Memory(self.history, state.progress, state.likelihood, state.arm_stats, self.attributes)

    @property
    def history(self) -> History:
        return self.state.history.take(slice(self.state.progress["kept"][0]))

    @property
    def attributes(self) -> Floats:
        return self.question.items.attributes

    def saved(self) -> dict[str, Array]:
        """Working space is zeroed, so that the saved bytes do not depend on what was last asked."""
        codings = self.state.model.encoding, self.describer.encoding
        scratch = [*self.state.work, self.question.estimates, self.question.places]
        scratch += [array for coding in codings for array in (coding.ranks, coding.z)]
        return {
            name: np.zeros_like(array) if any(array is other for other in scratch) else array
            for name, array in flattened(self).items()
        }

    def scores(
        self,
        contexts: Floats,
        arms: Ints,
        eligible: Mask,
        slots: int,
        streams: Array,
        items: Items | None = None,
        reported: tuple[bool, bool] = (True, True),
    ) -> Scores:
        """`reported` says whether the probabilities are wanted, and whether the estimates are."""
        chosen = np.empty((len(contexts), slots), dtype=np.int64)
        probabilities = np.zeros((len(contexts) * reported[0], slots, len(arms)))
        moments = np.empty((2, len(contexts) * reported[1], len(arms)))
        question = Question.of(arms, eligible, items or self.question.items)
        online.decide(self.state, question, contexts, streams, chosen, probabilities, moments)
        return Scores(chosen, probabilities, moments[0], moments[1])

    def scores_with(
        self,
        attributes: Floats,
        contexts: Floats,
        arms: Ints,
        eligible: Mask,
        slots: int,
        streams: Array,
        reported: tuple[bool, bool] = (True, True),
    ) -> Scores:
        """As `scores`, where the arms have these `attributes` (n, A, F) for each context."""
        parts, count = [], len(self.state.arm_stats)
        for start in range(0, len(contexts), step := _CANDIDATES // count):
            rows = slice(start, start + step)
            given = self.describer.items(attributes[rows].reshape(-1, attributes.shape[2]))
            # The kernel finds an item by its arm's number, and reads none of the other arms'.
            places = (count * np.arange(size := len(contexts[rows]))[:, None] + arms).ravel()
            items = Items._make(np.empty((size * count, part.shape[1]), part.dtype) for part in given)
            for part, own in zip(items, given, strict=True):
                part[places] = own
            allowed, states = (
                part[rows] if len(part) == len(contexts) else part for part in (eligible, streams)
            )
            parts.append(self.scores(contexts[rows], arms, allowed, slots, states, items, reported))
        return parts[0] if len(parts) == 1 else Scores(*map(np.concatenate, zip(*parts, strict=True)))

    def with_prices(self, arms: Ints, prices: Floats) -> "Fitted":
        """A copy in which these arms cost so much more."""
        stats = self.state.arm_stats.copy()
        stats["cost"][arms] += prices
        return self._replace(state=self.state._replace(arm_stats=stats))

    def hasten_refit(self, rewards: int) -> bool:
        """Bring the next refit nearer by so many rewards, and return whether it is now due."""
        progress = self.state.progress[0]
        progress.due = max(int(progress.due) - rewards, progress.steps)
        return bool(progress.due == progress.steps)

    def leading_means(self, contexts: Floats) -> Floats:
        """The estimates of the arms with the most rewards, in units of the rewards' scale."""
        arms = np.argsort(-self.state.arm_stats["pulls"], kind="stable")[:_LEADING_ARMS]
        everyone, stream = np.ones((1, len(arms)), np.bool_), np.zeros(1, np.uint64)
        means = self.scores(contexts, arms, everyone, 1, stream, reported=(False, True)).means
        return means / self.state.likelihood["scale"]

    def with_attributes(self, arms: Ints, values: Floats, count: int) -> "Fitted":
        """A copy with `count` arms, of which these have these attributes."""
        parts = [np.resize(part, (count, part.shape[1])) for part in self.question.items]
        for part, new in zip(parts, self.describer.items(values), strict=True):
            part[arms] = new
        eligible = np.resize(self.question.eligible, (1, count))
        return self._replace(question=Question.of(np.arange(count), eligible, Items._make(parts)))

    def with_new_arms(self, arms: Ints, values: Floats, costs: Floats) -> "Fitted":
        """A copy in which these arms start afresh. Each has a retired arm's number, or the next new one."""
        state, count = self.state, max(len(self.state.arm_stats), arms.max() + 1)
        stats = np.resize(state.arm_stats, count)
        stats[arms] = np.zeros(1, stats.dtype)
        stats["played"][arms] = state.progress["steps"]
        stats["is_new"][arms] = True
        stats["cost"][arms] = costs
        size = smooth.own_sizes(np.zeros(1), count, len(self.own_prior))[0]
        grown = self.with_attributes(arms, values, count)
        grown.question.eligible[0, arms] = True
        is_reused = (arms < len(state.arm_stats)).any()
        return grown._replace(
            state=state._replace(
                history=state.history.without_arms(arms) if is_reused else state.history,
                model=model.with_new_arms(state.model, arms, count, self.own_prior[:size]),
                arm_stats=stats,
            )
        )
