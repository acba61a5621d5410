"""The live page and the report in a real browser, and the API behind them."""

import json
import math
import os
import time
from pathlib import Path
from urllib.parse import quote

import aiohttp
import pytest
from playwright.async_api import expect

from kalmix.errors import KalmixError
from kalmix.view.page import page as make_page
from kalmix.workbench import report as reports
from kalmix.workbench import simulate
from tests.live.clients import outsider
from tests.live.harness import daemon, free_port
from tests.live.operating import coins, endpoint
from tests.view.browser import CHROMIUM, browser_page

ROOT = Path(__file__).parents[2]
CONFIGS = ROOT / "configs"
MARKUP = "<img src=x onerror=console.error(1)></script>"
needs_chromium = pytest.mark.skipif(not (CHROMIUM or os.environ.get("CI")), reason="Chromium is not installed")
expect.set_options(timeout=30_000)


def look(key, range_):
    return {"time": time.time(), "key": key, "sensor": "radar", "range": range_, "azimuth": 45}


@needs_chromium
async def test_the_live_page(mosquitto, started, tmp_path):
    server = started(daemon(tmp_path, ROOT / "kalmix/demo/config.toml", mosquitto.url, "--http", free_port()))
    async with outsider(mosquitto.port) as outside, browser_page() as (page, errors):
        await outside.status(b"online")
        await page.goto(await endpoint(server))
        await expect(page.locator("#empty")).to_contain_text("No estimates yet")

        await outside.send("kalmix/in/air", [look("near", 5000), look(MARKUP, 15000)])
        await outside.send("kalmix/in/room", {"key": "hall", "sensor": "motion", "value": "on"})
        await outside.send("kalmix/in/room", {"sensor": "motion", "value": MARKUP})
        await expect(page.locator("#detail h2")).to_have_text("near")
        x, y = await page.evaluate("app.plan.draw(), app.plan.screen([10607, 10607])")
        await page.click("#plan", position={"x": x, "y": y})
        await expect(page.locator("#detail h2")).to_have_text(MARKUP)
        await page.press("#keys", "ArrowUp")
        await expect(page.locator("#detail")).to_contain_text("3,536 m, 3,536 m")
        scale = await page.evaluate("app.plan.scale")
        await page.press("#plan", "+")
        assert await page.evaluate("app.plan.scale") == pytest.approx(1.5 * scale)

        await page.get_by_role("button", name="Health").click()
        await expect(page.locator("#health")).to_contain_text(MARKUP)
        await expect(page.locator("#health tr", has_text="light")).to_contain_text("unheard")
        await expect(page.locator("#health tr", has_text="radar")).to_contain_text("ok")
        assert await page.locator("img").count() == 0 and errors == []

        server.kill()
        await expect(page.locator("#status")).to_contain_text("Disconnected")
        server.start()
        await expect(page.locator("#status")).to_have_text("Live")
        await page.get_by_role("button", name="room").click()
        await expect(page.locator("#detail dl")).to_contain_text("0.873")  # with no message since the restart
        await outside.send("kalmix/in/room", {"key": "hall", "sensor": "motion", "value": "off"})
        await expect(page.locator("#detail dl")).to_contain_text("0.0828")
        assert [error for error in errors if "net::ERR_" not in error] == []


@needs_chromium
async def test_every_sample_makes_a_report_that_opens(tmp_path):
    async with browser_page() as (page, errors):
        for sample in sorted((CONFIGS / "samples").iterdir()):
            reports.report(
                CONFIGS / f"{sample.stem}.toml", [sample], out := tmp_path / f"{sample.stem}.html", None, None
            )
            await page.goto(out.as_uri())
            await expect(page.locator("#status")).to_contain_text(sample.name)
            for tab in (await page.locator("nav button").all())[:-1]:
                await tab.click()
                await expect(page.locator("#detail canvas").first).to_be_visible()
            assert errors == [], sample.name


