"""The README's picture: the live page, three minutes into the demo's scenario."""

import asyncio
import tempfile
import time
from contextlib import closing
from pathlib import Path

from kalmix.adapters.transport.embedded_broker import embedded_broker
from kalmix.adapters.transport.mqtt import connect
from kalmix.live.daemon import Daemon
from kalmix.live.state_folder import StateFolder
from kalmix.live.web import listen, serve
from kalmix.view.page import page as make_page
from kalmix.workbench.scenario import load_scenario
from kalmix.workbench.simulate import publish
from kalmix.workbench.world import World
from tests.live.harness import until
from tests.view.browser import browser_page

ROOT, SECONDS = Path(__file__).parents[1], 180


async def main():
    scenario, config = load_scenario(ROOT / "kalmix/demo/scenario.toml")
    world = World(scenario.model_copy(update={"duration": SECONDS}), config, 0, time.time() - SECONDS)
    with tempfile.TemporaryDirectory() as state, closing(StateFolder(config, Path(state), time.time())) as store:
        async with (
            embedded_broker() as broker,
            serve((daemon := Daemon(store, broker)).status, listen("0"), make_page(None)) as url,
        ):
            running = asyncio.create_task(daemon.run())
            await until(lambda: not daemon.not_ready())
            await publish(world, config, client := await connect(broker, "sensors"), 30.0, True, None)
            async with browser_page(color_scheme="dark") as (page, _):
                await page.goto(url)
                await page.select_option("#keys", "KMX101")
                await asyncio.sleep(1)
                await page.screenshot(path=ROOT / "docs/page.png")
            await client.close()
            daemon.stop()
            await running


if __name__ == "__main__":
    asyncio.run(main())
