"""The live page's routes, and who may read them."""

import asyncio
import contextlib
import hmac
import time
from weakref import WeakKeyDictionary

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from kalmix.live.board import Board
from kalmix.live.status import Status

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
    def __init__(self, status: Status, page: bytes, on_loopback: bool, token: str | None) -> None:
        self._status, self._page, self._on_loopback, self._token = status, page, on_loopback, token
        self._boards, self._streams = status.boards, 0
        status.keep_boards()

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
                raise web.HTTPForbidden(text="Beyond loopback, start Kalmix with KALMIX_TOKEN set.\n")
            return await handler(request)

        return guard

    async def _index(self, _: web.Request) -> web.Response:
        return web.Response(body=self._page, content_type="text/html", charset="utf-8", headers=_HEADERS)

    async def _all(self, request: web.Request) -> web.Response:
        known = (name := request.match_info["pipeline"]) in self._status.engine.config.pipelines
        found = [line for board in self._boards.values() for line in board.estimates(name)]
        return _json(orjson.dumps(found) if known else None, "no such pipeline")

    async def _one(self, request: web.Request) -> web.Response:
        found = (board.estimate(**request.match_info) for board in self._boards.values())
        return _json(next(filter(None, found), None), "no estimate for that pipeline and key")

    def _frame(self, seen: WeakKeyDictionary[Board, int]) -> bytes:
        """What is new to one reader, on every board. `seen` has the serials that it has reached."""
        status, frames = self._status, []
        for partition, board in self._boards.items():
            frames.append(frame := board.frame(seen.get(board, 0)))
            seen[board] = board.serial
            for table, column in (("pipelines", "name"), ("sensors", "pipeline")):
                for row in frame["health"][table] if partition is not None else ():
                    row[column] += f", partition {partition}"
        if not frames:  # a bridge, or a worker with no partition, hears no sensor
            frames.append(Board(status.engine).frame(0))
            frames[0]["health"] |= {"pipelines": [], "sensors": []}
        whole, *others = frames
        for frame in others:
            for name in ("estimates", "detections"):
                whole[name] += frame[name]
            for name in ("pipelines", "sensors", "rejections"):
                whole["health"][name] += frame["health"][name]
        whole["health"] |= {
            "trouble": status.not_ready(),
            "waiting": status.waiting + status.backlog,
            "losses": status.losses,
        }
        return orjson.dumps(whole)

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        """A slow reader gets fewer frames, so nothing queues for it."""
        if self._streams >= _MOST_STREAMS:
            raise web.HTTPServiceUnavailable(text=f"{_MOST_STREAMS} pages are open already.\n")
        response = web.StreamResponse(headers=_HEADERS | {"Content-Type": "text/event-stream"})
        seen = WeakKeyDictionary[Board, int]()
        self._streams += 1
        try:
            with contextlib.suppress(ConnectionError, TimeoutError):
                await response.prepare(request)
                while True:
                    began = time.perf_counter()
                    frame, took = self._frame(seen), time.perf_counter() - began
                    await asyncio.wait_for(response.write(b"data: %s\n\n" % frame), _STALLED)
                    await asyncio.sleep(min(max(_PERIOD, _REST * took * self._streams), 5.0))
        finally:
            self._streams -= 1
            if request.transport:
                request.transport.abort()
        return response
