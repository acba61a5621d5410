"""One MQTT connection: paho-mqtt speaks the protocol and asyncio moves the bytes.

paho is used directly because it can hold back an acknowledgement until a message is stored. It is given a socket that
lives in memory, so a whole batch costs one read and one write, where paho alone makes three calls for each message.
"""

import asyncio
import io
import ssl
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from kalmix.adapters.transport.framing import Delivery as Delivery
from kalmix.adapters.transport.framing import Packets
from kalmix.adapters.transport.handover import Handover
from kalmix.adapters.transport.packets import TEMPORARY, Client

WINDOW = 1000  # unacknowledged publications
# Unacknowledged deliveries. What is in flight is out of the broker's queue, which is short and overflows in silence.
# All of them may come again, so this must stay below the number of deliveries that are remembered.
RECEIVE_MAXIMUM = 25_000
_STOCK_IN_FLIGHT = 20  # Mosquitto's, where a client has no way to ask for more
_KEEPALIVE = 30
_PULSE = 1.0  # seconds
_PING_EVERY, _MOST_SILENCE = 3, 12  # pulses
_MOST_FILTERS = 8  # in one packet; AWS IoT hangs up on more, and no broker can say what its limit is
_TIMEOUT = 10.0
_NEVER = 0xFFFFFFFF
_MOST_WAITING_BYTES = 16 << 20
_BATCH_BYTES = 256 << 10  # arrays of short values can make a thousand times their size in estimates
_HEADER_BYTES = 10
_UNSUPPORTED_VERSION = (0x84, 0x85)
_UNSUPPORTED_WILL = (0x9A, 0x9B)
_NOT_ALLOWED = (0x86, 0x87, 0x8A, 0x8C)


class RefusedError(ConnectionError):
    """The broker said no, and trying again will not change that."""


class _VersionError(ConnectionError):
    pass


class _WillError(ConnectionError):
    pass


class _HangUpError(_VersionError, _WillError):
    """Either may be the cause."""


class Form(NamedTuple):
    """How a message is published, or the most that a broker allows."""

    qos: int
    retain: bool

    def within(self, other: Form) -> Form:
        return Form(min(self.qos, other.qos), self.retain and other.retain)


FORMS = (Form(1, True), Form(1, False), Form(0, True), Form(0, False))  # the best first


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    version: str = "auto"
    tls: ssl.SSLContext | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    path: str | None = None  # of a WebSocket, with any query

    def __str__(self) -> str:
        """Without the query, which may hold a token."""
        scheme = ("ws" if self.path else "mqtt") + ("s" if self.tls else "")
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{scheme}://{host}:{self.port}{(self.path or '').partition('?')[0]}"


class _MemorySocket:
    def __init__(self) -> None:
        self.incoming = io.BytesIO()
        self.outgoing = bytearray()

    def recv(self, size: int) -> bytes:
        if data := self.incoming.read(size):
            return data
        raise BlockingIOError

    def send(self, data: bytes) -> int:
        self.outgoing += data
        return len(data)

    def setblocking(self, _: bool) -> None:
        pass

    def close(self) -> None:
        pass


