"""Formulas as data: built by ordinary arithmetic, differentiated exactly, and compiled for the lanes."""
