"""The tables that only the daemon reads."""

from typing import Literal

from pydantic import model_validator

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
    def _check_pair(self) -> "Mqtt":
        if self.key_file and not self.cert_file:
            raise EntryError("cert_file", "is missing; it goes with `key_file`")
        return self


class Journal(Section):
    max_megabytes: Positive = 1000.0
    max_days: Positive = 30.0
    fsync: bool = True
