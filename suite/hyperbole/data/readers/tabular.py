"""Opening a file of any supported format, or a DataFrame, as a DuckDB table of text."""

__lazy_modules__ = ["duckdb"]

import glob
import itertools
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pandas as pd
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from hyperbole.core.errors import InputError
from hyperbole.data.readers.archives import decompress_file
from hyperbole.data.readers.dialects import HeaderScorer, detect_dialect
from hyperbole.data.readers.text_files import BLANK_CHARACTERS, Cells, load_delimited, load_space_separated

MAX_ROWS = 200_000_000
_SAMPLE_LINE_COUNT = 40
_NUMBER = re.compile(r"[-+]?[\d.,]+")
_INDEX_NAME = re.compile(r"|Unnamed: \d+(\.\d+)?|index")
# `dataclass` evaluates annotations, which would import duckdb. A `type` statement defers the evaluation.
type _Connection = DuckDBPyConnection


@dataclass(frozen=True)
class RawTable:
    """A table whose rows are in the view `raw` of `connection`, with the text columns c0, c1 and so on."""

    connection: _Connection
    header: list[str] | None
    width: int
    format_description: str
    index_column_count: int = 0
    """The number of leading columns that hold a pandas index, in a table without column names."""


@contextmanager
def open_table(
    location: Path | pd.DataFrame, score_header: HeaderScorer, layout: str | None = None
) -> Iterator[RawTable]:
    """Open the table at `location` in a temporary database.

    Args:
        location: A file or a DataFrame.
        score_header: Counts the expected column names in a row, to locate the header.
        layout: The `layout` setting of a text file, or None to detect it.

    Raises:
        InputError: Reading failed, here or inside the block. The message starts with the file name.
    """
    name = location.name if isinstance(location, Path) else "the DataFrame"
    with tempfile.TemporaryDirectory() as scratch_directory:
        try:
            with _connect_database(scratch_directory) as connection:
                connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                if isinstance(location, pd.DataFrame):
                    yield _open_frame(connection, location)
                else:
                    yield _open_file(connection, location, Path(scratch_directory), score_header, layout)
        except UnicodeDecodeError:
            raise InputError(f"{name} is not UTF-8 text. Save it as CSV in UTF-8.") from None
        except (InputError, OSError) as error:
            raise InputError(f"{name}: {error}") from None
        except duckdb.Error as error:
            reason = str(error).split("Possible ")[0].removeprefix("Invalid Input Error: ")
            raise InputError(f"{name}: {' '.join(reason.split())[:300]}") from None


def _connect_database(temp_directory: str) -> DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": temp_directory})


