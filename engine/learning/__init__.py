"""Classes learned from labelled messages."""
