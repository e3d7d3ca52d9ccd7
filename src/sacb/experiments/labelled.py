"""A labelled table as a bandit: the arms are the classes, and the right one pays 1."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sacb import arguments
from sacb.errors import InputError
from sacb.experiments.batches import Batch, Rows
from sacb.experiments.factories import policy_factories
from sacb.experiments.rank_map import RankMap
from sacb.experiments.results import Results
from sacb.experiments.runner import CHUNK, Environment, Progress, compare
from sacb.files import StrPath

UNIFORM = "uniform play"
BEST_ARM = "best single arm"


class LabelledData:
    """The features and classes of a file.

    Every column is a feature but the label, those excluded, and ids, which give the label away if the file
    was sorted by it. `include` names features that look like ids.
    """

    def __init__(
        self,
        path: StrPath,
        label: str,
        *,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        categories: Iterable[str] = (),
        decimal: str | None = None,
    ) -> None:
        from sacb.tables import read_table, roles

        if not isinstance(path, str | os.PathLike):
            raise InputError(f"give the path of a table, not a {type(path).__name__}")
        exclude, include, categories = (
            [names] if isinstance(names, str) else list(names) for names in (exclude, include, categories)
        )
        table = read_table(path, decimal=decimal)
        self.name = Path(path).name
        self.labels, self.classes = table.labels(label)
        if not 2 <= len(self.classes) <= arguments.MAX_ARMS:
            raise InputError(
                f"{path}: a label needs from 2 to {arguments.MAX_ARMS:,} classes, "
                f"but column {label!r} has {len(self.classes):,}"
            )
        self.ids = roles.columns_with(table, roles.ANY_ID, keep=[label, *exclude, *include, *categories])
        if set(table.columns) <= {*map(table.find, [label, *exclude]), *self.ids}:
            self.ids = []  # With no other column, a count such as the step of a series must be the feature.
        self.features = table.features([label, *exclude, *self.ids], categories)
        if not self.features.names:
            raise InputError(f"{path} has no feature column besides the label")
        self.best_arm = int(np.bincount(self.labels).argmax())

    def environment(self, horizon: int | None = None, *, keep_order: bool = False) -> Environment:
        """Each run plays the rows in its own shuffled order, or the file's, and stops after `horizon`."""
        values, rows = self.features.values, len(self.labels)
        steps = rows if horizon is None else arguments.whole("horizon", horizon, 1, rows)
        keep_order = arguments.flag("keep_order", keep_order)
        payoffs = np.eye(len(self.classes))

        def draw(seed: np.random.SeedSequence) -> Iterator[Rows]:
            order = np.arange(steps) if keep_order else np.random.default_rng(seed).permutation(rows)[:steps]
            for start in range(0, steps, CHUNK):
                chunk = order[start : start + CHUNK]
                rewards = payoffs[self.labels[chunk]]
                yield Rows(values[chunk], rewards, rewards)

        categories = tuple(self.features.categories)
        return Environment(
            self.name, len(self.classes), values.shape[1], steps, draw, RankMap(values), categories
        )


def replay(
    data: LabelledData,
    policies: Any = "multiscale",
    horizon: int | None = None,
    runs: int = 5,
    seed: int = 0,
    *,
    keep_order: bool = False,
    batch: Batch = 1,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Results:
    """Play policies through labelled rows, beside uniform play and the best single arm.

    Regret is the number of wrong answers. Each run shuffles the rows, unless `keep_order` is set: then all
    runs play them as the file has them, and differ only in the policies' own draws. The other arguments are
    those of `simulate`.
    """
    if not isinstance(data, LabelledData):
        raise InputError("data must be a sacb.LabelledData(path, label)")
    baselines = {UNIFORM: "uniform", BEST_ARM: f"fixed:arm={data.best_arm}"}
    factories = policy_factories(policies) | policy_factories(baselines)
    env = data.environment(horizon, keep_order=keep_order)
    return compare(env, factories, runs=runs, seed=seed, batch=batch, workers=workers, progress=progress)
