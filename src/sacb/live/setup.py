"""A bandit's arms, features and settings. They are checked here, and stored as JSON."""

import copy
import dataclasses
import json
import secrets
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np

from sacb import arguments
from sacb.arguments import MAX_MAGNITUDE
from sacb.arrays import Floats, Ints, Mask
from sacb.errors import InputError, argument
from sacb.live.errors import ExistsError, RowError
from sacb.policies.multiscale.policy import MAX_ARMS, MAX_DIM
from sacb.spelling import is_missing, name_key

NUMBER, CATEGORY = "number", "category"
IGNORE = "ignore"
# The columns that a history has beside the features.
RESERVED = ("id", "time", "arm", "probability", "reward", "status")
# A log also has a column for each arm, named with this prefix.
PROBABILITY_PREFIX = "probability:"
# What a new store spreads evenly over the eligible arms, unless it has a floor.
DEFAULT_SPREAD = 0.05
# The settings that a model does not depend on.
_FREE_SETTINGS = {"rewards", "floor"}
CONFIGURABLE = ("rewards", "wait", "silence", "floor", "costs", "policy", "horizon", "bounds")
_MAX_ARMS_NAMED = 20
# Up to this many arms, a decision is stored with the probability of each.
FEW_ARMS = 100


def new_token() -> str:
    """Random and not counted, so that a restored backup repeats none."""
    return secrets.token_hex(8)


@dataclass(frozen=True)
class Setup:
    """`arms` holds every arm ever known, and the store refers to them by position.

    `attributes` gives each attribute's kind. A store `is_catalogue` once it has had over FEW_ARMS in use.
    A context may leave out the `optional` features, which were added later. `silence` is None only in a store
    from format 1 that has yet to be told. `revision` changes whenever the model must be rebuilt.
    """

    arms: list[str]
    features: dict[str, str]
    rewards: tuple[float, float] | None
    wait: float | None
    silence: float | str | None
    floor: float | None
    policy: str
    horizon: int | None
    bounds: dict[str, tuple[float, float]]
    seed: int | None
    costs: dict[str, float] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)
    attribute_rows: Sequence[list[Any]] = ()
    is_catalogue: bool = False
    retired: Sequence[str] = ()
    optional: Sequence[str] = ()
    spread: float = DEFAULT_SPREAD
    revision: str = field(default_factory=new_token)

    @classmethod
    def from_json(cls, text: str) -> "Setup":
        return cls(**json.loads(text))

    def to_json(self) -> str:
        return json.dumps({part.name: getattr(self, part.name) for part in dataclasses.fields(self)})

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.arms)}

    @cached_property
    def in_use(self) -> Mask:
        retired = set(self.retired)
        return np.array([arm not in retired for arm in self.arms])

    @cached_property
    def active(self) -> Ints:
        return np.flatnonzero(self.in_use)

    @cached_property
    def arm_costs(self) -> Floats:
        return np.array([self.costs.get(arm, 0.0) for arm in self.arms])

    @property
    def settings(self) -> dict[str, Any]:
        return copy.deepcopy({name: getattr(self, name) for name in CONFIGURABLE})

    @property
    def silent_reward(self) -> float | None:
        """The reward of a decision that has none after `wait`, if there is one."""
        return None if self.silence is None or isinstance(self.silence, str) else self.silence

    @property
    def reward_range(self) -> tuple[float, float]:
        return self.rewards or (-MAX_MAGNITUDE, MAX_MAGNITUDE)

    def described(self, arms: Iterable[int]) -> list[Any]:
        return [self.attribute_rows[arm] if self.attributes else [] for arm in arms]

    def has_expired(self, decided_at: Any, now: float) -> Any:
        return decided_at + (self.wait or np.inf) < now

    def position(self, arm: Any, row: int = 0) -> int:
        if (name := label(arm)) not in self.positions:
            known = f": the arms are {self.arms}" if len(self.arms) <= _MAX_ARMS_NAMED else ""
            raise RowError(f"there is no arm {name!r}{known}", row)
        return self.positions[name]

    def changed(self, **changes: Any) -> "Setup":
        """A change that the model can follow as it is."""
        return dataclasses.replace(self, **changes).checked()

    def revised(self, **changes: Any) -> "Setup":
        """A change that calls for a new model."""
        return self.changed(revision=new_token(), **changes)

    def with_arms(
        self, names: Sequence[Any], rows: list[list[Any]] | None, costs: Any, retire_others: bool
    ) -> "Setup":
        """These arms in use, with these `rows` of attributes if any. A changed cost calls for a new model."""
        keys = [label(name) for name in names]
        if len(listed := set(keys)) < len(keys):
            raise InputError(f"the arm {Counter(keys).most_common(1)[0][0]!r} is listed twice")
        arms = _arms(
            [*self.arms, *(name for name, key in zip(names, keys, strict=True) if key not in self.positions)]
        )
        described = dict(zip(self.arms, self.attribute_rows, strict=False)) | dict(
            zip(keys, rows or (), strict=False)
        )
        blank, new_costs = [None] * len(self.attributes), _costs(costs, arms)
        is_repriced = any(
            self.costs.get(arm, 0) != cost for arm, cost in new_costs.items() if arm in self.positions
        )
        return (self.revised if is_repriced else self.changed)(
            arms=arms,
            attribute_rows=[described.get(arm, blank) for arm in arms if self.attributes],
            retired=[arm for arm in (self.arms if retire_others else self.retired) if arm not in listed],
            costs=self.costs | new_costs,
        )

    def with_feature(self, name: Any, kind: str, bounds: tuple[float, float] | None) -> "Setup":
        if (key := label(name)) in self.features:
            raise ExistsError(f"there is a feature {key!r} already")
        return self.revised(
            features=self.features | {key: kind},
            optional=[*self.optional, key],
            bounds=self.bounds if bounds is None else self.bounds | {key: bounds},
        )

    def configured(self, **settings: Any) -> "Setup":
        for name in settings.keys() - CONFIGURABLE:
            raise InputError(f"{name} cannot be configured: choose from {', '.join(CONFIGURABLE)}")
        require_silence(settings.get("silence", IGNORE))
        spread = DEFAULT_SPREAD if "floor" in settings else self.spread
        change = self.changed if settings.keys() <= _FREE_SETTINGS else self.revised
        return change(spread=spread, **settings)

    def checked(self) -> "Setup":
        """The same setup in JSON's types. Raises `InputError` if it is invalid."""
        arms, features = _arms(self.arms), _features(self.features)
        rewards = self.rewards
        if rewards is not None:
            rewards = arguments.interval("rewards", rewards)
            rewards = max(rewards[0], -MAX_MAGNITUDE), min(rewards[1], MAX_MAGNITUDE)
        wait = self.wait.total_seconds() if isinstance(self.wait, timedelta) else self.wait
        if not isinstance(self.policy, str):
            raise InputError(f"policy must be a name such as 'multiscale' or 'sacb', not {self.policy!r}")
        setup = dataclasses.replace(
            self,
            arms=arms,
            features=features,
            rewards=rewards,
            wait=None if wait is None else arguments.positive("wait, in seconds,", wait),
            silence=_silence(self.silence, wait, rewards),
            floor=None if self.floor is None else arguments.number("floor", self.floor, 0.0, 1.0),
            costs=_costs(self.costs, arms),
            horizon=None if self.horizon is None else arguments.whole("horizon", self.horizon, 1),
            bounds=_bounds(self.bounds, features),
            seed=None if self.seed is None else arguments.whole("seed", self.seed, 0),
        )
        if not 1 <= len(setup.active) <= MAX_ARMS:
            raise InputError(f"a bandit needs from 1 to {MAX_ARMS:,} arms in use")
        return dataclasses.replace(setup, is_catalogue=self.is_catalogue or len(setup.active) > FEW_ARMS)


