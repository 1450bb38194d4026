"""Reading an external system's rankings from a TREC run or a table."""

import csv
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from lzma import LZMAError
from pathlib import Path
from tarfile import TarError
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from hyperbole.core.errors import InputError, make_unknown_name_error
from hyperbole.data.readers.columns import Columns, find_named_columns, normalize_column_name
from hyperbole.data.readers.sql import create_log_table, fetch_categories, fetch_numbers
from hyperbole.data.readers.tabular import RawTable, open_table

_QUERY_NAMES = ("query", "queryid", "qid")
_PREDICTION_NAME = re.compile(r"pred(?:ict.*|rating|score)?|est|estimate|yhat|ypred")
_RANK_NAME = re.compile(r".*rank(?:ing)?|position")
_OTHER_NAME = re.compile(r"rating|label|user(?:id)?|time(?:stamp)?|target|seed|q0|index|unnamed\d+|")
"""Numeric columns that are never an alternative to a column called `score`."""
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+(?:[eE][-+]?\d+)?\s*")
_TREC_WIDTH = 6
_READ_ERRORS = (ValueError, OSError, EOFError, RuntimeError, ImportError, BadZipFile, LZMAError, TarError, zlib.error)


@dataclass(frozen=True, eq=False)
class RankedLists:
    """The parsed content of a ranking file."""

    rows: pd.DataFrame
    """The columns `query`, `item` and `score`, where a higher score is better."""
    is_trec_run: bool = False
    """Whether the ids are percent-encoded."""
    notes: tuple[str, ...] = ()


def _read_trec_fields(path: Path, separator: str, row_count: int | None = None) -> pd.DataFrame:
    """Split lines at `separator` only. A TREC run has no quoting, and its ids may contain any punctuation."""
    return pd.read_csv(
        path, sep=separator, header=None, dtype=str, na_filter=False, quoting=csv.QUOTE_NONE, nrows=row_count
    )


def _find_trec_separator(path: Path) -> str | None:
    """Return the field separator if the first line is `query Q0 item rank score name`."""
    for separator in ("\t", r"\s+"):
        with suppress(*_READ_ERRORS):  # The table reader reports an unreadable file.
            fields = _read_trec_fields(path, separator, row_count=1).iloc[0].tolist()
            if len(fields) == _TREC_WIDTH and fields[1].upper() in ("Q0", "0") and fields[3].isdigit():
                return separator
    return None


def _read_trec_run(path: Path, separator: str) -> RankedLists:
    try:
        fields = _read_trec_fields(path, separator)
    except _READ_ERRORS as error:
        raise InputError(f"{path.name} is not a valid TREC run: {str(error).strip()}") from None
    scores = pd.to_numeric(fields[4].str.replace(",", "."), errors="coerce").astype(float)
    is_invalid = ~np.isfinite(scores) | (fields[5] == "") | (fields[1] != fields[1].iloc[0])
    if is_invalid.any():
        line = " ".join(fields[is_invalid].iloc[0]).strip()
        raise InputError(f"{path.name}: {line[:80]!r} is not `query Q0 item rank score name` with a finite score.")
    rows = pd.DataFrame({"query": fields[0].astype("category"), "item": fields[2].astype("category"), "score": scores})
    return RankedLists(rows, is_trec_run=True)


def _get_column_index(score_column: str | int, table: RawTable) -> int:
    if isinstance(score_column, int):
        if score_column > table.width:
            raise InputError(f"score_column = {score_column}, but there are only {table.width} columns.")
        return score_column - 1
    header = table.header or []
    matches = find_named_columns(score_column, header)
    if not matches:
        raise InputError(f"score_column: {make_unknown_name_error('column', score_column, header)}")
    if len(matches) > 1:
        raise InputError(f"several columns are called {score_column!r}. Give score_column as a number from 1.")
    return matches[0]


def _find_id_columns(table: RawTable) -> dict[str, int]:
    if table.header is None:
        return {"query": table.index_column_count, "item": table.index_column_count + 1}
    names = [normalize_column_name(name) for name in table.header]
    query_name = next((name for name in _QUERY_NAMES if name in names), None)
    try:
        roles = Columns(user=query_name, rating=False, time=False).assign_roles(table.header, table.width, False)
    except InputError:
        raise InputError(f"it has the columns {', '.join(table.header)}. Call one query and one item.") from None
    return {"query": roles["user"], "item": roles["item"]}


def _has_number(cells: Iterable[str | None]) -> bool:
    return any(_NUMBER.fullmatch(cell or "") for cell in cells)


