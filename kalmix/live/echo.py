"""How large a payload a broker passes on. Over MQTT 3.1.1 Mosquitto confirms a larger one, and drops it."""

import asyncio
import secrets

from kalmix.adapters.transport.mqtt import Broker, connect

_SMALLEST = 1000  # bytes
_GRACE = 0.25  # seconds for a delivery to follow the broker's answer. A late one only makes batches smaller


async def _comes_back(broker: Broker, size: int) -> bool:
    """On a connection and a topic of its own, so that a refusal disturbs nothing."""
    name, changed = f"kalmix{secrets.token_hex(8)}", asyncio.Event()
    try:
        connection = await connect(broker, name, changed.set)
        try:
            await connection.subscribe([topic := f"kalmix/echo/{name}"])
            connection.publish(topic, b" " * size, qos=0)
            await connection.round_trip()
            async with asyncio.timeout(_GRACE):
                while not connection.deliveries:
                    changed.clear()
                    await changed.wait()
            await connection.close()
        finally:
            connection.abort()
    except OSError:
        return False
    return True


async def largest_payload(broker: Broker, most: int) -> int:
    """To within a half. It is `most` where nothing comes back at all, as when access rules forbid the topic."""
    if await _comes_back(broker, size := most) or not await _comes_back(broker, _SMALLEST):
        return most
    while (size := size // 2) > _SMALLEST:
        if await _comes_back(broker, size):
            return size
    return _SMALLEST
