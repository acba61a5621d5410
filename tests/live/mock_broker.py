"""A small MQTT broker that does what Mosquitto cannot be made to do."""

import asyncio
from contextlib import asynccontextmanager, suppress

HANG_UP = None


class MockBroker:
    """`answer` gives the reason code for a publication's flags, topic and payload, or HANG_UP."""

    def __init__(self, answer=lambda flags, topic, payload: 0, properties=b""):
        self.answer, self.properties = answer, properties
        self.taken, self.filters, self.port = [], [], 0

    async def listen(self):
        self.server = await asyncio.start_server(self.serve, "127.0.0.1", self.port)
        self.port = self.server.sockets[0].getsockname()[1]

    async def serve(self, reader, writer):
        def reply(command, body):
            writer.write(bytes([command, len(body)]) + body)

        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                command, length, shift = (await reader.readexactly(1))[0], 0, 0
                while (digit := (await reader.readexactly(1))[0]) & 0x80:
                    length, shift = length | (digit & 0x7F) << shift, shift + 7
                body, kind = await reader.readexactly(length | digit << shift), command >> 4
                if kind == 1:
                    v5 = body[6] == 5
                    reply(0x20, b"\0\0" + (bytes([len(self.properties)]) + self.properties) * v5)
                elif kind == 3:
                    end, id_bytes = 2 + int.from_bytes(body[:2]), command & 2
                    message = command & 0x0F, body[2:end].decode(), body[end + id_bytes + v5 :]
                    if (reason := self.answer(*message)) is HANG_UP:
                        break
                    self.taken += [message] * (not reason)
                    if id_bytes:
                        reply(0x40, body[end : end + 2] + bytes([reason]) * v5)
                elif kind == 8:  # grants QoS 0, and like AWS IoT takes 8 filters at most
                    filters = body[2 + v5 :].count(b"\1")
                    if filters > 8:
                        break
                    self.filters.append(filters)
                    reply(0x90, body[:2] + b"\0" * (v5 + filters))
                elif kind == 10:
                    reply(0xB0, body[:2] + b"\0\0" * v5)
                elif kind == 12:
                    reply(0xD0, b"")
                elif kind == 14:
                    break
        writer.close()


@asynccontextmanager
async def mock_broker(*arguments, **options):
    broker = MockBroker(*arguments, **options)
    await broker.listen()
    try:
        yield broker
    finally:
        broker.server.close()
        broker.server.close_clients()
