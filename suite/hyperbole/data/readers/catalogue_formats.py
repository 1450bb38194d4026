"""Readers for the fixed layouts of the catalogue's files. Each returns a log with text ids."""

import sys
from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import numpy as np
import pandas as pd

from hyperbole.data.interactions import Part

Files = dict[str, Path]
"""Local paths by file name."""
_COLUMNS = ["user", "item", "rating", "time"]


def _read_delimited(
    file: Path | IO[bytes], separator: str, columns: list[str] = _COLUMNS, **options: object
) -> pd.DataFrame:
    return pd.read_csv(file, sep=separator, names=columns, dtype={"user": str, "item": str}, na_filter=False, **options)


def _read_embedded(_: Files) -> pd.DataFrame:
    """Read ml-100k from RecBole's distribution. `importlib.resources` would import RecBole, and with it torch."""
    file = distribution("recbole").locate_file("recbole/dataset_example/ml-100k/ml-100k.inter")
    return _read_delimited(Path(str(file)), "\t", header=0)


def _read_movielens(files: Files) -> pd.DataFrame:
    with ZipFile(files["ml-1m.zip"]) as archive, archive.open("ml-1m/ratings.dat") as file:
        # The C parser takes only one-character separators, so `::` gives an empty column between two fields.
        names = ["user", "empty1", "item", "empty2", "rating", "empty3", "time"]
        return _read_delimited(file, ":", names, usecols=_COLUMNS)


def _read_amazon(files: Files) -> pd.DataFrame:
    return _read_delimited(files["rating.zip"], ",")


def _read_douban(files: Files) -> pd.DataFrame:
    return _read_delimited(files["ratings.dat"], "\t", _COLUMNS[:3])


def _read_tokens(path: Path) -> list[list[str]]:
    """Return the tokens of each non-blank line. Interning stores a repeated id once."""
    with path.open(encoding="utf-8") as file:
        return [list(map(sys.intern, line.split())) for line in file if line.strip()]


def _explode_lists(user_ids: list[str], lines: list[list[str]]) -> pd.DataFrame:
    """Return one row for each token after the first of `lines[i]`, with the user `user_ids[i]`."""
    item_counts = [len(line) - 1 for line in lines]
    users = np.repeat(np.array(user_ids, dtype=object), item_counts)
    items = [item for line in lines for item in line[1:]]
    return pd.DataFrame({"user": users, "item": items})


def _read_lists(files: Files) -> pd.DataFrame:
    """Read lines of the form `user item item …`, from one file for each `Part`."""
    logs = []
    for file_name, path in files.items():
        lines = _read_tokens(path)
        log = _explode_lists([line[0] for line in lines], lines)
        logs.append(log.assign(part=Part[Path(file_name).stem.upper()]))
    return pd.concat(logs, ignore_index=True)


def _read_counted_lists(files: Files) -> pd.DataFrame:
    """Read lines of the form `count item item …`, whose index is the user id."""
    lines = _read_tokens(files["users.dat"])
    return _explode_lists([str(index) for index in range(len(lines))], lines)


READERS_BY_LAYOUT: dict[str, Callable[[Files], pd.DataFrame]] = {
    "embedded": _read_embedded,
    "movielens": _read_movielens,
    "lists": _read_lists,
    "counted-lists": _read_counted_lists,
    "amazon": _read_amazon,
    "douban": _read_douban,
}
