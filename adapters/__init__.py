"""Bytes in and out. No mathematics."""