class Connection(asyncio.Protocol):
    """Made by `connect`, and good until `closed`. Nothing is sent before `flush`."""

    _transport: Any = None

    def __init__(self, client: Client, on_change: Callable[[], object]) -> None:
        self.closed = asyncio.Event()
        self.session_present = False
        self.window, self.largest = WINDOW, _NEVER  # packets in flight, and the bytes of one's topic and payload
        self.deliveries: list[Delivery] = []
        self.confirmed: list[tuple[int, int]] = []  # packet ids of our publications, each with its reason code
        self.granted = FORMS[0]
        self.shortfalls: list[str] = []  # where the broker granted less than we asked, for the log
        self.went_silent = False
        self.heard_at = 0.0  # when anything last came, by the wall clock
        self.handover = Handover(self._ask)
        self._pulses = self._silent_pulses = 0
        self._unpinged: list[int] = []  # publications at QoS 0, which the answer to the next ping will confirm
        self._pings: deque[list[int]] = deque()
        self._ping_every = _PING_EVERY
        self._client, self._on_change, self._socket = client, on_change, _MemorySocket()
        self._packets, self._waiting_bytes = Packets(client.protocol == paho.MQTTv5), 0
        self._replies: dict[int | None, asyncio.Future[Any]] = {}
        client._create_socket = lambda: self._socket  # type: ignore[method-assign, assignment, return-value]
        client.max_inflight_messages_set(0)  # the caller keeps to `window`; paho's own limit is quadratic
        client.on_socket_register_write = lambda *_: None  # or paho writes after every packet
        client.on_puback = lambda packet_id, reason: self.confirmed.append((packet_id, reason))
        client.on_pingresp = self._hear_ping
        client.on_connect = lambda c, u, flags, reason, properties: self._reply(None, (flags, reason, properties))
        client.on_subscribe = client.on_unsubscribe = lambda c, u, mid, reasons, p: self._reply(mid, reasons)
        client.on_disconnect = lambda *_: self.abort()  # closing would wait to write to a peer that may be dead

    @property
    def gives_reasons(self) -> bool:
        """Whether the protocol lets the broker say that it refuses a publication."""
        return self._client.protocol == paho.MQTTv5

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()
        for reply in self._replies.values():
            if not reply.done():
                reply.set_exception(ConnectionError(str(error or "") or "the broker closed the connection"))
        self._on_change()

    def data_received(self, data: bytes) -> None:
        self._silent_pulses, self.heard_at = 0, time.time()
        try:
            for packet in self._packets.read(data):
                if isinstance(packet, Delivery):
                    self._waiting_bytes += len(packet.payload)
                    self.deliveries.append(packet)
                    if self.handover.goes_on:
                        self.handover.hear(packet.packet_id)
                else:
                    incoming = self._socket.incoming = io.BytesIO(packet)
                    while incoming.tell() < len(packet) and not self._client.loop_read():
                        pass
        except ValueError:
            self.abort()
        if self.handover.goes_on:
            self.flush()
        if self._is_full():
            self._transport.pause_reading()  # QoS 0 has no window, so TCP has to push back
        self._on_change()

    @property
    def is_crowded(self) -> bool:
        """Whether so much has come at once that more may be piling up in the broker."""
        return 2 * len(self.deliveries) >= (WINDOW if self._client.protocol == paho.MQTTv5 else _STOCK_IN_FLIGHT)

    def _is_full(self) -> bool:
        return len(self.deliveries) >= RECEIVE_MAXIMUM or self._waiting_bytes > _MOST_WAITING_BYTES

    def _keep_alive(self) -> None:
        """Silence is counted in pulses at which we were listening, so our own pauses and delays are no part of it."""
        if self.closed.is_set():
            return
        self._pulses += 1
        self._silent_pulses = 0 if self._is_full() else self._silent_pulses + 1
        if self._silent_pulses > _MOST_SILENCE:
            self.went_silent = True
            self.abort()
        elif self._pulses % self._ping_every == 0:
            self._ping()
            self.flush()
        asyncio.get_running_loop().call_later(_PULSE, self._keep_alive)

    def _ping(self) -> None:
        self._pings.append(self._unpinged)
        self._unpinged = []
        self._client._send_pingreq()

    def _hear_ping(self) -> None:
        if self._pings:
            self.confirmed += [(packet_id, 0) for packet_id in self._pings.popleft()]

    def _reply(self, packet_id: int | None, answer: Any) -> None:
        if packet_id is None and answer[0].session_present:  # at once, for the queue may be in the same read
            self.handover.begin()
        else:
            self.handover.answered(packet_id)
        if (reply := self._replies.pop(packet_id, None)) and not reply.done():
            reply.set_result(answer)

    async def _answer(self, packet_id: int | None) -> Any:
        if self._transport.is_closing():
            raise ConnectionError("the broker closed the connection")
        reply = self._replies[packet_id] = asyncio.get_running_loop().create_future()
        self.flush()
        return await reply

    def flush(self) -> None:
        if self._unpinged:
            self._ping()
        self._client.loop_write()
        if self._socket.outgoing and not self._transport.is_closing():
            self._transport.write(bytes(self._socket.outgoing))
        self._socket.outgoing.clear()

    def take(self) -> list[Delivery]:
        """Whatever has arrived, up to a batch. The rest stays in `deliveries`."""
        count = size = 0
        most = self.handover.waiting or len(self.deliveries)  # a batch is all from the broker's queue, or none of it
        while count < most and size < _BATCH_BYTES:
            size += len(self.deliveries[count].payload)
            count += 1
        taken, self.deliveries = self.deliveries[:count], self.deliveries[count:]
        self._waiting_bytes -= size
        self.handover.waiting = max(self.handover.waiting - count, 0)
        if not self._is_full():
            self._transport.resume_reading()
        return taken

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            if delivery.packet_id:
                self._client.ack(delivery.packet_id, 1)
        if self.handover.goes_on:
            self.handover.acknowledged(sum(bool(delivery.packet_id) for delivery in deliveries))
        self.flush()

    def publish(self, topic: str, payload: bytes, retain: bool = False, qos: int = 1) -> int:
        """As far as the broker has granted that."""
        form = self.granted.within(Form(qos, retain))
        packet_id = self._client.publish(topic, payload, *form).mid
        if not form.qos:
            self._unpinged.append(packet_id)
        return packet_id

    async def subscribe(self, filters: Sequence[str], instead_of: Sequence[str] = ()) -> None:
        for some in batched(instead_of, _MOST_FILTERS, strict=False):
            self._client.unsubscribe(list(some))
        if not filters:
            await self.round_trip()
        for some in batched(filters, _MOST_FILTERS, strict=False):
            reasons = await self._answer(self._client.subscribe([(pattern, 1) for pattern in some])[1])
            for pattern, reason in zip(some, reasons, strict=True):
                if reason.is_failure:
                    kind = ConnectionError if reason.value in TEMPORARY else RefusedError
                    raise kind(f"the broker refused the subscription to {pattern}: {reason}")
                if not reason.value:
                    self.shortfalls.append(f"only QoS 0 for {pattern}, so a crash or an outage loses its messages")

    async def round_trip(self) -> None:
        """Returns once the broker has handled everything sent before."""
        await self._answer(self._ask())

    def _ask(self) -> int | None:
        return self._client.unsubscribe("kalmix/nothing")[1]

    async def close(self) -> None:
        """Say goodbye, so that the broker drops the will."""
        self._client.on_disconnect = None
        self._client.disconnect()
        self.flush()
        self._transport.resume_reading()
        try:  # closing first, with input unread, would reset the connection and could lose our last packets
            await asyncio.wait_for(self.closed.wait(), 1.0)
        except TimeoutError:
            self.abort()

    def abort(self) -> None:
        if self._transport:
            self._transport.abort()

    async def open(self, broker: Broker, persistent: bool) -> None:
        loop, client = asyncio.get_running_loop(), self._client
        async with asyncio.timeout(_TIMEOUT):
            if broker.path:
                from kalmix.adapters.transport.websocket import open_websocket

                await open_websocket(self, str(broker) + "".join(broker.path.partition("?")[1:]), broker.tls)
            else:
                await loop.create_connection(lambda: self, broker.host, broker.port, ssl=broker.tls)
        if client.protocol == paho.MQTTv5:
            properties = Properties(PacketTypes.CONNECT)
            properties.SessionExpiryInterval, properties.ReceiveMaximum = _NEVER if persistent else 0, RECEIVE_MAXIMUM
            client.connect(broker.host, broker.port, _KEEPALIVE, clean_start=not persistent, properties=properties)
        else:
            client.connect(broker.host, broker.port, _KEEPALIVE)
        try:
            flags, reason, granted = await asyncio.wait_for(self._answer(None), _TIMEOUT)
        except TimeoutError:  # some brokers say nothing to an unknown version
            raise _VersionError("no answer") from None
        except ConnectionError as error:
            raise _HangUpError(str(error)) from None
        if reason.value in _UNSUPPORTED_WILL:
            raise _WillError(f"the broker said: {reason}")
        if reason.is_failure:
            kind = RefusedError if reason.value in _NOT_ALLOWED else ConnectionError
            raise (_VersionError if reason.value in _UNSUPPORTED_VERSION else kind)(f"the broker said: {reason}")
        self.session_present = flags.session_present
        self.window = min(WINDOW, getattr(granted, "ReceiveMaximum", WINDOW))
        self.largest = getattr(granted, "MaximumPacketSize", _NEVER) - _HEADER_BYTES
        stated = Form(getattr(granted, "MaximumQoS", 1), bool(getattr(granted, "RetainAvailable", True)))
        self.granted = self.granted.within(stated)
        if not self.granted.qos:
            self.shortfalls.append("only QoS 0, so it does not vouch for what is published (Mosquitto's `max_qos`)")
        if not self.granted.retain:
            self.shortfalls.append("no retained messages, so latecomers see no status (Mosquitto's `retain_available`)")
        if persistent and (expiry := getattr(granted, "SessionExpiryInterval", _NEVER)) < _NEVER:
            self.shortfalls.append(f"a session expiry of {expiry} s, so a longer outage loses the waiting messages")
        self._ping_every = max(1, min(_PING_EVERY, getattr(granted, "ServerKeepAlive", 0) or _KEEPALIVE))
        self._keep_alive()


