"""The daemon's state folder."""
