"""Selection of the column, or the pair of columns, that holds each row's time."""

import re
from collections.abc import Callable, Sequence

from hyperbole.core.errors import InputError
from hyperbole.data.readers.columns import COLUMN_ALIASES, normalize_column_name

_TIME_NAME = re.compile(r"(?<!up)(?<!candi)date|time|hour|clock|epoch|day$|(ed|event)(at|on|ts)$|^(dt|tdat|when)$")
_UNRELATED_NAME = re.compile(
    r"release|birth|^dob$|signup|regist|join|publi|expir|launch|premiere|since|duration|length|elapsed|spent"
    r"|dwell|(run|play|watch|read|cook|prep|total|life)(ing)?time|hours|zone"
)
"""Attributes of a user or an item, and durations."""
_DATE = re.compile(
    r"\d{1,4}([-/.]) ?\d{1,2}\1 ?\d{2,4}(?![\d.])|\d{4}[-/.]\d{1,2}[-/.]\d"
    r"|(\w{3,9},? )?(\d{1,2}[- ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[- ]\d",
    re.IGNORECASE,
)
_NUMERIC_DATE = re.compile(r"\d{7,19}([.,]\d+)?")
_SHORT_NUMERIC_DATE = re.compile(r"\d{5,6}([.,]\d+)?")
_CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)?|([01]\d|2[0-3])[0-5]\d[0-5]\d", re.IGNORECASE)
_OFFSET_NAMES = ("timeframe", "hour", "hourofday", "orderhourofday", "timeofday")


def find_time_columns(header: Sequence[str], samples: dict[int, list[str]]) -> list[int]:
    """Return the indices of no column, of one, or of a date and a time of day.

    Args:
        header: The names of all columns.
        samples: The first non-empty values of each column that has no other role, by column index.
    """
    names = {index: normalize_column_name(header[index]) for index in samples}
    related = [index for index in samples if not _UNRELATED_NAME.search(names[index])]
    named = [index for index in related if _TIME_NAME.search(names[index])]
    dates = [index for index in named if _has_dates(names[index], samples[index])]
    clocks = [index for index in related if _is_majority(_CLOCK.fullmatch, samples[index]) and index not in dates]
    offsets = [index for index in named if index in clocks or names[index] in _OFFSET_NAMES]
    primary_aliases, secondary_aliases = COLUMN_ALIASES["time"]
    primary = [index for index in samples if names[index] in primary_aliases]
    secondary = [index for index in samples if names[index] in secondary_aliases]

    if not primary and len(secondary) > 1:
        secondary = [index for index in secondary if index not in clocks] or secondary
    candidates = primary or secondary or dates
    if not candidates:
        unnamed_dates = [index for index in related if _is_majority(_DATE.match, samples[index])]
        if unnamed_dates:
            name = header[unnamed_dates[0]]
            raise InputError(f'the column {name!r} holds dates. Set time = "{name}", or time = false to ignore it.')
        return []
    index = _require_single_column(header, candidates)
    other_dates = [other for other in dates if other != index]
    if index in clocks and other_dates:
        return [_require_single_column(header, other_dates), index]
    if index not in dates and not primary and other_dates:
        _require_single_column(header, [other_dates[0], index])
    other_offsets = [other for other in offsets if other != index]
    if other_offsets and _has_whole_days(names[index], samples[index]):
        return [index, _require_single_column(header, other_offsets)]
    return [index]


def _is_majority(predicate: Callable[[str], object], values: list[str]) -> bool:
    return sum(bool(predicate(value)) for value in values) > len(values) / 2


def _has_dates(name: str, values: list[str]) -> bool:
    if "date" in name and "time" not in name and _is_majority(_SHORT_NUMERIC_DATE.fullmatch, values):
        return True
    is_offset = name in _OFFSET_NAMES
    return _is_majority(_DATE.match, values) or (not is_offset and _is_majority(_NUMERIC_DATE.fullmatch, values))


def _has_whole_days(name: str, values: list[str]) -> bool:
    has_clock = any(re.search(r"^\d{9}|^\d+[.,]\d+$|:", re.sub(r"00:00(:00)?", "", value)) for value in values)
    return _has_dates(name, values) and not has_clock


def _require_single_column(header: Sequence[str], indices: list[int]) -> int:
    if len(indices) > 1:
        names = " or ".join(repr(header[index]) for index in indices)
        raise InputError(
            f'the time could be {names}. Say which, with time = "…", '
            'or give a date and a time of day as time = ["…", "…"].'
        )
    return indices[0]
