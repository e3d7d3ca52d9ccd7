"""One HTTP connection, with a bound on all that a caller can make it hold or wait for.

The parser, httptools, is fast but has no limits. It also reads on into pipelined requests, and drops the body
of a request that offers an upgrade, as every one from Java's `HttpClient` does. So the bytes wait in a
buffer, and the parser gets them in checked pieces that never pass the end of a request.
"""

import asyncio
import re
from typing import ClassVar

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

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
# Tiny chunks are slow to parse. So their framing may take these bytes, plus this share of the body.
_FRAMING_BYTES, _FRAMING_SHARE = 3_000, 1 / 64
# That is checked after so many bytes.
_PIECE_BYTES = 2**10
# What a caller may send ahead while an earlier request is being answered.
_MAX_PIPELINED_BYTES = 2**16
# This ends a request's head, and also a chunked body.
_BLANK_LINE = b"\r\n\r\n"
_UPGRADE = re.compile(rb"\r\nupgrade:[^\r\n]*", re.IGNORECASE)
_INVALID = (
    f"the request is not valid HTTP/1.1, or its headers are over {MAX_HEAD_BYTES:,} bytes, "
    "or its body is in tiny chunks, or too many requests were sent ahead"
)


class Connection(HttpToolsProtocol):
    """Whenever it waits for its caller, it is in one of two queues, and is closed if it stays too long.

    When there are too many connections, the oldest in the longer queue makes room.
    """

    _transferring: ClassVar[dict["Connection", asyncio.TimerHandle]] = {}
    _idle: ClassVar[dict["Connection", asyncio.TimerHandle]] = {}

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {**self.app_state, HAS_LEFT: transport.is_closing}
        self._unread, self._is_in_body = bytearray(), False
        self._requeue()
        if len(self.connections) > MAX_CONNECTIONS:
            longer = max(self._transferring, self._idle, key=len)
            next(iter(longer))._drop(503, "overloaded", "the server has too many connections")

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._dequeue()

    def data_received(self, data: bytes) -> None:
        self._unread += data
        try:
            while not self.transport.is_closing() and (piece := self._next_piece()):
                self.parser.feed_data(piece)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._drop(400, "bad_input", _INVALID)
        self._requeue()

    def _next_piece(self) -> bytes:
        """What the parser may have now, which may be nothing."""
        if self._is_in_body:
            return self._take(self._body_left) if self._body_left > 0 else self._next_chunks()
        if self._is_answering():
            _require(len(self._unread) <= _MAX_PIPELINED_BYTES)
            return b""
        if (end := self._unread.find(_BLANK_LINE, 0, MAX_HEAD_BYTES)) < 0:
            _require(len(self._unread) < MAX_HEAD_BYTES)
            return b""
        _require(bool(self._unread[:end].strip()))  # Endless blank lines would each be a piece.
        self._unread[:end] = head = _UPGRADE.sub(b"", self._unread[:end])
        return self._take(len(head) + len(_BLANK_LINE))

    def _next_chunks(self) -> bytes:
        """Up to the next place where the body may end. The start of a blank line stays in the buffer."""
        _require(self._spare_framing >= 0)
        if (end := self._unread.find(_BLANK_LINE, 0, _PIECE_BYTES + len(_BLANK_LINE))) < 0:
            piece = self._take(min(max(len(self._unread) - len(_BLANK_LINE), 0), _PIECE_BYTES))
        else:
            piece = self._take(end + len(_BLANK_LINE))
            self._spare_framing -= len(_BLANK_LINE)  # A blank line within a chunk costs as much time.
        self._spare_framing -= len(piece)  # `on_body` gives back what was not framing.
        return piece

    def _take(self, size: int) -> bytes:
        piece = bytes(self._unread[:size])
        del self._unread[:size]
        return piece

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._is_in_body, self._spare_framing = True, float(_FRAMING_BYTES)
        self._body_left = int(dict(self.headers).get(b"content-length", 0))

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._body_left -= len(body)
        self._spare_framing += len(body) * (1 + _FRAMING_SHARE)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._is_in_body = False

    def on_response_complete(self) -> None:
        """In place of Uvicorn's, whose timer for idle connections would double ours."""
        self.flow.resume_reading()
        self.data_received(b"")

    def pause_writing(self) -> None:
        super().pause_writing()
        self._requeue()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._requeue()

    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _is_receiving(self) -> bool:
        """Whether a request is on its way. A new connection counts, since it has yet to send one."""
        return self._is_in_body or self.cycle is None or (bool(self._unread) and not self._is_answering())

    def _requeue(self) -> None:
        if self not in self.connections:
            return
        if self._is_receiving() or self.flow.write_paused or self.transport.is_closing():
            self._enqueue(self._transferring, TRANSFER_SECONDS)
        elif self._is_answering():
            self._dequeue()
        else:
            self._enqueue(self._idle, KEEP_ALIVE_SECONDS)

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
        if self._is_in_body or self._is_answering():
            is_awaited = not self.cycle.response_started
        else:
            is_awaited = status == 400 or self._is_receiving()
        if is_awaited and not self.transport.is_closing():
            reply = refusal(status, code, message)
            lines = [b"connection: close", *map(b": ".join, reply.raw_headers), b"", reply.body]
            self.transport.write(STATUS_LINE[status] + b"\r\n".join(lines))
        if self.cycle:
            self.cycle.disconnected = True
        self.connections.discard(self)
        self._dequeue()
        self.transport.close()
        # `close` sends what the system takes at once, and would then wait for a caller who does not read.
        self.transport.abort()


def _require(is_within_limit: bool) -> None:
    if not is_within_limit:
        raise httptools.HttpParserError
