"""Connections to PostgreSQL from psycopg's pool. No wait on one outlasts the call's deadline."""

import logging
import selectors
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool, PoolTimeout

from sacb.live import deadlines
from sacb.live.forking import ProcessLocal

MAX_CONNECTIONS = 16
# Unless the address says otherwise, a host that has gone quiet is given up within about half a minute.
_DEFAULTS = {
    "application_name": "sacb",
    "client_encoding": "UTF8",
    "connect_timeout": "5",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
# How often a caller who waits for a connection looks whether the attempt to make one has failed.
_POLL_SECONDS = 0.02
# Unlike the default selector, these open no file.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
# The pool's failures reach the caller, so Python need not print them too.
logging.getLogger("psycopg.pool").addHandler(logging.NullHandler())


class Connection(psycopg.Connection[Any]):
    """`made_at` is on the monotonic clock. The other two are the server's settings at that time."""

    made_at: float
    is_read_only: bool
    has_synchronous_commit: bool

    @classmethod
    def connect(cls, conninfo: str = "", *, failures: Any = None, **options: Any) -> Self:
        """Prefer a host that takes writes. An error also goes in `failures`, since the pool hides it."""
        try:
            connection = cls._inspected(options)
        except psycopg.Error as error:
            failures[:] = [(time.monotonic(), error)]
            raise
        if connection.is_read_only and "target_session_attrs" not in options:
            with suppress(psycopg.OperationalError):
                writable = cls._inspected(options | {"target_session_attrs": "read-write"})
                connection.close()
                return writable
        return connection

    @classmethod
    def _inspected(cls, options: dict[str, Any]) -> Self:
        connection = super().connect(autocommit=True, prepare_threshold=None, **options)
        query = "SELECT current_setting('transaction_read_only'), current_setting('synchronous_commit')"
        try:
            with deadlines.within(float(_DEFAULTS["connect_timeout"])):
                [(read_only, synchronous)] = connection.execute(query)
        except psycopg.Error:
            connection.close()
            raise
        connection.made_at = time.monotonic()
        connection.is_read_only, connection.has_synchronous_commit = read_only == "on", synchronous != "off"
        return connection

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        """Every exchange goes through here. A frozen server would not enforce its own timeouts."""
        return super().wait(gen, interval, deadlines.longest_wait() if timeout is None else timeout)

    def has_been_cut(self) -> bool:
        """An idle connection has something to read only if the server has ended it, as at a restart."""
        with _Selector() as selector:
            selector.register(self.fileno(), selectors.EVENT_READ)
            return bool(selector.select(0))


class _Pool(ConnectionPool[Connection]):
    def __del__(self) -> None:
        """`Connections` closes it. In a forked child, this would wait for threads that are not there."""


class Connections:
    """Connects only when a call needs to, so a closed one can be used again."""

    def __init__(self, conninfo: str) -> None:
        self._conninfo, self._failures = conninfo, list[tuple[float, psycopg.Error]]()
        # psycopg closes no connection that it inherited, so those stay the parent's.
        self._pools = ProcessLocal(dict[str, _Pool](), lambda _: {})
        self._lent = ProcessLocal(set[Connection](), lambda _: set())
        weakref.finalize(self, _close, self._pools)

    @contextmanager
    def borrowed(self, writes: bool) -> Iterator[Connection]:
        pool = self._pool()
        self._lent.get().add(connection := self._take(pool, writes))
        try:
            yield connection
        except errors.ReadOnlySqlTransaction:
            pool.drain()  # The server is now a standby, and another may have taken its place.
            raise
        finally:
            self._lent.get().discard(connection)
            if connection.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                with suppress(psycopg.Error):
                    connection.rollback()
            if connection.pgconn.transaction_status != TransactionStatus.IDLE:
                connection.close()
                pool.drain()  # The others lead to the same silent server, and each would fail a call.
            pool.putconn(connection)

    def close(self) -> None:
        _close(self._pools)

    def _pool(self) -> _Pool:
        if (pool := self._pools.get().get(self._conninfo)) is None:
            options = _DEFAULTS | conninfo_to_dict(self._conninfo) | {"failures": self._failures}
            # It does not reconnect by itself, since its pauses would soon be longer than a failover.
            limits: dict[str, Any] = {"min_size": 0, "max_size": MAX_CONNECTIONS, "reconnect_timeout": 0}
            new = _Pool(connection_class=Connection, kwargs=options, open=False, num_workers=2, **limits)
            pool = self._pools.get().setdefault(self._conninfo, new)
        if pool.closed:
            pool.open()
        return pool

    def _take(self, pool: _Pool, writes: bool) -> Connection:
        began, give_up = time.monotonic(), deadlines.end_of_lock_wait()
        while time.monotonic() < give_up:
            try:
                connection = pool.getconn(_POLL_SECONDS)
            except PoolTimeout:
                # While others have connections, one will come back even if the server allows no more.
                failed = [error for when, error in self._failures if when > began]
                if failed and not self._lent.get():
                    raise failed[0].with_traceback(None) from None
                continue
            # Writes may have been allowed again, or another host may take them by now.
            is_outdated = writes and connection.is_read_only and connection.made_at < began
            if not (is_outdated or connection.has_been_cut()):
                return connection
            connection.close()
            pool.putconn(connection)
        raise errors.ConnectionTimeout("no connection could be had in time")


def _close(pools: ProcessLocal[dict[str, _Pool]]) -> None:
    with suppress(KeyError):
        pools.get().popitem()[1].close(timeout=1)
