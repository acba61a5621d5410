"""The tables beside the pipelines: how logs are read, and what the daemon connects to."""

import codecs
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from kalmix.adapters.formats.table import Format, LineFormat
from kalmix.config.base import Template
from kalmix.config.section import EntryError, Positive, Section


class Topics(Section):
    status: Template = "kalmix/status"
    rejects: Template = "kalmix/rejects"
    control: Template = "kalmix/control"
    home_assistant: Template = "homeassistant"

    @property
    def birth(self) -> str:
        """Where Home Assistant says that it has started."""
        return f"{self.home_assistant}/status"


class Mqtt(Section):
    version: Literal["auto", "5", "3.1.1"] = "auto"
    username: str | None = None
    password_file: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    @model_validator(mode="after")
    def _check_pair(self) -> Mqtt:
        if self.key_file and not self.cert_file:
            raise EntryError("cert_file", "is missing; it goes with `key_file`")
        return self


class Journal(Section):
    max_megabytes: Positive = 1000.0
    max_days: Positive = 30.0
    fsync: bool = True


class JetStream(Section):
    name: str = Field("kalmix", pattern=r"^[A-Za-z0-9]{1,17}$")
    partitions: int = Field(8, ge=1, le=256)
    replicas: int = Field(3, ge=1, le=5)
    patience: float = Field(5.0, ge=1, le=3600)
    backlog_megabytes: float = Field(1000.0, ge=1, le=1e9)

    @model_validator(mode="after")
    def _check_room(self) -> JetStream:
        if self.backlog_megabytes < 8 * self.partitions:
            raise EntryError("backlog_megabytes", "needs at least 8 for each partition")
        return self


class Input(Section):
    format: Format | None = None
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    columns: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_encoding(self) -> Input:
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise EntryError("encoding", "is unknown; common ones are utf-8, cp1252 and utf-16") from None
        return self


class Feed(Section):
    url: str
    format: LineFormat = "json"
    interval: float = Field(1.0, ge=0.01, le=86400)
    pipeline: str | None = None
    sensor: str | None = None
    key: str | None = None

    @model_validator(mode="after")
    def _check_url(self) -> Feed:
        try:
            url = urlsplit(self.url)
            (url.hostname or "").encode("idna")
            sound = url.hostname and (
                url.port if url.scheme in ("tcp", "udp") else url.scheme in ("http", "https") and url.port != 0
            )
        except ValueError:
            sound = False
        if not sound:
            raise EntryError("url", "must be tcp://HOST:PORT, udp://ADDRESS:PORT, or an http or https address")
        return self
