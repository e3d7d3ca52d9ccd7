"""How names match, and which cells are missing, wherever users' data come from."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null"})


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """What is left of a column's name without its case and spacing."""
    return re.sub(r"[\s_\u200b\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()


def is_missing(cell: Any) -> bool:
    """None, NaN and pandas's NA spell themselves as markers do. The text "None" is a real category."""
    return cell is None or str(cell).strip().lower() in MISSING
