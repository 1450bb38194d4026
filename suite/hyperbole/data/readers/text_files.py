"""Loading a text file into the DuckDB table ``cells``, without holding its rows as Python objects."""

__lazy_modules__ = ["duckdb"]

import glob
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from duckdb import DuckDBPyConnection, DuckDBPyRelation

from hyperbole.core.errors import InputError
from hyperbole.data.readers.dialects import DELIMITERS, UNQUOTED_DELIMITERS, Dialect

BLANK_CHARACTERS = ' \r\n\t,;|"'
"""The characters that an empty row may contain."""
_BLOCK_SIZE = 2**20
_DEFAULT_LINE_SIZE = 2_000_000
_WHITESPACE = [character for character in map(chr, range(0x3001)) if character.isspace() and character not in " \n"]
_NON_SEPARATOR_BYTES = bytes(byte for byte in range(256) if byte not in b" \n")
_ENCLOSED_LIST = re.compile(r'(?m)(?<=[\s,;|:])(?:"?\[(.*)\]"?|"([^"\n]*)")[ \t]*$')
_COLON_PREFIX = re.compile(r"(?m)^([^:\n]*):")
_LINE_WITHOUT_USER = re.compile(r"(?m)^(?![ \t]*[^\s:]+[ \t]*:).*[^\s,;|].*$")
_CSV_OPTIONS = "header = false, auto_detect = false, hive_partitioning = false, delim = $delimiter, columns = $columns"


@dataclass(frozen=True)
class Cells:
    """A description of the table ``cells``, which has the text columns c0, c1 and so on."""

    width: int
    description: str
    is_lists: bool = False
    """If true, the columns are the user and the item, and there is no header row."""


def _read_blocks(path: Path, title_line_count: int) -> Iterator[str]:
    """Yield blocks of whole lines. Text mode normalises mixed line endings, which DuckDB rejects."""
    with path.open(encoding="utf-8-sig") as file:
        for _ in range(title_line_count):
            file.readline()
        while block := file.read(_BLOCK_SIZE):
            yield block + file.readline()


def load_delimited(connection: DuckDBPyConnection, path: Path, dialect: Dialect, scratch_file: Path) -> Cells:
    """Load a file whose fields are separated by `dialect.delimiter`."""
    has_quotes = False
    with scratch_file.open("w", encoding="utf-8", newline="\n") as output:
        for block in _read_blocks(path, dialect.title_line_count):
            has_quotes = has_quotes or '"' in block
            output.write(block)
    has_row_per_line = has_quotes and _has_row_per_line(scratch_file, dialect)
    has_literal_quotes = has_row_per_line and dialect.delimiter in UNQUOTED_DELIMITERS
    names = [f"c{index}" for index in range(dialect.width)]
    projection = ", ".join(_build_unquote_sql(name) if has_literal_quotes else name for name in names)
    connection.execute(
        f"CREATE TEMP TABLE cells AS SELECT {projection} "
        f"FROM read_csv($path, {_CSV_OPTIONS}, quote = $quote, escape = $quote, store_rejects = true)",
        {
            "path": glob.escape(str(scratch_file)),
            "delimiter": dialect.delimiter,
            "columns": dict.fromkeys(names, "VARCHAR"),
            "quote": "" if has_literal_quotes else '"',
        },
    )
    query = "SELECT line, csv_line, error_message FROM reject_errors WHERE trim(csv_line, ?) != '' ORDER BY line"
    rejected_row = connection.execute(query, [BLANK_CHARACTERS]).fetchone()
    if rejected_row:
        line_number, text, reason = rejected_row
        line_number += dialect.title_line_count
        raise InputError(f"line {line_number}, {text.strip()[:60]!r}, does not fit the first line. {reason}")
    if has_row_per_line and not has_literal_quotes:
        _reject_multiline_cells(connection, names)
    return Cells(dialect.width, f"text separated by {dialect.delimiter!r}")


def _has_row_per_line(path: Path, dialect: Dialect) -> bool:
    """Return whether every non-blank line has `dialect.width` fields when quotes are ordinary characters."""
    delimiter = dialect.delimiter or " "
    with path.open(encoding="utf-8") as file:
        return all(line.count(delimiter) == dialect.width - 1 or not line.strip(BLANK_CHARACTERS) for line in file)


def _build_unquote_sql(name: str) -> str:
    """Return an expression that unquotes a correctly quoted cell, and keeps any other as typed."""
    is_quoted = f"""starts_with({name}, '"') AND regexp_full_match({name}, '"([^"]|"")*"')"""
    return f"""CASE WHEN {is_quoted} THEN replace({name}[2:-2], '""', '"') ELSE {name} END AS {name}"""


