"""Debian's Chromium, driven by Playwright."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

CHROMIUM = shutil.which("chromium")


@asynccontextmanager
async def browser_page(width=1280, height=760, **options):
    """A page, and the errors that it has logged."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM)
        page, errors = await browser.new_page(viewport={"width": width, "height": height}, **options), []
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        try:
            yield page, errors
        finally:
            await browser.close()
