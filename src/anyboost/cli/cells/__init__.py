"""Decide what a column's cells mean, and turn them into values."""
