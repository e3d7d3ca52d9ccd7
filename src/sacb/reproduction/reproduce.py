"""Runs studies through the sweep, and writes their figures, their data and one page."""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from sacb.errors import InputError, argument
from sacb.experiments.runner import Progress
from sacb.experiments.sweeps.cluster import connected
from sacb.experiments.sweeps.grid import sweep
from sacb.files import StrPath, replacing
from sacb.fingerprint import LIBRARY
from sacb.plots.page import render
from sacb.reproduction import adaptation, authors, estimators, impossibility, matern, rates, similarity
from sacb.reproduction.results import StudyResult
from sacb.reproduction.verdicts import tally
from sacb.tables.writing import write_csv

STUDIES = {
    "adaptation": adaptation.study,
    "similarity": similarity.study,
    "authors": authors.study,
    "rates": rates.study,
    "impossibility": impossibility.study,
    "estimators": estimators.study,
    "matern": matern.study,
}


class Reproduction(NamedTuple):
    page: Path
    results: dict[str, StudyResult]


def reproduce(
    name: str | None = None,
    *,
    out: StrPath,
    quick: bool = False,
    workers: int | None = None,
    cluster: str | None = None,
    client: Any = None,
    overwrite: bool = False,
    progress: Callable[[str], Progress] | None = None,
) -> Reproduction:
    """Run one of the `STUDIES`, or all. Runs are stored in `out`, so a second call resumes.

    Args:
        quick: Shorter horizons and fewer runs. Its files end in "-quick".
        overwrite: Replace files in `out` that differ from the new ones.
        progress: Called with each study's name as it starts. Returns the `progress` of that study's sweeps.

    The other arguments are those of `sacb.sweep`.
    """
    if name is not None and name not in STUDIES:
        raise InputError(f"there is no study {name!r}: choose from {', '.join(STUDIES)}")
    names = [name] if name else list(STUDIES)
    results: dict[str, StudyResult] = {}
    with connected(cluster, client, workers) as dask:
        for study in names:
            stored = partial(
                sweep, out=out, workers=workers, client=dask, progress=progress and progress(study)
            )
            results[study] = STUDIES[study](stored, quick)

    ending = "-quick" if quick else ""
    folder, files = Path(out), {}
    for figure in (figure for result in results.values() for figure in result.figures):
        write_csv(figure.data, table := io.BytesIO())
        files[folder / f"{figure.name}{ending}.png"] = figure.png
        files[folder / f"{figure.name}{ending}.csv"] = table.getvalue()
    page = folder / f"{name or 'index'}{ending}.html"
    html = render(
        "reproduction.html", results=results, tally=tally, quick=quick, ending=ending, library=LIBRARY
    )
    _write(files | {page: html.encode()}, overwrite)
    return Reproduction(page, results)


def _write(files: dict[Path, bytes], overwrite: bool) -> None:
    """Files whose content is unchanged are skipped, so a repeated call needs no `overwrite`."""
    changed = [path for path, new in files.items() if not path.is_file() or path.read_bytes() != new]
    if not overwrite and (taken := [path for path in changed if path.exists()]):
        raise InputError(
            f"{taken[0]} exists and differs from the new one: move it, or add {argument('overwrite', True)}. "
            "The runs are stored, and will not be played again"
        )
    for path in changed:
        with replacing(path) as file:
            file.write(files[path])
