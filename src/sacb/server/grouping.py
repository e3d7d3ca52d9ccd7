"""Group commit: the calls that arrive while one group is being made form the next."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from itertools import islice
from typing import Any, Generic, TypeVar

from sacb.live import deadlines
from sacb.live.deadlines import Deadline
from sacb.live.errors import AbandonedError

Call = TypeVar("Call")
# This bounds how long a group holds the store's lock.
_MOST_CALLS = 256
# A group starts once so many turns of the event loop have brought no call. It takes two to read one.
_QUIET_TURNS = 3


class Grouper(Generic[Call]):
    """Hands groups of calls to `make_each`, which returns a result or an exception for each.

    No call waits for others to be sent, but groups are at least a `pause` apart. It has a thread of its own,
    so that slow routes cannot hold it up.
    """

    def __init__(self, make_each: Callable[[list[Call]], list[Any]], pause: float = 0.0) -> None:
        self._make_each, self._pause, self._thread = make_each, pause, ThreadPoolExecutor(1)
        self._waiting: dict[asyncio.Future[Any], tuple[Call, Deadline]] = {}
        self._working: asyncio.Task[None] | None = None

    async def make(self, call: Call) -> Any:
        self._waiting[answer := asyncio.get_running_loop().create_future()] = call, deadlines.current()
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work(), context=Context())
        try:
            result = await answer
        finally:
            self._waiting.pop(answer, None)
        if isinstance(result, Exception):
            raise result
        return result

    async def _work(self) -> None:
        while self._waiting:
            await self._gather()
            group = {answer: self._waiting.pop(answer) for answer in [*islice(self._waiting, _MOST_CALLS)]}
            made = self._thread.submit(self._results, list(group.values()))
            for answer, result in zip(group, await asyncio.wrap_future(made), strict=True):
                if not answer.cancelled():
                    answer.set_result(result)
            await asyncio.sleep(self._pause)

    async def _gather(self) -> None:
        """Let the loop read the calls that have reached the machine. Most of a group's cost is fixed."""
        count = 0
        while count < len(self._waiting) < _MOST_CALLS:
            count = len(self._waiting)
            for _ in range(_QUIET_TURNS):
                await asyncio.sleep(0)

    def _results(self, group: list[tuple[Call, Deadline]]) -> list[Any]:
        """If a caller gives up before the commit, nothing is stored, and the others' calls are made again."""
        results: list[Any] = [AbandonedError("calls were given up while they waited")] * len(group)
        while places := [
            place
            for place, (_, deadline) in enumerate(group)
            if isinstance(results[place], AbandonedError) and not deadline.is_over()
        ]:
            for place, result in zip(places, self._attempt([group[at] for at in places]), strict=True):
                results[place] = result
        return results

    def _attempt(self, group: list[tuple[Call, Deadline]]) -> list[Any]:
        calls, limits = zip(*group, strict=True)
        joint = Deadline(max(one.at for one in limits), lambda: any(one.is_over() for one in limits))
        try:
            with deadlines.applying(joint):
                return self._make_each(list(calls))
        except Exception as error:
            return [error] * len(calls)


def shared(make: Callable[[], Any], pause: float = 0.0) -> Grouper[None]:
    """For a call with no arguments, so that all who ask meanwhile share one run of it."""
    return Grouper(lambda calls: [make()] * len(calls), pause)
