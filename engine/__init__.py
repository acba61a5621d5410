"""The mathematics and per-key state: no I/O, clock, asyncio or unseeded randomness."""

if __name__ != "kalmix.engine":
    # numba's cache records module names, so code compiled under another name would poison it.
    raise ImportError("import this package as kalmix.engine")
