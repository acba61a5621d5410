"""A live process's figures, as Prometheus reads them."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from kalmix.engine.stream.reasons import Reason
from kalmix.live.status import Status


class Metrics(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status, engine, intake = self._status, self._status.engine, self._status.intake
        yield Gauge("kalmix_ready", "1 while messages can be taken, stored and answered", not status.not_ready())
        yield Counter("kalmix_received", "Messages read", engine.accepted + engine.rejected.total())
        yield Counter("kalmix_estimates", "Estimates made", engine.tally.estimates)
        yield Counter("kalmix_publish_refused", "Publications that the broker turned down", status.refused)
        if intake:
            yield Counter("kalmix_stored", "Payloads and sources' records that are safely stored", intake.stored)
            yield Counter("kalmix_redelivered", "Deliveries recognised as sent before", intake.store.skipped)
            yield Counter(
                "kalmix_broker_dropped", "Messages that the broker is seen to have dropped", intake.losses.dropped
            )
            yield Counter("kalmix_sessions_lost", "Times that the broker had lost our session", intake.losses.sessions)
        if status.folder:
            yield Gauge("kalmix_backlog", "Entries in the journal that the engine has yet to read", status.backlog)
            yield Gauge("kalmix_store_bytes", "Size of the store", status.folder.store.path.stat().st_size)

        rejected = Counter("kalmix_rejected", "Messages rejected", labels=["reason"])
        for reason in list(Reason)[1 : Reason.ELSEWHERE]:
            rejected.add_metric([reason.label], engine.rejected[reason.label])
        depth = Gauge("kalmix_queue_depth", "Messages waiting in this process", labels=["queue"])
        depth.add_metric(["input"], status.waiting)
        depth.add_metric(["output"], sum(len(processor.outbox) for processor, _ in status.processors.values()))
        keys = Gauge("kalmix_keys", "Keys with a belief", labels=["pipeline", "partition"])
        lag = Gauge(
            "kalmix_lag_seconds", "The last message's arrival less its own time", labels=["pipeline", "partition"]
        )
        offsets = Gauge(
            "kalmix_clock_offset_seconds",
            "How far a sensor's clock was last found to be ahead, which is taken off its times",
            labels=["pipeline", "sensor", "partition"],
        )
        by_sensor = [
            Counter(f"kalmix_sensor_{name}", meaning, labels=["pipeline", "sensor", "partition"])
            for name, meaning in (
                ("nis", "Summed NIS; over kalmix_sensor_readings it should be near 1"),
                ("readings", "Readings taken into tracks"),
                ("outliers", "Measurements left out as outliers"),
                ("left_out", "Readings left out as impossible, or where the model has no value"),
            )
        ]
        for index, (processor, _) in status.processors.items():
            partition = [] if index is None else [str(index)]
            for name, pipeline in processor.engine.pipelines.items():
                keys.add_metric([name, *partition], len(pipeline.keys))
                lag.add_metric([name, *partition], pipeline.lag)
                for sensor, offset in pipeline.clock_offsets().items():
                    offsets.add_metric([name, sensor, *partition], offset)
                for sensor, fit in pipeline.kind.sensor_fits().items():
                    for family, figure in zip(by_sensor, ("nis", "readings", "outliers", "left_out"), strict=True):
                        family.add_metric([name, sensor, *partition], float(fit[figure]))
        yield from (rejected, depth, keys, lag, offsets, *by_sensor)
