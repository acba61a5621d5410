"""Simulate, score and fit."""
