"""Which partition each belief belongs to."""

import zlib
from dataclasses import dataclass

from kalmix.config import Config


class ScannedError(Exception):
    """The pipeline that it names was split by key, and has turned out to hold scans."""


def whole_pipelines(config: Config) -> frozenset[str]:
    """Those whose config shows that one key's estimates depend on another's."""
    leaders = {pipeline.follows for pipeline in config.pipelines.values()}
    return frozenset(name for name, pipeline in config.pipelines.items() if pipeline.stays_whole() or name in leaders)


@dataclass(frozen=True)
class Partitioning:
    count: int
    whole: frozenset[str]

    def of(self, config: Config, pipeline: str, key: str) -> int:
        """Stored state depends on this function, so it cannot change."""
        if pipeline in self.whole:
            key = pipeline
            while leader := config.pipelines[key].follows:
                key = leader
        # A CRC alone puts similar names in few partitions, so its bits are mixed.
        return (zlib.crc32(key.encode()) * 0x9E3779B1 & 0xFFFFFFFF) * self.count >> 32

    def gives(self, config: Config, index: int, pipeline: str, key: str) -> bool:
        return self.of(config, pipeline, key) == index
