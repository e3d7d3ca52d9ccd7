"""Runs the server, in this process or in several workers."""

import copy
import gc
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import Context
from typing import Any

import uvicorn
from uvicorn.config import LOGGING_CONFIG
from uvicorn.supervisors import Multiprocess

from sacb.errors import InputError
from sacb.live import Bandit
from sacb.server import metrics
from sacb.server.access import Tokens, is_loopback
from sacb.server.app import create_app
from sacb.server.connection import Connection
from sacb.server.gate import Gate

# Workers are told the store this way, since a command line would show its password.
_STORE = "SACB_SERVED_STORE"
_GRACE_SECONDS = 60
# A decision releases the GIL several times, and each time a busy thread may keep it for this long.
_SWITCH_SECONDS = 0.0002


def serve(store: str, host: str, port: int, workers: int, announce: Callable[[str], None]) -> None:
    """Serve until SIGTERM or Ctrl-C, and then finish the calls in flight. `announce` is given the URL."""
    if not Tokens.from_environment() and not is_loopback(host):
        raise InputError(f"to listen on {host or 'every address'}, set SACB_TOKEN to a long random secret")
    os.environ[_STORE] = store
    if workers > 1:
        Bandit.open(store).close()  # A fault is then reported once, and the kernels are compiled once.
    logs: dict[str, Any] = copy.deepcopy(LOGGING_CONFIG)
    logs["loggers"]["sacb"] = {"handlers": ["default"], "level": "INFO"}
    config = uvicorn.Config(
        f"{__name__}:worker_app" if workers > 1 else worker_app(),
        factory=workers > 1,
        workers=workers,
        log_config=logs,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        http=Connection,
        ws="none",
        timeout_graceful_shutdown=_GRACE_SECONDS,
        timeout_worker_healthcheck=_GRACE_SECONDS,
    )
    # Uvicorn raises the signal again once it has stopped, which would look like a crash.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: None)
    with _listening(host, port) as listener, ExitStack() as stack:
        announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        if workers > 1:
            with suppress(FileNotFoundError):  # With no temporary folder, each worker has its own metrics.
                os.environ[metrics.SHARED_FOLDER] = stack.enter_context(tempfile.TemporaryDirectory())
            Multiprocess(config, sockets=[listener]).run()
        else:
            # In the command's context, refusals would name its flags in place of a body's keys.
            Context().run(uvicorn.Server(config).run, [listener])


def worker_app() -> Gate:
    app = create_app(os.environ[_STORE], Tokens.from_environment())
    # The garbage collector would otherwise keep visiting all that was imported, while every request waits.
    gc.collect()
    gc.freeze()
    sys.setswitchinterval(_SWITCH_SECONDS)
    return app


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
