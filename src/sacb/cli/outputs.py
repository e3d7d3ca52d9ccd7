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
    """A plot and the CSV of its data. Made before the work starts, so that a bad path wastes none of it."""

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
            if source and path.resolve() == source.resolve():
                raise InputError(f"--out would write over the input {source}: choose another name")
            check_writable(path, overwrite)

    def write(self, figure: "Figure", frame: "DataFrame") -> None:
        self.plot.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.plot) as plot, replacing(self.csv) as csv:
            figure.savefig(plot, format=self.plot.suffix[1:].lower())
            write_csv(frame, csv)
        terminal.note(f"Wrote {self.plot} and {self.csv}")


def check_writable(path: Path, overwrite: bool, option: str = "--out") -> None:
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: choose another {option}")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists: choose another {option}, or add --overwrite")
