"""The live page's routes, and who may read them."""

import asyncio
import contextlib
import hmac
import time

from aiohttp import web
from aiohttp.typedefs import Handler

from kalmix.live.board import Board
from kalmix.live.daemon import Daemon

_PERIOD = 0.25  # seconds between frames, at least
_REST = 50  # and this many times what the last frame took to make, for each stream, so that viewers cost 2% at most
_MOST_STREAMS, _STALLED = 16, 30.0
_LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def _json(body: bytes | None, missing: str) -> web.Response:
    if body is None:
        raise web.HTTPNotFound(text=f"{missing}\n")
    return web.Response(body=body, content_type="application/json", headers=_HEADERS)


class Api:
    def __init__(self, daemon: Daemon, page: bytes, on_loopback: bool, token: str | None) -> None:
        self._daemon, self._page, self._on_loopback, self._token = daemon, page, on_loopback, token
        self._board, self._streams = Board(daemon.ledger.engine), 0
        daemon.ledger.watcher = self._board.take

    def routes(self) -> list[web.RouteDef]:
        guarded = {
            "/estimates/{pipeline}": self._all,
            "/estimates/{pipeline}/{key:.+}": self._one,
            "/stream": self._stream,
        }
        return [
            web.get("/", self._index),
            *(web.get(f"/api{path}", self._guarded(handler), allow_head=False) for path, handler in guarded.items()),
        ]

    def _guarded(self, handler: Handler) -> Handler:
        async def guard(request: web.Request) -> web.StreamResponse:
            if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
                raise web.HTTPForbidden(text="Other sites may not read this.\n")
            if self._token:
                given = request.headers.get("Authorization", "").encode(errors="replace")
                if not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
                    raise web.HTTPUnauthorized(text="This needs the token. Add #token=... to the page's address.\n")
            elif not self._on_loopback or request.url.host not in _LOCAL_NAMES:  # another name may be a site's own
                raise web.HTTPForbidden(text="Beyond loopback, start the daemon with KALMIX_TOKEN set.\n")
            return await handler(request)

        return guard

    async def _index(self, _: web.Request) -> web.Response:
        return web.Response(body=self._page, content_type="text/html", charset="utf-8", headers=_HEADERS)

    async def _all(self, request: web.Request) -> web.Response:
        known = (name := request.match_info["pipeline"]) in self._daemon.ledger.config.pipelines
        return _json(self._board.estimates(name) if known else None, "no such pipeline")

    async def _one(self, request: web.Request) -> web.Response:
        return _json(self._board.estimate(**request.match_info), "no estimate for that pipeline and key")

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        """A slow reader gets fewer frames, so nothing queues for it."""
        if self._streams >= _MOST_STREAMS:
            raise web.HTTPServiceUnavailable(text=f"{_MOST_STREAMS} pages are open already.\n")
        response, since, daemon = (
            web.StreamResponse(headers=_HEADERS | {"Content-Type": "text/event-stream"}),
            0,
            self._daemon,
        )
        self._streams += 1
        try:
            with contextlib.suppress(ConnectionError, TimeoutError):
                await response.prepare(request)
                while True:
                    began = time.perf_counter()
                    frame = self._board.frame(since, trouble=daemon.not_ready(), waiting=daemon.waiting)
                    since, took = self._board.serial, time.perf_counter() - began
                    await asyncio.wait_for(response.write(b"data: %s\n\n" % frame), _STALLED)
                    await asyncio.sleep(min(max(_PERIOD, _REST * took * self._streams), 5.0))
        finally:
            self._streams -= 1
            if request.transport:
                request.transport.abort()
        return response
