"""A Dask cluster: one on this machine's loopback, or the user's own."""

import gc
import logging
import operator
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from kalmix.errors import KalmixError, extra

type Map = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

_PATIENCE = 30  # seconds for a cluster to answer, and to have a worker


def one_by_one(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    return list(map(work, items))


def _as_is(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Cluster:
    workers: int | None = None
    scheduler: str | None = None

    def __bool__(self) -> bool:
        return bool(self.workers or self.scheduler)

    def _start_locally(self, distributed: Any, stack: ExitStack) -> Any:
        on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)  # the workers inherit this, and leave Ctrl-C to us
        try:
            return stack.enter_context(
                distributed.LocalCluster(
                    n_workers=self.workers,
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
                    worker_dashboard_address="127.0.0.1:0",
                    local_directory=stack.enter_context(tempfile.TemporaryDirectory(prefix="kalmix-")),
                    silence_logs=logging.CRITICAL,
                )
            )
        finally:
            signal.signal(signal.SIGINT, on_interrupt)

    @contextmanager
    def client(self) -> Iterator[Any]:
        if self.workers and self.scheduler:
            raise KalmixError("give --workers or --scheduler, not both")
        with extra("dask"):
            import dask
            import distributed

        with ExitStack() as stack:
            # Pieces of a log travel inside their tasks, so that the scheduler can give them to another worker.
            quiet = {
                "distributed.admin.large-graph-warning-threshold": "1TB",
                "distributed.worker.profile.enabled": False,
            }
            # By default a worker hands back each freed buffer, and pays to have it zeroed again.
            reuse = {"MALLOC_TRIM_THRESHOLD_": 1 << 28, "MALLOC_MMAP_THRESHOLD_": 1 << 25}
            stack.enter_context(
                dask.config.set(quiet | {f"distributed.nanny.pre-spawn-environ.{k}": v for k, v in reuse.items()})
            )
            address = self.scheduler or self._start_locally(distributed, stack)
            try:
                client = stack.enter_context(distributed.Client(address, timeout=_PATIENCE, set_as_default=False))
                client.wait_for_workers(1, _PATIENCE)
            except (OSError, ValueError) as error:
                raise KalmixError(f"cannot use the Dask scheduler at {self.scheduler or 'loopback'}: {error}") from None
            if not self.scheduler:
                client.run(gc.set_threshold, 50_000)  # decoding makes objects by the million, and none are in cycles
            try:
                yield client
            except distributed.KilledWorker:
                raise KalmixError("one task killed several Dask workers; they may be short of memory") from None
            except KeyboardInterrupt:
                logging.disable()  # or Dask reports each task that it was waiting for
                raise

    @contextmanager
    def mapper(self) -> Iterator[Map]:
        if not self:
            yield one_by_one
            return
        with self.client() as client:

            def spread(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
                shared = client.submit(_as_is, work, pure=False)  # sent once, however many items there are
                return list(client.gather([client.submit(operator.call, shared, item, pure=False) for item in items]))

            yield spread
