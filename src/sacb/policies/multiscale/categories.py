"""Text in a feature, as numbers that only say which values are the same."""

import hashlib
import math
from functools import lru_cache
from typing import Any

import numpy as np

from sacb import arguments
from sacb.arrays import Floats
from sacb.errors import InputError
from sacb.policies.core.inputs import CategoricalColumn
from sacb.spelling import is_missing


@lru_cache(maxsize=4096)
def code(text: str) -> float:
    """A hash needs no vocabulary, so meeting a new category changes no state."""
    return -float(
        2**52 + int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=6).digest())
    )


def as_numbers(label: str, column: Any, declared: bool, numeric: bool) -> tuple[Floats, bool]:
    """A feature's values, and whether they show a category. `numeric` says that it has held numbers."""
    declared |= (is_typed := isinstance(column, CategoricalColumn))
    cells = np.asarray(column, dtype=None if isinstance(column, np.ndarray) else object)
    if cells.dtype.kind not in "OUT":
        return arguments.floats(label, cells), is_typed
    values = [None if is_missing(cell) else cell for cell in cells.ravel().tolist()]
    texts = [value for value in values if isinstance(value, str)]
    mixed = len(texts) < len(values) - values.count(None)
    if texts and not declared and (numeric or mixed or any(map(_is_numeral, set(texts)))):
        stray = next((text for text in texts if not _is_numeral(text)), texts[0])
        raise InputError(
            f"{label} looks numeric, but holds the text {stray!r}: mend it, make it a categorical "
            "column, or give its position in categories=[...]"
        )
    numbers = [
        code(value) if isinstance(value, str) else math.nan if value is None else value for value in values
    ]
    return arguments.floats(label, numbers).reshape(cells.shape), is_typed or bool(texts)


def _is_numeral(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
