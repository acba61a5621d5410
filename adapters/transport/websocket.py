"""A WebSocket in the shape of an asyncio transport, so that MQTT runs over it as over TCP."""

import asyncio
import contextlib
import ssl

import aiohttp


class WebSocket(asyncio.Transport):
    def __init__(
        self, session: aiohttp.ClientSession, socket: aiohttp.ClientWebSocketResponse, protocol: asyncio.Protocol
    ) -> None:
        super().__init__()
        self._socket, self._protocol, self._closing = socket, protocol, asyncio.Event()
        self._outgoing: asyncio.Queue[bytes] = asyncio.Queue()
        self._reading = asyncio.Event()
        self._reading.set()
        self._task = asyncio.create_task(self._run(session))

    async def _run(self, session: aiohttp.ClientSession) -> None:
        jobs = [asyncio.create_task(job) for job in (self._read(), self._write(), self._closing.wait())]
        try:
            await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._closing.set()
            for job in jobs:
                job.cancel()
            self._protocol.connection_lost(None)
            await session.close()

    async def _read(self) -> None:
        async for message in self._socket:
            if message.type != aiohttp.WSMsgType.BINARY:
                return
            self._protocol.data_received(message.data)
            await self._reading.wait()

    async def _write(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                await self._socket.send_bytes(await self._outgoing.get())

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._outgoing.put_nowait(bytes(data))

    def pause_reading(self) -> None:
        self._reading.clear()

    def resume_reading(self) -> None:
        self._reading.set()

    def is_closing(self) -> bool:
        return self._closing.is_set()

    def abort(self) -> None:
        self._closing.set()


async def open_websocket(protocol: asyncio.Protocol, url: str, tls: ssl.SSLContext | None) -> None:
    """Fails as `create_connection` does."""
    session = aiohttp.ClientSession()
    try:
        socket = await session.ws_connect(url, protocols=["mqtt"], ssl=tls or True, max_msg_size=0)
    except BaseException as error:
        await session.close()
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            raise error.certificate_error from None
        if isinstance(error, aiohttp.ClientConnectorError):
            raise error.os_error from None
        if isinstance(error, aiohttp.ClientError):
            raise ConnectionError(f"no WebSocket there: {error}") from None
        raise
    protocol.connection_made(WebSocket(session, socket, protocol))
