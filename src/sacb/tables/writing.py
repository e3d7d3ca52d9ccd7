"""Frames to CSV that a spreadsheet can open safely."""

import re
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame

# Text that already looks escaped is escaped again, so that reading takes off only our apostrophe.
_FORMULA = re.compile(r"'*[=+\-@\t\n](?![\d.]+$)")
_RISKY_STARTS = frozenset("'=+-@\t\n")


def write_csv(frame: "DataFrame", file: IO[Any]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    safe = frame.copy(deep=False)
    for name in frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
        texts = [cell for cell in frame[name].tolist() if isinstance(cell, str)]
        if not _RISKY_STARTS.isdisjoint({text[:1] for text in texts}) or "\r" in "".join(texts):
            safe[name] = frame[name].map(_as_text)
    for name in frame.select_dtypes(include=["datetimetz"]):  # These are slow to write, and often repeat.
        safe[name] = frame[name].map({time: str(time) for time in frame[name].dropna().unique()})
    for name in frame.select_dtypes(include=["float64"]):  # Python writes a number faster than NumPy does.
        safe[name] = frame[name].astype(object)
    safe.rename(columns=_as_text).to_csv(file, index=False)


def unescape_formula(text: str) -> str:
    """Text without the apostrophe that `write_csv` gave it."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _as_text(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    text = re.sub(r"\r\n?", "\n", cell)  # The csv module leaves a lone CR unquoted, and it would end the row.
    return f"'{text}" if _FORMULA.match(text) else text
