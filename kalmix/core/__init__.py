"""The Engine and its pipelines."""
