"""Reading a user's file or DataFrame as a log, which has text ids and numeric ratings and times."""

__lazy_modules__ = ["duckdb"]

import re
from pathlib import Path

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from hyperbole.core.errors import InputError
from hyperbole.core.typing import Array
from hyperbole.data.readers import timestamps
from hyperbole.data.readers.columns import Columns, normalize_column_name
from hyperbole.data.readers.sql import build_number_sql, create_log_table, fetch_array, fetch_categories, fetch_numbers
from hyperbole.data.readers.tabular import RawTable, open_table
from hyperbole.data.readers.time_columns import find_time_columns

_SAMPLE_ROW_COUNT = 1000
_NULL_MARKERS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"]
_MIN_OTHER_IDS = 5
"""With fewer other ids, a file gives no evidence that a null marker differs from them."""
_ITEM_LIST = re.compile(r"\[.*[, ].*\]|\d+([ ,;|]+\d+){2,}", re.DOTALL)
_ROUNDED_ID = r"\d[.,]\d+[eE]\+\d\d"


def read_log(location: Path | pd.DataFrame, columns: Columns) -> tuple[pd.DataFrame, list[str]]:
    """Read the table at `location` with the settings in `columns`.

    Returns:
        The log, with the columns `user`, `item` and optionally `rating` and `time`, and notes on how it was read.

    Raises:
        InputError: The table is unreadable, ambiguous or empty.
    """
    with open_table(location, columns.count_known_columns, columns.layout) as table:
        connection = table.connection
        roles = _find_roles(table, columns)
        create_log_table(connection, roles)
        if table.header is not None:
            # Concatenated files repeat their header.
            id_column_names = [table.header[roles[role]] for role in ("user", "item")]
            connection.execute("DELETE FROM log WHERE user = ? AND item = ?", id_column_names)
        marker_notes = _clear_null_markers(connection, "user") + _clear_null_markers(connection, "item")
        if columns.user is None:
            _reject_anonymous_sessions(table, roles)
        (dropped_count,) = connection.execute("DELETE FROM log WHERE user IS NULL OR item IS NULL").fetchall()[0]
        log = _fetch_log(table, roles, columns)

    source = table.format_description
    if isinstance(location, Path):
        source = f"{location.name} as {source}"
    note = f"Read {source}: {len(log):,} rows, with {_format_roles(table, roles)}."
    if dropped_count:
        note += f" {dropped_count:,} more were dropped for lacking a user or an item."
    return log, [note + "".join(marker_notes)]


def _fetch_log(table: RawTable, roles: dict[str, int], columns: Columns) -> pd.DataFrame:
    """Parse and validate each column of the DuckDB table `log`."""
    connection = table.connection
    (row_count,) = connection.execute("SELECT count(*) FROM log").fetchall()[0]
    if not row_count:
        raise InputError("it has no rows with a user and an item.")
    log = pd.DataFrame({role: fetch_categories(connection, role) for role in ("user", "item")})
    _validate_ids(log, columns.layout)
    if "rating" in roles:
        _reject_thousands_separators(connection)
        log["rating"] = fetch_numbers(connection, "rating", allow_empty=True)
    if "time" in roles:
        is_date_column = table.header is not None and "date" in table.header[roles["time"]].lower()
        log["time"] = _read_times(connection, columns.day_first, is_date_column)
    if "clock" in roles:
        clock_name = normalize_column_name(table.header[roles["clock"]]) if table.header else ""
        log["time"] += _read_time_of_day(connection, clock_name)
    return log


def _format_roles(table: RawTable, roles: dict[str, int]) -> str:
    """Return text such as `user = 'uid', item = 'sku', no times`."""
    if table.header:
        names = [repr(name) for name in table.header]
    else:
        names = [f"column {index + 1}" for index in range(table.width)]
    text = ", ".join(f"{role} = {names[index]}" for role, index in roles.items())
    if "time" not in roles:
        text += ", no times"
    return text.replace(", clock = ", " and ")


