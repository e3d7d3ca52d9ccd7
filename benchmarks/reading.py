"""Time and memory to read a log at one and ten times its size, and to refuse files past the limits.

Usage: python benchmarks/reading.py DATA, where the folder DATA holds social_pressure.csv.gz.
Each time is also given as a ratio to that of pandas.read_csv on the same file.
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
import pandas as pd

from sacb.errors import InputError
from sacb.tables import read_table

MEMORY_CAP = 2_000_000_000


def read(path: str) -> None:
    _, uncapped = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, uncapped))
    start = time.process_time()
    try:
        table = read_table(path)
        table.labels("arm")
        table.numbers("reward")
        outcome = str(table.features({"arm", "reward", "id"} & set(table.columns)).values.shape)
    except InputError as error:
        outcome = str(error).removeprefix(path)
    seconds = time.process_time() - start
    # getrusage would count the parent's peak too.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    if Path(path).suffix == ".csv":
        resource.setrlimit(resource.RLIMIT_AS, (uncapped, uncapped))
        start = time.process_time()
        pd.read_csv(path)
        outcome += f", {seconds / (time.process_time() - start):.1f} times pandas.read_csv"
    print(f"{Path(path).name:20} {seconds:6.1f} s {peak:6.0f} MB  {outcome}")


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
        yield from (plain, plain, plain, unique)  # The plain log's short times vary most.


def oversized(folder: Path) -> Iterator[Path]:
    import pyarrow as pa
    import pyarrow.parquet as pq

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
    long_text = pa.DictionaryArray.from_arrays(np.zeros(2_000_000, np.int32), ["a" * 2000])
    for name, columns in {
        "cells.parquet": dict.fromkeys("abcdef", np.ones(9_000_000, np.int8)),
        "bytes.parquet": {"arm": long_text},
    }.items():
        pq.write_table(pa.table(columns), folder / name)
        yield folder / name


if __name__ == "__main__":
    if sys.argv[1] == "--read":
        read(sys.argv[2])
    else:
        log = Path(sys.argv[1]) / "social_pressure.csv.gz"
        with tempfile.TemporaryDirectory() as scratch:
            for path in [*oversized(Path(scratch)), *logs(log, Path(scratch))]:
                subprocess.run([sys.executable, __file__, "--read", path], check=True)
