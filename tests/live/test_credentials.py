"""TLS, passwords and the broker's URL."""

import json
import ssl
import subprocess
import traceback

import aiomqtt
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from kalmix.config.service import Mqtt
from kalmix.errors import KalmixError
from kalmix.live.link import broker_at
from tests.live.harness import Mosquitto, daemon
from tests.live.operating import coins, ended, heads, heard, logged, online

SECRET = "hunter2 é/@:#"


@pytest.fixture(autouse=True)
def no_inherited_credentials(monkeypatch):
    for name in ("USERNAME", "PASSWORD", "PASSWORD_FILE", "KEY_PASSWORD"):
        monkeypatch.delenv(f"KALMIX_{name}", raising=False)


@pytest.fixture
def authority(tmp_path):
    """Writes ca.pem, and client.pem with client.key, which SECRET locks."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    client = authority.issue_cert("daemon.test")
    client.cert_chain_pems[0].write_to_path(tmp_path / "client.pem")
    key = serialization.load_pem_private_key(client.private_key_pem.bytes(), None)
    lock = serialization.BestAvailableEncryption(SECRET.encode())
    locked = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)
    (tmp_path / "client.key").write_bytes(locked)
    return authority


@pytest.fixture
def tls_broker(needs_mosquitto, started, authority, tmp_path):
    def start(name="127.0.0.1", more=""):
        pem = tmp_path / "server.pem"
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(pem)
        settings = f"allow_anonymous true\ncafile {tmp_path}/ca.pem\ncertfile {pem}\nkeyfile {pem}\n{more}"
        broker = started(Mosquitto(tmp_path, settings))
        broker.url = broker.url.replace("mqtt:", "mqtts:")
        return broker

    return start


@pytest.fixture
def locked_broker(needs_mosquitto, started, tmp_path):
    subprocess.run(["mosquitto_passwd", "-c", "-b", tmp_path / "passwords", "ops", SECRET], check=True)
    return started(Mosquitto(tmp_path, f"allow_anonymous false\npassword_file {tmp_path}/passwords"))


async def answers(port, **credentials):
    async with aiomqtt.Client("127.0.0.1", port, **credentials) as client:
        await online(client)
        await client.subscribe("kalmix/out/coin/a", 1)
        await client.publish("kalmix/in/coin/a", json.dumps([1] * 300), 1)
        assert [heads(json.loads(await heard(client))) for _ in range(300)] == list(range(1, 301))


async def test_tls_with_a_client_certificate(tls_broker, started, tmp_path):
    broker = tls_broker(more="require_certificate true")
    config = coins(tmp_path, '[mqtt]\nca_file = "ca.pem"\ncert_file = "client.pem"\nkey_file = "client.key"')
    process = started(daemon(tmp_path, config, broker.url, env={"KALMIX_KEY_PASSWORD": SECRET}))
    context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    context.load_cert_chain(tmp_path / "client.pem", tmp_path / "client.key", SECRET)
    await answers(broker.port, tls_context=context)
    assert process.stop() == 0
    assert "hunter2" not in process.log.read_text()


async def test_a_missing_client_certificate_is_reported(tls_broker, started, tmp_path):
    broker = tls_broker(more="require_certificate true")
    process = started(daemon(tmp_path, coins(tmp_path, '[mqtt]\nca_file = "ca.pem"'), broker.url))
    await logged(process, "cannot reach the broker")
    assert "certificate" in process.log.read_text().partition("cannot reach the broker")[2]
    assert '"connected"' not in process.log.read_text()


@pytest.mark.parametrize(
    ("name", "settings", "why"),
    [
        ("127.0.0.1", '[mqtt]\nca_file = "other.pem"', "certificate"),
        ("127.0.0.1", "", "certificate"),
        ("elsewhere.test", '[mqtt]\nca_file = "ca.pem"', "not valid for '127.0.0.1'"),
    ],
    ids=["another authority", "the system's authorities", "another name"],
)
async def test_an_unverified_broker_is_refused(tls_broker, started, tmp_path, name, settings, why):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    status, log = await ended(started(daemon(tmp_path, coins(tmp_path, settings), tls_broker(name).url)))
    assert status == 1
    assert why in log.partition("its certificate was not accepted: ")[2]
    assert "Traceback" not in log


@pytest.mark.parametrize("source", ["environment", "file"])
async def test_a_password_is_used_and_kept_nowhere(locked_broker, started, tmp_path, source):
    (tmp_path / "secret").write_text(SECRET + "\n", "utf-8")
    if source == "file":
        config, env = coins(tmp_path, '[mqtt]\nusername = "ops"\npassword_file = "secret"'), {}
    else:
        config, env = coins(tmp_path), {"KALMIX_USERNAME": "ops", "KALMIX_PASSWORD": SECRET}
    process = started(daemon(tmp_path, config, locked_broker.url, env=env))
    await answers(locked_broker.port, username="ops", password=SECRET)
    assert process.stop() == 0
    for path in [process.log, *(tmp_path / "state").iterdir()]:
        assert b"hunter2" not in path.read_bytes()


async def test_a_wrong_password_stops_the_start_and_is_not_shown(locked_broker, started, tmp_path):
    url = locked_broker.url.replace("//", "//ops:hunter3@")
    status, log = await ended(started(daemon(tmp_path, coins(tmp_path), url)))
    assert status == 1
    assert f"cannot use the broker at {locked_broker.url}: the broker said: Not authorized" in log
    assert "hunter3" not in log


def test_which_password_wins(tmp_path, monkeypatch):
    for name in ("config", "named"):
        (tmp_path / name).write_text(f"{name}\r\n")
    settings = Mqtt(username="ops", password_file="config")
    assert broker_at("localhost", settings, tmp_path).password == "config"
    monkeypatch.setenv("KALMIX_PASSWORD_FILE", str(tmp_path / "named"))
    assert broker_at("localhost", settings, tmp_path).password == "named"
    monkeypatch.setenv("KALMIX_PASSWORD", "variable")
    assert broker_at("localhost", settings, tmp_path).password == "variable"
    broker = broker_at("mqtt://me:in%2Furl@localhost", settings, tmp_path)
    assert (broker.username, broker.password) == ("me", "in/url")
    assert "in/url" not in f"{broker} {broker!r}"


@pytest.mark.parametrize(
    ("url", "meant"),
    [
        ("localhost", "mqtt://localhost:1883"),
        ("localhost:1884", "mqtt://localhost:1884"),
        ("mqtts://localhost/", "mqtts://localhost:8883"),
        ("MQTT://[::1]:1884", "mqtt://[::1]:1884"),
    ],
)
def test_broker_urls(tmp_path, url, meant):
    assert str(broker_at(url, Mqtt(), tmp_path)) == meant


@pytest.mark.parametrize(
    "url",
    [
        *("", "mqtt://", "http://ops:hunter2@localhost", "mqtt://ops:hunter2", "mqtt://ops:1#hunter2@localhost"),
        *("localhost:0", "localhost:65536", "localhost/topic", "mqtt://[::1", "local host", "a..test", "a" * 64),
    ],
)
def test_bad_broker_urls_are_refused_unquoted(tmp_path, url):
    with pytest.raises(KalmixError, match="--broker must be") as caught:
        broker_at(url, Mqtt(), tmp_path)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("scheme", "settings", "complaint"),
    [
        ("mqtt", {"ca_file": "ca.pem"}, "use mqtts://"),
        ("mqtts", {"ca_file": "absent.pem"}, "absent.pem"),
        ("mqtts", {"ca_file": "word"}, "not PEM"),
        ("mqtts", {"cert_file": "client.pem", "key_file": "client.key"}, "is locked"),
        ("mqtt", {"password_file": "word"}, "no user name"),
        ("mqtt", {"username": "ops", "password_file": "empty"}, "is empty"),
        ("mqtt", {"username": "ops", "password_file": "binary"}, "not UTF-8"),
    ],
)
def test_mistakes_in_credentials(authority, tmp_path, scheme, settings, complaint):
    for name, content in {"word": b"word", "empty": b"\n", "binary": b"\xff"}.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises((KalmixError, FileNotFoundError), match=complaint):
        broker_at(f"{scheme}://localhost", Mqtt(**settings), tmp_path)
