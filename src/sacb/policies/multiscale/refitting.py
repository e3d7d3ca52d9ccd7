"""When Multiscale refits, and what it does then: fit, test for a change, forget, and merge old rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from sacb.arguments import MAX_MAGNITUDE
from sacb.arrays import Array, Floats
from sacb.policies.core.state import Record
from sacb.policies.multiscale import change, constants, fitting, merging, partition, smooth
from sacb.policies.multiscale.history import History
from sacb.policies.multiscale.levels.categories import Totals
from sacb.policies.multiscale.levels.trees import Roughness
from sacb.policies.multiscale.online import State

_MIN_INTERVAL = 16
# A rise in log odds that noise hardly ever causes.
_DECISIVE = 12.0
# A token bucket bounds the cost of early refits. Each takes a credit for each row, a reward adds _CREDITS,
# and the bucket holds enough for _SAVED_REFITS.
_CREDITS, _SAVED_REFITS = 4, 8


@cache
def _threads() -> ThreadpoolController:
    return ThreadpoolController()


@dataclass
class Refitter:
    """All that one refit passes to the next, beyond the kernels' state."""

    changes: change.Changes = field(default_factory=change.Changes.none)
    strengths: Floats = field(default_factory=lambda: np.ones((2, smooth.FAMILIES)))
    roughness: Sequence[Roughness] = ()
    totals: Totals = field(default_factory=Totals.none)
    steps: int = 0  # At the last refit.
    interval: float = _MIN_INTERVAL
    credit: float = 0.0
    surprise: float = 0.0  # `partition.surprise` just after the last fit.
    changes_found: int = 0
    merged: int = 0  # How many of the oldest rows are merged. No change is sought among them.
    novel_since: float = -MAX_MAGNITUDE  # When new kinds of customers last began to come.
    is_balanced: bool = False  # Whether a period's successes and failures are known to come at one pace.

    def saved(self) -> dict[str, Any]:
        return vars(self) | {"changes": self.changes._asdict(), "totals": self.totals._asdict()}

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> "Refitter":
        parts: dict[str, Any] = {
            "changes": change.Changes(**saved["changes"]),
            "totals": Totals(**saved["totals"]),
        }
        return cls(**saved | parts)

    def _hazard(self, steps: int) -> float:
        return (constants.PRIOR_CHANGES + self.changes_found) / (steps + 1000)

    def _credit(self, steps: int) -> float:
        return self.credit + _CREDITS * (steps - self.steps)

    def review(self, state: State) -> None:
        """Bring the next refit forward if payoffs seem to have changed, or new kinds of customers came."""
        steps, kept, due, novel, _ = state.progress.item()
        credit = self._credit(steps)
        if credit < 0 or due <= steps + change.INTERVAL:
            return
        rows = state.history.rows[self.merged : kept]
        finding = change.find_change(state.regions, rows, self._hazard(steps), steps)
        if not finding.variance:
            latest = rows[self.steps - steps :]
            lost = change.find_lost_ranking(latest, state.likelihood[0], self._hazard(steps), steps)
            finding = lost if lost.variance else finding
        # In an unchanged population, a row falls out of a feature's range with a chance of about 2 / kept.
        expected = 2 * len(state.model.encoding.columns) * (steps - self.steps) / kept
        is_novel = novel > change.INTERVAL / 4 + 2 * expected
        # A level with almost no variance cannot learn from a surprise until a refit raises that variance.
        is_surprised = partition.surprise(state.regions) > self.surprise + _DECISIVE
        # A shared shift and new customers can wait, so they leave credit for a change between the arms.
        if finding.variance > 0 or (credit > 2 * kept and (is_novel or is_surprised or finding.shift)):
            if is_novel:
                self.novel_since = rows["time"][-min(4 * novel, steps - self.steps) :].min()
            self.interval = finding.window or change.INTERVAL
            self.credit -= kept
            # Not at once, so that a host can tell beforehand which rewards will be slow to learn.
            state.progress["due"] = steps + change.INTERVAL

    def refit(
        self, history: History, progress: Record, rewards: Record, setting: fitting.Setting
    ) -> tuple[History, fitting.Fit]:
        """Return the history with room for new rows, and its fit. The two records are brought up to date.

        Its draws depend on the number of rewards alone, so equal rewards give an equal model.
        """
        steps = int(progress.steps)
        generator = np.random.default_rng(steps)

        def fitted(history: History) -> fitting.Fit:
            novel = len(history.rows) - int(history.rows["time"].searchsorted(self.novel_since))
            given = setting._replace(
                strengths=self.strengths,
                roughness=self.roughness,
                is_balanced=self.is_balanced,
                totals=self.totals,
                recent=steps - self.steps,
                novel=novel,
            )
            # More threads would change the rounding, and are slower on matrices this small.
            with _threads().limit(limits=1, user_api="blas"):
                return fitting.fit(history, rewards, given, generator)

        find_change = change.find_change if self.is_balanced else change.find_settled_change
        # A new fit would hide this kind of change, so it is sought in the estimates that the last one made.
        latest = history.rows[len(history.rows) - steps + self.steps :]
        lost = change.find_lost_ranking(latest, rewards, self._hazard(steps))
        history = history.in_time_order().without_light_rows(generator)
        fit, recent = fitted(history), history.rows[history.rows["merged"].sum() :]
        finding = find_change(fit.regions, recent, self._hazard(steps)) if len(recent) else change.NO_CHANGE
        if (finding := finding if finding.variance > 0 else lost).variance > 0:
            self._forget(history.rows, finding, fit.regions.totals.shape[1])
            history = history.without_light_rows(generator)
            fit = fitted(history)
        if len(history.rows) > 7 * history.capacity // 8:
            history, self.totals = merging.merge_old_rows(
                history, self.totals, fit, rewards, setting.categories, generator
            )
        self.strengths, rows, kept = fit.smooth.strengths, history.rows, len(history.rows)
        self.roughness, self.surprise = fit.roughness, partition.surprise(fit.regions)
        self.credit = min(self._credit(steps), _SAVED_REFITS * kept)
        # After an early refit the intervals double, until they are back at their usual length.
        usual = (constants.GROWTH - 1) * np.where(rows["merged"], rows["weight"], rows["discount"]).sum()
        self.interval = max(min(2 * self.interval, usual), _MIN_INTERVAL)
        room = min(int(self.interval), history.capacity - kept)
        self.steps, self.merged = steps, int(history.rows["merged"].sum())
        progress.kept, progress.due, progress.novel = kept, steps + room, 0
        return history.with_room(room), fit

    def _forget(self, rows: Array, finding: change.Finding, groups: int) -> None:
        discounts, old = change.discounts(finding, rows, groups), rows[: -finding.window]
        old["weight"] *= discounts[old["arm"] % groups]
        old["discount"] *= discounts[old["arm"] % groups]
        self.totals = self.totals._replace(weights=self.totals.weights * discounts[self.totals.arms % groups])
        self.changes = self.changes.added(rows["time"][-finding.window], discounts)
        self.changes_found += 1
