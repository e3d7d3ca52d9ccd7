"""Makes the report in another process, so that it holds up no decision and leaves no memory behind."""

import multiprocessing
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from sacb.evaluation.evaluating import evaluate
from sacb.evaluation.figures import TooFewRows
from sacb.files import StrPath
from sacb.live.errors import OutageError

# Each waiting request holds one of the threads that also decide.
_MOST_WAITING = 4


class Reporter:
    def __init__(self, store: StrPath) -> None:
        self._store, self._places, self._turn = store, threading.Semaphore(_MOST_WAITING), threading.Lock()

    def page(self) -> bytes:
        if not self._places.acquire(blocking=False):
            raise OutageError(f"{_MOST_WAITING} reports are being made already")
        try:
            with self._turn, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                return pool.submit(_page, self._store).result()
        finally:
            self._places.release()


def _page(store: StrPath) -> bytes:
    from sacb.evaluation.report.page import write_report  # Only this process loads Matplotlib.

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.html")
        try:
            evaluate(store).report(path)
        except TooFewRows as too_few:
            write_report(too_few, path)
        return path.read_bytes()
