"""What an operator sees of a daemon: its log, its endpoints and its files."""

import asyncio
import json
import subprocess
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.live.harness import KALMIX, until

COINS = '[pipelines.coin]\nkind = "proportion"\nprior = { alpha = 1.0, beta = 1.0 }\n'


def coins(folder, more=""):
    """A config in which `alpha` counts the messages, so that one lost or counted twice shows."""
    config = folder / "config.toml"
    config.write_text(COINS + more)
    return config


def heads(estimate):
    return estimate["parameters"]["alpha"] - 1


def lines_of(path):
    """The whole lines of a JSON Lines file that may be growing."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


async def logged(process, text, times=1):
    await until(lambda: process.process.poll() is not None or process.log.read_text().count(text) >= times)
    assert process.log.read_text().count(text) >= times, process.log.read_text()


async def ended(process):
    await until(lambda: process.process.poll() is not None)
    return process.process.returncode, process.log.read_text()


async def endpoint(process):
    await logged(process, "serving the page")
    return next(line["url"] for line in lines_of(process.log) if "url" in line)


def get(url):
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def metrics(url):
    """By the name, followed by the labels' values in the order of the labels' names."""
    return {
        " ".join([sample.name, *(value for _, value in sorted(sample.labels.items()))]): sample.value
        for family in text_string_to_metric_families(get(f"{url}/metrics")[1])
        for sample in family.samples
    }


async def heard(client):
    return (await asyncio.wait_for(anext(client.messages), 120)).payload


async def online(client):
    await client.subscribe("kalmix/status", 1)
    while await heard(client) != b"online":
        pass
    await client.unsubscribe("kalmix/status")


def kalmix(*words, **options):
    return subprocess.run([*KALMIX, *map(str, words)], capture_output=True, text=True, timeout=300, **options)