def _find_value_columns(table: RawTable, id_columns: dict[str, int]) -> dict[str, int]:
    """Return the index of the `score` column, the `rank` column or both. A `rating` may be ground truth."""
    if table.header is None:
        if table.width - table.index_column_count != 3:
            raise InputError(f"it has {table.width} columns and no header. Add a header, or set score_column.")
        return {"score": table.width - 1}
    names = {
        index: normalize_column_name(name)
        for index, name in enumerate(table.header)
        if index not in id_columns.values()
    }
    sample = table.connection.execute("FROM raw LIMIT 100").fetchall()
    numeric = [index for index in names if _has_number(row[index] for row in sample)]
    ranks = [index for index in names if _RANK_NAME.fullmatch(names[index])]
    predictions = [index for index in names if _PREDICTION_NAME.fullmatch(names[index]) and index not in ranks]
    scores = [index for index in names if names[index] == "score"]
    recognised = {*ranks, *predictions, *scores}
    unrecognised = [index for index in numeric if index not in recognised and not _OTHER_NAME.fullmatch(names[index])]
    is_ambiguous = len(ranks) > 1 or len(predictions + scores) > 1 or bool(scores and unrecognised)
    candidates = {"score": predictions + scores, "rank": ranks}
    value_columns = {role: indices[0] for role, indices in candidates.items() if indices}
    if is_ambiguous or not value_columns:
        columns = ", ".join(table.header)
        raise InputError(f'it has the columns {columns}. Name the one to rank by, with score_column = "…".')
    return value_columns


def _require_consistent_ranks(rows: pd.DataFrame) -> None:
    """Reject scores that contradict the ranks, as true ratings or distances would."""
    ordered = rows.sort_values(["rank", "score"], ascending=[True, False])
    is_inverted = ordered.groupby("query", observed=True)["score"].diff() > 0
    if is_inverted.any():
        query = ordered["query"][is_inverted].iloc[0]
        raise InputError(f'its ranks and scores disagree for {query!r}. Choose one, with score_column = "…".')


def _contains_ranks(rows: pd.DataFrame) -> bool:
    """Return whether the unnamed `score` column contains ranks: it counts up from 0 or 1 in each query.

    Raises:
        InputError: The values could be either ranks or scores.
    """
    values = rows["score"]
    by_query = values.groupby(rows["query"], observed=True)
    steps = by_query.diff().dropna()
    if (values % 1 != 0).any() or (values < 0).any() or (steps == 0).all():
        return False
    first_rank = min(values.min(), 1)
    if (values == by_query.cumcount() + first_rank).all():
        return True
    is_permutation = (values == by_query.rank(method="min") - 1 + first_rank).all()
    is_descending = (steps <= 0).all()
    has_ties = rows.duplicated(["query", "score"]).any()
    if is_permutation or (steps >= 0).all() or not (is_descending or has_ties):
        raise InputError(
            "it has no header, and its integers could be ranks or scores. "
            "Add the header `query,item,rank` or `query,item,score`, with the file's separator."
        )
    return False


def _count_known_names(cells: list[str]) -> int:
    return Columns().count_known_columns(cells) + any(normalize_column_name(cell) in _QUERY_NAMES for cell in cells)


def _read_table(table: RawTable, score_column: str | int | None, file_name: str) -> RankedLists:
    id_columns = _find_id_columns(table)
    if score_column is None:
        value_columns = _find_value_columns(table, id_columns)
    else:
        index = _get_column_index(score_column, table)
        if index in id_columns.values():
            raise InputError(f"score_column = {score_column!r} is the column of the queries or the items.")
        is_rank = table.header is not None and _RANK_NAME.fullmatch(normalize_column_name(table.header[index]))
        value_columns = {"rank" if is_rank else "score": index}
    create_log_table(table.connection, id_columns | value_columns)
    ids = {role: fetch_categories(table.connection, role) for role in id_columns}
    rows = pd.DataFrame(ids | {role: fetch_numbers(table.connection, role) for role in value_columns})
    if "score" not in rows:
        return RankedLists(rows.assign(score=-rows["rank"]))
    if "rank" in rows:
        _require_consistent_ranks(rows)
    if table.header is None and _contains_ranks(rows):
        note = f"Column {value_columns['score'] + 1} of {file_name} counts up in each query, and is read as ranks."
        return RankedLists(rows.assign(score=-rows["score"]), notes=(note,))
    return RankedLists(rows)


def read_ranking(path: Path, score_column: str | int | None = None) -> RankedLists:
    """Read a TREC run, or a table of queries, items and scores or ranks.

    Args:
        path: The file.
        score_column: The table's column to rank by, as a name or a number from 1. By default its name decides.

    Raises:
        InputError: The file is missing or malformed, or the column to rank by is ambiguous.
    """
    if not path.is_file():
        raise InputError(f"there is no file {path}.")
    separator = _find_trec_separator(path)
    if separator is not None:
        if score_column not in (None, "score", 5):
            raise InputError(f"{path.name} is a TREC run, which is ranked by its scores. Remove score_column.")
        return _read_trec_run(path, separator)
    with open_table(path, _count_known_names, "rows") as table:
        return _read_table(table, score_column, path.name)
