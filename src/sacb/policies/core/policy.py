"""The interface that every policy shares."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, TypedDict

import numpy as np

from sacb import arguments
from sacb.arguments import MAX_MAGNITUDE
from sacb.arrays import Floats, Ints, Mask
from sacb.errors import InputError
from sacb.files import StrPath, replacing
from sacb.policies.core import inputs, saving
from sacb.policies.core.randomness import draw_rows, new_stream

POLICIES: dict[str, type["Policy"]] = {}
_FLOAT = np.dtype(np.float64)
_WHOLE = (int, np.integer)
_REAL = (float, int, np.integer, np.floating)


class Options(TypedDict, total=False):
    """The keyword arguments that every policy takes. See `Policy`."""

    seed: int | None
    rewards: tuple[float, float] | None
    features: Sequence[str] | None
    bounds: Sequence[tuple[float, float]] | tuple[float, float] | None


class Scores(NamedTuple):
    """What a policy that fills slots gives its host, for n contexts, S slots and A arms in question."""

    chosen: Ints  # (n, S), as places among those arms.
    probabilities: Floats  # (n, S, A)
    means: Floats  # (n, A), in the rewards' units.
    sds: Floats


class Policy(ABC):
    """Chooses one of `arms` actions for each context of `dim` features, and learns from the rewards.

    A subclass writes `_weights` and `_update`, and `_state` and `_restore` for saving. With a `name` it
    can be simulated by that name and loaded, and `sacb.check_policies` finds it.

    Args:
        seed: Fixes the random draws.
        rewards: The range (low, high) outside which a reward is refused as a mistake.
        features: The names by which frames and dicts are read. By default, those of the first one.
        bounds: Each feature's (low, high), for a policy that works on the unit cube.
    """

    name: ClassVar[str] = ""
    needs_cube: ClassVar[bool] = False
    takes_missing: ClassVar[bool] = False
    takes_text: ClassVar[bool] = False
    can_revise: ClassVar[bool] = False
    _min_dim: ClassVar[int] = 1
    _max_arms: ClassVar[int] = arguments.MAX_ARMS

    def __init_subclass__(cls) -> None:
        if cls.__dict__.get("name"):
            POLICIES[cls.name] = cls

    def __init__(
        self,
        arms: int,
        dim: int,
        *,
        seed: int | None = None,
        rewards: tuple[float, float] | None = None,
        features: Sequence[str] | None = None,
        bounds: Sequence[tuple[float, float]] | tuple[float, float] | None = None,
    ) -> None:
        self.arms = arguments.whole("arms", arms, 2, self._max_arms)
        self.dim = arguments.whole("dim", dim, self._min_dim, arguments.MAX_DIM)
        self.seed = None if seed is None else arguments.whole("seed", seed, 0)
        self.rewards = None if rewards is None else arguments.interval("rewards", rewards)
        self.features = None if features is None else inputs.feature_names(features, self.dim)
        if bounds is not None and not self.needs_cube:
            raise InputError(f"{type(self).__name__} takes features in any units: leave out bounds")
        self.bounds = None if bounds is None else inputs.feature_bounds(bounds, self.dim)
        low, high = self.rewards or (-np.inf, np.inf)
        self._min_reward, self._max_reward = max(low, -MAX_MAGNITUDE), min(high, MAX_MAGNITUDE)
        self._stream = new_stream(self.seed)
        self._has_learned = False
        self._plain_shape = (self.dim,) if self.bounds is None else None

    def choose(self, x: Any, eligible: Any = None) -> Any:
        """Draw an arm for one context of shape (d,), or an array of arms for a batch (n, d).

        `eligible` lists the arms allowed, or holds one such list for each row. Choosing changes nothing
        but the random stream, so a decision whose reward never comes costs nothing.
        """
        if eligible is None and (row := self._plain_row(x)) is not None:
            arm = self._choose_row(row)
            if arm >= 0:
                return arm
        contexts, single, schema = self._contexts(x)
        arms = self._choose(contexts, inputs.eligibility(eligible, self.arms, len(contexts)))
        self._keep_schema(schema)
        return int(arms[0]) if single else arms

    def probabilities(self, x: Any, eligible: Any = None) -> Floats:
        """What `choose` would draw from now, with shape (K,) or (n, K). Changes nothing."""
        contexts, single, _ = self._contexts(x)
        weights = self._weights(contexts, inputs.eligibility(eligible, self.arms, len(contexts)))
        probabilities = weights / weights.sum(axis=1, keepdims=True)
        return probabilities[0] if single else probabilities

    def learn(self, x: Any, arms: Any, rewards: Any) -> None:
        """Learn the reward of one decision or of many, at any time and in any order."""
        if not (
            isinstance(arms, _WHOLE)
            and isinstance(rewards, _REAL)
            and 0 <= arms < self.arms
            and self._min_reward <= (reward := float(rewards)) <= self._max_reward
            and (row := self._plain_row(x)) is not None
            and self._learn_row(row, int(arms), reward)
        ):
            contexts, pulled, earned, schema = self._checked_rewards(x, arms, rewards)
            self._keep_schema(schema)
            self._update(contexts, pulled, earned)
        self._has_learned = True

    def play(self, x: Any, rewards: Any, batch: int = 1) -> Ints:
        """Choose and learn along rows for which every arm's reward (n, K) is known, and return the arms.

        The result is that of calling `choose` and then `learn` on each `batch` rows in turn.
        """
        contexts, _, schema = self._contexts(x)
        table = arguments.floats("rewards", rewards)
        if table.shape != (len(contexts), self.arms):
            raise InputError(f"rewards must have shape {(len(contexts), self.arms)}, not {table.shape}")
        if not arguments.all_within(table, self._min_reward, self._max_reward):
            for column in table.T:
                inputs.rewards(column, self._min_reward, self._max_reward, len(table))
        arms = np.empty(len(contexts), dtype=np.int64)
        batch = arguments.whole("batch", batch, 1, arguments.MAX_HORIZON)
        self._keep_schema(schema)
        self._play(contexts, table, batch, arms)
        self._has_learned = True
        return arms

    def save(self, path: StrPath) -> None:
        """Write the whole state, random stream included, for `sacb.load`."""
        with replacing(path) as file:
            saving.write(file, self._snapshot())

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that would make this policy afresh."""
        own = inspect.signature(type(self)).parameters.values()
        names = [parameter.name for parameter in own if parameter.kind is not parameter.VAR_KEYWORD]
        if len(names) < len(own):
            names += Options.__annotations__
        return {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self.settings.items() if value is not None)
        return f"{type(self).__name__}({given})"

    @abstractmethod
    def _weights(self, contexts: Floats, eligible: Mask) -> Floats:
        """Weights (n, K) in proportion to the probabilities. `eligible` has shape (n, K) or (1, K)."""

    @abstractmethod
    def _update(self, contexts: Floats, arms: Ints, rewards: Floats) -> None:
        """Learn from rows that have been checked."""

    @abstractmethod
    def _state(self) -> dict[str, Any]:
        """All that has been learned, as arrays and JSON values in nested dicts."""

    @abstractmethod
    def _restore(self, state: dict[str, Any]) -> None:
        """Restore the state that `_state` returned."""

    def _choose(self, contexts: Floats, eligible: Mask) -> Ints:
        arms = np.empty(len(contexts), dtype=np.int64)
        weights = arguments.floats("weights", self._weights(contexts, eligible))
        if weights.shape != (shape := (len(contexts), self.arms)):
            raise InputError(f"{type(self).__name__}._weights must return shape {shape}, not {weights.shape}")
        draw_rows(self._stream, weights, arms)
        return arms

    def _play(self, contexts: Floats, rewards: Floats, batch: int, arms: Ints) -> None:
        all_arms = inputs.eligibility(None, self.arms, 1)
        for start in range(0, len(arms), batch):
            rows = np.arange(start, min(start + batch, len(arms)))
            arms[rows] = self._choose(contexts[rows], all_arms)
            self._update(contexts[rows], arms[rows], rewards[rows, arms[rows]])

    def _update_at(self, contexts: Floats, arms: Ints, rewards: Floats, times: Floats) -> None:
        """Learn from rows whose decisions were made at these times. Only a policy that forgets needs them."""
        self._update(contexts, arms, rewards)

    def _maintain(self) -> None:  # noqa: B027  Most policies never need it.
        """Grow the arrays or refit, once that is due."""

    def _needs_refit(self, rewards: Floats) -> bool:
        """Whether these next rewards would trigger a refit on all the earlier ones."""
        return False

    def _choose_row(self, row: Floats) -> int:
        """A fast path for one unchecked row. A negative result falls back to the checked batch path."""
        return -1

    def _learn_row(self, row: Floats, arm: int, reward: float) -> bool:
        """A fast path for one unchecked row. False means that nothing changed: use the checked batch path."""
        return False

    def _reseed(self, seed: int) -> None:
        self._stream = new_stream(seed)

    def _snapshot(self) -> dict[str, Any]:
        if POLICIES.get(self.name) is not type(self):
            raise InputError(f"{type(self).__name__} needs a `name` of its own before it can be saved")
        return {
            "policy": self.name,
            "settings": self.settings,
            "stream": self._stream,
            "has_learned": self._has_learned,
            "state": self._state(),
        }

    def _plain_row(self, x: Any) -> Floats | None:
        """`x` as an array if it is one row of floats that can take the fast path."""
        if type(x) is not np.ndarray:
            if type(x) not in (list, tuple) or not all(isinstance(value, float) for value in x):
                return None
            x = np.array(x)
        return x if x.dtype is _FLOAT and x.shape == self._plain_shape else None

    def _contexts(self, x: Any) -> tuple[Floats, bool, inputs.Schema]:
        """The checked rows, whether `x` was a single row, and the feature names and kinds that it had."""
        features, text = self.features, frozenset[int]()
        if (columns := inputs.named_columns(x)) is not None:
            if features is None and self._has_learned:
                raise InputError(
                    "this policy has learned from unnamed arrays, so it cannot match columns by name: "
                    "pass an array, or make the policy with features=[...]"
                )
            features = features or inputs.feature_names(columns, self.dim)
            x, text = self._encode(inputs.pick_columns(columns, features), features)
        elif self.takes_text and (cells := inputs.cells_with_text(x, self.dim)) is not None:
            x, text = self._encode(cells, features or range(self.dim))
        rows, single = inputs.contexts(x, self.dim)
        low, high = (0.0, 1.0) if self.needs_cube else (-MAX_MAGNITUDE, MAX_MAGNITUDE)
        if self.bounds is None and arguments.all_within(rows, low, high):
            return rows, single, inputs.Schema(features, text)
        if not self.takes_missing:
            inputs.refuse_contexts(rows, np.isnan(rows), features, "this policy takes no missing values")
        inputs.refuse_contexts(rows, abs(rows) > MAX_MAGNITUDE, features, "features must be finite")
        if self.needs_cube:
            lows, highs = np.array(self.bounds or [(0.0, 1.0)]).T
            remedy = "features must lie within the policy's bounds=[(low, high), ...], by default (0, 1)"
            inputs.refuse_contexts(rows, (rows < lows) | (rows > highs), features, remedy)
            rows = (rows - lows) / (highs - lows)
        return rows, single, inputs.Schema(features, text)

    def _checked_rewards(self, x: Any, arms: Any, rewards: Any) -> tuple[Floats, Ints, Floats, inputs.Schema]:
        contexts, _, schema = self._contexts(x)
        pulled = inputs.arms(arms, self.arms, len(contexts))
        earned = inputs.rewards(rewards, self._min_reward, self._max_reward, len(pulled))
        return contexts, pulled, earned, schema

    def _encode(self, columns: Sequence[Any], names: Sequence[Any]) -> tuple[Floats, frozenset[int]]:
        """The columns as numbers, and the positions of those that were text."""
        pairs = zip(names, columns, strict=True)
        numbers = [arguments.floats(f"feature {name!r}", column) for name, column in pairs]
        return inputs.stack(numbers), frozenset()

    def _keep_schema(self, schema: inputs.Schema) -> None:
        """Keep the feature names of a call that has passed its checks."""
        self.features = schema.features


