"""Stay connected to the broker. Input and output have a connection each, because on one they can deadlock."""

import asyncio
import contextlib
import logging
import os
import re
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from kalmix.adapters.transport.mqtt import Broker, Connection, RefusedError
from kalmix.config.service import Mqtt
from kalmix.errors import KalmixError

log = logging.getLogger("kalmix")

_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0


def _tls(settings: Mqtt, folder: Path) -> ssl.SSLContext:
    ca, cert, key = (name and folder / name for name in (settings.ca_file, settings.cert_file, settings.key_file))
    for path in filter(None, (ca, cert, key)):
        Path(path).open("rb").close()  # ssl's own error does not name the file
    try:
        context = ssl.create_default_context(cafile=ca)
        if cert:
            context.load_cert_chain(cert, key, password=os.environ.get("KALMIX_KEY_PASSWORD", ""))
    except ssl.SSLError as error:
        raise KalmixError(
            f"mqtt: the certificate files are not PEM, or the key does not fit or is locked: {error}"
        ) from None
    return context


def _split(url: str) -> SplitResult:
    """No error repeats the URL, which may hold a password."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"mqtt://{url}")
        host = (parts.hostname or "").encode("idna")  # as the resolver will
        extras = parts.fragment or (parts.scheme.startswith("mqtt") and (parts.path.strip("/") or parts.query))
        if parts.scheme in _PORTS and re.fullmatch(rb"[-\w.:%]+", host) and parts.port != 0 and not extras:
            return parts
    raise KalmixError("--broker must be mqtt://HOST[:PORT], mqtts://HOST[:PORT], ws[s]://HOST[:PORT][/PATH] or none")


def _password_in(path: Path) -> str:
    with contextlib.suppress(UnicodeDecodeError):  # whose message would quote a part of it
        if password := path.read_text("utf-8-sig").rstrip("\r\n"):
            return password
    raise KalmixError(f"{path}: the password file is empty, or is not UTF-8 text")


def broker_at(url: str, settings: Mqtt, folder: Path) -> Broker:
    """Files are named relative to `folder`."""
    parts = _split(url)
    secure = parts.scheme in ("mqtts", "wss")
    if not secure and (settings.ca_file or settings.cert_file):
        raise KalmixError("the config names certificates, but the broker's URL has no TLS; use mqtts:// or wss://")
    username = unquote(parts.username or "") or os.environ.get("KALMIX_USERNAME") or settings.username
    password = unquote(parts.password or "") or os.environ.get("KALMIX_PASSWORD")
    if not password and (
        file := os.environ.get("KALMIX_PASSWORD_FILE") or (settings.password_file and folder / settings.password_file)
    ):
        password = _password_in(Path(file))
    if password and not username:
        raise KalmixError("there is a password but no user name; set KALMIX_USERNAME, or `username` under [mqtt]")
    tls = _tls(settings, folder) if secure else None
    path = None
    if parts.scheme.startswith("ws"):
        path = (parts.path or "/mqtt") + (parts.query and f"?{parts.query}")
    port = parts.port or _PORTS[parts.scheme]
    return Broker(str(parts.hostname), port, settings.version, tls, username, password, path)


def _in_words(error: OSError, broker: Broker) -> str:
    if isinstance(error, ConnectionRefusedError) and error.errno:
        return os.strerror(error.errno)  # asyncio says only that the call failed
    if isinstance(error, TimeoutError):
        return "no answer"
    if broker.tls and isinstance(error, ConnectionError):  # the reset can overtake the alert that says why
        return "the broker closed the connection; it may require a client certificate"
    return str(error) or "the broker closed the connection"


async def stay_connected(broker: Broker, role: str, open_one: Callable[[], Awaitable[Connection]]) -> None:
    """For ever, unless the very first answer is a refusal, which is a mistake that waiting will not mend."""
    pause, worked, complaint = _FIRST_PAUSE, False, ""
    shortfalls: list[str] = []
    while True:
        try:
            connection = await open_one()
        except OSError as error:
            if isinstance(error, RefusedError) and not worked:
                raise KalmixError(f"cannot use the broker at {broker}: {error}") from None
            if (problem := _in_words(error, broker)) != complaint:
                log.warning(
                    "cannot reach the broker; trying again",
                    extra={"broker": str(broker), "for": role, "error": problem},
                )
            complaint = problem
        else:
            log.info("connected", extra={"broker": str(broker), "for": role})
            pause, worked, complaint = _FIRST_PAUSE, True, ""
            for shortfall in connection.shortfalls:
                if shortfall not in shortfalls:
                    log.warning(f"the broker grants {shortfall}", extra={"broker": str(broker), "for": role})
            shortfalls = connection.shortfalls
            await connection.closed.wait()
            why = "it stopped answering" if connection.went_silent else "the connection was closed"
            log.warning("lost the broker", extra={"broker": str(broker), "for": role, "error": why})
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