def _check_row_count(row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise InputError(f"it has more than {MAX_ROWS:,} rows, which is the limit.")


def _open_file(
    connection: DuckDBPyConnection, path: Path, scratch_directory: Path, score_header: HeaderScorer, layout: str | None
) -> RawTable:
    path, suffix = decompress_file(path, scratch_directory)
    pattern = glob.escape(str(path.resolve()))
    if suffix in (".parquet", ".pq"):
        relation = connection.read_parquet(pattern, hive_partitioning=False)
        _create_text_view(connection, relation)
        return RawTable(connection, relation.columns, len(relation.columns), "Parquet")
    with path.open(encoding="utf-8-sig") as file:
        lines = ((index, line.strip("\n")) for index, line in enumerate(file) if line.strip(BLANK_CHARACTERS))
        sample = list(itertools.islice(lines, _SAMPLE_LINE_COUNT))
    if not sample:
        raise InputError("it is empty.")
    if "\0" in sample[0][1]:
        raise InputError("it is not UTF-8 text: it contains NUL bytes. Save it as CSV in UTF-8.")
    if re.match(r'\s*(\[\s*)?\{\s*("|$)|\s*\[\s*$', sample[0][1]):
        return _open_json(connection, pattern)

    if path.stat().st_size > 4 * MAX_ROWS:  # No row is shorter than four bytes.
        with path.open("rb") as file:
            blocks = iter(lambda: file.read(2**24), b"")
            line_count = sum(block.count(b"\n") for block in blocks)
        _check_row_count(line_count - _SAMPLE_LINE_COUNT)

    dialect = detect_dialect(sample, score_header, layout)
    load_cells = load_delimited if dialect.delimiter else load_space_separated
    cells = load_cells(connection, path, dialect, scratch_directory / "rows")
    if cells.is_lists:
        connection.execute("CREATE TEMP VIEW raw AS FROM cells")
        return RawTable(connection, ["user", "item"], cells.width, cells.description)
    return _split_header(connection, cells, dialect.has_header)


def _strip_cells(row: tuple[str | None, ...]) -> list[str]:
    return [(cell or "").strip() for cell in row]


def _split_header(connection: DuckDBPyConnection, cells: Cells, has_header: bool) -> RawTable:
    """Exclude the header from ``raw``: a first row that has known names, words above numbers, or column indices."""
    rows = connection.execute("FROM cells LIMIT 20").fetchall()
    first_row, *other_rows = (_strip_cells(row[: cells.width]) for row in rows)
    columns = [list(filter(None, column)) for column in zip(*other_rows, strict=True)]
    is_numeric = [bool(column) and all(map(_NUMBER.fullmatch, column)) for column in columns]
    has_header = has_header or (any(is_numeric) and not any(map(_NUMBER.fullmatch, first_row)))

    # pandas writes `0,1,…` for unnamed columns, after an empty cell for each index level.
    index_column_count = len(list(itertools.takewhile(_INDEX_NAME.fullmatch, first_row)))
    labels = first_row[index_column_count:]
    is_range = len(labels) > 1 and labels == [str(index) for index in range(len(labels))]
    is_above_text = any(column and not any(map(_NUMBER.fullmatch, column)) for column in columns)
    is_above_timestamps = len(columns) > 2 and is_numeric[-1] and min(map(len, columns[-1])) > 8
    has_range_header = is_range and (index_column_count > 0 or is_above_text or is_above_timestamps)

    comparison = ">" if has_header or has_range_header else ">="
    connection.execute(f"CREATE TEMP VIEW raw AS FROM cells WHERE rowid {comparison} (SELECT min(rowid) FROM cells)")
    if has_range_header:
        return RawTable(connection, None, cells.width, cells.description, index_column_count)
    return RawTable(connection, first_row if has_header else None, cells.width, cells.description)


def _open_json(connection: DuckDBPyConnection, pattern: str) -> RawTable:
    """Read each value as its JSON text. A type inferred from a sample would round numbers and rewrite ids."""
    source = "read_json_objects(?, format = 'auto', hive_partitioning = false)"
    key_lists = connection.execute(f"SELECT json_keys(json), count(*) FROM {source} GROUP BY 1 ORDER BY 1", [pattern])
    key_counts = key_lists.fetchall()
    _check_row_count(sum(count for _, count in key_counts))
    first_keys = connection.execute(f"SELECT json_keys(json) FROM {source} LIMIT 1", [pattern]).fetchall()
    all_keys = itertools.chain.from_iterable(row[0] or () for row in first_keys + key_counts)
    names = [key for key in dict.fromkeys(all_keys) if key]
    if not names:
        raise InputError("it has no JSON objects with a user and an item.")
    relation = connection.read_json(
        pattern, columns=dict.fromkeys(names, "JSON"), format="auto", records="true", hive_partitioning=False
    )
    relation.create_view("typed")
    columns = ", ".join(f"{_build_json_text_sql(f'#{index + 1}')} AS c{index}" for index in range(len(names)))
    connection.execute(f"CREATE TEMP VIEW raw AS SELECT {columns} FROM typed")
    return RawTable(connection, names, len(names), "JSON")


def _build_json_text_sql(column: str) -> str:
    """Return an expression that decodes a JSON string, and turns the number 7.0 into the id 7."""
    text = f"CAST({column} AS VARCHAR)"
    return (
        f"""CASE WHEN starts_with({text}, '"') THEN json_extract_string({column}, '$') """
        f"WHEN ends_with({text}, '.0') THEN {text}[:-3] WHEN {text} NOT IN ('null', 'NaN') THEN {text} END"
    )


def _open_frame(connection: DuckDBPyConnection, frame: pd.DataFrame) -> RawTable:
    width = frame.shape[1]
    if width < 2:
        raise InputError("it has fewer than two columns. A user and an item are needed.")
    header = None if isinstance(frame.columns, pd.RangeIndex) else [str(name) for name in frame.columns]
    frame = frame.set_axis([f"c{index}" for index in range(width)], axis=1)
    # DuckDB infers the type of an object column from a sample, which would round the other values.
    for name, column in frame.items():
        if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
            texts = [_format_value(value) for value in column]
            frame[name] = pd.Series(texts, index=frame.index, dtype=object).where(column.notna(), None)
    _create_text_view(connection, connection.from_df(frame))
    return RawTable(connection, header, width, "a DataFrame")


def _format_value(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _create_text_view(connection: DuckDBPyConnection, relation: DuckDBPyRelation) -> None:
    """Create the view `raw`, with each column of `relation` cast to text."""
    _check_row_count(relation.count("*").fetchall()[0][0])
    relation.create_view("typed")
    columns = []
    for index, column_type in enumerate(relation.types):
        text_sql = f"#{index + 1}::VARCHAR"
        if str(column_type) in ("DOUBLE", "FLOAT"):
            # An integer column with a missing cell has a float type, and 7.0 must remain the id 7.
            text_sql = f"regexp_replace({text_sql}, '\\.0$', '')"
        columns.append(f"{text_sql} AS c{index}")
    connection.execute(f"CREATE TEMP VIEW raw AS SELECT {', '.join(columns)} FROM typed")
