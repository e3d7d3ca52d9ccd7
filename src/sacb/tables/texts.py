"""Millions of short strings in little memory."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
BATCH = 50_000  # The cells that exist as Python objects at one time.


def batches(items: Iterable[T], size: int = BATCH) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


class Texts:
    """Strings kept joined in `blocks`. In a list, each would take some 60 bytes more."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self.blocks: list[str] = []
        self._count = 0
        self.extend(texts)

    def extend(self, texts: Iterable[str]) -> None:
        for batch in batches(texts):
            self.blocks.append("\0".join([text.replace("\0", "\ufffd") for text in batch]))
            self._count += len(batch)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(block.split("\0") for block in self.blocks)

    def at(self, index: int) -> str:
        """One text, found by a scan."""
        return next(islice(self, index, None))

    def use(self, character: str) -> bool:
        return any(character in block for block in self.blocks)
