"""A folder with a JSON file for each finished run, named by the digest of its `Settings`."""

import dataclasses
import hashlib
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sacb.errors import InputError
from sacb.experiments.results import Run
from sacb.experiments.runner import Environment
from sacb.files import StrPath, replacing

if TYPE_CHECKING:
    from pandas import DataFrame

_FORMAT, _VERSION = "sacb-run", 1


class Settings(NamedTuple):
    """Everything that a run's result depends on. Names are left out, so a renamed policy keeps its runs."""

    library: str
    problem_digest: str
    policy_digest: str
    horizon: int
    batch: int | str
    seed: int
    run: int


class Store:
    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder) / "runs"
        self.damaged = 0
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot store runs in {folder}: {error.strerror}") from error
        if not os.access(self.folder, os.W_OK):
            raise InputError(f"cannot store runs in {folder}: it is read-only")

    def get(self, settings: Settings, policy: str) -> Run | None:
        path = self._path(settings)
        if not path.exists():
            return None
        record = _read(path)
        if record is None or record["settings"] != settings._asdict():
            self.damaged += 1
            return None
        return Run(**record["outcome"] | {"policy": policy, "regret": np.array(record["outcome"]["regret"])})

    def put(self, settings: Settings, env: Environment, run: Run) -> None:
        record = {
            "format": _FORMAT,
            "version": _VERSION,
            "problem": env.name,
            "settings": settings._asdict(),
            "checkpoints": env.checkpoints,
            "outcome": dataclasses.asdict(run),
        }
        with replacing(self._path(settings)) as file:
            file.write(_encoded(record | {"checksum": _digest(record)}))

    def _path(self, settings: Settings) -> Path:
        return self.folder / f"{_digest([_VERSION, *settings])[:32]}.json"


def stored_runs(out: StrPath) -> "DataFrame":
    """A row for every undamaged run in a sweep's folder, whatever its settings, with its final regret."""
    import pandas as pd

    records = list(filter(None, map(_read, sorted(Path(out).glob("runs/*.json")))))
    if not records:
        raise InputError(f"{out} holds no runs of a sweep")
    rows = [
        {"problem": record["problem"]}
        | record["outcome"]
        | {"regret": record["outcome"]["regret"][-1]}
        | record["settings"]
        for record in records
    ]
    return pd.DataFrame(rows).sort_values(["problem", "horizon", "policy", "seed", "run"], ignore_index=True)


def _read(path: Path) -> dict[str, Any] | None:
    """A run's record, or None if the file is damaged or holds something else."""
    try:
        record = json.loads(path.read_bytes())
    except ValueError:
        return None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if not isinstance(record, dict) or record.pop("checksum", None) != _digest(record):
        return None
    if record["version"] > _VERSION:
        raise InputError(f"{path} was written by a newer sacb: upgrade to read it")
    return record


def _encoded(value: Any) -> bytes:
    return json.dumps(value, default=lambda array: array.tolist()).encode()


def _digest(value: Any) -> str:
    return hashlib.sha256(_encoded(value)).hexdigest()
