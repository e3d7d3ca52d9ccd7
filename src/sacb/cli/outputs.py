"""The files that `--out` asks for."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from sacb.cli import terminal
from sacb.errors import InputError
from sacb.files import replacing
from sacb.tables.writing import write_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_PICTURES = (".png", ".svg", ".pdf")


class PlotFiles:
    """The checked paths of a plot and the CSV of its data."""

    def __init__(self, out: Path, stem: str, overwrite: bool, source: Path | None = None) -> None:
        if out.suffix.lower() in _PICTURES:
            self.plot, self.csv = out, out.with_suffix(".csv")
        elif out.suffix.lower() == ".csv":
            self.plot, self.csv = out.with_suffix(".png"), out
        elif out.suffix.lower() in (".jpg", ".jpeg", ".gif", ".html", ".json"):
            raise InputError(f"--out takes a folder or a file ending in {', '.join(_PICTURES)}, not {out}")
        else:
            self.plot, self.csv = out / f"{stem}.png", out / f"{stem}.csv"
        for path in (self.plot, self.csv):
            check_writable(path, overwrite, source=source)

    def write(self, figure: "Figure", frame: "DataFrame") -> None:
        with replacing(with_folder(self.plot)) as plot, replacing(self.csv) as csv:
            figure.savefig(plot, format=self.plot.suffix[1:].lower())
            write_csv(frame, csv)
        terminal.note(f"Wrote {self.plot} and {self.csv}")


def save_csv(frame: "DataFrame", path: Path) -> None:
    with replacing(with_folder(path)) as file:
        write_csv(frame, file)


def with_folder(path: Path) -> Path:
    """Create the path's folder if it is missing, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def check_writable(path: Path, overwrite: bool, option: str = "--out", source: Path | None = None) -> None:
    """Called before the work starts, so that a bad path wastes none of it."""
    if source and path.resolve() == source.resolve():
        raise InputError(f"{option} would write over the input {source}: choose another name")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: choose another {option}")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists: choose another {option}, or add --overwrite")
