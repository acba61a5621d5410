"""A deployment's streams and records in NATS JetStream, which gives their order, replication and compare-and-set."""

import asyncio
import logging
import secrets
import zlib
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

import nats
import orjson
from nats.errors import Error as NatsError
from nats.js import api, errors

from kalmix.adapters.errors import KalmixError
from kalmix.adapters.store.archive import pieces_of, unpack_snapshot
from kalmix.engine.stream.estimator import Snapshot

log = logging.getLogger("kalmix")
type Record = dict[str, Any]

FORMAT = 2
TRANSIENT = (NatsError, TimeoutError, OSError)
_TIMEOUT, _PAUSE = 2.0, 0.1
_CHUNK = 512 << 10  # of a snapshot; it comes back as base64, which must fit in the default 1 MB
_HEADROOM = 4096
_NO_MESSAGE, _NAME_IN_USE = 10037, 10058
_NO_PEERS = 10005  # for a while, as the servers start


def _trouble(error: Exception) -> str:
    if "maximum bytes" in str(error):
        return "a partition has used its share of `backlog_megabytes`, so messages wait in the broker for `kalmix work`"
    if isinstance(error, errors.ServiceUnavailableError) and error.err_code is None:
        return "JetStream is not there, and may be switched off (`nats-server -js`)"
    if isinstance(error, errors.APIError) and error.err_code == _NO_PEERS:
        return "too few NATS servers are up, or have room, for `replicas`"
    return "JetStream is not answering"


def _credentials(servers: Sequence[str]) -> dict[str, str]:
    """nats-py does not undo the escapes in a URL."""
    for url in map(urlsplit, servers):
        if url.username and url.password:
            return {"user": unquote(url.username), "password": unquote(url.password)}
    return {}


async def insist[Answer](what: str, attempt: Callable[[], Awaitable[Answer]]) -> Answer:
    """Try until it works, as it will once the servers have chosen a new leader."""
    failures = 0
    while True:
        try:
            return await attempt()
        except TRANSIENT as error:
            failures += 1
            if failures.bit_count() == 1 and failures > 1:  # ever more rarely
                log.warning(f"{_trouble(error)}; trying again", extra={"for": what, "error": str(error)})
            await asyncio.sleep(_PAUSE)


