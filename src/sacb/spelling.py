"""How names match, and which cells are missing, wherever users' data come from."""

import json
import re
import unicodedata
from contextlib import suppress
from functools import lru_cache
from typing import Any

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null"})
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+")
# Only the words in so many characters of a text count.
_MAX_WORDED = 1_000


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """A column's name without case, spaces or underscores, for matching."""
    return re.sub(r"[\s_\u200b\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()


def label_key(label: str) -> str:
    """An arm's label without case, letter width or a final full stop, for matching."""
    folded = unicodedata.normalize("NFKC", label).casefold()
    return folded.strip().removesuffix(".").removesuffix("。").strip()


def as_integer(text: str) -> str:
    """pandas writes the code 7 as 7.0 in any file where one is missing. Other text stays as it is."""
    return text[:-2] if re.fullmatch(r"-?\d+\.0", text) else text


def is_missing(cell: Any) -> bool:
    """Whether a cell is None, NaN, pandas's NA or a marker in `MISSING`. The text "None" is not missing."""
    return cell is None or str(cell).strip().lower() in MISSING


def words_of(text: str) -> list[str]:
    """Without their case. Chinese and Japanese have no spaces, so there each character is a word."""
    return _WORD.findall(unicodedata.normalize("NFKC", text[:_MAX_WORDED]).casefold())


def tags_of(text: str) -> list[str]:
    """From a list as JSON, Python or PostgreSQL writes it, or from tags parted by |, ; or a comma."""
    with suppress(ValueError, RecursionError):
        if text.startswith("[") and isinstance(listed := json.loads(text), list):
            return [str(tag) for tag in listed if tag is not None]
    if text.startswith(("['", '["')):
        return [single or double for single, double in re.findall(r"""'([^']*)'|"([^"]*)\"""", text)]
    inner = text[1:-1] if text[:1] + text[-1:] in ("[]", "{}") else text
    return [tag for part in re.split("[|;,]", inner) if (tag := part.strip(' "'))]
