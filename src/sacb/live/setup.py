"""A bandit's arms, features and settings. They are stored as JSON."""

import copy
import dataclasses
import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from sacb import arguments
from sacb.arguments import MAX_MAGNITUDE
from sacb.arrays import Floats, Ints
from sacb.errors import InputError, argument
from sacb.live import checks
from sacb.live.errors import ExistsError
from sacb.live.names import BUDGET, IGNORE, label
from sacb.spelling import label_key, name_key

# Unless the control is named, it is the arm that has the first of these names.
CONTROL_NAMES = ("control", "holdout", "none")
# What a new store spreads evenly over the eligible arms, unless it has a floor.
DEFAULT_SPREAD = 0.05
LIMIT_SETTINGS = ("caps", "budget", "period", "period_start", "stock", "stock_until")
# The settings that a model does not depend on.
_FREE_SETTINGS = ("rewards", "floor", "holdout", "control", "higher_is_better", *LIMIT_SETTINGS)
_MODEL_SETTINGS = ("wait", "silence", "sticky", "costs", "policy", "horizon", "bounds")
CONFIGURABLE = (*_MODEL_SETTINGS, *_FREE_SETTINGS)
# More arms than this are a catalogue: too many to store, model and list one by one.
FEW_ARMS = 100
MAX_SLOTS = 50
MAX_HOLDOUT = 0.99
# Unless told otherwise, a budget's periods are counted from a Monday's midnight in UTC.
MONDAY = 4 * 86_400.0


def new_token() -> str:
    """Random and not counted, so that a restored backup repeats none."""
    return secrets.token_hex(8)


def reward_window(wait: float | None, sticky: float | None) -> float | None:
    """How long after a decision its reward may come. A sticky one can be shown again until it ends."""
    return wait and wait + (sticky or 0.0)


def usual_control(names: Sequence[str]) -> str | None:
    return next((name for key in CONTROL_NAMES for name in names if label_key(name) == key), None)


class Arm(NamedTuple):
    """`attributes` is a JSON list. `retired` is 0 while the arm is in use, and orders the retirements."""

    number: int
    name: str
    cost: float
    attributes: str | None
    retired: int


