"""The rows of JSON Lines. Arrow's own reader refuses a column that mixes numbers and text."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any, TextIO

from sacb.errors import InputError
from sacb.tables import limits

_REMEDY = 'write one object on each line, such as {"age": 41, "channel": "web"}'


def json_rows(source: str, file: TextIO, length: int) -> Iterator[tuple[int, dict[str, object]]]:
    """Each row's number and cells. `length` counts the lines."""
    lines = ((number, line.rstrip()) for number, line in enumerate(file, 1) if line.strip())
    number, first = next(lines)
    values: Iterator[tuple[int, object]]
    if first.lstrip().startswith("{") and first.endswith("}"):
        limits.check_shape(source, length, len(_parse(source, number, first)))
        values = ((row, _parse(source, row, line)) for row, line in chain([(number, first)], lines))
    elif file.buffer.seek(0, os.SEEK_END) > limits.MAX_LINE:
        raise InputError(
            f"{source}, row {number} is not a whole JSON object, and the limit for other JSON is "
            f"{limits.MAX_LINE:,} bytes: {_REMEDY}"
        )
    else:  # One object, or one array of objects, that may span many lines.
        file.seek(0)
        document = _parse(source, 1, file.read())
        values = enumerate(document if isinstance(document, list) else [document], 1)
    for number, value in values:
        if not isinstance(value, dict):
            raise InputError(f"{source}, row {number} is not a JSON object: {_REMEDY}")
        yield number, value


def _parse(source: str, row: int, text: str) -> Any:
    try:
        value = _DECODER.decode(text)
        if "\\u" in text:  # An unpaired surrogate escape is not valid Unicode, and fails to encode.
            json.dumps(value, ensure_ascii=False).encode()
        return value
    except json.JSONDecodeError as error:
        raise InputError(
            f"{source}, row {row + error.lineno - 1} is not valid JSON "
            f"({error.msg}, character {error.colno}): {_REMEDY}"
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source}, row {row} cannot be read ({error}): correct it") from error


def _flat(pairs: list[tuple[str, Any]]) -> dict[str, object]:
    """An object's cells. The key `age` of an inner object `user` is the column `user.age`."""
    cells: list[tuple[str, object]] = []
    for key, value in pairs:
        if isinstance(value, dict):
            cells.extend((f"{key}.{inner}", cell) for inner, cell in value.items())
        elif isinstance(value, list):
            cells.append((key, json.dumps(value, ensure_ascii=False)))
        else:
            cells.append((key, value))
    flat = dict(cells)
    if len(flat) < len(cells):
        [(key, _)] = Counter(key for key, _ in cells).most_common(1)
        raise ValueError(f"it has the key {key!r} twice")
    return flat


_DECODER = json.JSONDecoder(object_pairs_hook=_flat)
