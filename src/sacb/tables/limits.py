"""How large a table may be. Each format checks its size before it reads the cells."""

from sacb.errors import InputError

MAX_BYTES = 500_000_000
MAX_CELLS = 50_000_000
MAX_COLUMNS = 10_000
MAX_ROWS = 10_000_000
MAX_LINE = 2_000_000
MAX_CSV_CELL = 131_072
MAX_CATEGORIES = 10_000


def check_bytes(source: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{source} holds more than the limit of {MAX_BYTES:,} bytes, uncompressed: "
            "use a sample of its rows"
        )


def check_shape(source: str, rows: int, columns: int) -> None:
    sizes = (rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns"), (rows * columns, MAX_CELLS, "cells")
    for size, limit, unit in sizes:
        if size > limit:
            raise InputError(f"{source} has {size:,} {unit}, and the limit is {limit:,}: use a part of it")
