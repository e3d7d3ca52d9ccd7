"""Checks of the arrays that users hand to the estimators."""

from typing import Any

import numpy as np

from sacb import arguments
from sacb.arrays import Floats
from sacb.errors import InputError


def checked_sample(x: Any, y: Any) -> tuple[Floats, Floats]:
    """Finite features (n, d) and values (n,)."""
    x, y = finite("x", x), finite("y", y)
    if y.ndim != 1:
        raise InputError(f"y must have shape (n,), not {y.shape}")
    if x.ndim not in (1, 2) or len(x) != len(y):
        raise InputError(f"x must have shape ({len(y)},) or ({len(y)}, d) to match y, not {x.shape}")
    x = x[:, None] if x.ndim == 1 else x
    arguments.whole("the number of features in x", x.shape[1], 1, arguments.MAX_DIM)
    return x, y


def finite(name: str, values: Any) -> Floats:
    array = arguments.floats(name, values)
    faulty = ~(abs(array) <= arguments.MAX_MAGNITUDE)
    if faulty.any():
        place = tuple(np.argwhere(faulty)[0].tolist())
        raise InputError(
            f"{name} must be finite and within ±{arguments.MAX_MAGNITUDE:g}, but {name}{list(place)} "
            f"is {array[place]}: correct it or remove the row"
        )
    return array
