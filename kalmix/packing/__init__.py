"""Discrete evidence logs in few bytes."""
