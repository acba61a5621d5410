"""Bytes into messages, a file to a format."""
