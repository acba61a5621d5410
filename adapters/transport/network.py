"""Feeds from a TCP server, UDP datagrams or a polled HTTP address."""

import asyncio
from collections.abc import AsyncIterator
from urllib.parse import SplitResult

import aiohttp

from kalmix.adapters.formats.payloads import MOST_BYTES

_TIMEOUT = 10.0
_IDLE = 300.0  # a server that vanished without closing looks like a quiet one
_DATAGRAMS = 10_000


async def tcp_lines(url: SplitResult) -> AsyncIterator[list[bytes]]:
    async with asyncio.timeout(_TIMEOUT):
        reader, writer = await asyncio.open_connection(url.hostname, url.port)
    try:
        rest = b""
        yield []
        while chunk := await asyncio.wait_for(reader.read(1 << 16), _IDLE):
            *lines, rest = (rest + chunk).split(b"\n")
            rest = rest[: MOST_BYTES + 1]
            yield [part for line in lines for part in line.splitlines()]
        raise ConnectionError("the server closed the connection")
    finally:
        writer.close()


async def udp_lines(url: SplitResult) -> AsyncIterator[list[bytes]]:
    arrived: asyncio.Queue[bytes] = asyncio.Queue()

    class Listener(asyncio.DatagramProtocol):
        def datagram_received(self, data: bytes, _: object) -> None:
            if arrived.qsize() < _DATAGRAMS:  # UDP cannot be made to wait
                arrived.put_nowait(data)

    address = (url.hostname or "", url.port or 0)
    transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(Listener, local_addr=address)
    try:
        yield []
        while True:
            yield (await arrived.get()).splitlines()
    finally:
        transport.close()


async def http_bodies(url: SplitResult, interval: float) -> AsyncIterator[list[bytes]]:
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_TIMEOUT)) as session:
        while True:
            try:
                async with session.get(url.geturl(), allow_redirects=False) as response:
                    if response.status != 200:
                        raise ConnectionError(f"HTTP status {response.status}")
                    body = b""
                    while len(body) <= MOST_BYTES and (chunk := await response.content.readany()):
                        body += chunk
            except aiohttp.ClientError as error:  # its text may hold the URL, and so a password
                raise ConnectionError(type(error).__name__) from None
            yield [body]
            await asyncio.sleep(interval)
