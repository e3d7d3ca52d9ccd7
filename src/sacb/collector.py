"""Pauses Python's collector of cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused() -> Iterator[None]:
    """For work that makes many objects and no cycles to free, such as importing or reading a large file."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # Move the new objects to the oldest generation, without a search.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
