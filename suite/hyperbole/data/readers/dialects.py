"""Detection of a text file's header line and delimiter from its first lines."""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass

from hyperbole.core.errors import InputError

HeaderScorer = Callable[[list[str]], int]
"""Return the number of expected column names among the cells of a line."""
DELIMITERS = ("\t", "::", ";", ",", "|")
"""In order of precedence."""
UNQUOTED_DELIMITERS = ("\t", "::")
"""The delimiters of formats in which a quote is usually an ordinary character."""
_DELIMITER = re.compile(r"::|[\t,;|]")
_COLON_LIST = re.compile(r"\s*([^\s:,;|]+)\s*:([^:]*)")
_SPACED_ROW = re.compile(r" *[^\s,;|]+ +[^\s,;|]+ +[-+]?\d+(,\d+)?( |$)| *\S+ +Q0 ")
"""`user item 4,5` or a TREC run line, in which a comma is no delimiter."""


@dataclass(frozen=True)
class Dialect:
    """The structure of a text file."""

    title_line_count: int
    has_header: bool
    """Whether the first line after the title has a known column name."""
    layout: str | None
    delimiter: str | None = None
    """None for whitespace."""
    width: int = 0


def detect_dialect(sample: list[tuple[int, str]], score_header: HeaderScorer, layout: str | None) -> Dialect:
    """Return the dialect of a file, given the index and text of its first non-blank lines."""
    scores = [score_header(_split_at_any_delimiter(line)) for _, line in sample]
    first_index = scores.index(max(scores)) if max(scores) > 1 else 0
    title_line_count = sample[first_index][0]
    lines = [line for _, line in sample[first_index:]]
    has_header = scores[first_index] > 0
    if layout == "colon-lists" or (layout != "rows" and _is_colon_lists(lines[has_header:], layout)):
        return Dialect(title_line_count, has_header or score_header(lines[0].split(":")) > 1, "colon-lists")
    if layout == "lists" or _is_space_separated(lines):
        return Dialect(title_line_count, has_header, layout)
    delimiter = max(DELIMITERS, key=lambda candidate: _rank_delimiter(lines, candidate, score_header))
    width = len(_split_lines(lines, delimiter)[0])
    if width < 2:
        raise InputError(f"its first line, {lines[0][:60]!r}, has one column. A user and an item are needed.")
    return Dialect(title_line_count, has_header, layout, delimiter, width)


def _split_at_any_delimiter(line: str) -> list[str]:
    return _DELIMITER.split(line) if _DELIMITER.search(line) else line.split()


def _is_colon_lists(lines: list[str], layout: str | None) -> bool:
    """Distinguish `user:item item …` from ids that contain a colon, such as `shop:17`."""
    matches = list(filter(None, map(_COLON_LIST.fullmatch, lines)))
    if len(matches) <= len(lines) / 2:
        return False
    item_counts = {len(_DELIMITER.sub(" ", match[2]).split()) for match in matches}
    if max(item_counts) <= 1:
        return True
    is_delimited = any(_DELIMITER.search(match[2].strip()) for match in matches)
    is_table = is_delimited and len(item_counts) == 1 and layout is None
    prefixes = {match[1] for match in matches}
    has_unique_prefixes = len(prefixes) == len(matches)
    if has_unique_prefixes and not is_table:
        return True
    if is_table and not has_unique_prefixes:
        return False
    if layout is None and any(prefix.isdigit() for prefix in prefixes):
        raise InputError(
            f"in lines such as {matches[0][0][:60]!r}, the colon could end the user id or be part of it. "
            'Set layout = "colon-lists" if it ends the id, and otherwise "rows" or "lists".'
        )
    return False


def _is_space_separated(lines: list[str]) -> bool:
    if not any(_DELIMITER.search(line) for line in lines):
        return True
    if any(re.search(r"\t|[,;|]\s", line) for line in lines):
        return False
    has_constant_width = len({len(line.split()) for line in lines}) == 1
    if has_constant_width and not _DELIMITER.search(lines[0]):
        return True
    return all(_SPACED_ROW.match(line) for line in lines)


def _split_lines(lines: list[str], delimiter: str) -> list[list[str]]:
    literal_rows = [line.split(delimiter) for line in lines]
    if delimiter in UNQUOTED_DELIMITERS and len({len(row) for row in literal_rows}) == 1:
        return literal_rows
    # The csv module takes only a delimiter of one character, and limits the size of a field.
    translated = [line.replace(delimiter, "\x1f") for line in lines]
    try:
        return list(csv.reader(translated, delimiter="\x1f", skipinitialspace=True))
    except csv.Error:
        return literal_rows


def _rank_delimiter(lines: list[str], delimiter: str, score_header: HeaderScorer) -> tuple[float, ...]:
    """Return a sort key that is largest for the delimiter that best explains `lines`."""
    rows = _split_lines(lines, delimiter)
    width = len(rows[0])
    consistent_share = sum(len(row) == width for row in rows) / len(rows)
    has_plain_first_cell = not re.search(r"::|[\t;|]|,(?! )", rows[0][0])
    return width > 1, score_header(rows[0]), consistent_share, delimiter == "\t", has_plain_first_cell, width
