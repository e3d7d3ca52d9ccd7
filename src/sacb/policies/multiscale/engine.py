"""How a Multiscale chooses, learns, refits and is saved, once its input has been checked."""

import copy
from typing import Any

import numpy as np

from sacb import arguments
from sacb.arrays import Array, Floats, Ints, Mask
from sacb.errors import InputError
from sacb.policies.core.policy import Policy, Scores
from sacb.policies.core.state import restored
from sacb.policies.multiscale import attributes as attribute_input
from sacb.policies.multiscale import change, likelihood, migration, online, revising
from sacb.policies.multiscale.fitted import Fitted, Memory
from sacb.policies.multiscale.fitting import Setting
from sacb.policies.multiscale.refitting import Refitter


class Engine(Policy):
    """The methods that `Policy` and the hosts call. `Multiscale` adds those that users call."""

    floor: float
    categories: tuple[int, ...]
    _schema: attribute_input.Schema
    _fitted: Fitted
    _refitter: Refitter
    _retired: tuple[int, ...] = ()

    def _in_use(self, eligible: Mask) -> Mask:
        if self._retired and not (eligible := eligible & self._fitted.question.eligible).any(axis=1).all():
            raise InputError("all eligible arms are retired: list another, or add one with add_arms")
        return eligible

    def _ask(
        self,
        contexts: Floats,
        eligible: Mask,
        slots: int | None,
        stream: Array,
        attributes: Any = None,
        reported: tuple[bool, bool] = (False, False),
    ) -> Scores:
        fitted, slots = self._fitted, 1 if slots is None else arguments.whole("slots", slots, 1, self.arms)
        for row in np.flatnonzero(eligible.sum(axis=1) < slots):
            raise InputError(
                f"slots={slots} needs as many eligible arms, but row {row} has only {eligible[row].sum()}"
            )
        if attributes is None or not len(contexts):
            return fitted.scores(contexts, fitted.question.arms, eligible, slots, stream, None, reported)
        today = np.broadcast_to(fitted.attributes, (len(contexts), *fitted.attributes.shape))
        values = attribute_input.changed(today, attributes, self._schema)
        return fitted.scores_with(values, contexts, fitted.question.arms, eligible, slots, stream, reported)

    def _scores(
        self,
        contexts: Floats,
        arms: Ints,
        eligible: Mask,
        slots: int,
        streams: Array,
        attributes: Floats | None,
        prices: Floats | None,
    ) -> Scores:
        fitted = self._fitted if prices is None else self._fitted.with_prices(arms, prices)
        if attributes is None:
            found = fitted.scores(contexts, arms, eligible, slots, streams)
        else:
            values = np.where(np.isnan(attributes), fitted.attributes[arms], attributes)
            found = fitted.scores_with(values, contexts, arms, eligible, slots, streams)
        return found if prices is None else found._replace(means=found.means + prices)

    def _choose_row(self, row: Floats) -> int:
        if not arguments.all_within(row, -arguments.MAX_MAGNITUDE, arguments.MAX_MAGNITUDE):
            return -1
        state, question, chosen = self._fitted.state, self._fitted.question, np.full((1, 1), -1)
        online.decide(state, question, row[None].copy(), self._stream, chosen, *online.NO_REPORTS)
        return chosen.item()

    def _choose(self, contexts: Floats, eligible: Mask) -> Ints:
        return self._ask(contexts, self._in_use(eligible), None, self._stream).chosen[:, 0]

    def _weights(self, contexts: Floats, eligible: Mask) -> Floats:
        found = self._ask(contexts, self._in_use(eligible), None, self._stream.copy(), None, (True, False))
        return found.probabilities[:, 0]

    def _play(self, contexts: Floats, rewards: Floats, batch: int, arms: Ints) -> None:
        self._in_use(self._fitted.question.eligible)
        done, chosen, lesson = 0, arms.reshape(-1, 1), online.lesson(0, 0.0)
        while done < len(arms):
            state, question, stream = self._fitted.state, self._fitted.question, self._stream
            done, paused = online.play(
                state, question, contexts, rewards, batch, stream, chosen, lesson, done, *online.NO_REPORTS
            )
            if paused:
                self._maintain()

    def _learn_row(self, row: Floats, arm: int, reward: float) -> bool:
        if is_plain := arguments.all_within(row, -arguments.MAX_MAGNITUDE, arguments.MAX_MAGNITUDE):
            self._learn(row[None].copy(), online.lesson(arm, reward))
        return is_plain

    def _update(self, contexts: Floats, arms: Ints, rewards: Floats) -> None:
        self._learn(contexts, online.lessons(arms, rewards))

    def _update_at(self, contexts: Floats, arms: Ints, rewards: Floats, times: Floats) -> None:
        self._learn(contexts, online.lessons(arms, rewards, times))

    def _learn(self, contexts: Floats, lessons: Array, attributes: Floats | None = None) -> None:
        done = 0
        while done < len(lessons):
            # The kernel pauses within so many rows. A refit may then change the discounts and the items.
            fitted, rows = self._fitted, slice(done, done + change.INTERVAL)
            part, changes = lessons[rows], self._refitter.changes
            if len(changes.times):
                part["discount"] = changes.applied_to(part["time"], part["arm"])
            items = fitted.question.items if attributes is None else fitted.describer.items(attributes[rows])
            count, paused = online.learn(fitted.state, items, attributes is not None, contexts[rows], part)
            done += count
            if paused:
                self._maintain()

    def _assume_balanced(self) -> None:
        self._refitter.is_balanced = True

    def _revise(self, contexts: Floats, arms: Ints, times: Floats, rewards: Floats, weights: Floats) -> None:
        lessons = online.lessons(arms, rewards[1], times, weights[1])
        lessons["old_reward"], lessons["old_weight"] = rewards[0], weights[0]
        lessons["discount"] = self._refitter.changes.applied_to(times, arms)
        revising.revise(self._fitted, contexts, lessons)

    def _needs_refit(self, rewards: Floats) -> bool:
        state = self._fitted.state
        steps, _, due, *_ = state.progress.item()
        # The next test of change may call for a refit, which then comes one interval later.
        earliest = (steps // change.INTERVAL + 2) * change.INTERVAL
        return steps + len(rewards) >= min(due, earliest) or likelihood.note_values(
            state.likelihood.copy()[0], rewards
        )

    def _maintain(self) -> None:
        state = self._fitted.state
        if state.progress["steps"][0] >= state.progress["due"][0]:
            self._refit(self._fitted.memory)
        else:
            self._refitter.review(state)

    def _refit(self, memory: Memory) -> None:
        # It works on copies, so that an interrupted refit leaves the old model whole.
        memory, refitter = memory.copy(), copy.copy(self._refitter)
        kinds = self.categories, self._schema.categories
        setting = Setting(memory.attributes, *kinds, lambda x: self._fitted.leading_means(x))
        history, fit = refitter.refit(memory.history, memory.progress[0], memory.likelihood[0], setting)
        fitted = Fitted.of(memory._replace(history=history), fit, self.floor, self._retired)
        vars(self).update(_fitted=fitted, _refitter=refitter)

    def _state(self) -> dict[str, Any]:
        arms = {"retired": self._retired, "attribute_categories": self._schema.categories}
        return {"arrays": self._fitted.saved(), "refitter": self._refitter.saved()} | arms

    def _restore(self, state: dict[str, Any]) -> None:
        self._retired = tuple(state.get("retired", ()))
        self._schema = self._schema._replace(categories=tuple(state.get("attribute_categories", ())))
        memory = self._fitted.memory
        if "arrays" not in state:
            history, steps, clock, pulls, values, self._refitter = migration.read(state)
            self._refit(memory.afresh(history, values, pulls, steps, clock))
            # A second sweep lets the smooth and the rough parts settle what is whose.
            self._refit(self._fitted.memory)
            return
        self._refitter = Refitter.restored(state["refitter"])
        if state["arrays"].keys() == self._fitted.saved().keys():
            self._fitted = restored(self._fitted, state["arrays"])
        else:  # The model had other parts then, so it is fitted again to the rows that it remembered.
            memory = restored(memory, state["arrays"])
            self._refit(memory._replace(history=memory.history.take(slice(memory.progress["kept"][0]))))
