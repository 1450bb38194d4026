"""The migration from format 1, whose directories have no index of the files that hyperbole owns."""

import re
from collections.abc import Iterator
from pathlib import Path

_HEADER_SIZE = 4096
_FORMAT1_SPLIT_FILES = (
    *(f"{name}.csv" for name in ("train", "valid", "test", "queries", "candidates", "items", "members")),
    *(f"split/split.{name}.inter" for name in ("train", "valid", "test")),
    "test.qrels",
)


def _matches_header(path: Path, pattern: bytes) -> bool:
    """Return whether `path` is a file whose first bytes match the regular expression `pattern`."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return re.match(pattern, file.read(_HEADER_SIZE), re.DOTALL) is not None


def _list_candidate_names(directory: Path) -> Iterator[str]:
    """Yield the names that each command writes, if that command's most distinctive file is present."""
    has_records = any(re.fullmatch(r"[0-9a-f]{20}", path.stem) for path in directory.glob("runs/*.npz"))
    if has_records or _matches_header(directory / "runs.json", rb'\{\s*"format":\s*\d+,\s*"study":'):
        yield from ("runs.json", ".receipt")
        for path in directory.glob("rankings/*.trec"):
            if re.fullmatch(r".+-[0-9a-f]{8}-top\d+\.trec", path.name):
                yield f"rankings/{path.name}"
    if _matches_header(directory / "results.csv", rb"dataset,protocol,track,target,candidates,model,variant,seed,"):
        yield "results.csv"
    if _matches_header(
        directory / "tables.csv", rb"dataset,protocol,track,model,variant,target,candidates,metric,mean,"
    ):
        yield from ("tables.csv", "tables.md", "tables.tex")
    if _matches_header(directory / "leaderboard.html", rb"<!doctype html>.*<title>[^<]*: leaderboard</title>"):
        yield "leaderboard.html"
    yield from (f"plots/{path.name}" for path in directory.glob("plots/*.svg") if _is_generated_plot(path))
    if _matches_header(
        directory / "check.xml", rb"<\?xml version='1.0' encoding='utf-8'\?>\s*<testsuites>\s*<testsuite "
    ):
        yield from ("check.xml", "check.md")
    if _matches_header(directory / "trials.csv", rb"dataset,model,trial,validation,pruned,error"):
        yield "trials.csv"
    if _matches_header(directory / "tuned.toml", rb'description = "[^\n]*trials for each model"\s+tuned = "[0-9a-f]+"'):
        yield "tuned.toml"
    for path in directory.glob("*/queries.csv"):
        if _matches_header(path.parent / "split" / "split.train.inter", rb"user_id:token\titem_id:token"):
            yield from (f"{path.parent.name}/{name}" for name in _FORMAT1_SPLIT_FILES)


def _is_generated_plot(path: Path) -> bool:
    """Return whether `path` has a track in its name, and matplotlib's metadata without the default date."""
    name_match = re.fullmatch(r"\d+-.*-track-(\d+-)?(models|ablation|curves|time|activity)(-\d+)?", path.stem)
    return bool(name_match) and _matches_header(path, rb"(?!.*<dc:date>).*<dc:title>Matplotlib")


def find_format1_files(directory: Path) -> list[str]:
    """Return the relative POSIX names of the files in `directory` that hyperbole wrote, identified by content."""
    return [name for name in _list_candidate_names(directory) if (directory / name).is_file()]
