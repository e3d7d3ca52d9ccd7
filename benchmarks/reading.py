"""Time and memory to read a log at one and ten times its size, and to refuse files past the limits.

Usage: python benchmarks/reading.py LOG.csv.gz, where the log has the columns arm and reward.
"""

import gzip
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sacb.errors import InputError
from sacb.tables import read_table

MEMORY_CAP = 2_000_000_000


def read(path: str) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    start = time.process_time()
    try:
        table = read_table(path)
        table.labels("arm")
        table.numbers("reward")
        outcome = str(table.features({"arm", "reward", "id"} & set(table.columns)).values.shape)
    except InputError as error:
        outcome = str(error).removeprefix(path)
    # getrusage would count the parent's peak too.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    print(f"{Path(path).name:20} {time.process_time() - start:6.1f} s {peak:6.0f} MB  {outcome}")


def logs(log: Path, folder: Path) -> Iterator[Path]:
    header, *rows = gzip.decompress(log.read_bytes()).decode().splitlines()
    random = np.random.default_rng(0)
    for times in (1, 10):
        plain, unique = folder / f"plain-{times}.csv", folder / f"unique-{times}.csv"
        plain.write_text("\n".join([header, *rows * times]))
        with unique.open("w") as file:
            file.write(f"{header},id,u,v,w\n")
            for copy in range(times):
                for i, (u, v, w) in enumerate(random.random((len(rows), 3)).tolist()):
                    file.write(f"{rows[i]},user-{copy}-{i:08},{u},{v},{w}\n")
        yield from (plain, unique)


def oversized(folder: Path) -> Iterator[Path]:
    import duckdb

    for name, content in {
        "bytes.csv.gz": gzip.compress(b"1,2\n" * 1_000_000) * 1000,
        "rows.csv.gz": gzip.compress(b"1\n" * 1_000_000) * 200,
        "cells.csv.gz": gzip.compress(b"a,b,c,d,e,f,g,h\n" * 1_000_000) * 9,
        "wide.csv.gz": gzip.compress(b"a," * 1_000_000) * 200,
    }.items():
        (folder / name).write_bytes(content)
        yield folder / name
    with (
        zipfile.ZipFile(folder / "bytes.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
        book.open("xl/worksheets/sheet1.xml", "w") as sheet,
    ):
        for _ in range(100):
            sheet.write(b"<row/>" * 1_000_000)
    yield folder / "bytes.xlsx"
    for name, query in {
        "cells.parquet": "SELECT 1 a, 1 b, 1 c, 1 d, 1 e, 1 f FROM range(9000000)",
        "bytes.parquet": "SELECT repeat('a', 2000) AS arm FROM range(2000000)",
    }.items():
        duckdb.sql(query).write_parquet(str(folder / name))
        yield folder / name


if __name__ == "__main__":
    if sys.argv[1] == "--read":
        read(sys.argv[2])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            for path in [*oversized(Path(scratch)), *logs(Path(sys.argv[1]), Path(scratch))]:
                subprocess.run([sys.executable, __file__, "--read", path], check=True)
