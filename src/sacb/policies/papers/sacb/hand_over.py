"""The outline of Algorithm 1: one policy samples until it has estimated β, and another plays the rest."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, MISSING, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from sacb import arguments
from sacb.arrays import Floats, Ints, Mask
from sacb.errors import InputError
from sacb.policies.core.compiled import CompiledPolicy
from sacb.policies.core.policy import Policy, from_snapshot
from sacb.policies.papers.abse.cell_tree import TreePolicy
from sacb.policies.papers.common.bases import PaperPolicy, setting
from sacb.policies.papers.tree_ucb.policy import TreeUCB

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Family = Callable[[float], Policy]
_PLOT_POINTS = {1: 2**14, 2: 2**9}
# The points go in chunks: with many arms or features, all at once would take gigabytes.
_PLOT_CHUNK = 2**12


@dataclass(eq=False, repr=False)
class HandOverPolicy(PaperPolicy):
    """Samples, estimates the smoothness, and hands over to a base policy.

    Attributes:
        base: The policy that took over, or None while sampling lasts.
        hand_over_step: How many rewards had been learned at the hand-over, or None.
    """

    base: Policy | None = field(default=None, init=False)
    hand_over_step: int | None = field(default=None, init=False)
    _sampler: CompiledPolicy = field(init=False)

    horizon: int = setting(MISSING, arguments.whole, 3, arguments.MAX_HORIZON)
    smoothness: tuple[float, float] = setting((0.2, 1.0), arguments.interval, *arguments.SMOOTHNESS_LIMITS)
    _: KW_ONLY
    family: Family | None = None

    def _set_up(self) -> None:
        if self.family is not None and not callable(self.family):
            raise InputError(f"family must be a function from β to a policy, not {self.family!r}")
        self._sampler = self._new_sampler()
        # Refuse now what a base policy would refuse in mid-run. Memory peaks at an end of the range, or just
        # above β = 1, where local polynomials take over.
        low, high = self.smoothness
        for smoothness in {low, min(max(low, math.nextafter(1, 2)), high), high}:
            self._base_for(smoothness)

    @property
    @abstractmethod
    def estimated_smoothness(self) -> float | None:
        """β̂, clipped to the range, or None while sampling lasts."""

    @property
    def phase(self) -> str:
        return "sampling" if self.base is None else "handed over"

    def plot(self) -> "Figure":
        """The cells, and the arm played in each. Above two dimensions, a slice through the cube's centre."""
        from sacb.plots.cells import plot_cells

        side = _PLOT_POINTS[min(self.dim, 2)]
        shape = (side,) * min(self.dim, 2)
        grid = (np.indices(shape).reshape(len(shape), -1).T + 0.5) / side
        chunks = np.split(grid, len(grid) // _PLOT_CHUNK)
        winners, cells, depths = np.hstack([self._plotted(chunk) for chunk in chunks]).reshape(3, *shape)
        names = self.features or [f"x{axis + 1}" for axis in range(self.dim)]
        bounds = self.bounds or [(0.0, 1.0)] * self.dim
        return plot_cells(self._describe_phase(), winners, cells, depths, names, bounds)

    def _plotted(self, first_axes: Floats) -> tuple[Ints, Ints, Ints]:
        """At points of the plotted slice: the only arm in play, or else −1, and the cell with its depth."""
        points = np.full((len(first_axes), self.dim), 0.5)
        points[:, : first_axes.shape[1]] = first_axes
        in_play = np.ones((len(points), self.arms), dtype=np.bool_)
        if isinstance(self.base, TreePolicy):  # Its weights show only whose turn it is within a round.
            in_play = self.base._active_arms(points)
        elif self.base is not None:
            in_play = self._weights(points, in_play) > 0
        winners = np.where(in_play.sum(axis=1) == 1, in_play.argmax(axis=1), -1)
        if isinstance(self.base, TreePolicy | TreeUCB):
            return winners, *self.base._cells(points)
        return winners, np.zeros_like(winners), np.zeros_like(winners)

    def __repr__(self) -> str:
        return f"<{super().__repr__()}: {self._describe_phase()}>"

    def _describe_phase(self) -> str:
        if self.base is None:
            return "sampling has not ended"
        base = type(self.base).__name__
        return f"β̂ = {self.estimated_smoothness:.2f}, handed over to {base} at step {self.hand_over_step:,}"

    @abstractmethod
    def _new_sampler(self) -> CompiledPolicy:
        """The policy that plays until the hand-over."""

    @abstractmethod
    def _conclude(self) -> tuple[int, Policy]:
        """The number of rewards sampled, and the base policy, once the sampler has finished."""

    @abstractmethod
    def _default_base(self, smoothness: float) -> Policy:
        """A fresh base policy, where no `family` was given."""

    def _base_for(self, smoothness: float) -> Policy:
        if self.family is None:
            return self._default_base(smoothness)
        base = self.family(smoothness)
        if not isinstance(base, Policy) or (base.arms, base.dim, base.bounds) != (self.arms, self.dim, None):
            raise InputError(
                f"family must return a sacb.Policy with arms={self.arms}, dim={self.dim} and no bounds"
            )
        return base

    def _hand_over_if_finished(self) -> None:
        if self.base is None and self._sampler._finished:
            self.hand_over_step, self.base = self._conclude()

    def _current_policy(self) -> Policy:
        """The policy that is playing now. It draws from this policy's stream."""
        stage = self._sampler if self.base is None else self.base
        stage._stream = self._stream
        return stage

    def _weights(self, contexts: Floats, eligible: Mask) -> Floats:
        return self._current_policy()._weights(contexts, eligible)

    def _choose(self, contexts: Floats, eligible: Mask) -> Ints:
        return self._current_policy()._choose(contexts, eligible)

    def _needs_refit(self, rewards: Floats) -> bool:
        return self._current_policy()._needs_refit(rewards)

    def _choose_row(self, row: Floats) -> int:
        stage = self._current_policy()
        return stage._choose_row(row) if stage.needs_cube else -1

    def _learn_row(self, row: Floats, arm: int, reward: float) -> bool:
        stage = self._current_policy()
        learned = stage.needs_cube and stage._learn_row(row, arm, reward)
        self._hand_over_if_finished()
        return learned

    def _update(self, contexts: Floats, arms: Ints, rewards: Floats) -> None:
        done = 0
        if self.base is None:
            done = self._sampler._update_until_finished(contexts, arms, rewards)
            self._hand_over_if_finished()
        if done < len(arms):
            self._current_policy()._update(contexts[done:], arms[done:], rewards[done:])

    def _play(self, contexts: Floats, rewards: Floats, batch: int, arms: Ints) -> None:
        done = 0
        if self.base is None:
            self._sampler._stream = self._stream
            sampled = self._sampler._play_until_finished(contexts, rewards, batch, arms)
            self._hand_over_if_finished()
            # The sampler chose the whole of its last batch, and the base policy learns the rest of it.
            done = min(-(-sampled // batch) * batch, len(arms))
            rest = np.arange(sampled, done)
            self._update(contexts[rest], arms[rest], rewards[rest, arms[rest]])
        if done < len(arms):
            self._current_policy()._play(contexts[done:], rewards[done:], batch, arms[done:])

    def _snapshot(self) -> dict[str, Any]:
        """A function cannot be saved, so the file says whether `load` must be given the family again."""
        snapshot = super()._snapshot()
        snapshot["settings"]["family"] = None
        snapshot["functions"] = ["family"] if self.family and self.base is None else []
        return snapshot

    def _state(self) -> dict[str, Any]:
        return {
            "sampler": self._sampler._state(),
            "base": None if self.base is None else self.base._snapshot(),
            "hand_over_step": self.hand_over_step,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._sampler._restore(state["sampler"])
        self.base = None if state["base"] is None else from_snapshot(state["base"])
        self.hand_over_step = state["hand_over_step"]
