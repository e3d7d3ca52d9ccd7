"""Group commit: the calls that arrive while one group is being made form the next."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

Call = TypeVar("Call")
# This bounds how long a group holds the store's lock.
_MOST_CALLS = 256


class Grouper(Generic[Call]):
    """Hands groups of calls to `make_each`, which returns a result or an exception for each.

    No call waits for others to come. The thread is its own, so that slow routes cannot use it up.
    """

    def __init__(self, make_each: Callable[[list[Call]], list[Any]]) -> None:
        self._make_each, self._thread = make_each, ThreadPoolExecutor(1)
        self._waiting: deque[tuple[Call, asyncio.Future[Any]]] = deque()
        self._working: asyncio.Task[None] | None = None

    async def make(self, call: Call) -> Any:
        self._waiting.append((call, answer := asyncio.get_running_loop().create_future()))
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        if isinstance(result := await answer, Exception):
            raise result
        return result

    async def _work(self) -> None:
        while self._waiting:
            group = [self._waiting.popleft() for _ in range(min(len(self._waiting), _MOST_CALLS))]
            calls = [call for call, _ in group]
            try:
                results = await asyncio.wrap_future(self._thread.submit(self._make_each, calls))
            except Exception as error:
                results = [error] * len(calls)
            for (_, answer), result in zip(group, results, strict=True):
                if not answer.cancelled():
                    answer.set_result(result)
