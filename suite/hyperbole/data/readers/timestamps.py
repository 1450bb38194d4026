"""Parsing of timestamps, dates and times of day into Unix seconds."""

import warnings

import numpy as np
import pandas as pd

from hyperbole.core.errors import InputError
from hyperbole.core.typing import Array

_DAY_AND_MONTH = r"^(\d{1,2})[/.\- ] ?(\d{1,2})[/.\-, ] ?\d{4}(?!\d)"
_SHORT_DATE = r"^(\d{1,2})[/.\-] ?(\d{1,2})[/.\-] ?(\d{1,2})(?!\d)(.*)"
_SHORT_DATE_FORMATS = {"day": "%d %m %y", "month": "%m %d %y", "year": "%y %m %d"}
"""By the field that comes first."""
_CLOCK = r"(?i)^(\d{1,2}):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?([ap]m)?$"
_SECONDS_PER_DAY = 86_400
_IMPLAUSIBLE_SPAN = pd.Timedelta(days=20 * 365)
_UNAMBIGUOUS = r"^\d{4}[/.\-]\d|^(?=.*[A-Za-z]{3})(?:.*\d{4}|\d{1,2}[- ]\w+[- ]\d{2})"
_SPREADSHEET_EPOCH = 25_569
"""The number that a spreadsheet gives to 1 January 1970."""
_MAX_SECONDS = 1e11
"""The year 5138. A larger timestamp is in a unit shorter than a second."""


def parse_numeric_times(values: Array, is_date_column: bool, day_first: bool | None = None) -> Array:
    """Convert numeric dates, or timestamps in s, ms, µs or ns, to seconds. The magnitude determines the unit."""
    if is_date_column and values.min() > 10_000 and values.max() < 100_000:
        return (values - _SPREADSHEET_EPOCH) * _SECONDS_PER_DAY
    seconds = _parse_compact_dates(values, is_date_column, day_first)
    if seconds is not None:
        return seconds
    scale = next((scale for scale in (1, 1e3, 1e6) if values.max() / scale < _MAX_SECONDS), 1e9)
    if scale > 1 and 0 < np.abs(values).min() < values.max() / 300:
        raise InputError(f"the times {values.min():.0f} and {values.max():.0f} seem to be in different units.")
    return values / scale


def _parse_compact_dates(values: Array, is_date_column: bool, day_first: bool | None) -> Array | None:
    """Parse dates without separators, such as 20240131 or 31012024. Return None if `values` are other numbers."""
    digit_count = len(f"{values.max():.0f}")
    digit_count += digit_count % 2  # A number has lost its leading zero.
    if digit_count not in (6, 8, 12, 14) or values.min() < 10 ** (digit_count - 2) or (values % 1).any():
        return None
    if digit_count == 6:
        is_year_and_month = ((values > 199_000) & (values < 210_000) & (values % 100 <= 12)).all()
        if not is_date_column or is_year_and_month:
            return None
    codes, distinct = pd.factorize(values.astype(np.int64))
    # The prefix rules out ordinary timestamps before millions of them are formatted.
    for limit in (100, None):
        texts = pd.Series(distinct[:limit]).astype(str).str.zfill(digit_count)
        candidates = _list_compact_candidates(texts, digit_count)
        if not candidates:
            return None
    if digit_count > 6 and "year" in candidates:
        return _convert_to_seconds(candidates["year"])[codes]
    return _convert_to_seconds(_select_candidate(candidates, day_first, texts.iloc[0]))[codes]


def _list_compact_candidates(texts: pd.Series, digit_count: int) -> dict[str, pd.Series]:
    """Return the dates under each field order in which all of `texts` are valid."""
    clock_format = {12: "%H%M", 14: "%H%M%S"}.get(digit_count, "")
    year_format = "%y" if digit_count == 6 else "%Y"
    candidates = {}
    for first_field, short_format in _SHORT_DATE_FORMATS.items():
        date_format = short_format.replace(" ", "").replace("%y", year_format) + clock_format
        dates = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
        if dates.dt.year.between(1900, 2100).all():
            candidates[first_field] = dates
    return candidates


def _select_candidate(candidates: dict[str, pd.Series], day_first: bool | None, example: str) -> pd.Series:
    """Return the only candidate that the values and `day_first` allow. The keys name the first field."""
    if day_first is not None:
        allowed = [field for field in (("day",) if day_first else ("month", "year")) if field in candidates]
        if not allowed:
            raise InputError(f"dates such as {example!r} are not all valid with day_first = {str(day_first).lower()}.")
        return candidates[allowed[0]]
    spans = {field: dates.max() - dates.min() for field, dates in candidates.items()}
    # Days of the month that are read as years cover three decades.
    if "year" in spans and spans["year"] > max(_IMPLAUSIBLE_SPAN, 2 * min(spans.values())):
        del spans["year"]
    if len(spans) == 1:
        return candidates[next(iter(spans))]
    settings = {
        "day": "day_first = true for the day",
        "month": "day_first = false for the month",
        "year": "write four-digit years for the year" if "month" in candidates else "day_first = false for the year",
    }
    raise InputError(
        f"dates such as {example!r} could start with the {' or the '.join(spans)}. "
        f"Set {', or '.join(settings[field] for field in spans)}."
    )


