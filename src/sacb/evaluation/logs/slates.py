"""A catalogue's decisions, and slates: the importance weights of arms or whole pages drawn at random."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sacb.arrays import Array, Floats, Ints
from sacb.evaluation.logs.log import Log
from sacb.tables.cells import codes, first_rows


def slots_in(ids: Array, slots: Floats) -> Ints | None:
    """Each row's slot, or 0. A feature may be called slot too, but then the ids do not end in it."""
    known = np.flatnonzero(~np.isnan(slots))
    probed = known[:: len(known) // 1000 + 1]
    ends = [str(ids[row]).endswith(f":{slots[row]:g}") for row in probed]
    return np.nan_to_num(slots).astype(np.int64) if 2 * sum(ends) > len(ends) else None


def with_random_draws(log: Log, ids: Array, choices: Floats, slots: Ints | None) -> Log:
    """`choices` is each row's number of eligible arms. The arrays are in the log's order."""
    ratios = choices * log.probabilities
    if slots is None:
        return replace(log, random_weights=1 / ratios)
    # A slot's id is that of its page, a colon and the slot.
    pages = codes(np.where(slots > 0, pd.Series(ids, dtype=str).str.rpartition(":")[0], ids))
    units = pages if log.units is None else _joined(pages, log.units)
    weights = _page_weights(pages, ratios, choices, slots)[pages]
    return replace(log, random_weights=weights, slots=slots, strata=slots, units=units, per="slot")


def _page_weights(pages: Ints, ratios: Floats, choices: Floats, slots: Ints) -> Floats:
    """A page's probability if it were drawn at random, over its probability in the log.

    All of a page's slots get that one weight, so a click that only moves between them changes nothing. A
    page is wholly random with a chance ε, and otherwise its slots are taken to be drawn independently.
    """
    floor = min(float(ratios.min()), 1 - 1e-9)
    distinct = (choices - np.maximum(slots - 1, 0)) / choices
    logs = np.log(np.maximum((ratios - floor) / (1 - floor) * distinct, 1e-300))
    return 1 / (floor + (1 - floor) * np.exp(np.bincount(pages, logs).clip(max=700)))


def _joined(*groupings: Ints) -> Ints:
    """The smallest groups that split none of those given."""
    rows = np.tile(np.arange(len(groupings[0])), len(groupings))
    firsts = np.concatenate([first_rows(groups)[groups] for groups in groupings])
    links = coo_array((np.ones(len(rows), dtype=bool), (firsts, rows)), shape=(len(groupings[0]),) * 2)
    return connected_components(links, directed=False)[1].astype(np.int64)
