"""The command's one way to DuckDB. Users' text goes in as parameters, never as SQL."""

import functools

import duckdb


def new_database(**settings: str) -> duckdb.DuckDBPyConnection:
    offline = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false"}
    database = duckdb.connect(config={**offline, "temp_directory": "", **settings})
    return database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")


shared_database = functools.cache(new_database)
