"""The page as one file: markup, styles and scripts."""

import base64
import gzip
import hashlib
import html
from importlib.resources import files
from urllib.parse import urlsplit

from kalmix.errors import KalmixError

_WEB = files("kalmix.view") / "web"
_DRAWING = ("dom.js", "store.js", "geo.js", "plan.js", "charts.js", "health.js", "app.js")


def _text(*names: str) -> str:
    return "\n".join(_WEB.joinpath(name).read_text("utf-8") for name in names)


def page(tiles: str | None, report: bytes | None = None) -> bytes:
    """The live page, or with `report`, one that holds that JSON."""
    source = urlsplit(tiles or "")
    if tiles and not (source.scheme in ("http", "https") and all(f"{{{axis}}}" in tiles for axis in "xyz")):
        raise KalmixError("--tiles must be like https://HOST/{z}/{x}/{y}.png")
    own = _text(*_DRAWING, "live.js" if report is None else "report.js")
    script = f"/* uPlot\n{_text('uplot/LICENSE')}*/\n{_text('uplot/uPlot.iife.min.js')}\n{own}"
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    images = f"{source.scheme}://{source.netloc}" if tiles else ""
    policy = f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data: {images}"
    parts = {
        "policy": html.escape(f"{policy}; connect-src 'self' data:"),
        "tiles": html.escape(tiles or ""),
        "style": _text("uplot/uPlot.min.css", "style.css"),
        "data": base64.b64encode(gzip.compress(report, 6, mtime=0)).decode() if report else "",
        "script": script,
    }
    return _text("page.html").format_map(parts).encode()