def from_snapshot(snapshot: dict[str, Any], **functions: Any) -> Policy:
    if snapshot["policy"] not in POLICIES:
        raise InputError(f"there is no policy {snapshot['policy']!r}: import the module that defines it")
    policy = POLICIES[snapshot["policy"]](**snapshot["settings"] | functions)
    policy._restore(snapshot["state"])
    policy._stream, policy._has_learned = snapshot["stream"], snapshot["has_learned"]
    return policy


def load(path: StrPath, **expected: Any) -> Policy:
    """Read a policy that `save` wrote. It goes on exactly as the saved one would have.

    Any settings given, such as `arms=3`, are compared with the file's, and a conflict is refused.
    """
    snapshot = saving.read(path)
    functions = {name: expected.pop(name) for name in snapshot["settings"] if callable(expected.get(name))}
    for name in set(snapshot.get("functions", ())) - set(functions):
        raise InputError(f"{path} was saved with a function as its {name}: give it again as {name}=...")
    policy = from_snapshot(snapshot, **functions)
    for name, value in expected.items():
        if name not in policy.settings:
            raise InputError(f"{path} holds the policy {policy.name}, which has no setting {name!r}")
        if not np.array_equal(value, saved := policy.settings[name]):
            raise InputError(f"{path} was saved with {name}={saved!r}, which conflicts with {name}={value!r}")
    return policy
