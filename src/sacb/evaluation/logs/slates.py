"""The importance weights of a catalogue's arms, or of whole pages, drawn at random.

All of a page's slots get one weight, so a click that only moves between them is no lift.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sacb.arrays import Array, Floats, Ints
from sacb.evaluation.logs.log import Log
from sacb.tables.cells import codes, first_rows

# A page's chance of being random is taken from so many around it, as the floor may have been changed.
_NEARBY_PAGES = 5_000


def with_random_draws(log: Log, recorded: Mapping[str, Array]) -> Log:
    """`recorded` has a store's columns `id` and `choices`, and perhaps `slot` and `is_random`."""

    def column(name: str) -> Floats:
        return recorded[name][log.positions] if name in recorded else np.full(len(log), np.nan)

    choices, slots = column("choices"), np.nan_to_num(column("slot")).astype(np.int64)
    ratios = choices * log.probabilities
    if not slots.any():
        return replace(log, random_weights=1 / ratios)
    # A slot's id is that of its page, a colon and the slot.
    ids = pd.Series(recorded["id"][log.positions], dtype=str)
    pages = codes(np.where(slots > 0, ids.str.replace(r":\d+$", "", regex=True), ids))
    firsts, distinct = first_rows(pages), (choices - np.maximum(slots - 1, 0)) / choices
    # A bandit that knows nothing yet draws every page at random.
    is_even = np.bincount(pages, ~np.isclose(ratios, 1)) == 0
    is_random = np.where(is_even | (slots[firsts] == 0), np.nan, column("is_random")[firsts])
    chances = (
        pd.Series(is_random).rolling(_NEARBY_PAGES, center=True, min_periods=1).mean().to_numpy() + 1e-12
    )
    weights = np.where(np.isnan(is_random), _page_weights(pages, ratios, distinct), is_random / chances)
    weights[is_even] = 1.0
    units = pages if log.units is None else _joined(pages, log.units)
    return replace(log, random_weights=weights[pages], slots=slots, strata=slots, units=units, per="slot")


def _page_weights(pages: Ints, ratios: Floats, distinct: Floats) -> Floats:
    """The weights of pages that are not recorded as random or not: their chance at random, over the log's.

    `ratios` are the logged probabilities over 1/K, and the least is taken for the chance of a wholly random
    page. Other pages' slots are taken to be independent. `distinct` corrects for no arm coming twice.
    """
    floor = min(float(ratios.min()), 1 - 1e-9)
    logs = np.log(np.maximum((ratios - floor) / (1 - floor) * distinct, 1e-300))
    return 1 / (floor + (1 - floor) * np.exp(np.bincount(pages, logs).clip(max=700)))


def _joined(*groupings: Ints) -> Ints:
    """The smallest groups that split none of those given."""
    rows = np.tile(np.arange(len(groupings[0])), len(groupings))
    firsts = np.concatenate([first_rows(groups)[groups] for groups in groupings])
    links = coo_array((np.ones(len(rows), dtype=bool), (firsts, rows)), shape=(len(groupings[0]),) * 2)
    return connected_components(links, directed=False)[1].astype(np.int64)
