"""How names match, and which cells are missing, wherever users' data come from."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null"})


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """A column's name without case, spaces or underscores, for matching."""
    return re.sub(r"[\s_\u200b\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()


def is_missing(cell: Any) -> bool:
    """Whether a cell is None, NaN, pandas's NA or a marker in `MISSING`. The text "None" is not missing."""
    return cell is None or str(cell).strip().lower() in MISSING
