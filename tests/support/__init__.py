"""Helpers and plain reference implementations that the tests share."""
