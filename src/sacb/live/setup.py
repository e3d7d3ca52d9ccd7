"""A bandit's arms, features and settings. They are checked here, and stored as JSON."""

import dataclasses
import json
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np

from sacb import arguments
from sacb.arguments import MAX_MAGNITUDE
from sacb.arrays import Mask
from sacb.errors import InputError, argument
from sacb.live.errors import RowError
from sacb.policies.multiscale.policy import MAX_ARMS, MAX_DIM
from sacb.spelling import is_missing, name_key

NUMBER, CATEGORY = "number", "category"
IGNORE = "ignore"
# The columns that a history has beside the features.
RESERVED = ("id", "time", "arm", "probability", "reward", "status")
# A log also has a column for each arm, named with this prefix.
PROBABILITY_PREFIX = "probability:"
_MAX_ARMS_EVER = 1_000


@dataclass(frozen=True)
class Setup:
    """`arms` holds every arm ever known, and the store refers to them by position.

    `revision` rises whenever the model must be rebuilt.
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
    retired: Sequence[str] = ()
    revision: int = 0

    @classmethod
    def from_json(cls, text: str) -> "Setup":
        return cls(**json.loads(text))

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @cached_property
    def active(self) -> list[int]:
        return np.flatnonzero(self.in_use).tolist()

    @cached_property
    def in_use(self) -> Mask:
        return np.array([arm not in self.retired for arm in self.arms])

    @property
    def fills_silence(self) -> bool:
        """Whether a decision with no reward after `wait` gets the reward `silence`."""
        return self.silence not in (None, IGNORE)

    @property
    def reward_range(self) -> tuple[float, float]:
        return self.rewards or (-MAX_MAGNITUDE, MAX_MAGNITUDE)

    def has_expired(self, decided_at: Any, now: float) -> Any:
        return decided_at + (self.wait or np.inf) < now

    def position(self, arm: Any, row: int = 0) -> int:
        if (name := label(arm)) not in self.arms:
            raise RowError(f"there is no arm {name!r}: the arms are {self.arms}", row)
        return self.arms.index(name)

    def revised(self, **changes: Any) -> "Setup":
        return dataclasses.replace(self, revision=self.revision + 1, **changes).checked()

    def checked(self) -> "Setup":
        """The same setup in JSON's types. Raises `InputError` if it is invalid."""
        features = _features(self.features)
        rewards = self.rewards
        if rewards is not None:
            rewards = arguments.interval("rewards", rewards)
            rewards = max(rewards[0], -MAX_MAGNITUDE), min(rewards[1], MAX_MAGNITUDE)
        wait = self.wait.total_seconds() if isinstance(self.wait, timedelta) else self.wait
        if not isinstance(self.policy, str):
            raise InputError(f"policy must be a name such as 'multiscale' or 'sacb', not {self.policy!r}")
        setup = dataclasses.replace(
            self,
            arms=_arms(self.arms),
            features=features,
            rewards=rewards,
            wait=None if wait is None else arguments.positive("wait, in seconds,", wait),
            silence=_silence(self.silence, wait, rewards),
            floor=None if self.floor is None else arguments.number("floor", self.floor, 0.0, 1.0),
            horizon=None if self.horizon is None else arguments.whole("horizon", self.horizon, 1),
            bounds=_bounds(self.bounds, features),
            seed=None if self.seed is None else arguments.whole("seed", self.seed, 0),
        )
        if not 1 <= len(setup.active) <= MAX_ARMS or len(setup.arms) > _MAX_ARMS_EVER:
            raise InputError(
                f"a bandit needs from 1 to {MAX_ARMS} arms in use, and at most {_MAX_ARMS_EVER:,} ever"
            )
        return setup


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
        raise InputError(f"arms must be at least two different names, not {names}")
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
    if silence is None and wait is not None:
        raise InputError(
            f"{argument('wait')} needs {argument('silence')} too: a missing reward's value, or {IGNORE!r}"
        )
    if silence is None or silence == IGNORE:
        return silence
    if wait is None:
        raise InputError(
            f"{argument('silence')} needs {argument('wait')} too: the time after which a reward is missing"
        )
    return arguments.number(f"silence, unless {IGNORE!r},", silence, *(rewards or (-MAX_MAGNITUDE,)))


def _bounds(given: Any, features: dict[str, str]) -> dict[str, tuple[float, float]]:
    if not isinstance(given, Mapping) or any(features.get(name) != NUMBER for name in given):
        raise InputError(f"bounds must be a dict from numeric features to (low, high), not {given!r}")
    return {
        name: arguments.interval(f"the bounds of {name!r}", pair, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        for name, pair in given.items()
    }