def column_name(name: str, features: Iterable[str]) -> str:
    """The name of one of a history's optional columns, which gives way to a feature's."""
    return f"decision:{name}" if name in map(name_key, features) else name


def require_silence(silence: Any) -> None:
    if silence is None:
        raise InputError(f"say what a missing reward means: {silence_advice()}")


def silence_advice() -> str:
    return (
        f"{argument('wait')} with {argument('silence', 0)} if it is a failure, as when only purchases are "
        f"reported, or {argument('silence', IGNORE)} if every outcome is reported or silence says nothing"
    )


def label(value: Any) -> str:
    """A name or a category as text, so that 7, 7.0 and " 7" are one."""
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    text = unicodedata.normalize("NFC", str(value).strip())
    if not text.isascii() and any("\ud800" <= character <= "\udfff" for character in text):
        raise InputError(f"{text!r} is not valid Unicode text")
    return text


def _arms(given: Any) -> list[str]:
    if isinstance(given, str) or not np.iterable(given):
        raise InputError(f"arms must be a list of names, not {given!r}")
    names = ["" if not isinstance(arm, str) and is_missing(arm) else label(arm) for arm in given]
    if len(names) < 2 or len(set(names)) < len(names) or not all(names):
        faults = (
            names if len(names) < 2 else [name for name, n in Counter(names).items() if n > 1 or not name]
        )
        raise InputError(f"arms must be at least two different names, not {faults[:_MAX_ARMS_NAMED]}")
    return names


def _features(given: Any) -> dict[str, str]:
    if not isinstance(given, Mapping) or len(given) > MAX_DIM:
        raise InputError(
            f"features must be a dict from at most {MAX_DIM:,} names to {NUMBER!r} or {CATEGORY!r}"
        )
    taken = {"", *RESERVED}
    for name, kind in given.items():
        if kind not in (NUMBER, CATEGORY):
            raise InputError(f"feature {name!r} must be a {NUMBER!r} or a {CATEGORY!r}, not {kind!r}")
        if (key := name_key(label(name))) in taken or key.startswith(PROBABILITY_PREFIX):
            raise InputError(
                f"rename or leave out the feature {name!r}: names must differ from each other, "
                f"and from the history's columns {', '.join(RESERVED)}"
            )
        taken.add(key)
    return {label(name): kind for name, kind in given.items()}


def _silence(silence: Any, wait: Any, rewards: tuple[float, float] | None) -> float | str | None:
    if wait is not None:
        require_silence(silence)
    if silence is None or silence == IGNORE:
        return silence
    if wait is None:
        raise InputError(
            f"{argument('silence')} needs {argument('wait')} too: the time after which a reward is missing"
        )
    return arguments.number(f"silence, unless {IGNORE!r},", silence, *(rewards or (-MAX_MAGNITUDE,)))


def _costs(given: Any, arms: list[str]) -> dict[str, float]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"costs must be a dict from arms to numbers, not {given!r}")
    costs = {label(arm): cost for arm, cost in (given or {}).items()}
    for name in costs.keys() - set(arms):
        raise InputError(f"costs names {name!r}, which is no arm")
    return {
        name: arguments.number(f"the cost of {name!r}", cost, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        for name, cost in costs.items()
    }


def _bounds(given: Any, features: dict[str, str]) -> dict[str, tuple[float, float]]:
    if not isinstance(given, Mapping) or any(features.get(name) != NUMBER for name in given):
        raise InputError(f"bounds must be a dict from numeric features to (low, high), not {given!r}")
    return {
        name: arguments.interval(f"the bounds of {name!r}", pair, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        for name, pair in given.items()
    }
