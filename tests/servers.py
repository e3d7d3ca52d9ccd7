"""Runs `sacb serve` on loopback."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager


def start(store, *arguments, **environment):
    """Returns the process and its URL. A worker answers once it is ready."""
    command = [sys.executable, "-m", "sacb", "serve", str(store), "--port", "0", *map(str, arguments)]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | environment)
    line = process.stderr.readline()
    url = re.search(r"http://[\d.]+:\d+", line)
    assert url, line + process.stderr.read()
    return process, url[0]


@contextmanager
def serving(store, *arguments, **environment):
    process, url = start(store, *arguments, **environment)
    with process:
        try:
            yield url
        finally:
            process.terminate()
