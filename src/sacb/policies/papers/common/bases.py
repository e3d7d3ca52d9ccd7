"""The base classes of the papers' policies. Each policy is a dataclass whose fields are its settings."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields
from typing import Any

from sacb import arguments
from sacb.policies.core.compiled import CompiledPolicy
from sacb.policies.core.policy import Options, Policy


def setting(default: Any, check: Callable[..., Any], *limits: float) -> Any:
    """A field that must pass `check(name, value, *limits)`. If its default is None, it may be None too."""
    return field(default=default, metadata={"check": check, "limits": limits})


@dataclass(eq=False, repr=False)
class PaperPolicy(Policy):
    """A policy on the unit cube, with the arguments of `Policy` as fields."""

    needs_cube = True

    arms: int
    dim: int
    _: KW_ONLY
    seed: int | None = None
    rewards: tuple[float, float] | None = None
    features: Any = None
    bounds: Any = None

    def __post_init__(self) -> None:
        options: Any = {name: getattr(self, name) for name in Options.__annotations__}
        super().__init__(self.arms, self.dim, **options)
        for each in fields(self):
            if each.metadata and not ((value := getattr(self, each.name)) is None and each.default is None):
                setattr(self, each.name, each.metadata["check"](each.name, value, *each.metadata["limits"]))
        self._set_up()

    @abstractmethod
    def _set_up(self) -> None:
        """Make the state from the checked settings, and work out any that were left as None."""


@dataclass(eq=False, repr=False)
class KnownSmoothnessPolicy(PaperPolicy, CompiledPolicy):
    """A policy that is told the horizon T and the smoothness β, which for constant fits is at most 1."""

    horizon: int = setting(MISSING, arguments.whole, 1, arguments.MAX_HORIZON)
    smoothness: float = setting(1.0, arguments.positive, 1.0)
