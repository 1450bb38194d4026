"""The baseline file: the accepted metric values, as CSV."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import NamedTuple

from hyperbole.core.atomic_write import write_atomically
from hyperbole.core.errors import InputError
from hyperbole.protocols.metric_spec import Metric
from hyperbole.reports.rendering.csv import escape_csv_formula
from hyperbole.store.queries import Result
from hyperbole.store.records import format_model_label

FORMAT = 1
VALUE_DECIMALS = 6
_HEADING = "# hyperbole baseline, format "
# A spreadsheet splits the heading at its comma, and may quote and pad the cells.
_HEADING_PATTERN = re.compile(r'"?# hyperbole baseline[",;\s]+format (\w+)')
_HEADER_PATTERN = re.compile(r'^"?dataset"?([,;\t])"?protocol\b', re.MULTILINE)
_CONFLICT_PATTERN = re.compile(r"^(<{7}|={7}|>{7})( |$)", re.MULTILINE)


class BaselineKey(NamedTuple):
    """Identifies one metric value. The field names are the leading columns of the file."""

    dataset: str
    protocol: str
    target: str
    candidates: str
    model: str
    variant: str
    metric: str
    seed: str

    def __str__(self) -> str:
        label = format_model_label(self.model, self.variant)
        return f"{label}, {self.target}, {self.metric} ({self.candidates}), seed {self.seed}"


@dataclass(frozen=True)
class BaselineEntry:
    """A metric value, with its query count, hashes and device. The field names are the trailing columns."""

    value: float
    queries: int
    data: str
    split: str
    device: str


_COLUMNS = [*BaselineKey._fields, *(field.name for field in fields(BaselineEntry))]
BaselineEntries = dict[BaselineKey, BaselineEntry]


def format_key_fields(*values: object) -> tuple[str, ...]:
    """Return `values` as a baseline file stores them: as strings, with spreadsheet formulas escaped."""
    return tuple(escape_csv_formula(str(value)) for value in values)


def build_baseline_entries(results: Iterable[Result]) -> BaselineEntries:
    """Return one entry for each metric value of each finished run in `results`."""
    entries = {}
    for result in results:
        if result.record is None:
            continue
        run = result.run
        # The letter prefix stops a spreadsheet from parsing a hash as a number.
        data_hash = f"d{run.data_hash[:8]}"
        split_hash = f"s{run.split_hash[:8]}"
        device = str(result.record.key_inputs["device"])
        for summary in result.record.summaries:
            key_prefix = (run.dataset, run.protocol, summary.target, summary.candidates, run.model, run.variant)
            for metric, value in zip(run.metrics, summary.means, strict=True):
                key = BaselineKey(*format_key_fields(*key_prefix, Metric.from_text(metric), run.seed))
                entries[key] = BaselineEntry(
                    round(value, VALUE_DECIMALS), summary.queries, data_hash, split_hash, device
                )
    return entries


def write_baseline(path: Path, entries: BaselineEntries) -> None:
    """Write `entries` to `path` atomically, one on each line, sorted by key so that diffs stay small."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for key in sorted(entries, key=lambda key: (*key[:-1], int(key.seed))):
        writer.writerow([*key, *astuple(entries[key])])
    write_atomically(path, f"{_HEADING}{FORMAT}\n{buffer.getvalue()}")


def _read_body(path: Path) -> str:
    """Return the text after the heading, after checking that `path` is a baseline of format `FORMAT`."""
    if not path.is_file():
        raise InputError(f"there is no baseline {path}. Write it with --accept.")
    try:
        content = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not a baseline in UTF-8. From a spreadsheet, save it as CSV UTF-8.") from None
    conflict = _CONFLICT_PATTERN.search(content)
    if conflict is not None:
        line_number = content.count("\n", 0, conflict.start()) + 1
        raise InputError(
            f"{path}, line {line_number}: unresolved merge conflict. "
            "Keep either side, then run the check with --accept if the values have changed."
        )
    first_line, _, body = content.partition("\n")
    heading = _HEADING_PATTERN.match(first_line)
    if heading is None:
        raise InputError(f"{path} is not a baseline: its first line must be `{_HEADING}{FORMAT}`.")
    if heading[1] != str(FORMAT):
        raise InputError(f"{path} has format {heading[1]}, and this version reads format {FORMAT}. Upgrade hyperbole.")
    return body


def _parse_row(row: list[str]) -> tuple[BaselineKey, BaselineEntry]:
    """Parse one row, or raise ValueError. A spreadsheet may write a decimal comma and drop a leading apostrophe."""
    if len(row) < len(_COLUMNS) or any(row[len(_COLUMNS) :]):
        raise ValueError(f"expected {len(_COLUMNS)} columns, found {len(row)}")
    *key_prefix, seed, value, query_count, data_hash, split_hash, device = row[: len(_COLUMNS)]
    entry = BaselineEntry(float(value.replace(",", ".")), int(query_count), data_hash, split_hash, device)
    if not (0 <= entry.value <= 1 and entry.queries > 0 and int(seed) >= 0):
        raise ValueError(f"value={value}, queries={query_count} or seed={seed} is out of range")
    return BaselineKey(*format_key_fields(*key_prefix, int(seed))), entry


def read_baseline(path: Path) -> BaselineEntries:
    """Read a baseline as `write_baseline` wrote it, or as a spreadsheet saved it again.

    Raises:
        InputError: `path` does not exist, has another format, or has an invalid or duplicate row.
    """
    body = _read_body(path)
    header = _HEADER_PATTERN.search(body)
    if header is None:
        raise InputError(f"{path} lacks the header `{','.join(_COLUMNS)}`. Restore the file.")
    entries: BaselineEntries = {}
    for line_number, row in enumerate(csv.reader(io.StringIO(body), delimiter=header[1]), 2):
        if row[: len(_COLUMNS)] == _COLUMNS or not any(row):
            continue
        try:
            key, entry = _parse_row(row)
        except ValueError as error:
            raise InputError(f"{path}, line {line_number}: {error}. Restore the file.") from None
        if key in entries:
            raise InputError(f"{path}, line {line_number} repeats the entry for {key}. Keep one of the two.")
        entries[key] = entry
    if not entries:
        raise InputError(f"{path} contains no entries.")
    return entries