@needs_chromium
async def test_a_report_has_a_slider_and_scores_and_is_thinned(tmp_path, monkeypatch):
    log, truth, out = (tmp_path / name for name in ("log.jsonl", "truth.jsonl", "report.html"))
    simulate.main(simulate.Options(CONFIGS / "scenarios/waveforms.toml", log, truth))
    for path in (log, truth):
        path.write_text(path.read_text().replace('"a1"', json.dumps(MARKUP)))
    monkeypatch.setattr(reports, "_ESTIMATES", 100)
    reports.report(CONFIGS / "waveforms.toml", [log], out, truth, None)
    async with browser_page(390, 800) as (page, errors):
        await page.goto(out.as_uri())
        await expect(page.locator("#status")).to_contain_text("89 of 178")
        await expect(page.locator("#detail h2")).to_have_text(MARKUP)
        await expect(page.locator("#detail")).to_contain_text("59 s")
        await page.locator("#time").fill("500")
        await expect(page.locator("#detail")).to_contain_text("30 s")
        await expect(page.locator("#detail")).to_contain_text("Waveform of tx")
        assert await page.evaluate("document.documentElement.scrollWidth") == 390
        await page.get_by_role("button", name="Scores").click()
        await expect(page.locator("#health")).to_contain_text("rmse")
        assert errors == []


async def fetch(url, **headers):
    async with aiohttp.ClientSession() as session, session.get(url, headers=headers) as response:
        assert "Access-Control-Allow-Origin" not in response.headers
        return response.status, await response.content.readline()


async def test_the_api_answers_only_its_own_page_and_programs(mosquitto, started, tmp_path):
    url = await endpoint(started(daemon(tmp_path, coins(tmp_path), mosquitto.url, "--http", "0")))
    async with outsider(mosquitto.port) as outside:
        await outside.status(b"online")
        await outside.send("kalmix/in/coin", {"key": "a/b c", "value": 1})
        await outside.read("kalmix/out/#", 1)
        (published,) = outside.on("kalmix/out/#")
    one = f"{url}/api/estimates/coin/{quote('a/b c', safe='')}"
    assert await fetch(one) == (200, published)
    assert await fetch(f"{url}/api/estimates/coin") == (200, b"[%s]" % published)
    assert published in (await fetch(f"{url}/api/stream"))[1]
    assert (await fetch(one + "d"))[0] == 404
    assert (await fetch(one, Host="rebound.example"))[0] == 403
    assert (await fetch(one, **{"Sec-Fetch-Site": "cross-site"}))[0] == 403


@pytest.mark.parametrize(("token", "statuses"), [("", [403, 403, 403]), ("secret", [401, 401, 200])])
async def test_beyond_loopback_needs_a_token(mosquitto, started, tmp_path, token, statuses):
    port, env = free_port(), os.environ | {"KALMIX_TOKEN": token}
    await endpoint(started(daemon(tmp_path, coins(tmp_path), mosquitto.url, "--http", f"0.0.0.0:{port}", env=env)))
    tries = ({}, {"Authorization": "Bearer "}, {"Authorization": "Bearer secret"})
    assert [(await fetch(f"http://127.0.0.1:{port}/api/estimates/coin", **each))[0] for each in tries] == statuses


@needs_chromium
async def test_tiles_are_those_under_the_track(tmp_path):
    tiles, out = "http://127.0.0.1:1/{z}/{x}/{y}.png", tmp_path / "report.html"
    reports.report(CONFIGS / "gps.toml", [CONFIGS / "samples/gps.nmea"], out, None, tiles)
    async with browser_page() as (page, errors):
        await page.route("**/*.png", lambda route: route.fulfill(path=ROOT / "docs/page.png"))
        lat, lon = math.radians(48.11732), 11.51667
        x, y = (int(2**19 * each) for each in (0.5 + lon / 360, 0.5 - math.asinh(math.tan(lat)) / math.tau))
        async with page.expect_response(f"**/19/{x}/{y}.png"):
            await page.goto(out.as_uri())
        assert errors == []


def test_a_tile_address_must_have_its_places():
    with pytest.raises(KalmixError, match="--tiles"):
        make_page("https://tiles.example/map.png")
