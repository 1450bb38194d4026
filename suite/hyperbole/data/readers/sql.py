"""DuckDB queries that the readers share. Most use the table `log`, which has one text column for each role."""

__lazy_modules__ = ["duckdb"]

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from hyperbole.core.errors import InputError
from hyperbole.core.typing import Array

# Trimming a given set of characters is many times slower than trimming spaces.
_TRIM_SQL = "nullif(trim(CASE WHEN contains(c{0}, '\t') THEN trim(c{0}, ' \t') ELSE c{0} END), '') AS {1}"


def create_log_table(connection: DuckDBPyConnection, roles: dict[str, int]) -> None:
    """Create `log` from the columns of `raw` whose indices are in `roles`. Cells are trimmed, and NULL if empty."""
    columns = ", ".join(_TRIM_SQL.format(index, role) for role, index in roles.items())
    connection.execute(f"CREATE TEMP TABLE log AS SELECT {columns} FROM raw; DROP TABLE IF EXISTS cells")
    connection.execute(f"DELETE FROM log WHERE coalesce({', '.join(roles)}) IS NULL")


def build_number_sql(column: str) -> str:
    """Return an expression that parses `column`, with a decimal point or comma, or is NULL."""
    return f"try_cast(replace({column}, ',', '.') AS DOUBLE)"


def fetch_array(connection: DuckDBPyConnection, expression: str) -> Array:
    """Return the value of `expression` for each row of `log`."""
    return np.asarray(connection.execute(f"SELECT {expression} AS value FROM log").fetchnumpy()["value"])


def fetch_categories(connection: DuckDBPyConnection, role: str) -> pd.Series:
    """Return the text column `role` of `log` as a categorical, which stores each distinct value once."""
    text_sql = f"coalesce({role}, '')"
    distinct = connection.execute(f"SELECT DISTINCT hash({text_sql}) AS key, {text_sql} AS text FROM log").fetchnumpy()
    hashes = pd.Index(distinct["key"])
    if not hashes.is_unique:
        return pd.Series(fetch_array(connection, text_sql), dtype="category")
    codes = hashes.get_indexer(fetch_array(connection, f"hash({text_sql})"))
    return pd.Series(pd.Categorical.from_codes(codes, distinct["text"]))


def fetch_numbers(connection: DuckDBPyConnection, role: str, allow_empty: bool = False) -> Array:
    """Return the column `role` of `log` as floats. With `allow_empty`, an empty cell is NaN.

    Raises:
        InputError: A cell is not a finite number.
    """
    values = fetch_array(connection, f"coalesce({build_number_sql(role)}, 'nan')")
    invalid_indices = np.flatnonzero(~np.isfinite(values))
    if invalid_indices.size and allow_empty:
        has_text = fetch_array(connection, f"{role} IS NOT NULL")
        invalid_indices = invalid_indices[has_text[invalid_indices]]
    if invalid_indices.size:
        query = f"SELECT {role}, * FROM log LIMIT 1 OFFSET {invalid_indices[0]}"
        text, *cells = connection.execute(query).fetchall()[0]
        row_text = ", ".join(filter(None, cells))
        reason = f"{text!r}, which is not a number" if text else "missing"
        raise InputError(f"in the row {row_text[:80]!r}, the {role} is {reason}.")
    return values
