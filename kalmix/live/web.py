"""A live process's read-only HTTP endpoints."""

import ipaddress
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from kalmix.errors import KalmixError
from kalmix.live.api import Api
from kalmix.live.metrics import Metrics
from kalmix.live.status import Status

log = logging.getLogger("kalmix")

_LOOPBACK, _PORT = "127.0.0.1", 9641


def listen(address: str | None) -> socket.socket:
    if address is None:
        try:
            return socket.create_server((_LOOPBACK, _PORT))
        except OSError:  # most likely a second daemon, which should still start
            return socket.create_server((_LOOPBACK, 0))
    host, _, port = address.rpartition(":")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host.strip("[]") or _LOOPBACK, int(port)), family=family)
    except ValueError, OverflowError:
        raise KalmixError("--http must be PORT, HOST:PORT or none") from None
    except OSError as error:
        raise KalmixError(f"cannot listen on {address}: {error.strerror}") from None


@asynccontextmanager
async def serve(status: Status, listener: socket.socket, page: bytes) -> AsyncIterator[str]:
    registry = CollectorRegistry()
    registry.register(Metrics(status))
    ProcessCollector(registry=registry)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(registry), headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        )

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        why_not = status.not_ready()
        return web.Response(text=f"{why_not or 'ok'}\n", status=503 if why_not else 200)

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", health), web.get("/readyz", ready)])
    on_loopback, token = ipaddress.ip_address(listener.getsockname()[0]).is_loopback, os.environ.get("KALMIX_TOKEN")
    if not (on_loopback or token):
        log.warning("beyond loopback, the page and its API refuse everyone until KALMIX_TOKEN is set")
    app.add_routes(Api(status, page, on_loopback, token).routes())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        site = web.SockSite(runner, listener)
        await site.start()
        log.info("serving the page, /metrics, /healthz and /readyz", extra={"url": site.name})
        yield site.name
    finally:
        await runner.cleanup()
