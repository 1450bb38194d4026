"""Time columns and date formats, compared with the standard library's timestamps."""

from datetime import UTC, date, datetime
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hyperbole import InputError
from hyperbole.data.readers import timestamps
from hyperbole.data.readers.columns import Columns
from hyperbole.data.readers.interaction_log import read_log

SESSIONS = (
    "session_id;user_id;item_id;timeframe;eventdate\n"
    "1;NA;8;3000;2021-03-18\n1;NA;1;2000;2021-03-18\n2;903;5;1000;2021-03-19\n"
)


def read_content(content, **column_settings):
    Path("log.csv").write_text(content)
    return read_log(Path("log.csv"), Columns(**column_settings))[0]


def build_log(names, values):
    return f"user,item,{names}\n" + "".join(f"u,i{index},{value}\n" for index, value in enumerate(values))


def parse_iso(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("names", "values", "column_settings", "expected"),
    [
        ("order_date", ["2024-03-01"], {}, ["2024-03-01"]),
        ("rated_at,release_date", ["2024-03-01,1999-01-01"], {}, ["2024-03-01"]),
        ("timestamp,order_date", ["1709251200,2020-01-01"], {}, ["2024-03-01"]),
        ("time,order_date", ["2024-03-01 08:00,2020-01-01"], {}, ["2024-03-01 08:00"]),
        (
            "order_date,time",
            ["2024-03-01,080000", "2024-01-01,230501"],
            {},
            ["2024-03-01 08:00", "2024-01-01 23:05:01"],
        ),
        (
            "Date,Time",
            ["2024-03-01,12:30 AM", "2024-03-01,1:05:09 pm"],
            {},
            ["2024-03-01 00:30", "2024-03-01 13:05:09"],
        ),
        ("date,hour", ["2024-03-01,7"], {}, ["2024-03-01 07:00"]),
        ("date,play_time", ["2024-03-01,03:20"], {}, ["2024-03-01"]),
        ("a,b", ["2024-03-01,8:15"], {"time": ["a", 4]}, ["2024-03-01 08:15"]),
        ("date", ["31012024", "1032024"], {}, ["2024-01-31", "2024-03-01"]),
        ("date", ["01312024", "03012024"], {}, ["2024-01-31", "2024-03-01"]),
        ("date", ["01022024"], {"day_first": True}, ["2024-02-01"]),
        ("date", ["310199", "010200"], {}, ["1999-01-31", "2000-02-01"]),
        ("time", ["20240131235901"], {}, ["2024-01-31 23:59:01"]),
        ("date", ["24/01/31", "24/02/01"], {"day_first": False}, ["2024-01-31", "2024-02-01"]),
        ("date", ["99-12-31 10:00", "00-01-01 09:00"], {}, ["1999-12-31 10:00", "2000-01-01 09:00"]),
        ("date", ["31/01/24", "01/02/24"], {}, ["2024-01-31", "2024-02-01"]),
    ],
)
def test_times_are_read_exactly(names, values, column_settings, expected):
    assert read_content(build_log(names, values), **column_settings)["time"].tolist() == list(map(parse_iso, expected))


@pytest.mark.parametrize(
    ("names", "values", "message"),
    [
        ("order_date,ship_date", ["2024-03-01,2024-03-02"], "'order_date' or 'ship_date'"),
        ("Datum", ["31.01.2024"], 'time = "Datum"'),
        ("date", ["24/01/31", "24/02/01", "24/03/01"], "day_first = false for the year"),
        ("date", ["01022024"], "day_first"),
        ("date,time", ["2024-03-01,10:00", "2024-03-01,11:00", "2024-03-01,noon"], "'noon' is not valid"),
    ],
)
def test_ambiguous_times_are_rejected_with_the_key(names, values, message):
    with pytest.raises(InputError, match=message):
        read_content(build_log(names, values))


def test_an_attribute_or_a_duration_is_not_the_time_column():
    assert "time" not in read_content(build_log("release_date,watch_time,updates", ["1999-01-01,12345678,3"]))


def test_a_session_log_names_both_user_candidates_and_adds_its_time_columns():
    with pytest.raises(InputError, match="'session_id' or 'user_id'"):
        read_content(SESSIONS)
    log = read_content(SESSIONS, user="session_id")
    assert log["time"].tolist() == list(
        map(parse_iso, ["2021-03-18 00:00:03", "2021-03-18 00:00:02", "2021-03-19 00:00:01"])
    )


def test_day_first_applies_to_json():
    content = '{"user": "u", "item": "a", "date": "01-02-2024"}\n{"user": "u", "item": "b", "date": "02-01-2024"}\n'
    assert read_content(content, day_first=True)["time"].tolist() == [parse_iso("2024-02-01"), parse_iso("2024-01-02")]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.dates(date(2013, 1, 1), date(2026, 12, 31)), min_size=1, max_size=6, unique=True),
    st.sampled_from(["%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d%m%Y", "%m%d%Y", "%Y%m%d"]),
)
def test_dates_round_trip_with_day_first(dates, date_format):
    texts = pd.Series([day.strftime(date_format) for day in dates])
    day_first = date_format.startswith("%d")
    if "/" in date_format:
        seconds = timestamps.parse_date_times(texts, day_first)
    else:
        seconds = timestamps.parse_numeric_times(texts.to_numpy(float), True, day_first)
    assert seconds.tolist() == [parse_iso(day.isoformat()) for day in dates]
