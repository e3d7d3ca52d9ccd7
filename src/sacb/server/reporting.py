"""Makes the front page in another process, so that it holds up no decision and leaves no memory behind."""

import asyncio
import json
import os
import sys

from sacb.errors import InputError
from sacb.evaluation.evaluating import evaluate
from sacb.evaluation.figures import TooFewRows
from sacb.files import StrPath

_NICENESS = 10


async def page(store: StrPath, stalls: list[str]) -> bytes:
    """If the task is cancelled, the process ends too. It writes any fault to the server's log."""
    pipe, environment = asyncio.subprocess.PIPE, os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe, env=environment
    )
    try:
        # A command line would show the store's password.
        made, _ = await process.communicate(json.dumps([os.fspath(store), stalls]).encode())
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise ChildProcessError(f"its process ended with status {process.returncode}")
    return made


def _page(store: str, stalls: list[str]) -> str:
    from sacb.evaluation.report.page import front_page  # Only this process loads Matplotlib.

    try:
        return front_page(evaluate(store), stalls)
    except TooFewRows as too_few:
        return front_page(too_few, stalls)


if __name__ == "__main__":
    os.nice(_NICENESS)
    try:
        sys.stdout.buffer.write(_page(*json.load(sys.stdin)).encode())
    except InputError as error:
        sys.exit(str(error))
