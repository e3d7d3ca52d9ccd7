"""The columns of JSON Lines: one object a row, whose keys are the columns."""

import json
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from sacb.errors import InputError
from sacb.tables import limits
from sacb.tables.cells import Cell, ColumnBuilder, cell_of
from sacb.tables.column import Column
from sacb.tables.lines import count_lines, read_lines
from sacb.tables.texts import batches

_REMEDY = 'write one object on each line, such as {"age": 41, "channel": "web"}'


def read_json_lines(source: str, copy: Path) -> tuple[list[Column], Sequence[int]]:
    """Also reads one object, or one array of objects, spread over many lines."""
    length = count_lines(copy)
    limits.check_shape(source, length, 1)
    builders: dict[str, ColumnBuilder] = {}
    numbers = array("i")
    for batch in batches(_rows(source, copy), 100):
        keys = dict.fromkeys(chain(builders, *(cells for _, cells in batch)))
        # Only a small file may be one document, whose lines are not rows.
        rows = length if copy.stat().st_size > limits.MAX_LINE else len(numbers) + len(batch)
        limits.check_shape(source, rows, len(keys))
        for key in keys:
            if key not in builders:
                builders[key] = ColumnBuilder(key)
                builders[key].add([""] * len(numbers))
            builders[key].add([cells.get(key, "") for _, cells in batch], len(keys))
        numbers.extend(number for number, _ in batch)
    return [builder.column() for builder in builders.values()], numbers


def _rows(source: str, copy: Path) -> Iterator[tuple[int, dict[str, Cell]]]:
    for number, value in _values(source, copy):
        if not isinstance(value, dict):
            raise InputError(f"{source}, row {number} is not a JSON object: {_REMEDY}")
        yield number, value


def _values(source: str, copy: Path) -> Iterator[tuple[int, object]]:
    lines = ((number, line) for number, line in enumerate(read_lines(source, copy), 1) if line.strip())
    number, first = next(lines)
    if first.strip().startswith("{") and first.strip().endswith("}"):
        for row, line in chain([(number, first)], lines):
            yield row, _parse(source, row, line.rstrip())
    elif copy.stat().st_size > limits.MAX_LINE:
        raise InputError(
            f"{source}, row {number} is not a whole JSON object, and the limit for other JSON is "
            f"{limits.MAX_LINE:,} bytes: {_REMEDY}"
        )
    else:
        document = _parse(source, 1, "".join(read_lines(source, copy)))
        yield from enumerate(document if isinstance(document, list) else [document], 1)


def _parse(source: str, row: int, text: str) -> object:
    try:
        value = _DECODER.decode(text)
        if "\\u" in text:  # Half of an escaped emoji could be neither printed nor stored.
            json.dumps(value, ensure_ascii=False).encode()
        return value
    except json.JSONDecodeError as error:
        raise InputError(
            f"{source}, row {row + error.lineno - 1} is not valid JSON "
            f"({error.msg}, character {error.colno}): {_REMEDY}"
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source}, row {row} cannot be read ({error}): correct it") from error


def _flat(pairs: list[tuple[str, Any]]) -> dict[str, Cell]:
    """An object's cells. The key `age` of an inner object `user` is the column `user.age`."""
    cells: list[tuple[str, Cell]] = []
    for key, value in pairs:
        if isinstance(value, dict):
            cells.extend((f"{key}.{inner}", cell) for inner, cell in value.items())
        elif isinstance(value, list):
            cells.append((key, json.dumps(value, ensure_ascii=False)))
        else:
            cells.append((key, cell_of(value)))
    flat = dict(cells)
    if len(flat) < len(cells):
        seen: set[str] = set()
        for key, _ in cells:
            if key in seen:
                raise ValueError(f"it has the key {key!r} twice")
            seen.add(key)
    return flat


_DECODER = json.JSONDecoder(object_pairs_hook=_flat)
