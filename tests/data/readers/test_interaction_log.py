import csv
import gzip
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

from helpers.datasets import load_interactions, make_interaction_log
from hyperbole import InputError

LOG = make_interaction_log(12, 24, 4)
DATES = pd.to_datetime(LOG["time"], unit="s")


def format_csv(frame=LOG, **options):
    return frame.to_csv(index=False, **options)


def format_csv_with_dates(date_format):
    return format_csv(LOG.assign(time=DATES.dt.strftime(date_format)))


AMAZON = LOG.set_axis(["reviewerID", "asin", "overall", "unixReviewTime"], axis=1)
CONTENT_BY_FILE_NAME = {
    "tabs.tsv": format_csv(sep="\t"),
    "european.csv": format_csv(sep=";", decimal=","),
    "european-bare.csv": format_csv(sep=";", decimal=",", header=False),
    "windows.csv": "\ufeff" + format_csv(lineterminator="\r\n"),
    "quoted.csv": format_csv(quoting=csv.QUOTE_ALL),
    "reviews.csv": format_csv(LOG.assign(review='Good, "very"\nindeed')),
    "case.csv": format_csv(LOG.set_axis(["User ID", "MovieId", "RATING", "TimeStamp"], axis=1).iloc[:, ::-1]),
    "title.csv": "Ratings by user, 2020\n\n" + format_csv(),
    "padded-title.csv": "\ufeffExport,,,\n,,,\n" + format_csv(),
    "gaps.csv": "\n" + format_csv().replace("\nu3", "\n\n,,,\n  \nu3") + "\n\n",
    "mixed-ends.csv": format_csv().replace("\nu3", "\r\nu3"),
    "spaces.csv": format_csv().replace(",", ",\u00a0 ").replace("\nu3", "\n\tu3"),
    "trailing.csv": format_csv().replace("\n", ",\n"),
    "joined.csv": format_csv(LOG[:9]) + format_csv(LOG[9:]),
    "bare.csv": format_csv(header=False),
    "ratings.dat": format_csv(header=False).replace(",", "::"),
    "aligned.txt": format_csv(header=False).replace(",", "   "),
    "atomic.inter": format_csv(
        LOG.set_axis(["user_id:token", "item_id:token", "rating:float", "timestamp:float"], axis=1), sep="\t"
    ),
    "amazon.json": AMAZON.assign(reviewerName="n", reviewTime="1 2, 2020").to_json(orient="records", lines=True),
    "milliseconds.csv": format_csv(LOG.assign(time=LOG["time"] * 1000)),
    "iso.csv": format_csv_with_dates("%Y-%m-%dT%H:%M:%SZ"),
    "offset.csv": format_csv(LOG.assign(time=(DATES + pd.Timedelta(hours=2)).dt.strftime("%Y-%m-%d %H:%M:%S+02:00"))),
    "day-first.csv": format_csv_with_dates("%d.%m.%Y %H:%M:%S"),
    "month-first.csv": format_csv_with_dates("%m/%d/%y %I:%M:%S %p"),
    "words.csv": format_csv_with_dates("%b %d, %Y %H:%M:%S"),
    "it's [1].csv": format_csv(),
}


def list_sorted_rows(data):
    return sorted(zip(data.ids.users[data.rows.user], data.ids.items[data.rows.item], data.rows.time, strict=True))


EXPECTED_ROWS = sorted(LOG[LOG["rating"] >= 2.5][["user", "item", "time"]].itertuples(index=False, name=None))


@pytest.mark.parametrize("name", CONTENT_BY_FILE_NAME)
def test_every_format_gives_the_same_rows(name):
    Path(name).write_bytes(CONTENT_BY_FILE_NAME[name].encode())
    assert list_sorted_rows(load_interactions({"path": name, "min_rating": 2.5})) == EXPECTED_ROWS


