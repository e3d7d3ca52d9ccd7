"""Kernels keep working when Numba's cache is damaged or cannot be written, and with the JIT turned off."""

import os
import tempfile

import numba
import numpy as np
import pytest
from helpers import run_python
from numba.core.caching import IndexDataCacheFile

import sacb
from sacb.compiling import kernel


def double(x):
    return 2 * x


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Makes the kernel as a new process would, with its cache in an empty folder."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(double, "__module__", "sacb")  # Only its own functions are cached.
    return lambda: kernel(double)


@pytest.mark.parametrize("suffix", ["nbc", "nbi"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_cache_is_compiled_again_and_mended(restart, tmp_path, suffix, kept):
    restart()(1)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    os.truncate(file, int(kept * file.stat().st_size))
    for hits in (0, 1):
        compiled = restart()
        assert (compiled(21), compiled.stats.cache_hits.total()) == (42, hits)


@pytest.mark.parametrize("write", ["_save_data", "_open_for_write"])
def test_a_failed_write_costs_only_a_compilation(restart, tmp_path, monkeypatch, write):
    def disk_full(*_):
        raise OSError(28, "No space left on device")

    # This leaves the code for integers in the file that the next index entry will name.
    restart()(1)
    next(tmp_path.rglob("*.nbi")).unlink()
    with monkeypatch.context() as full:
        full.setattr(IndexDataCacheFile, write, disk_full)
        assert restart()(0.25) == 0.5
    assert restart()(0.25) == 0.5


def test_a_filled_cache_is_read_though_it_cannot_be_written(restart, monkeypatch):
    def read_only(**_):  # Permissions would not stop a test that runs as root.
        raise OSError(30, "Read-only file system")

    restart()(1)
    monkeypatch.setattr(tempfile, "TemporaryFile", read_only)
    compiled = restart()
    assert (compiled(21), compiled.stats.cache_hits.total(), compiled(0.25)) == (42, 1, 0.5)


def test_kernels_run_uncompiled():
    script = """
import numpy as np, sacb
from sacb.compiling import entry_point, kernel
assert entry_point(kernel(lambda x: 2 * x), 1)(21) == 42
x = np.linspace(0, 1, 300)
print(*sacb.problem("bumps").means(x[:, None])[:, 1], *sacb.local_polynomial(x, x**3, [0.5], 0.1, 1))
"""
    run = run_python("-W", "error::RuntimeWarning", "-c", script, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert run.returncode == 0, run.stderr
    x = np.linspace(0, 1, 300)
    compiled = [
        *sacb.problem("bumps").means(x[:, None])[:, 1],
        *sacb.local_polynomial(x, x**3, [0.5], 0.1, 1),
    ]
    assert list(map(float, run.stdout.split())) == pytest.approx(compiled)