def _find_roles(table: RawTable, columns: Columns) -> dict[str, int]:
    """Return each role's column index, from the settings, the header and the first rows."""
    rows = table.connection.execute(f"FROM raw LIMIT {_SAMPLE_ROW_COUNT}").fetchall()
    samples = []
    for index in range(table.width):
        cells = [(row[index] or "").strip() for row in rows]
        samples.append([cell for cell in cells if cell])
    if table.header is None:
        return _find_positional_roles(table, columns, samples[table.index_column_count :])
    if columns.time is not None:
        return columns.assign_roles(table.header, table.width, False)
    roles = columns.model_copy(update={"time": False}).assign_roles(table.header, table.width, False)
    unused_samples = {index: sample for index, sample in enumerate(samples) if index not in roles.values()}
    time_indices = find_time_columns(table.header, unused_samples)
    return roles | dict(zip(("time", "clock"), time_indices, strict=False))


def _find_positional_roles(table: RawTable, columns: Columns, samples: list[list[str]]) -> dict[str, int]:
    if len(samples) < 3 or not all(samples[:3]):
        return columns.assign_roles(None, table.width, False, table.index_column_count)
    users, items, third = samples[:3]
    third_numbers = pd.to_numeric(pd.Series(third).str.replace(",", "."), errors="coerce")
    # No rating is as large as a timestamp, or has the punctuation of a date.
    third_is_time = bool(third_numbers[0] > 1e7 or re.search(r"\d[-/:]\d|\d[.]\d+[.]\d", third[0]))
    is_row_counter = len(users) > 2 and users == [str(index) for index in range(len(users))]
    third_is_rating = third_numbers.abs().max() <= 10
    if columns.user is None and is_row_counter and not third_is_time and not third_is_rating:
        user_number = table.index_column_count + 1
        raise InputError(
            f"column {user_number} counts 0, 1, 2, …, so it could be the user or a row index. Set user = "
            f"{user_number}, or user = {user_number + 1} and item = {user_number + 2}."
        )
    # A text column is not a rating. If the first row has no digit it may be a header, so the rating error applies.
    third_is_text = not re.search(r"\d", "".join(third)) and re.search(r"\d", users[0] + items[0])
    if len(samples) == 3 and columns.rating is None and third_is_text:
        columns = columns.model_copy(update={"rating": False})
    return columns.assign_roles(None, table.width, third_is_time, table.index_column_count)


def _clear_null_markers(connection: DuckDBPyConnection, role: str) -> list[str]:
    """Set ids such as ``NA`` to NULL if all other ids are numbers, or have under half its rows. Return notes."""
    query = f"SELECT {role}, count(*) FROM log WHERE {role} IN (SELECT unnest(?)) GROUP BY 1 ORDER BY 1"
    marker_counts = connection.execute(query, [_NULL_MARKERS]).fetchall()
    if not marker_counts:
        return []
    id_count, max_row_count, are_numeric = connection.execute(
        f"SELECT count(*), max(row_count), bool_and({build_number_sql('id')} IS NOT NULL) FROM (SELECT {role} AS id, "
        f"count(*) AS row_count FROM log WHERE {role} NOT IN (SELECT unnest(?)) GROUP BY 1)",
        [_NULL_MARKERS],
    ).fetchall()[0]
    if id_count < _MIN_OTHER_IDS:
        return []
    markers = [marker for marker, row_count in marker_counts if are_numeric or row_count > 2 * max_row_count]
    for marker in markers:
        connection.execute(f"UPDATE log SET {role} = NULL WHERE {role} = ?", [marker])
    return [f" The {role} {marker!r} was read as a missing value." for marker in markers]


