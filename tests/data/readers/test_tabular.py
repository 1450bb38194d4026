"""File formats and dialects: each input has one correct list of rows, or an error that names the cause."""

import bz2
import gzip
import json
import lzma
import struct
import tracemalloc
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_LZMA, ZipFile

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from helpers.datasets import load_interactions
from hyperbole import InputError
from hyperbole.data.readers.columns import Columns
from hyperbole.data.readers.interaction_log import read_log

CSV = b"user,item\na,x\nb,y\n"
LIST_ROWS = [("1", "10"), ("1", "11"), ("1", "12"), ("2", "10"), ("3", "11"), ("3", "13")]


def read_content(content, name="log.txt", **column_settings):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_log(Path(name), Columns(**column_settings))[0]


def list_pairs(log):
    return list(zip(log["user"], log["item"], strict=True))


@pytest.mark.parametrize(
    ("content", "layout"),
    [
        ("1:10 11 12\n2:10\n3:11 13\n", None),
        ("1: 10 11 12\r\n2 : 10\r\n\r\n4:\r\n3:\t11  13", None),
        ("1:10,11,12\n2:10\n3:11,13\n", None),
        ("user:items\n1:10 11 12\n2:10\n3:11 13\n", None),
        ("1:10\n1:11\n1:12\n2:10\n3:11\n3:13\n", None),
        ("1:10 11 12\n2:10\n3:11 13\n", "lists"),
        ("1:10 11\n1:12\n2:10\n3:11 13\n", "colon-lists"),
        ("1\t10 11 12\n2\t10\n3\t11 13\n", "lists"),
        ('user,items\n1,"[10, 11, 12]"\n2,[10]\n3,"11,13"\n', "lists"),
    ],
)
def test_lists_give_one_row_per_item(content, layout):
    assert list_pairs(read_content(content, layout=layout)) == LIST_ROWS


def test_presplit_colon_lists_share_their_users():
    Path("train.txt").write_text("1:10 11\n2:10 12\n")
    Path("test.txt").write_text("1:12\n2:11\n")
    data = load_interactions({"train": "train.txt", "test": "test.txt"})
    assert (data.ids.users[1:].tolist(), len(data.rows)) == (["1", "2"], 6)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('user\titem\nu1\t"Big Al\nu2\tb\nu3\tsingle 12"\n', [("u1", '"Big Al'), ("u2", "b"), ("u3", 'single 12"')]),
        ('u1\t"Echoes" (live)\nu2\tb\n', [("u1", '"Echoes" (live)'), ("u2", "b")]),
        ('u1::"Big Al\nu2::12"\n', [("u1", '"Big Al'), ("u2", '12"')]),
        ('"user"\t"item"\n"u1"\t"12"" single"\n', [("u1", '12" single')]),
        ('user\titem\treview\nu1\ta\t"two\nlines"\nu2\tb\tc\n', [("u1", "a"), ("u2", "b")]),
        ("1\tGarden, The\n2\tRain\n", [("1", "Garden, The"), ("2", "Rain")]),
        ("1,10,Action|Drama|War|Crime\n2,11,Comedy\n", [("1", "10"), ("2", "11")]),
        ("1,10,Action|Drama|War|Crime\n", [("1", "10")]),
        ("1 10 4,5\n1 11 3,5\n", [("1", "10"), ("1", "11")]),
        ("eu:1 10\neu:2 11\neu:1 12\n", [("eu:1", "10"), ("eu:2", "11"), ("eu:1", "12")]),
        (",0,1\n0,10,500\n1,11,501\n", [("10", "500"), ("11", "501")]),
        (",Unnamed: 0,0,1,2\n0,7,10,500,5\n1,9,11,501,4\n", [("10", "500"), ("11", "501")]),
        ("0,1\nu1,a\nu2,b\n", [("u1", "a"), ("u2", "b")]),
        ("0,1\n0,2\n", [("0", "1"), ("0", "2")]),
        ("userID\tartistID\tweight\n1\t36\t6411\n", [("1", "36")]),
        ("session_id,user_id,artist_id,track\n1,2,3,4\n", [("2", "4")]),
        ("user,item\n1,a\n2,a\n3,a\n4,a\n5,a\nNA,b\n", [(str(user), "a") for user in range(1, 6)]),
        ('{"user": 1, "item": "a"}\n{"user": "x", "item": 7.0}\n', [("1", "a"), ("x", "7")]),
        ('{"user": 18446744073709551617, "item": "10-11-12"}\n', [("18446744073709551617", "10-11-12")]),
        ('[{"user": "1.0", "item": "a"}, {"user": null, "item": "b"}]', [("1.0", "a")]),
    ],
)
def test_ids_are_read_as_typed(content, expected):
    assert list_pairs(read_content(content)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1:10 5\n1:11 4\n2:10 3\n", "colon-lists"),
        ("1:10,11\n2:12,13\n", "colon-lists"),
        ("1:10 11\n2:10\n3 11\n", "'3 11' does not have the form"),
        ("1\t10 11 12\n2\t10 12 13\n", "list of items"),
        ('{"user": 1, "items": [10, 11]}\n', "list of items"),
        ('user,item,title\n1,2,"Big\n3,4,x\n5,6,12"\n', "contains complete rows"),
        ("0,10,500\n1,10,501\n2,11,500\n", "row index"),
        ("user,item\n1,9.78031E+12\n", "rounded number"),
        ('user,item,rating\n1,2,"1,234"\n1,3,17\n', "thousands"),
        ("user,artist_id,album_id\n1,2,3\n", "'artist_id' or 'album_id'"),
        ("user item rating\n1 2 3\n1 3\n", "'1 3' does not have the 3 fields"),
    ],
)
def test_an_ambiguous_file_is_rejected_with_the_cause(content, message):
    with pytest.raises(InputError, match=message):
        read_content(content)