def _reject_multiline_cells(connection: DuckDBPyConnection, names: list[str]) -> None:
    """Every line is a complete row, so a cell with a line break has absorbed rows between two stray quotes."""
    condition = " OR ".join(f"contains({name}, chr(10))" for name in names)
    row = connection.execute(f"FROM cells WHERE {condition} LIMIT 1").fetchone()
    if row:
        cell = next(cell for cell in row if cell and "\n" in cell)
        raise InputError(
            f"the quoted cell {cell[:60]!r} contains complete rows. "
            'If the quote is part of the value, enclose the value in quotes and write the inner quote as "".'
        )


def load_space_separated(connection: DuckDBPyConnection, path: Path, dialect: Dialect, scratch_file: Path) -> Cells:
    """Load rows that are separated by whitespace, or lines that list a user and their items."""
    widths: set[int] = set()
    max_line_size = _DEFAULT_LINE_SIZE
    header_width = 0
    with scratch_file.open("wb") as output:
        for index, block in enumerate(_read_blocks(path, dialect.title_line_count)):
            header = b""
            if index == 0 and dialect.has_header:
                header_line, _, block = block.partition("\n")
                header = " ".join(header_line.split()).encode()
                header_width = len(header_line.split())
            content = _normalize_separators(block, dialect.layout).encode()
            separator_runs = set(content.translate(None, _NON_SEPARATOR_BYTES).split(b"\n")) if content else set()
            widths.update(len(run) + 1 for run in separator_runs)
            max_line_size = max(max_line_size, len(content) + 2)
            output.writelines(part + b"\n" for part in (header, content) if part)
    if max(widths, default=header_width) < 2:
        raise InputError("it has one column. A user and an item are needed.")

    def read_fields(delimiter: str, width: int, skip_header: bool) -> DuckDBPyRelation:
        return connection.read_csv(
            glob.escape(str(scratch_file)),
            header=False,
            auto_detect=False,
            hive_partitioning=False,
            delimiter=delimiter,
            quotechar="",
            escapechar="",
            columns={f"c{index}": "VARCHAR" for index in range(width)},
            skiprows=int(skip_header),
            max_line_size=max_line_size,
        )

    read_fields("\t", 1, dialect.has_header).create_view("lines")
    layout = dialect.layout or _infer_layout(connection, widths, dialect.has_header)
    if layout != "rows":
        connection.execute(
            "CREATE TEMP TABLE cells AS SELECT words[1] AS c0, unnest(words[2:]) AS c1 "
            "FROM (SELECT string_split(c0, ' ') AS words FROM lines)"
        )
        return Cells(2, "lists of a user and their items", is_lists=True)
    width = header_width or len(connection.execute("FROM lines LIMIT 1").fetchall()[0][0].split(" "))
    if widths - {width}:
        query = "FROM lines WHERE len(string_split(c0, ' ')) != ? LIMIT 1"
        (line,) = connection.execute(query, [width]).fetchall()[0]
        raise InputError(f"the row {line[:80]!r} does not have the {width} fields of the first line.")
    read_fields(" ", width, False).to_table("cells")
    return Cells(width, "text separated by spaces")


def _normalize_separators(block: str, layout: str | None) -> str:
    """Return the non-blank lines of `block`, with exactly one space between fields."""
    is_lists = layout in ("lists", "colon-lists")
    if is_lists and ('"' in block or "[" in block):
        block = _ENCLOSED_LIST.sub(r"\1\2", block)
    if layout == "colon-lists":
        invalid = _LINE_WITHOUT_USER.search(block)
        if invalid:
            raise InputError(f"the line {invalid[0][:60]!r} does not have the form `user:item item …` of the others.")
        block = _COLON_PREFIX.sub(r"\1 ", block)
    for separator in itertools.chain(_WHITESPACE, DELIMITERS if is_lists else ()):
        block = block.replace(separator, " ")
    for redundant, replacement in (("  ", " "), ("\n ", "\n"), (" \n", "\n"), ("\n\n", "\n")):
        while redundant in block:
            block = block.replace(redundant, replacement)
    return block.strip()


def _infer_layout(connection: DuckDBPyConnection, widths: set[int], has_header: bool) -> str:
    """Lists have varying widths and one line per user. Rows have one width, and users repeat."""
    if widths <= {2}:
        return "rows"
    query = "SELECT count(DISTINCT split_part(c0, ' ', 1)) = count(*) FROM (FROM lines LIMIT ?)"
    # The prefix usually has a repeated user, which saves a scan of the whole file.
    has_unique_users = all(connection.execute(query, [limit]).fetchall()[0][0] for limit in (20_000, 2**40))
    if not has_header and has_unique_users == (len(widths) == 1):
        raise InputError(
            'its lines could be `user item rating …` or `user item item …`. Set layout = "rows" or "lists".'
        )
    return "lists" if len(widths) > 1 and has_unique_users else "rows"