def _reject_anonymous_sessions(table: RawTable, roles: dict[str, int]) -> None:
    """If the log has a session column and rows without a user, either column could be the user."""
    header = table.header or []
    sessions = [
        name
        for name in header
        if normalize_column_name(name) in ("sessionid", "session") and name != header[roles["user"]]
    ]
    if not sessions:
        return
    query = "SELECT count(*) FILTER (user IS NULL OR user IN (SELECT unnest(?))), count(*) FROM log"
    anonymous_count, row_count = table.connection.execute(query, [_NULL_MARKERS]).fetchall()[0]
    if anonymous_count > row_count / 10:
        user_name = header[roles["user"]]
        raise InputError(
            f"{anonymous_count:,} of {row_count:,} rows have no {user_name!r}, so the user could be {sessions[0]!r} "
            f'or {user_name!r}. Say which, with user = "…".'
        )


def _validate_ids(log: pd.DataFrame, layout: str | None) -> None:
    """Reject ids that are merged rows, rounded numbers or lists of ids."""
    for role in ("user", "item"):
        ids = log[role].cat.categories
        multiline_ids = ids[ids.str.contains("\n", regex=False)]
        if len(multiline_ids) and re.search("[\t,;|]", multiline_ids[0]):
            raise InputError(f"the {role} {multiline_ids[0][:60]!r} contains several rows. Remove its stray quote.")
        rounded_ids = ids[ids.str.fullmatch(_ROUNDED_ID)]
        if len(rounded_ids):
            raise InputError(
                f"the {role} {rounded_ids[0]!r} is a rounded number, so distinct ids may have merged. "
                "Export the column as text."
            )
    items = log["item"].iloc[:_SAMPLE_ROW_COUNT]
    lists = [item for item in items if _ITEM_LIST.fullmatch(item)]
    if layout is None and len(lists) > len(items) / 2:
        raise InputError(
            f'the item {lists[0][:60]!r} could be a list of items. Set layout = "rows" if it is one id. '
            'Otherwise write one row per item, or set layout = "lists" for a text file.'
        )


def _reject_thousands_separators(connection: DuckDBPyConnection) -> None:
    """A count such as 1,234 would be read with a decimal comma. A value such as 4,5 or 0,125 rules that out."""
    example, is_ambiguous = connection.execute(
        r"SELECT min(rating), bool_and(regexp_full_match(rating, '[1-9]\d{0,2},\d{3}')) "
        "FROM log WHERE contains(rating, ',')"
    ).fetchall()[0]
    if is_ambiguous:
        raise InputError(
            f"the comma in the rating {example!r} could separate thousands or decimals. "
            "Write the ratings without commas, or ignore them with rating = false."
        )


def _read_time_of_day(connection: DuckDBPyConnection, column_name: str) -> Array:
    texts = fetch_categories(connection, "clock")
    return timestamps.parse_time_of_day(pd.Series(texts.cat.categories), column_name)[texts.cat.codes]


def _read_times(connection: DuckDBPyConnection, day_first: bool | None, is_date_column: bool) -> Array:
    """Return the `time` column in seconds, parsed as numbers, as ISO 8601 or as other date formats."""
    query = f"SELECT count(*), count(time), count({build_number_sql('time')}) FROM log"
    row_count, time_count, numeric_count = connection.execute(query).fetchall()[0]
    missing_count = row_count - time_count
    if missing_count:
        raise InputError(f"{missing_count:,} rows have no time. Fill them in, or ignore all times with time = false.")
    if numeric_count > row_count / 2:
        return timestamps.parse_numeric_times(fetch_numbers(connection, "time"), is_date_column, day_first)
    iso_sql = "CASE WHEN time LIKE '____-__-__%' THEN epoch(try_cast(time AS TIMESTAMPTZ)) END"
    seconds = fetch_array(connection, f"coalesce({iso_sql}, 'nan')")
    if not np.isnan(seconds).any():
        return seconds
    dates = fetch_categories(connection, "time")
    return timestamps.parse_date_times(pd.Series(dates.cat.categories), day_first)[dates.cat.codes]