def test_late_json_values_and_keys_are_preserved():
    records = [{"user": 1, "item": 2, "rating": 4, "ts": 1}] * 30_000 + [{"user": 1, "item": 3, "rating": 3.5, "ts": 2}]
    content = "\n".join(map(json.dumps, records))
    assert read_content(content)["rating"].iloc[-1] == 3.5
    assert read_content(content.replace('"rating": 4, ', ""))["rating"].dropna().tolist() == [3.5]


def test_object_columns_are_not_rounded():
    frame = pd.DataFrame(
        {"user": [2**64 + 1] * 5000 + [2**64 + 2], "item": 7, "rating": [4] * 5000 + [3.5]}, dtype=object
    )
    log = read_log(frame, Columns())[0]
    assert log.iloc[-1].tolist() == [str(2**64 + 2), "7", 3.5]


IDS = st.text("ab01é", min_size=1, max_size=3)


@settings(derandomize=True, max_examples=8, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(IDS, st.lists(IDS, min_size=1, max_size=4), min_size=2, max_size=5), st.sampled_from(" \xa0"))
def test_lists_rows_and_json_agree(items_by_user, space):
    expected = [(user, item) for user, items in items_by_user.items() for item in items]
    colon_lists = "\n".join(f"{user}:{space.join(items)}" for user, items in items_by_user.items())
    rows = "".join(f"{space}{user}{space * 3}{item}{space}\n\n" for user, item in [("user", "item"), *expected])
    json_lines = "\n".join(json.dumps({"user": user, "item": item}) for user, item in expected)
    for content in (colon_lists, rows, json_lines):
        assert list_pairs(read_content(content)) == expected


def test_space_separated_text_needs_about_the_python_memory_of_csv():
    peaks = []
    lines = [f"{index % 997}{{0}}{index % 991}\n" for index in range(300_000)]
    for content in ("".join(lines).format(","), "".join(lines).format(" ")):
        Path("log.txt").write_text(content)
        tracemalloc.start()
        read_log(Path("log.txt"), Columns())
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 25e6


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.gz", gzip.compress(CSV)),
        ("first.gz", gzip.compress(CSV)),
        ("rows.gz.gz", gzip.compress(gzip.compress(CSV))),
        ("log.csv.bz2", bz2.compress(CSV)),
        ("log.csv.xz", lzma.compress(CSV)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_compressed_file_is_read_under_any_name(name, content):
    assert list_pairs(read_content(content, name)) == [("a", "x"), ("b", "y")]


@pytest.mark.parametrize(
    ("compression", "signature", "offset", "value"),
    [
        pytest.param(ZIP_DEFLATED, b"PK\x01\x02", 8, 1, id="encrypted"),
        pytest.param(ZIP_DEFLATED, b"PK\x01\x02", 10, 9, id="deflate64"),
        pytest.param(ZIP_DEFLATED, b"PK\x01\x02", 6, 99, id="future-version"),
        pytest.param(ZIP_LZMA, b"PK\x03\x04", 41, 0xFFFF, id="corrupt-lzma"),
    ],
)
def test_an_unreadable_zip_is_an_input_error(compression, signature, offset, value):
    with ZipFile("log.zip", "w", compression) as archive:
        archive.writestr("log.csv", CSV)
    content = bytearray(Path("log.zip").read_bytes())
    struct.pack_into("<H", content, content.index(signature) + offset, value)
    with pytest.raises(InputError, match=r"log.zip: it cannot be decompressed"):
        read_content(bytes(content), "log.zip")


@pytest.mark.parametrize("name", ["log.gz", "log.bz2", "log.xz", "log.zip", "log.tar"])
def test_a_corrupt_or_unsupported_archive_is_an_input_error(name):
    with pytest.raises(InputError, match="Extract it"):
        read_content(gzip.compress(CSV)[:-9], name)


@pytest.mark.parametrize(("marker_row_count", "expected_row_count"), [(2, 7), (3, 5)])
def test_a_null_marker_among_words_is_an_id_unless_it_dominates(marker_row_count, expected_row_count):
    users = [*"abcde", *["NA"] * marker_row_count]
    assert len(read_content("user,item\n" + "".join(f"{user},x\n" for user in users))) == expected_row_count
