"""Regression, classification, ranking and survival: how each reads its target."""
