"""The names of the log formats, apart from their readers so that naming one imports nothing."""

from typing import Literal

Format = Literal["json", "csv", "parquet", "gpx", "mosquitto", "owntracks", "nmea", "ais", "basestation"]
JSON_LINES = (".jsonl", ".ndjson")  # which are UTF-8 by definition
