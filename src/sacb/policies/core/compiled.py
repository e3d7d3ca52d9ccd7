"""Builds all the loops that Python and the simulator call from a policy's kernels.

    weigh(state, x, eligible, weights)   writes each arm's weight for the context x
    update(state, x, arm, reward)        learns one reward, and returns whether `_maintain` must run
    pick(state, x, bits)                 optional: a faster draw from those weights when all arms are eligible

`state` is a named tuple of arrays. Kernels cannot allocate, so when an array is full or a refit is due,
`update` returns True, the loop returns, `_maintain` runs in Python, and the loop resumes at the next row.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, Unpack

import numpy as np
from numba.core.errors import TypingError

from sacb.arguments import MAX_MAGNITUDE
from sacb.arrays import Array, Floats, Ints, Mask
from sacb.compiling import checked, entry_point, inlined, kernel, pasted
from sacb.errors import InputError
from sacb.fingerprint import Fingerprint, is_in_library
from sacb.policies.core.freezing import frozen
from sacb.policies.core.policy import Options, Policy
from sacb.policies.core.randomness import bits, check_weights, draw
from sacb.policies.core.state import flattened, restored

Weigh = Callable[[Any, Floats, Mask, Floats], None]
Update = Callable[[Any, Floats, int, float], bool]
Pick = Callable[[Any, Floats, int], int]
# What a loop over one row returns for a context that needs the full checks.
_OUT_OF_RANGE = -1


class Loops:
    """The loops for a policy's kernels. With `cube`, a single row off the unit cube takes a slower path."""

    def __init__(self, weigh: Weigh, update: Update, *, pick: Pick | None = None, cube: bool = True) -> None:
        self._rules, self._cube = (weigh, update, pick), cube
        self.is_builtin = all(is_in_library(rule.__module__) for rule in self._rules if rule)
        if self.is_builtin:
            names = [
                part for rule in (weigh, update) for part in (*rule.__module__.split(".")[-2:], rule.__name__)
            ]
            owner = ".".join(names) + ".picking" * (pick is not None) + ".unbounded" * (not cube)
            self._build(weigh, update, pick, owner)

    def current(self) -> "Loops":
        """The loops for a user's kernels as they are now, with the helpers and constants that they use."""
        return _frozen_loops(self._rules, self._cube)

    def __getattr__(self, name: str) -> Any:
        """Only frozen copies of a user's kernels are compiled, so look each loop up among theirs."""
        if not name.endswith(("_row", "_rows")):
            raise AttributeError(name)
        return getattr(self.current(), name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the kernels and not the machine code, for a sweep's fingerprint or a Dask worker."""
        return _frozen_loops, (frozen(self._rules, {}), self._cube)

    def __deepcopy__(self, _: Any) -> "Loops":
        return self

    def _build(self, weigh: Weigh, update: Update, pick: Pick | None, owner: str) -> None:
        low, high = (0.0, 1.0) if self._cube else (-MAX_MAGNITUDE, MAX_MAGNITUDE)
        is_builtin = self.is_builtin

        @pasted
        def choose(state: Any, x: Floats, stream: Array, all_arms: Mask, weights: Floats) -> int:
            if pick is not None:
                return pick(state, x, bits(stream))
            weigh(state, x, all_arms, weights)
            if not is_builtin:
                check_weights(weights)
            return draw(stream, weights)

        def choose_row(x: Floats, stream: Array, all_arms: Mask, weights: Floats, state: Any) -> int:
            return choose(state, x, stream, all_arms, weights) if _within(x, low, high) else _OUT_OF_RANGE

        def choose_rows(
            contexts: Floats, eligible: Mask, arms: Ints, stream: Array, weights: Floats, state: Any
        ) -> None:
            for row in range(len(contexts)):
                allowed = eligible[min(row, len(eligible) - 1)]
                if allowed.all():
                    arms[row] = choose(state, contexts[row], stream, allowed, weights)
                else:
                    weigh(state, contexts[row], allowed, weights)
                    arms[row] = draw(stream, weights)

        def learn_row(x: Floats, arm: int, reward: float, state: Any) -> int:
            return int(update(state, x, arm, reward)) if _within(x, low, high) else _OUT_OF_RANGE

        def weigh_rows(contexts: Floats, eligible: Mask, weights: Floats, state: Any) -> None:
            for row in range(len(contexts)):
                weigh(state, contexts[row], eligible[min(row, len(eligible) - 1)], weights[row])

        def learn_rows(
            contexts: Floats, arms: Ints, rewards: Floats, done: int, state: Any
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
            all_arms: Mask,
            weights: Floats,
            state: Any,
        ) -> tuple[int, bool]:
            # A loop without the bookkeeping of batches. Only a policy with a `pick` is quick enough to gain.
            if pick is not None and batch == 1:
                for row in range(np.uint32(done), np.uint32(len(contexts))):
                    x = contexts[row]
                    arm: Any = np.uint32(choose(state, x, stream, all_arms, weights))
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
                        arms[ahead] = choose(state, contexts[ahead], stream, all_arms, weights)
                if update(state, contexts[row], arms[row], rewards[row, arms[row]]):
                    return row + 1, True
            return len(contexts), False

        def compiled(loop: Callable[..., Any], nogil: bool = True) -> Callable[..., Any]:
            loop = kernel(loop, owner=owner, nogil=nogil)
            return loop if is_builtin else _explaining_failure(loop)

        self.choose_row = self._without_dispatch("choose_row", compiled(choose_row, nogil=False))
        self.learn_row = self._without_dispatch("learn_row", compiled(learn_row, nogil=False))
        self.choose_rows = compiled(choose_rows)
        self.weigh_rows = compiled(weigh_rows)
        self.learn_rows = compiled(learn_rows)
        self.play_rows = compiled(play_rows)

    def _without_dispatch(self, name: str, loop: Callable[..., int]) -> Callable[..., int]:
        """Call the machine code directly: finding the arguments' types takes longer than one row does.

        This is safe because the state of every instance of a built-in policy has the same type.
        """

        def first_call(*arguments: Any) -> int:
            setattr(self, name, entry_point(loop, *arguments))
            return loop(*arguments)

        return first_call if self.is_builtin else loop


def _explaining_failure(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Put the rules for kernels before Numba's own message, which is long and does not know them."""

    @wraps(loop)
    def explaining(*arguments: Any) -> Any:
        try:
            return loop(*arguments)
        except TypingError as error:
            raise InputError(
                "Numba cannot compile this policy's kernels. They must not make arrays, as np.ones(k) and "
                f"array + array do, and their state is the named tuple in `_arrays`. It says:\n{error}"
            ) from None

    return explaining


_loops_by_digest: dict[str, Loops] = {}


def _frozen_loops(rules: Any, cube: bool) -> Loops:
    """Loops for copies of a user's kernels, which are cached under the digest of those copies."""
    rules = frozen(rules, {})
    digest = Fingerprint(f"the kernel {rules[0].__name__}", (rules, cube)).digest[:32]
    if digest not in _loops_by_digest:
        loops = Loops(rules[0], rules[1], pick=rules[2], cube=cube)
        copies: dict[Any, Any] = {}
        weigh, update, pick = frozen(rules, copies)
        for function in copies.values():
            # The linker tells machine code apart by name.
            function.__qualname__ += f".{digest}"
            checked(function)
        loops._build(weigh, update, pick, digest)
        _loops_by_digest.setdefault(digest, loops)
    return _loops_by_digest[digest]


@inlined
def _within(x: Floats, low: float, high: float) -> bool:
    inside = True
    for axis in range(len(x)):
        inside &= low <= x[axis] <= high
    return inside


class CompiledPolicy(Policy):
    """A policy whose rules are kernels: `loops = Loops(weigh, update)`, with their state in `_arrays`.

    A user's kernels are plain functions. Each new policy runs them, and all that they call or read, as they
    are when it is made.
    """

    loops: Loops
    _arrays: Any
    # Set by a policy that is one stage of a larger one, to stop its loops for good.
    _finished = False
    # Arrays that kernels use only as working space.
    _unsaved: ClassVar[tuple[str, ...]] = ()

    def __init__(self, arms: int, dim: int, **options: Unpack[Options]) -> None:
        super().__init__(arms, dim, **options)
        if isinstance(loops := getattr(type(self), "loops", None), Loops) and not loops.is_builtin:
            self.loops = loops.current()
        self._allocate_scratch()

    def _allocate_scratch(self) -> None:
        self._row = np.zeros(self.dim)
        self._all_arms = np.ones(self.arms, dtype=np.bool_)
        self._scratch = np.zeros(self.arms)

    def _choose_row(self, row: Floats) -> int:
        self._row[...] = row  # Strided or read-only rows would each compile a kernel of their own.
        return self.loops.choose_row(self._row, self._stream, self._all_arms, self._scratch, self._arrays)

    def _learn_row(self, row: Floats, arm: int, reward: float) -> bool:
        self._row[...] = row
        outcome = self.loops.learn_row(self._row, arm, reward, self._arrays)
        if outcome > 0:
            self._maintain()
        return outcome != _OUT_OF_RANGE

    def _choose(self, contexts: Floats, eligible: Mask) -> Ints:
        arms = np.empty(len(contexts), dtype=np.int64)
        self.loops.choose_rows(contexts, eligible, arms, self._stream, self._scratch, self._arrays)
        return arms

    def _weights(self, contexts: Floats, eligible: Mask) -> Floats:
        weights = np.empty((len(contexts), self.arms))
        self.loops.weigh_rows(contexts, eligible, weights, self._arrays)
        return weights

    def _update(self, contexts: Floats, arms: Ints, rewards: Floats) -> None:
        self._update_until_finished(contexts, arms, rewards)

    def _play(self, contexts: Floats, rewards: Floats, batch: int, arms: Ints) -> None:
        self._play_until_finished(contexts, rewards, batch, arms)

    def _update_until_finished(self, contexts: Floats, arms: Ints, rewards: Floats) -> int:
        return self._run(lambda done: self.loops.learn_rows(contexts, arms, rewards, done, self._arrays))

    def _play_until_finished(self, contexts: Floats, rewards: Floats, batch: int, arms: Ints) -> int:
        inputs, working = (contexts, rewards, batch, arms), (self._stream, self._all_arms, self._scratch)
        return self._run(lambda done: self.loops.play_rows(*inputs, done, *working, self._arrays))

    def _run(self, resume: Callable[[int], tuple[int, bool]]) -> int:
        """Run a loop through its pauses, and return the number of rows that it learned."""
        done, paused = 0, True
        while paused and not self._finished:
            done, paused = resume(done)
            if paused:
                self._maintain()
        return done

    def _state(self) -> dict[str, Any]:
        return {name: array for name, array in flattened(self._arrays).items() if name not in self._unsaved}

    def _restore(self, state: dict[str, Any]) -> None:
        self._arrays = restored(self._arrays, state, self._unsaved)
