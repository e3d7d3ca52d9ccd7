"""One HTTP connection, with a bound on all that a caller can make it hold or wait for.

Of Uvicorn's mature parsers, only h11 limits a request's headers, and keeps the body of a request that
offers an upgrade, as every one from Java's `HttpClient` does.
"""

import asyncio
from http import HTTPStatus
from typing import Any, ClassVar

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from sacb.server.replies import refusal

# The key, in a request's state, of a function that tells whether its caller has hung up.
HAS_LEFT = "has_left"
# With the store's own files, this stays within the usual limit of 1,024 open files.
MAX_CONNECTIONS = 800
MAX_HEAD_BYTES = 2**14
# How long a caller may take to send a request, or to read its reply.
TRANSFER_SECONDS = 10.0
# Longer than load balancers keep an idle connection, so that they never reuse one that is being closed.
KEEP_ALIVE_SECONDS = 620
# Each chunk of a body takes time to parse. After the free ones, they must average so many bytes.
_FREE_CHUNKS, _CHUNK_BYTES = 500, 512
# What a caller may send ahead while an earlier request is being answered.
_MAX_UNREAD_BYTES = 2**16


class _Parser(h11.Connection):
    """h11 checks its limit only between feeds, and one read can be far longer, so it is fed in slices."""

    def __init__(self) -> None:
        super().__init__(h11.SERVER, MAX_HEAD_BYTES)
        self._unread, self._spare_chunks = bytearray(), float(_FREE_CHUNKS)

    @property
    def has_unread(self) -> bool:
        return bool(self._unread or self.trailing_data[0])

    def receive_data(self, data: bytes) -> None:
        self._unread += data

    def next_event(self) -> Any:
        while (event := super().next_event()) is h11.NEED_DATA and self._unread:
            super().receive_data(bytes(self._unread[:MAX_HEAD_BYTES]))
            del self._unread[:MAX_HEAD_BYTES]
        if type(event) is h11.Request:
            self._spare_chunks = _FREE_CHUNKS
        elif type(event) is h11.Data:
            self._spare_chunks += len(event.data) / _CHUNK_BYTES - event.chunk_start
        if self._spare_chunks < 0 or (event is h11.PAUSED and len(self._unread) > _MAX_UNREAD_BYTES):
            raise h11.RemoteProtocolError("too many chunks, or too much sent ahead")
        # After an offer to upgrade, h11 pauses the reading, and a caller who left would then go unnoticed.
        return h11.NEED_DATA if event is h11.PAUSED and not self.has_unread else event


class Connection(H11Protocol):
    """Whenever it waits for its caller, it is in one of two queues, and is closed if it stays too long.

    When there are too many connections, the oldest in the longer queue makes room.
    """

    _transferring: ClassVar[dict["Connection", asyncio.TimerHandle]] = {}
    _idle: ClassVar[dict["Connection", asyncio.TimerHandle]] = {}
    conn: _Parser

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.conn, self.app_state = _Parser(), {**self.app_state, HAS_LEFT: transport.is_closing}
        self._requeue()
        if len(self.connections) > MAX_CONNECTIONS:
            longer = max(self._transferring, self._idle, key=len)
            next(iter(longer))._drop(503, "overloaded", "the server has too many connections")

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()  # After a reset, Uvicorn's timer would keep this in memory.
        self._dequeue()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._requeue()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._requeue()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._requeue()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._requeue()

    def send_400_response(self, msg: str) -> None:
        limits = f"its headers are over {MAX_HEAD_BYTES:,} bytes, or its body is in tiny chunks"
        self._drop(400, "bad_input", f"the request is not valid HTTP/1.1, or {limits}")

    def _should_upgrade(self) -> bool:
        """Uvicorn would log a warning for each offer."""
        return False

    def _requeue(self) -> None:
        if self not in self.connections:
            return
        is_between = self.conn.their_state is h11.IDLE and self.cycle is not None and not self.conn.has_unread
        is_sending = self.conn.their_state in (h11.IDLE, h11.SEND_BODY) and not is_between
        if is_sending or self.flow.write_paused or self.transport.is_closing():
            self._enqueue(self._transferring, TRANSFER_SECONDS)
        elif is_between:
            self._enqueue(self._idle, KEEP_ALIVE_SECONDS)
        else:
            self._dequeue()

    def _enqueue(self, queue: dict["Connection", asyncio.TimerHandle], seconds: float) -> None:
        if self not in queue:
            self._dequeue()
            late = f"a request must arrive whole within {TRANSFER_SECONDS:g} seconds"
            queue[self] = self.loop.call_later(seconds, self._drop, 408, "too_slow", late)

    def _dequeue(self) -> None:
        if timer := self._transferring.pop(self, None) or self._idle.pop(self, None):
            timer.cancel()

    def _drop(self, status: int, code: str, message: str) -> None:
        """Close at once, with a refusal unless the caller awaits none or has had a reply."""
        is_awaited = self not in self._idle or self.conn.their_state is not h11.IDLE
        if (
            is_awaited
            and self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE)
            and not self.transport.is_closing()
        ):
            reply = refusal(status, code, message)
            lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}".encode(), b"connection: close"]
            self.transport.write(b"\r\n".join([*lines, *map(b": ".join, reply.raw_headers), b"", reply.body]))
        if self.cycle:
            self.cycle.disconnected = True
        self.connections.discard(self)
        self._dequeue()
        self.transport.close()
        # `close` sends what the system takes at once, and would then wait for a caller who does not read.
        self.transport.abort()
