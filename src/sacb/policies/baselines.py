"""Policies that learn nothing, to measure the others against."""

from typing import NamedTuple, Unpack

import numpy as np

from sacb import arguments
from sacb.arrays import Floats, Ints, Mask
from sacb.compiling import inlined
from sacb.policies.core.compiled import CompiledPolicy, Loops
from sacb.policies.core.policy import Options


class BaselineState(NamedTuple):
    favourite: Ints  # The arm to play, or −1 for all alike.


@inlined
def _weigh(state: BaselineState, x: Floats, eligible: Mask, weights: Floats) -> None:
    favourite = state.favourite[0]
    is_uniform = favourite < 0 or not eligible[favourite]
    for arm in range(len(weights)):
        weights[arm] = eligible[arm] if is_uniform else arm == favourite


@inlined
def _update(state: BaselineState, x: Floats, arm: int, reward: float) -> bool:
    return False


class Uniform(CompiledPolicy):
    """Every arm with the same probability."""

    name = "uniform"
    _max_arms = arguments.MAX_CATALOGUE
    takes_missing = True
    loops = Loops(_weigh, _update, cube=False)

    def __init__(self, arms: int, dim: int, **options: Unpack[Options]) -> None:
        super().__init__(arms, dim, **options)
        self._arrays = BaselineState(np.array([-1]))


class Fixed(Uniform):
    """Always the same arm, when it is eligible."""

    name = "fixed"

    def __init__(self, arms: int, dim: int, *, arm: int = 0, **options: Unpack[Options]) -> None:
        super().__init__(arms, dim, **options)
        self.arm = arguments.whole("arm", arm, 0, self.arms - 1)
        self._arrays = BaselineState(np.array([self.arm]))