@dataclass(frozen=True)
class Setup:
    """`arms` holds those in use and the latest retired, by number. The store has all others too.

    `attributes` gives each attribute's kind. A store `is_catalogue` once it has had over FEW_ARMS in use.
    A context may leave out the `optional` features, which were added later. `silence` is None only in a store
    from format 1 that has yet to be told. `revision` changes whenever the model must be rebuilt. The
    `salt` of the units' hashes is made with the first holdout, and then stays. `pruned_before` is the latest
    time before which decisions were pruned, and `warm_starts` has each past log's ranges of row numbers.
    """

    features: dict[str, str]
    rewards: tuple[float, float] | None
    wait: float | None
    silence: float | str | None
    floor: float | None
    policy: str
    horizon: int | None
    bounds: dict[str, tuple[float, float]]
    seed: int | None
    holdout: float | None = None
    control: str | None = None
    sticky: float | None = None
    higher_is_better: list[str] = field(default_factory=list)
    caps: dict[str, float] = field(default_factory=dict)
    budget: float | None = None
    period: float | None = None
    period_start: float | None = None
    stock: dict[str, int] = field(default_factory=dict)
    stock_until: float | None = None
    arm_features: dict[str, str] = field(default_factory=dict)
    salt: str = ""
    arms: dict[int, Arm] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)
    is_catalogue: bool = False
    optional: Sequence[str] = ()
    spread: float = DEFAULT_SPREAD
    pruned_before: float = 0.0
    warm_starts: Sequence[list[list[int]]] = ()
    revision: str = field(default_factory=new_token)

    @classmethod
    def from_json(cls, text: str, arms: dict[int, Arm]) -> "Setup":
        return cls(**json.loads(text), arms=arms)

    def to_json(self) -> str:
        names = [part.name for part in dataclasses.fields(self) if part.name != "arms"]
        return json.dumps({name: getattr(self, name) for name in names})

    @cached_property
    def by_name(self) -> dict[str, Arm]:
        return {arm.name: arm for arm in self.arms.values()}

    @cached_property
    def in_use(self) -> list[Arm]:
        return [arm for arm in self.arms.values() if not arm.retired]

    @cached_property
    def active(self) -> Ints:
        """The numbers of the arms in use."""
        return np.array([arm.number for arm in self.in_use], dtype=np.int64)

    @cached_property
    def all_attributes(self) -> dict[str, str]:
        """The kinds of all that the model knows of an arm. A request's feature overrides its attribute."""
        return self.attributes | self.arm_features

    @cached_property
    def arm_feature_names(self) -> dict[str, str]:
        return {name_key(name): name for name in self.arm_features}

    @cached_property
    def limits(self) -> dict[str, float]:
        """The size of each limit that holds an arm in use, by its name: budget, cap:ARM or stock:ARM."""
        names = {arm.name for arm in self.in_use} if self.caps or self.stock else set()
        by_arm: dict[str, Mapping[str, float]] = {"cap": self.caps, "stock": self.stock}
        found = {f"{kind}:{arm}": own[arm] for kind, own in by_arm.items() for arm in own if arm in names}
        has_budget = self.budget is not None and any(arm.cost > 0 for arm in self.in_use)
        return found | ({BUDGET: self.budget or 0.0} if has_budget else {})

    @cached_property
    def uses(self) -> Floats:
        """What each arm in use takes of each limit, with shape (limits, arms)."""
        names, costs = np.array([arm.name for arm in self.in_use], object), [arm.cost for arm in self.in_use]
        rows = [
            np.maximum(costs, 0) if name == BUDGET else names == name.partition(":")[2]
            for name in self.limits
        ]
        return np.array(rows, np.float64).reshape(len(rows), len(names))

    @cached_property
    def most_uses(self) -> list[float]:
        return self.uses.max(axis=1).tolist()

    @property
    def settings(self) -> dict[str, Any]:
        values = vars(self) | {"costs": {arm.name: arm.cost for arm in self.arms.values() if arm.cost}}
        return copy.deepcopy({name: values[name] for name in CONFIGURABLE})

    @property
    def silent_reward(self) -> float | None:
        """The reward of a decision that has none after `wait`, if there is one."""
        return None if self.silence is None or isinstance(self.silence, str) else self.silence

    @property
    def window(self) -> float | None:
        return reward_window(self.wait, self.sticky)

    @property
    def control_in_use(self) -> str | None:
        return (
            usual_control([arm.name for arm in self.in_use]) if self.control is None else label(self.control)
        )

    @property
    def reward_range(self) -> tuple[float, float]:
        return self.rewards or (-MAX_MAGNITUDE, MAX_MAGNITUDE)

    def changed(self, **changes: Any) -> "Setup":
        """A change that the model can follow as it is."""
        return dataclasses.replace(self, **changes).checked()

    def revised(self, **changes: Any) -> "Setup":
        """A change that calls for a new model."""
        return self.changed(revision=new_token(), **changes)

    def with_feature(self, name: Any, kind: str, bounds: tuple[float, float] | None) -> "Setup":
        if (key := label(name)) in self.features:
            raise ExistsError(f"there is a feature {key!r} already")
        return self.revised(
            features=self.features | {key: kind},
            optional=[*self.optional, key],
            bounds=self.bounds if bounds is None else self.bounds | {key: bounds},
        )

    def configured(self, **settings: Any) -> "Setup":
        """Costs belong to the arms, so here they only call for a new model."""
        for name in settings.keys() - CONFIGURABLE:
            raise InputError(f"{name} cannot be configured: choose from {', '.join(CONFIGURABLE)}")
        checks.require_silence(settings.get("silence", IGNORE))
        spread = DEFAULT_SPREAD if "floor" in settings else self.spread
        change = self.changed if settings.keys().isdisjoint(_MODEL_SETTINGS) else self.revised
        found = change(spread=spread, **{name: settings[name] for name in settings.keys() - {"costs"}})
        found.require_arms(settings.keys() & {"caps", "stock"})
        return found

    def require_arms(self, settings: Iterable[str]) -> None:
        """Checked only when they are given, since an arm may be retired later."""
        for setting in settings:
            for name in getattr(self, setting).keys() - self.by_name.keys():
                raise InputError(f"{setting} names {name!r}, which is no arm")

    def checked(self) -> "Setup":
        """The same setup in JSON's types. Raises `InputError` if it is invalid."""
        features, rewards = checks.features(self.features), self.rewards
        if rewards is not None:
            rewards = arguments.interval("rewards", rewards)
            rewards = max(rewards[0], -MAX_MAGNITUDE), min(rewards[1], MAX_MAGNITUDE)
        wait = checks.seconds("wait", self.wait)
        holdout = arguments.number("holdout", 0 if self.holdout is None else self.holdout, 0.0, MAX_HOLDOUT)
        salt = new_token() if self.seed is None else f"seed {self.seed}"
        if not isinstance(self.policy, str):
            raise InputError(f"policy must be a name such as 'multiscale' or 'sacb', not {self.policy!r}")
        found = dataclasses.replace(
            self,
            **checks.limits(vars(self)),
            arm_features=checks.arm_features(self.arm_features, self.attributes),
            features=features,
            rewards=rewards,
            wait=wait,
            silence=checks.silence(self.silence, wait, rewards),
            floor=None if self.floor is None else arguments.number("floor", self.floor, 0.0, 1.0),
            horizon=None if self.horizon is None else arguments.whole("horizon", self.horizon, 1),
            bounds=checks.bounds(self.bounds, features),
            seed=None if self.seed is None else arguments.whole("seed", self.seed, 0),
            is_catalogue=self.is_catalogue or len(self.in_use) > FEW_ARMS,
            holdout=holdout or None,
            control=self._checked_control() if self.arms else self.control,
            sticky=checks.seconds("sticky", self.sticky or None),
            higher_is_better=checks.names("higher_is_better", self.higher_is_better),
            salt=self.salt or (salt if holdout else ""),
        )
        if holdout and self.arms:
            place = self.in_use.index(self.by_name[str(found.control)])
            for name in compress(found.limits, found.uses[:, place]):
                raise InputError(
                    f"the holdout always gets {found.control!r}, so no limit may hold it: {name}"
                )
        return found

    def _checked_control(self) -> str | None:
        if self.control is None and not self.holdout:
            return None
        if (control := self.control_in_use) is None:
            raise InputError(f"a holdout needs {argument('control')}: the arm that its units get")
        if control not in self.by_name or self.by_name[control].retired:
            others = [arm.name for arm in self.in_use[:FEW_ARMS]]
            raise InputError(f"the control {control!r} must be an arm in use: choose one of {others} first")
        return control
