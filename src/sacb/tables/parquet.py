"""The columns of a Parquet file."""

from collections.abc import Sequence
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sacb.errors import InputError
from sacb.tables.column import Column, column_of
from sacb.tables.limits import check_bytes, check_shape


def read_parquet(source: str, file: IO[bytes]) -> tuple[list[Column], Sequence[int]]:
    try:
        metadata = pq.read_metadata(file)
        check_shape(source, metadata.num_rows, len(metadata.schema.to_arrow_schema()))
        check_bytes(
            source, sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
        )
        table = pq.ParquetFile(
            file,
            read_dictionary=range(metadata.num_columns),
            coerce_int96_timestamp_unit="us",  # In nanoseconds, the year 9999 would overflow.
            arrow_extensions_enabled=True,  # For UUIDs.
            pre_buffer=False,
        ).read(use_threads=False)
        # A long text that repeats is stored once, so the metadata does not tell its size.
        encoded = [
            part for cells in table.columns if pa.types.is_dictionary(cells.type) for part in cells.chunks
        ]
        sizes = (pc.binary_length(part.dictionary).take(part.indices).sum().as_py() or 0 for part in encoded)
        check_bytes(source, sum(sizes))
        return list(map(column_of, table.column_names, table.columns)), range(1, len(table) + 1)
    except MemoryError:  # Arrow's is also an ArrowException.
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{source} is damaged or cut short ({cause}): export it again") from error
