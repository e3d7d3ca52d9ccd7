"""Strings held in an Arrow array. In a list, each would take some 60 bytes more."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sacb.arrays import Mask

BATCH = 10_000  # How many cells are converted at a time, which bounds the temporary memory.


class Texts:
    def __init__(self, texts: Iterable[str] | pa.ChunkedArray) -> None:
        self.array = (
            texts
            if isinstance(texts, pa.ChunkedArray)
            else pa.chunked_array([list(texts)], pa.large_string())
        )

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(batch.to_pylist() for batch in slices(self.array))

    def matching(self, pattern: str) -> Mask:
        """Which texts contain a match for a regular expression, in RE2 syntax."""
        return np.asarray(pc.match_substring_regex(self.array, pattern))

    def containing(self, text: str) -> Mask:
        return np.asarray(pc.match_substring(self.array, text))

    def where(self, test: Callable[[str], object]) -> Mask:
        return np.fromiter(map(test, self), bool, len(self))


@contextmanager
def system_allocator() -> Iterator[None]:
    """Have Arrow allocate as NumPy does. Its `release_unused` then also returns what NumPy has freed."""
    previous = pa.default_memory_pool()
    pa.set_memory_pool(pa.system_memory_pool())
    try:
        yield
    finally:
        pa.set_memory_pool(previous)


def slices(array: pa.Array) -> list[pa.Array]:
    """An empty array gives one empty slice, so that results can always be concatenated."""
    return [array[start : start + BATCH] for start in range(0, len(array) or 1, BATCH)]


def rewrite(array: pa.Array, selected: pa.Array, change: Callable[[str], str]) -> pa.Array:
    """Apply a Python function to the selected strings, for what Arrow has no function for."""
    changed = pa.array(map(change, array.filter(selected).to_pylist()), array.type)
    return pc.replace_with_mask(array, selected, changed) if len(changed) else array