def test_every_container_gives_the_same_rows():
    LOG.to_csv("log.csv.zip", index=False)
    Path("log.jsonl.gz").write_bytes(gzip.compress(CONTENT_BY_FILE_NAME["amazon.json"].encode()))
    duckdb.from_df(LOG.assign(time=DATES)).write_parquet("log.parquet")
    timezone_aware_log = LOG.assign(
        time=DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), user=LOG["user"].astype("category")
    )
    for location in ("log.csv.zip", "log.jsonl.gz", "log.parquet", LOG, timezone_aware_log):
        assert list_sorted_rows(load_interactions({"path": location, "min_rating": 2.5})) == EXPECTED_ROWS


def test_ids_stay_text_and_the_note_counts_dropped_rows():
    Path("ids.csv").write_text("user,item\n007,1.0\n7,1\nNA,null\n,5\n")
    data = load_interactions("ids.csv")
    assert (data.ids.users[1:].tolist(), data.ids.items[1:].tolist()) == (["007", "7", "NA"], ["1", "1.0", "null"])
    assert "3 rows, with user = 'user', item = 'item', no times. 1 more were dropped" in data.notes[0]


def test_integer_ids_in_a_float_column_have_no_decimal_suffix():
    assert load_interactions(pd.DataFrame({"user": [7, np.nan], "item": [1, 2]})).ids.users[1:].tolist() == ["7"]


@pytest.mark.parametrize("date", ["44198", "20210102", "2021-01-02", "2 Jan 2021"])
def test_a_day_is_the_same_in_every_format(date):
    assert load_interactions(pd.DataFrame({"user": ["a"], "item": ["x"], "Date": [date]})).rows.time.tolist() == [
        1_609_545_600
    ]


def test_item_lists_give_one_row_per_item():
    Path("lists.txt").write_text("a x y z\nb\nc y\n")
    data = load_interactions("lists.txt")
    assert (data.rows.user.tolist(), data.rows.item.tolist()) == ([1, 1, 1, 2], [1, 2, 3, 2])


def test_column_settings_resolve_ambiguous_columns_and_dates():
    Path("odd.csv").write_text("who,what,when\na,x,01/02/2024\n")
    config = {"path": "odd.csv", "user": "who", "item": 2, "time": "when"}
    days = [
        pd.Timestamp(load_interactions(config | {"day_first": day_first}).rows.time[0], unit="s").day
        for day_first in (True, False)
    ]
    assert days == [1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("user\na\nb\n", "one column"),
        ("user,item\n", "no rows"),
        ("user,item,rating\na,x,good\n", "'good', which is not a number"),
        ("user,item,rating\na,x,inf\n", "not a number"),
        ("user,item\na,x\nb,y,z\n", "line 3, 'b,y,z', does not fit"),
        ("user,item,rating\na,x,3,5\n", "does not fit"),
        ("kunde,artikel\n1,2\n", "Say which is the user, with user = "),
        ("user_id,uid,item\n1,2,3\n", "could be 'user_id' or 'uid'"),
        ("user,item,date,time\n1,2,2024-01-01,7\n", "could be 'date' or 'time'"),
        ("user,item,date\na,x,01/02/2024\n", "day_first"),
        ("user,item,date\na,x,13/02/2024\na,y,02/13/2024\n", "day_first"),
        ("user,item,time\na,x,12:30\n", "'12:30' is not a date"),
        ("user,item,time\na,x,\nb,x,5\n", "1 rows have no time"),
        ("user,item,time\na,x,1600000000\nb,x,1600000000000\n", "different units"),
        ("1 2 3\n2 4 5\n", "layout"),
        ('user,item,title\nd,w,t\na,x,"open\nb,y,t\n', "quote"),
        ("user,item\né,x\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_invalid_files_are_rejected_in_one_line_with_the_cause(content, message):
    Path("bad.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=message) as error_info:
        load_interactions("bad.csv")
    assert str(error_info.value).startswith("bad.csv")
    assert "\n" not in str(error_info.value)


def test_a_column_with_two_roles_is_rejected():
    frame = pd.DataFrame({"a": ["u"], "b": ["x"]})
    with pytest.raises(InputError, match="column 2 is given two roles, user and item"):
        load_interactions({"path": frame, "user": "b", "item": 2})
