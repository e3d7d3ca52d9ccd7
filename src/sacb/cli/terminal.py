"""Results go to standard output, and progress and notes to standard error. Nothing is read as markup."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table
from rich.text import Text

from sacb.arrays import Floats, Ints

STYLES = ("blue", "red", "green", "magenta", "yellow", "cyan")
_CHART_ROWS, _CHART_COLUMNS = 12, 56


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 120
    return console


def say(text: str | Text = "") -> None:
    _console().print(text, soft_wrap=True)


def note(text: str) -> None:
    _console(stderr=True).print(text, soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str | Text]], text_columns: int = 1) -> None:
    """The first `text_columns` are aligned left, and the numbers after them right."""
    columns = [
        Column(header, overflow="fold", justify="left" if index < text_columns else "right")
        for index, header in enumerate(headers)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console = _console()
    console.width = max(console.width, 80)  # Narrower than this, words and figures would be cut up.
    console.print(table)


def figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def marker(index: int) -> Text:
    return Text(chr(ord("A") + index % 26), STYLES[index % len(STYLES)])


def print_chart(steps: Ints, curves: Sequence[Floats]) -> None:
    """A text chart of rising curves, one letter for each. Overlapping curves alternate."""
    top = max(curve[-1] for curve in curves) or 1.0
    columns = max(min(_CHART_COLUMNS, _console().width - 14), 10)
    at = np.linspace(0, steps[-1], columns)
    heights = np.array([np.interp(at, steps, curve) for curve in curves]) / top * (_CHART_ROWS - 1)
    for row in reversed(range(_CHART_ROWS)):
        label = {_CHART_ROWS - 1: figure(top), _CHART_ROWS // 2: "regret", 0: "0"}.get(row, "")
        line = Text(f"{label:>11} |")
        for column in range(columns):
            here = np.flatnonzero(heights[:, column].round() == row)
            line.append(marker(int(here[column % len(here)])) if len(here) else " ")
        line.rstrip()
        say(line)
    say(f"{'':>11} +{f' {steps[-1]:,} decisions':->{columns}}")


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    console = _console(stderr=True)
    try:
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task(f"{title} (a first run also compiles)", total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total if done else None)
    except KeyboardInterrupt:
        note("Stopped.")
        os._exit(130)  # An ordinary exit would wait for any worker that is compiling.