def _expand_short_dates(texts: pd.Series, day_first: bool | None) -> pd.Series:
    """Rewrite dates with a two-digit year, such as 24/01/31, in ISO order."""
    parts = texts.str.extract(_SHORT_DATE).dropna()
    if parts.empty:
        return texts
    fields = parts[0].str.zfill(2) + " " + parts[1].str.zfill(2) + " " + parts[2].str.zfill(2)
    candidates = {}
    for first_field, date_format in _SHORT_DATE_FORMATS.items():
        dates = pd.to_datetime(fields, format=date_format, errors="coerce")
        if dates.notna().all():
            candidates[first_field] = dates
    example = texts[parts.index[0]]
    if not candidates:
        raise InputError(f"no day_first setting fits all dates such as {example!r}. Write them as 2024-01-31 14:05.")
    expanded = _select_candidate(candidates, day_first, example).dt.strftime("%Y-%m-%d") + parts[3]
    return expanded.reindex(texts.index).fillna(texts)


def parse_time_of_day(texts: pd.Series, column_name: str) -> Array:
    """Return the seconds to add to a date, for clock times such as 14:05 or 140500, or for numeric offsets."""
    values = pd.to_numeric(texts.str.replace(",", "."), errors="coerce").to_numpy(float)
    if np.isfinite(values).all() and values.min() >= 0:
        return _convert_offsets(values, column_name)
    parts = texts.str.extract(_CLOCK)
    hours = parts[0].astype(float)
    if not (hours <= 24).all():
        raise InputError(f"the time of day {texts[~(hours <= 24)].iloc[0]!r} is not valid. Write it as 14:05:00.")
    meridiem = parts[3].fillna("").str.lower()
    hours = hours.where(meridiem == "", hours % 12 + 12 * (meridiem == "pm"))
    seconds = parts[2].fillna("0").str.replace(",", ".").astype(float)
    return np.asarray(hours * 3600 + parts[1].astype(float) * 60 + seconds)


def _convert_offsets(values: Array, column_name: str) -> Array:
    if column_name == "timeframe":  # Diginetica's milliseconds since the start of the session.
        return values / 1000
    if "hour" in column_name and values.max() <= 24:
        return values * 3600
    if values.max() < 1:  # A spreadsheet's fraction of a day.
        return values * _SECONDS_PER_DAY
    hours, minutes, seconds = values // 10_000, values // 100 % 100, values % 100
    if hours.max() < 24 and minutes.max() < 60 and seconds.max() < 60:
        return hours * 3600 + minutes * 60 + seconds
    # The offset stays below one day, so it orders only the rows of one date.
    while values.max() >= _SECONDS_PER_DAY:
        values = values / 1000
    return values


def parse_date_times(texts: pd.Series, day_first: bool | None) -> Array:
    """Convert the distinct dates in `texts` to seconds. If `day_first` is None, it is inferred from all of them."""
    texts = _expand_short_dates(texts, day_first)
    parts = texts.str.extract(_DAY_AND_MONTH).astype(float)
    is_numeric = parts[0].notna()
    if day_first is None and is_numeric.any():
        day_first = bool((parts[0] > 12).any())
        month_first = bool((parts[1] > 12).any())
        if day_first == month_first:
            raise InputError(
                f"in dates such as {texts[is_numeric].iloc[0]!r}, the day and the month could be in either order. "
                "Set day_first = true or day_first = false."
            )
    seconds = np.full(len(texts), np.nan)
    has_valid_month = is_numeric & (parts[1 if day_first else 0] <= 12)
    is_unambiguous = ~is_numeric & texts.str.contains(_UNAMBIGUOUS)
    for mask, is_day_first in ((has_valid_month, bool(day_first)), (is_unambiguous, False)):
        # One inferred format is fast. The remaining values are parsed individually.
        for date_format in (None, "mixed"):
            is_pending = mask.to_numpy() & np.isnan(seconds)
            with warnings.catch_warnings(action="ignore"):
                dates = pd.to_datetime(
                    texts[is_pending], format=date_format, dayfirst=is_day_first, errors="coerce", utc=True
                )
                seconds[is_pending] = _convert_to_seconds(dates)
    if np.isnan(seconds).any():
        raise InputError(f"the time {texts[np.isnan(seconds)].iloc[0]!r} is not a date. Write it as 2024-01-31 14:05.")
    return seconds


def _convert_to_seconds(dates: pd.Series) -> Array:
    return np.asarray((dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds())
