"""Recorded logs through the engine."""