class JetStream:
    def __init__(self, client: Any, name: str) -> None:
        self._client, self._name, self._api = client, name, client.jetstream(timeout=_TIMEOUT)
        self._records: Any = None

    @classmethod
    async def connect(cls, servers: Sequence[str], name: str) -> JetStream:
        complaints: set[str] = set()
        client = None

        async def complain(error: Exception) -> None:
            if client is None and "Authorization Violation" in str(error):
                raise KalmixError("NATS refused the user name or password")
            if (kind := type(error).__name__) not in complaints:
                complaints.add(kind)
                log.warning("cannot reach NATS; trying again", extra={"error": str(error) or kind})

        patient = {"max_reconnect_attempts": -1, "reconnect_time_wait": 0.2, "ping_interval": 2}
        try:
            client = await nats.connect(list(servers), error_cb=complain, **patient, **_credentials(servers))
        except NatsError, ValueError:  # whose message could repeat a password
            raise KalmixError(
                "--nats must be nats://HOST[:PORT] or tls://HOST[:PORT], or several with commas"
            ) from None
        return cls(client, name)

    async def close(self) -> None:
        with suppress(*TRANSIENT):
            await asyncio.wait_for(self._client.close(), _TIMEOUT)

    @property
    def is_connected(self) -> bool:
        return bool(self._client.is_connected)

    @property
    def largest(self) -> int:
        """Of a frame, which comes back as base64."""
        return int(self._client.max_payload) * 3 // 4 - _HEADROOM

    def _stream(self, part: object) -> str:
        return f"{self._name}-{part}"

    def _subject(self, *parts: object) -> str:
        return ".".join(["kalmix", self._name, *map(str, parts)])

    async def _add_stream(self, part: object, subject: str, replicas: int, most_bytes: int = -1) -> None:
        # A full stream refuses what is new, so that the backlog waits in the MQTT broker and none is dropped.
        settings = {"num_replicas": replicas, "max_bytes": most_bytes, "discard": api.DiscardPolicy.NEW}
        await self._create(partial(self._api.add_stream, name=self._stream(part), subjects=[subject], **settings))

    async def _create(self, add: Callable[[], Awaitable[object]]) -> None:
        async def attempt() -> None:
            try:
                await add()
            except errors.APIError as error:
                if error.err_code in (10074, 10047, 10076):
                    remedy = (
                        "Kalmix needs JetStream on as many servers as `replicas`, with room for `backlog_megabytes`"
                    )
                    raise KalmixError(f"NATS said: {error.description}. {remedy}") from None
                if error.err_code != _NAME_IN_USE:
                    raise

        await insist("setting up", attempt)

    async def set_up(self, partitions: int, replicas: int, backlog_bytes: int) -> None:
        """Make whatever is not there yet."""
        await self._create(partial(self._api.create_key_value, bucket=self._name, replicas=replicas))
        self._records = await insist("setting up", partial(self._api.key_value, self._name))
        layout = {"format": FORMAT, "partitions": partitions}
        while True:
            found, revision = await insist("setting up", partial(self.record, "layout"))
            if found not in ({}, layout | {"format": 1}):
                break
            # From here on an older release refuses to start, so it never meets a snapshot that it would misread.
            await insist("setting up", partial(self.replace, "layout", layout, revision))
        if found["format"] > FORMAT:
            raise KalmixError(
                f"the deployment named {self._name} has format {found['format']}, and this Kalmix reads 1 to {FORMAT};"
                " upgrade Kalmix"
            )
        if found != layout:
            raise KalmixError(
                f"NATS holds a deployment named {self._name} with {found}, not {layout}. Its keys cannot be shared out"
                " again: put `partitions` back, or start afresh under another `name`"
            )
        await self._add_stream("snapshots", self._subject("snapshot", "*"), replicas)
        for index in range(partitions):
            await self._add_stream(index, self._subject("input", index), replicas, backlog_bytes // partitions)

    async def record(self, key: str) -> tuple[Record, int]:
        """With its revision, which is 0 if there is none."""
        try:
            entry = await self._records.get(key)
        except errors.KeyNotFoundError:
            return {}, 0
        return orjson.loads(entry.value), entry.revision

    async def replace(self, key: str, record: Record, revision: int) -> int | None:
        """The new revision; or None, and no change, if that was not the last."""
        try:
            return int(await self._records.update(key, orjson.dumps(record), revision))
        except errors.KeyWrongLastSequenceError:
            return None

    async def _store(self, subject: str, payload: bytes) -> int:
        headers = {"Nats-Msg-Id": secrets.token_hex(12)}  # the same at each try, so that it is stored once
        return int((await insist(subject, partial(self._api.publish, subject, payload, headers=headers))).seq)

    async def append(self, index: int, frame: bytes) -> int:
        """Returns its position, once most of the replicas have it."""
        position = await self._store(self._subject("input", index), frame)
        await self.tell(f"stored.{index}", b"%d" % position)
        return position

    async def fetch(self, part: object, position: int) -> bytes | None:
        async def attempt() -> bytes | None:
            try:
                return bytes((await self._api.get_msg(self._stream(part), position)).data)
            except errors.NotFoundError as error:
                if error.err_code != _NO_MESSAGE:
                    raise
                return None

        return await insist("reading", attempt)

    async def extent(self, index: int) -> range:
        """The positions that a partition's stream holds."""
        state = (await insist("reading", partial(self._api.stream_info, self._stream(index)))).state
        return range(state.first_seq, state.last_seq + 1)

    async def drop_before(self, index: int, position: int, snapshot: Record) -> None:
        """Older frames and snapshots."""
        purge, subject = self._api.purge_stream, self._subject("snapshot", index)
        if position > 1:
            await insist("making room", partial(purge, self._stream(index), position))
        if (first := snapshot["chunks"][0]) > 1:
            await insist("making room", partial(purge, self._stream("snapshots"), first, subject))

    async def put_snapshot(self, index: int, snapshot: Snapshot) -> Record:
        """Other tasks run between its chunks. Returns where it is; it counts for nothing until a record holds that."""
        subject, chunks, checksum, size = self._subject("snapshot", index), [], 0, 0
        for piece in pieces_of(snapshot, _CHUNK):
            chunks.append(await self._store(subject, piece))
            checksum, size = zlib.crc32(piece, checksum), size + len(piece)
        return {"chunks": chunks, "checksum": checksum, "size": size}

    async def get_snapshot(self, place: Record) -> Snapshot:
        packed = b"".join([await self.fetch("snapshots", chunk) or b"" for chunk in place["chunks"]])
        if zlib.crc32(packed) != place["checksum"]:
            raise KalmixError(f"a snapshot in the stream {self._stream('snapshots')} is missing or fails its checksum")
        return unpack_snapshot(packed)

    async def tell(self, topic: str, news: bytes) -> None:
        """A hint, which may be lost."""
        with suppress(*TRANSIENT):
            await self._client.publish(self._subject(topic), news)

    async def listen(self, topic: str, hear: Callable[[bytes], object]) -> Any:
        async def pass_on(message: Any) -> None:
            hear(message.data)

        return await self._client.subscribe(self._subject(topic), cb=pass_on)
