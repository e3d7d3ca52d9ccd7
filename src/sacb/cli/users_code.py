"""Running code that a user named as `module:name`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from sacb import specs


@contextmanager
def running(named: Sequence[str]) -> Iterator[None]:
    """What it prints stays out of the results, and what it raises becomes one message."""
    printed = sys.stderr if any(map(specs.names_user_code, named)) else sys.stdout
    with redirect_stdout(printed), specs.reporting_user_errors("running", *named):
        yield