def is_open(connection: Connection | None) -> bool:
    return connection is not None and not connection.closed.is_set()


async def connect(
    broker: Broker,
    client_id: str,
    on_change: Callable[[], object] = lambda: None,
    persistent: bool = False,
    will: tuple[str, bytes] | None = None,
) -> Connection:
    """With MQTT 5 where the broker has it. `on_change` is called whenever something arrives, and at the end."""
    versions = {"auto": [paho.MQTTv5, paho.MQTTv311], "5": [paho.MQTTv5], "3.1.1": [paho.MQTTv311]}[broker.version]

    async def attempt(version: MQTTProtocolVersion, form: Form) -> Connection:
        clean = None if version == paho.MQTTv5 else not persistent
        client = Client(CallbackAPIVersion.VERSION2, client_id, clean, None, version, "tcp", False, manual_ack=True)
        client.username_pw_set(broker.username, broker.password)
        if will:
            client.will_set(*will, *form)
        connection = Connection(client, on_change)
        connection.granted = form
        try:
            await connection.open(broker, persistent)
        except BaseException as error:
            connection.abort()
            if isinstance(error, ssl.SSLCertVerificationError):
                raise RefusedError(f"its certificate was not accepted: {error.verify_message}") from None
            raise
        return connection

    forms = FORMS if will else FORMS[:1]
    for version in versions[:-1]:
        with suppress(_VersionError):
            return await _with_best_will(partial(attempt, version), forms)
    return await _with_best_will(partial(attempt, versions[-1]), forms)


async def _with_best_will(attempt: Callable[[Form], Awaitable[Connection]], forms: Sequence[Form]) -> Connection:
    """A broker refuses a will whose QoS or retain flag it does not allow, and over MQTT 3.1.1 only by hanging up."""
    try:
        return await attempt(forms[0])
    except _WillError:
        if len(forms) == 1:
            raise
    lesser = await _with_best_will(attempt, forms[1:])
    try:  # once more, for the broker may only have been starting
        better = await attempt(forms[0])
    except _WillError:
        return lesser
    except BaseException:
        lesser.abort()
        raise
    lesser.abort()
    better.session_present = lesser.session_present
    return better
