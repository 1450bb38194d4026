from pathlib import Path
from zipfile import ZipFile

import pytest

from hyperbole.data.readers.catalogue_formats import READERS_BY_LAYOUT


def test_the_movielens_and_lists_layouts_are_parsed():
    with ZipFile("ml-1m.zip", "w") as archive:
        archive.writestr("ml-1m/ratings.dat", "1::10::5::978300760\n")
    assert READERS_BY_LAYOUT["movielens"]({"ml-1m.zip": Path("ml-1m.zip")}).to_numpy().tolist() == [
        ["1", "10", 5, 978300760]
    ]
    Path("test.txt").write_text("0 5 6\n1 \n2 5\n")
    assert READERS_BY_LAYOUT["lists"]({"test.txt": Path("test.txt")})["user"].tolist() == ["0", "0", "2"]


@pytest.mark.parametrize(
    ("name", "user_count", "item_count", "row_count"),
    [
        ("ml-100k", 943, 1682, 100_000),
        ("citeulike-a", 5551, 16_980, 204_986),
        ("citeulike-a-dhcf", 3277, 16_807, 178_062),
        ("amazon-music", 5541, 3568, 64_706),
        ("douban-book", 2110, 6777, 96_041),
        ("mafengwo", 5275 + 995, 1513, 38_011 + 1754 + 2600 + 995),
    ],
)
def test_the_catalogue_has_its_published_sizes(load_public_dataset, name, user_count, item_count, row_count):
    data = load_public_dataset(name)
    assert (len(data.ids.users) - 1, len(data.ids.items) - 1, len(data.rows)) == (user_count, item_count, row_count)
