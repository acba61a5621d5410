"""What a user writes without Kalmix: aiomqtt around FilterPy, storing nothing.

python -m benchmarks.plain_script CONFIG PORT
"""

import asyncio
import json
import socket
import sys
import tomllib
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import aiomqtt

from benchmarks.filterpy_replay import replay


async def serve(pipeline: dict[str, Any], port: int) -> None:
    inbox: SimpleQueue[dict[str, Any]] = SimpleQueue()
    estimates = replay(pipeline, iter(inbox.get, None))
    no_delay = (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or Nagle's algorithm would be all that is measured
    async with aiomqtt.Client("127.0.0.1", port, timeout=120, socket_options=[no_delay]) as client:
        await client.subscribe("kalmix/in/main/#", qos=1)
        await client.publish("kalmix/status", "online", qos=1, retain=True)
        async for message in client.messages:
            inbox.put(json.loads(message.payload))
            estimate = next(estimates)
            await client.publish(f"kalmix/out/main/{estimate['key']}", json.dumps(estimate), qos=1)


if __name__ == "__main__":
    asyncio.run(serve(tomllib.loads(Path(sys.argv[1]).read_text())["pipelines"]["main"], int(sys.argv[2])))
