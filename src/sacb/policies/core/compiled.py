"""Turns a policy's two kernels, `weigh` and `update`, into all the loops that Python and the simulator call.

    weigh(state, x, eligible, weights)   writes each arm's weight for the context x
    update(state, x, arm, reward)        learns one reward, and returns whether Python must step in
    pick(state, x, bits)                 optional: a faster draw from those weights when all arms are eligible

`state` is a tuple of arrays. Kernels cannot allocate, so when an array is full or a rebuild is due, `update`
returns True, the loop returns, `_maintain` runs, and the loop resumes at the next row.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from sacb.arguments import MAX_MAGNITUDE
from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import entry_point, inlined, kernel
from sacb.errors import InputError
from sacb.policies.core.policy import Policy
from sacb.policies.core.randomness import bits, draw

State = tuple[Array, ...]
Weigh = Callable[[State, Floats, Mask, Floats], None]
Update = Callable[[State, Floats, int, float], bool]
Pick = Callable[[State, Floats, int], int]
_REFUSED = -1


class Loops:
    def __init__(self, weigh: Weigh, update: Update, *, pick: Pick | None = None, cube: bool = True) -> None:
        low, high = (0.0, 1.0) if cube else (-MAX_MAGNITUDE, MAX_MAGNITUDE)

        @inlined
        def choose(state: State, x: Floats, stream: Array, everyone: Mask, weights: Floats) -> int:
            if pick is not None:
                return pick(state, x, bits(stream))
            weigh(state, x, everyone, weights)
            return draw(stream, weights)

        def choose_row(x: Floats, stream: Array, everyone: Mask, weights: Floats, state: State) -> int:
            return choose(state, x, stream, everyone, weights) if _within(x, low, high) else _REFUSED

        def choose_rows(
            contexts: Floats, eligible: Mask, arms: Ints, stream: Array, weights: Floats, state: State
        ) -> None:
            for row in range(len(contexts)):
                allowed = eligible[min(row, len(eligible) - 1)]
                if allowed.all():
                    arms[row] = choose(state, contexts[row], stream, allowed, weights)
                else:
                    weigh(state, contexts[row], allowed, weights)
                    arms[row] = draw(stream, weights)

        def learn_row(x: Floats, arm: int, reward: float, state: State) -> int:
            return int(update(state, x, arm, reward)) if _within(x, low, high) else _REFUSED

        def weigh_rows(contexts: Floats, eligible: Mask, weights: Floats, state: State) -> None:
            for row in range(len(contexts)):
                weigh(state, contexts[row], eligible[min(row, len(eligible) - 1)], weights[row])

        def learn_rows(
            contexts: Floats, arms: Ints, rewards: Floats, done: int, state: State
        ) -> tuple[int, bool]:
            for row in range(done, len(contexts)):
                if update(state, contexts[row], arms[row], rewards[row]):
                    return row + 1, True
            return len(contexts), False

        def play_rows(
            contexts: Floats,
            rewards: Floats,
            batch: int,
            arms: Ints,
            done: int,
            stream: Array,
            everyone: Mask,
            weights: Floats,
            state: State,
        ) -> tuple[int, bool]:
            if batch == 1:
                for row in range(np.uint32(done), np.uint32(len(contexts))):
                    x = contexts[row]
                    arm: Any = np.uint32(choose(state, x, stream, everyone, weights))
                    paused = update(state, x, arm, rewards[row, arm])
                    arms[row] = arm
                    if paused:
                        return row + 1, True
                return len(contexts), False
            # After a pause within a batch, the rest of that batch has its arms already.
            chosen = (done + batch - 1) // batch * batch
            for row in range(done, len(contexts)):
                if row == chosen:
                    chosen = min(row + batch, len(contexts))
                    for ahead in range(row, chosen):
                        arms[ahead] = choose(state, contexts[ahead], stream, everyone, weights)
                if update(state, contexts[row], arms[row], rewards[row, arms[row]]):
                    return row + 1, True
            return len(contexts), False

        owner = ".".join(f"{rule.__module__.rpartition('.')[2]}.{rule.__name__}" for rule in (weigh, update))
        self.choose_row = self._direct("choose_row", kernel(choose_row, owner=owner, nogil=False))
        self.learn_row = self._direct("learn_row", kernel(learn_row, owner=owner, nogil=False))
        self.choose_rows = kernel(choose_rows, owner=owner)
        self.weigh_rows = kernel(weigh_rows, owner=owner)
        self.learn_rows = kernel(learn_rows, owner=owner)
        self.play_rows = kernel(play_rows, owner=owner)

    def _direct(self, name: str, loop: Callable[..., int]) -> Callable[..., int]:
        """Typing the state would take longer than one row does, and every state of a policy has one type."""

        def first_call(*arguments: Any) -> int:
            setattr(self, name, entry_point(loop, *arguments))
            return loop(*arguments)

        return first_call


@inlined
def _within(x: Floats, low: float, high: float) -> bool:
    inside = True
    for axis in range(len(x)):
        inside &= low <= x[axis] <= high
    return inside


class CompiledPolicy(Policy):
    """A policy whose state is a few named arrays, and whose rules are kernels."""

    loops: ClassVar[Loops]
    # Set by a policy that is one stage of a larger one, to stop its loops for good.
    _finished = False
    # Arrays that kernels use only as working space.
    _unsaved: ClassVar[tuple[str, ...]] = ()

    def _hold(self, **arrays: Array) -> None:
        """Set the state. The kernels get the arrays as a tuple, in the order of their first mention."""
        self._arrays: dict[str, Array] = {**getattr(self, "_arrays", {}), **arrays}
        self._packed = tuple(self._arrays.values())
        self._row = np.empty(self.dim)
        self._everyone = np.ones(self.arms, dtype=np.bool_)
        self._scratch = np.empty(self.arms)

    def _maintain(self) -> None:
        """Do what `update` paused for."""

    def _choose_row(self, row: Floats) -> int:
        self._row[...] = row  # Strided or read-only rows would each compile a kernel of their own.
        return self.loops.choose_row(self._row, self._stream, self._everyone, self._scratch, self._packed)

    def _learn_row(self, row: Floats, arm: int, reward: float) -> bool:
        self._row[...] = row
        outcome = self.loops.learn_row(self._row, arm, reward, self._packed)
        if outcome > 0:
            self._maintain()
        return outcome != _REFUSED

    def _choose(self, contexts: Floats, eligible: Mask) -> Ints:
        arms = np.empty(len(contexts), dtype=np.int64)
        self.loops.choose_rows(contexts, eligible, arms, self._stream, self._scratch, self._packed)
        return arms

    def _weights(self, contexts: Floats, eligible: Mask) -> Floats:
        weights = np.empty((len(contexts), self.arms))
        self.loops.weigh_rows(contexts, eligible, weights, self._packed)
        return weights

    def _update(self, contexts: Floats, arms: Ints, rewards: Floats) -> None:
        self._update_until_finished(contexts, arms, rewards)

    def _play(self, contexts: Floats, rewards: Floats, batch: int, arms: Ints) -> None:
        self._play_until_finished(contexts, rewards, batch, arms)

    def _update_until_finished(self, contexts: Floats, arms: Ints, rewards: Floats) -> int:
        return self._run(lambda done: self.loops.learn_rows(contexts, arms, rewards, done, self._packed))

    def _play_until_finished(self, contexts: Floats, rewards: Floats, batch: int, arms: Ints) -> int:
        return self._run(
            lambda done: self.loops.play_rows(
                contexts,
                rewards,
                batch,
                arms,
                done,
                self._stream,
                self._everyone,
                self._scratch,
                self._packed,
            )
        )

    def _run(self, resume: Callable[[int], tuple[int, bool]]) -> int:
        done, paused = 0, True
        while paused and not self._finished:
            done, paused = resume(done)
            if paused:
                self._maintain()
        return done

    def _state(self) -> dict[str, Any]:
        return {name: array for name, array in self._arrays.items() if name not in self._unsaved}

    def _restore(self, state: dict[str, Any]) -> None:
        saved = {
            name: np.ascontiguousarray(state[name]) for name in self._arrays if name not in self._unsaved
        }
        for name, array in saved.items():
            if (array.dtype, array.ndim) != (self._arrays[name].dtype, self._arrays[name].ndim):
                raise InputError(f"the saved {name} do not fit the saved settings")
        self._hold(**saved)


def record(dtype: np.dtype[Any], **fields: float) -> Array:
    """An array of one record: the way that kernels get settings and counters."""
    head = np.zeros(1, dtype=dtype)
    for name, value in fields.items():
        head[name] = value
    return head


def doubled(array: Array) -> Array:
    grown = np.zeros((2 * len(array), *array.shape[1:]), dtype=array.dtype)
    grown[: len(array)] = array
    return grown
