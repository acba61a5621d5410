"""The daemon: `kalmix run`, and what it stores."""
