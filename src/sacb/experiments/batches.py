"""When rewards arrive in a run: after batches of one size, or at the steps of a grid."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from sacb import arguments, specs
from sacb.arrays import Floats
from sacb.errors import InputError

# What a user may give.
Batch = int | str | Iterable[int] | Callable[[int], Iterable[int]]
# One size, or the step at which each batch ends. The last of those is the horizon.
Schedule = int | tuple[int, ...]
MAX_BATCHES = 100_000


class Rows(NamedTuple):
    """`means` has shape (n, K). So has `rewards`, or (n, S, K) if there are slots."""

    contexts: Floats
    means: Floats
    rewards: Floats


def schedule(batch: Batch, horizon: int) -> Schedule:
    if callable(batch):
        batch = batch(horizon)
    elif isinstance(batch, str):
        batch = _named_grid(batch, horizon)
    if not isinstance(batch, Iterable):
        return min(arguments.whole("batch", batch, 1), horizon)
    ends = [arguments.whole("each step in batch", end, 1) for end in islice(batch, MAX_BATCHES + 1)]
    if not 0 < len(ends) <= MAX_BATCHES or any(first >= second for first, second in pairwise(ends)):
        raise InputError(
            f"batch must list the steps at which batches end, in rising order: from 1 to {MAX_BATCHES:,} "
            "of them, and not the batches' sizes"
        )
    return (*(end for end in ends if end < horizon), horizon)


def _named_grid(spec: str, horizon: int) -> list[int]:
    kind, _, numbers = spec.partition(":")
    if kind == "grid":
        return [specs.parse(number) for number in numbers.split(",")]
    if kind == "geometric":
        count = arguments.whole("M in geometric:M", specs.parse(numbers), 1, MAX_BATCHES)
        return sorted({round(horizon ** (batch / count)) for batch in range(1, count + 1)})
    raise InputError(f"batch must be a size, geometric:M or grid:STEP,STEP,..., not {spec!r}")


def largest(batch: Schedule) -> int:
    return batch if isinstance(batch, int) else int(np.diff(batch, prepend=0).max())


def spelled(batch: Schedule) -> int | str:
    """The schedule as `schedule` takes it, in a form that JSON gives back unchanged."""
    return batch if isinstance(batch, int) else f"grid:{','.join(map(str, batch))}"


def regrouped(chunks: Iterator[Rows], batch: Schedule) -> Iterator[tuple[Rows, int]]:
    """The rows in groups that split no batch, each with the size of its batches."""
    sizes = iter(() if isinstance(batch, int) else np.diff(batch, prepend=0).tolist())
    size = next(sizes, largest(batch))
    buffered: list[Rows] = []
    count = 0
    for chunk in chunks:
        buffered.append(chunk)
        count += len(chunk.means)
        while count >= size:
            rows, cut = _joined(buffered), count - count % size if isinstance(batch, int) else size
            yield Rows(*(part[:cut] for part in rows)), size
            count -= cut
            buffered = [Rows(*(part[cut:] for part in rows))] if count else []
            size = next(sizes, size)
    if buffered:
        yield _joined(buffered), size


def _joined(chunks: list[Rows]) -> Rows:
    return chunks[0] if len(chunks) == 1 else Rows(*map(np.concatenate, zip(*chunks, strict=True)))
