"""One owner for a role, through a record that JetStream changes only by compare-and-set.

An owner writes the record again and again. Whoever sees it stand still for `patience`, by their own clock, may take it.
After that the old owner's revision is stale, so it can write nothing, however long it was paused.
"""

import asyncio
import secrets
import time
from functools import partial
from typing import Any

from kalmix.adapters.transport.jetstream import TRANSIENT, JetStream, Record, insist

BEATS = 5  # in a span of `patience`


class LeaseLostError(Exception):
    pass


class Lease:
    def __init__(self, store: JetStream, role: str, patience: float) -> None:
        self._store, self._role, self._patience = store, role, patience
        self.record: Record = {}
        self.epoch = 0  # greater for each new owner
        self._revision, self._seen_at, self._token = -1, 0.0, ""  # which is empty unless it may be ours
        self._writing = asyncio.Lock()

    async def is_free(self) -> bool:
        try:
            self.record, revision = await self._store.record(self._role)
        except TRANSIENT:
            revision = -1  # its owner cannot write either, so this time does not count against it
        if revision != self._revision or revision < 0:
            self._revision, self._seen_at = revision, time.monotonic()
        return revision >= 0 and (not self.record.get("owner") or time.monotonic() - self._seen_at > self._patience)

    async def take(self) -> bool:
        """After `is_free`."""
        self._token = secrets.token_hex(8)
        try:
            await self.write(owner=self._token)
        except LeaseLostError:
            return False
        self.epoch = self._revision
        return True

    @property
    def is_fresh(self) -> bool:
        """Whether nobody can have taken it yet."""
        return bool(self._token) and time.monotonic() - self._seen_at < self._patience

    async def write(self, **changes: Any) -> None:
        async with self._writing:
            record = self.record | changes
            while self._token:  # once it is lost, the revision here is the successor's, and would be accepted
                began = time.monotonic()
                revision = await insist(self._role, partial(self._store.replace, self._role, record, self._revision))
                if revision is not None:
                    self.record, self._revision, self._seen_at = record, revision, began
                    return
                # A write of ours may have been stored, and only its answer lost.
                found, self._revision = await insist(self._role, partial(self._store.record, self._role))
                if found.get("owner") != self._token:
                    self.record, self._seen_at, self._token = found, time.monotonic(), ""
            raise LeaseLostError

    async def keep(self, notes: Any = dict) -> None:
        """Until it is lost. `notes` gives what to store with each beat."""
        while True:
            await asyncio.sleep(self._patience / BEATS)
            await self.write(**notes())

    async def release(self, **changes: Any) -> None:
        await self.write(owner=None, **changes)
        self._token = ""
