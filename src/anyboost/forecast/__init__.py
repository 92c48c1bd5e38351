"""Forecasting: a table of series becomes an ordinary regression, with one row for each forecast."""
