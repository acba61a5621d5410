"""Tasks that live and die together."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

type Job = Coroutine[Any, Any, object]


async def every(seconds: float, call: Callable[[], object]) -> None:
    while True:
        await asyncio.sleep(seconds)
        call()


async def until_one_ends(*work: Job) -> None:
    """Then the others are cancelled, and whatever it raised is raised here."""
    tasks = list(map(asyncio.create_task, work))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
