"""The command's one way to DuckDB. Users' text goes in as parameters, never as SQL."""

import functools

import duckdb


@functools.cache
def _database() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
        }
    )
    database.execute("SET GLOBAL TimeZone = 'UTC'")
    return database


def connect() -> duckdb.DuckDBPyConnection:
    """A connection of its own, since a second query would end one that is still streaming."""
    return _database().cursor().execute("SET enable_progress_bar = false")
