"""When Multiscale refits, and what it does then: fit, test for a change, forget, and merge old rows."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sacb.arguments import MAX_MAGNITUDE
from sacb.arrays import Array, Floats, Ints
from sacb.policies.core.state import Record
from sacb.policies.multiscale import (
    constants,
    exploration,
    forgetting,
    likelihood,
    reward_model,
    tree_builder,
)
from sacb.policies.multiscale.catalogue import fitting, ledger
from sacb.policies.multiscale.catalogue.model import CatalogueModel, own_part
from sacb.policies.multiscale.history import History, Rows
from sacb.policies.multiscale.level_effects import LevelTotals, as_totals
from sacb.policies.multiscale.online import MultiscaleState

_MIN_INTERVAL = 8
# An early refit costs a credit for each row. A reward earns this many, and at most 8 refits' worth is saved.
_CREDITS, _SAVED_REFITS = 4, 8


@dataclass
class Refitter:
    """All that one refit passes to the next, beyond the kernels' state."""

    changes: forgetting.Changes
    level_totals: LevelTotals = field(default_factory=LevelTotals.none)
    hyperparameters: reward_model.Hyperparameters = field(default_factory=reward_model.Hyperparameters)
    steps: int = 0  # At the last refit.
    interval: float = _MIN_INTERVAL
    credit: float = 0.0
    changes_found: int = 0
    merged: int = 0  # The merged rows, which are the oldest. No change is sought among them.
    novel_since: float = -MAX_MAGNITUDE  # When new kinds of customers last began to come.
    is_balanced: bool = False  # Whether a period's successes and failures are known to come at one pace.

    def saved(self) -> dict[str, Any]:
        return {
            name: part._asdict() if hasattr(part, "_asdict") else part for name, part in vars(self).items()
        }

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> "Refitter":
        kinds = {
            "changes": forgetting.Changes,
            "level_totals": LevelTotals,
            "hyperparameters": reward_model.Hyperparameters,
        }
        return cls(**saved | {name: kind(**saved[name]) for name, kind in kinds.items()})

    def _hazard(self, steps: int) -> float:
        return (constants.PRIOR_CHANGES + self.changes_found) / (steps + 1000)

    def _credit(self, steps: int) -> float:
        return self.credit + _CREDITS * (steps - self.steps)

    def review(self, state: MultiscaleState) -> None:
        """Bring the next refit forward if payoffs seem to have changed, or new kinds of customers came."""
        steps, kept, due, novel = state.progress[["steps", "kept", "due", "novel"]].item()
        credit = self._credit(steps)
        if credit < 0 or due <= steps + forgetting.INTERVAL:
            return
        rows = state.history.rows[self.merged : kept]
        finding = forgetting.find_change(state.regions, rows, self._hazard(steps), steps)
        # In an unchanged population, a row falls out of a feature's range with a chance of about 2 / kept.
        expected = 2 * len(own_part(state.model).encoding.columns) * (steps - self.steps) / kept
        is_novel = novel > forgetting.INTERVAL / 4 + 2 * expected
        # A shared shift and new customers can wait, so they leave credit for a change between the arms.
        if finding.variance > 0 or (credit > 2 * kept and (is_novel or finding.shift)):
            if is_novel:
                self.novel_since = rows["time"][-min(4 * novel, steps - self.steps) :].min()
            self.interval = finding.window or forgetting.INTERVAL
            self.credit -= kept
            # Not at once, so that a host can tell beforehand which rewards will be slow to learn.
            state.progress["due"] = steps + forgetting.INTERVAL

    def refit(
        self,
        history: History,
        progress: Array,
        rewards: Array,
        floor: float,
        arm_stats: Array,
        categories: tuple[int, ...],
        items: fitting.Items | None,
    ) -> MultiscaleState:
        """Its draws depend on the number of rewards alone, so equal rewards give an equal model.

        A catalogue has `items`. Its arms count here as the groups that `ledger` gives them.
        """
        steps, arms = int(progress["steps"][0]), ledger.groups(len(arm_stats))
        are_groups = arms < len(arm_stats)
        generator = np.random.default_rng(steps)

        def fitted(history: History) -> tuple[reward_model.Fit, forgetting.Regions]:
            y = likelihood.fit(rewards[0], history.rows)
            novel = len(y) - int(history.rows["time"].searchsorted(self.novel_since))
            scale = float(rewards["scale"][0])
            given = history, y, novel, categories, self.level_totals, scale
            if items is None:
                fit = reward_model.fit(*given, arms, self.hyperparameters, generator)
            else:
                fit = fitting.fit(*given, items, self.hyperparameters, generator)
            rewards["noise"] = fit.noise
            residuals = fit.residuals / math.sqrt(fit.noise)
            return fit, forgetting.lay_regions(
                fit.rows, residuals, history.rows, steps - self.steps, arms, generator
            )

        find_change = forgetting.find_change if self.is_balanced else forgetting.find_settled_change
        history = history.in_time_order().without_light_rows(generator)
        fit, regions = fitted(history)
        finding = find_change(regions, history.rows[history.rows["merged"].sum() :], self._hazard(steps))
        if finding.log_odds > 0:
            discounts = forgetting.discounts(
                finding, history.rows, arms, are_groups, are_linked=items is not None
            )
            self._forget(history.rows, finding, discounts, float(rewards["scale"][0]) * math.sqrt(fit.noise))
            history = history.without_light_rows(generator)
            fit, regions = fitted(history)
        if len(history.rows) > 7 * history.capacity // 8:
            history = self._merge_old_rows(history, fit, rewards[0], categories, arms, generator)
        self.hyperparameters = fit.hyperparameters
        arm_stats["is_new"] = False
        ratios = likelihood.noise_ratios(rewards[0], fit.rows, fit.residuals, arms)
        arm_stats["noise"] = 1.0 if are_groups else ratios

        kept, memory = len(history.rows), history.rows["weight"].sum()
        self.credit = min(self._credit(steps), _SAVED_REFITS * kept)
        # After an early refit the intervals double, until they are back at their usual length.
        usual = memory / 2 if memory < constants.EARLY_REWARDS else memory
        self.interval = max(min(2 * self.interval, usual), _MIN_INTERVAL)
        room = min(int(self.interval), history.capacity - kept)
        self.steps, self.merged = steps, int(history.rows["merged"].sum())
        progress["kept"], progress["memory"], progress["due"], progress["novel"] = (
            kept,
            memory,
            steps + room,
            0,
        )
        return MultiscaleState(
            progress,
            history.with_room(room),
            np.zeros((0, 3)),
            rewards,
            fit.model,
            regions,
            exploration.settings(floor, are_groups, rewards["distinct"][0] != likelihood.BERNOULLI),
            arm_stats,
            np.zeros((len(arm_stats), 4)),
        )

    def _forget(self, rows: Array, finding: forgetting.Finding, discounts: Floats, noise_sd: float) -> None:
        old = rows[: -finding.window]
        old["weight"] *= discounts[old["arm"]]
        old["shift"] += finding.shift * noise_sd
        self.level_totals = self.level_totals.discounted(discounts)
        self.changes = self.changes.added(rows["time"][-finding.window], finding.shift * noise_sd, discounts)
        self.changes_found += int(finding.variance > 0)

    def _merge_old_rows(
        self,
        history: History,
        fit: reward_model.Fit,
        rewards: Record,
        categories: tuple[int, ...],
        arms: int,
        generator: np.random.Generator,
    ) -> History:
        """Merge each arm's rows within small cells where the predictions agree, but for the latest rows."""
        count = len(history.rows) - 3 * history.capacity // 8
        old, rows, effects = (
            history.take(slice(count)),
            fit.rows.take(np.arange(count)),
            fit.effects[:, :count],
        )
        is_catalogue, is_counted = isinstance(fit.model, CatalogueModel), old.rows["merged"] == 0
        if is_catalogue:
            is_counted &= ledger.has_whole_own_part(old, len(fit.model.attributes))
        residuals = rows._replace(y=fit.residuals[:count], weight=rows.weight * is_counted)
        self.level_totals = as_totals(
            old.contexts, categories, residuals, effects, self.level_totals, arms, rewards.scale
        )
        y = rows.y - effects.sum(axis=0)
        predictions, most = rows._replace(y=y - residuals.y), history.capacity // 4
        excess = residuals.y / math.sqrt(fit.noise) - old.rows["residual"]
        if is_catalogue:
            fitted = rewards.centre + rewards.scale * predictions.y
            merged = ledger.merged(old, fitted, rewards.scale * residuals.y, excess, most, generator)
        else:
            cells = _cells(predictions, arms, most, generator)
            merged = old.merged(cells, rewards.centre + rewards.scale * y, excess, generator)
        return merged.joined(history.take(slice(count, None)))


def _cells(predictions: Rows, arms: int, most: int, generator: np.random.Generator) -> Ints:
    """Each row's cell, of at most `most`: its arm, and its leaf in a tree of the predictions."""
    everyone, mass = np.ones(len(predictions.y), dtype=np.bool_), 2 * predictions.weight.sum() / most
    while True:
        leaves = tree_builder.grow(predictions, everyone, arms, generator, least=2, mass=mass).leaves
        cells = leaves * arms + predictions.arm
        if len(np.unique(cells)) <= most:
            return cells
        mass *= 1.5
