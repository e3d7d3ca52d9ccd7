"""Makes the report in another process, so that it holds up no decision and leaves no memory behind."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from sacb.evaluation.evaluating import evaluate
from sacb.evaluation.figures import TooFewRows
from sacb.files import StrPath
from sacb.live import deadlines


def page(store: StrPath) -> bytes:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_page, store, deadlines.current().seconds_left()).result()


def _page(store: StrPath, seconds: float) -> bytes:
    from sacb.evaluation.report.page import write_report  # Only this process loads Matplotlib.

    with deadlines.within(seconds), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.html")
        try:
            evaluate(store).report(path)
        except TooFewRows as too_few:
            write_report(too_few, path)
        return path.read_bytes()
