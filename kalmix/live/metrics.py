"""The daemon's figures, as Prometheus reads them."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from kalmix.engine.stream.reasons import Reason
from kalmix.live.daemon import Daemon


class Metrics(Collector):
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def collect(self) -> Iterator[Metric]:
        daemon, ledger = self._daemon, self._daemon.ledger
        engine = ledger.engine
        yield Gauge("kalmix_ready", "1 while messages can be taken, stored and answered", not daemon.not_ready())
        yield Counter("kalmix_received", "Messages read", engine.accepted + engine.rejected.total())
        yield Counter("kalmix_redelivered", "Deliveries recognised as sent before", ledger.skipped)
        yield Counter("kalmix_estimates", "Estimates made", engine.tally.estimates)
        yield Counter("kalmix_publish_refused", "Publications that the broker turned down", daemon.sender.refused)
        yield Gauge("kalmix_store_bytes", "Size of the store", ledger.store.path.stat().st_size)

        rejected = Counter("kalmix_rejected", "Messages rejected", labels=["reason"])
        for reason in list(Reason)[1 : Reason.ELSEWHERE]:
            rejected.add_metric([reason.label], engine.rejected[reason.label])
        depth = Gauge("kalmix_queue_depth", "Messages waiting in the daemon", labels=["queue"])
        depth.add_metric(["input"], daemon.waiting)
        depth.add_metric(["output"], len(ledger.outbox))
        keys = Gauge("kalmix_keys", "Keys with a belief", labels=["pipeline"])
        lag = Gauge("kalmix_lag_seconds", "The last message's arrival less its own time", labels=["pipeline"])
        by_sensor = [
            Counter(f"kalmix_sensor_{name}", meaning, labels=["pipeline", "sensor"])
            for name, meaning in (
                ("nis", "Summed NIS; over kalmix_sensor_readings it should be near 1"),
                ("readings", "Readings taken into tracks"),
                ("outliers", "Looks left out as outliers"),
            )
        ]
        for name, pipeline in engine.pipelines.items():
            keys.add_metric([name], len(pipeline.keys))
            lag.add_metric([name], pipeline.lag)
            for sensor, fit in pipeline.kind.sensor_fits().items():
                for family, figure in zip(by_sensor, ("nis", "readings", "outliers"), strict=True):
                    family.add_metric([name, sensor], float(fit[figure]))
        yield from (rejected, depth, keys, lag, *by_sensor)
