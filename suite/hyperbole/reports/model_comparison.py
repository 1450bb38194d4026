"""One model against every other row of its tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from hyperbole.core.errors import InputError
from hyperbole.reports.comparison import Column, Row, RowComparison, Table
from hyperbole.reports.statistics import MIN_SEEDS, SIGNIFICANCE_LEVEL

_KEY_COLUMNS = ["table", "dataset", "protocol", "target", "candidates", "metric", "model", "rival"]
_NUMERIC_COLUMNS = ["mean", "rival_mean", "difference", "gain", "gain_low", "gain_high", "p", "corrected_p"]


@dataclass(frozen=True)
class RivalComparison:
    """The comparison of `row` with `rival` in one column of `table`."""

    table: Table
    column: Column
    row: Row
    rival: Row
    test: RowComparison | None
    """None if one of the rows has no value or too few seeds."""

    @property
    def outcome(self) -> str:
        if self.test is None:
            return "not tested"
        if self.test.corrected_p >= SIGNIFICANCE_LEVEL:
            return "not significant"
        return "higher" if self.test.contrast.difference > 0 else "lower"

    @property
    def reason(self) -> str:
        """Why there is no test. It is empty if there is one."""
        reasons = []
        for row in (self.row, self.rival):
            sample = row.samples.get(self.column)
            if not row.records:
                reasons.append(f"{row.label} has no finished run")
            elif sample is None:
                reasons.append(f"{row.label} lacks this metric")
            elif not sample.has_enough_seeds:
                reasons.append(f"{row.label} has {sample.seed_count} of the {MIN_SEEDS} seeds that a test requires")
        return "; ".join(reasons)

    @property
    def gain(self) -> float | None:
        """The gain relative to the rival's mean. None if a row has no value, or if that mean is 0."""
        if self.test is not None:
            return self.test.contrast.gain
        mean = get_mean(self.row, self.column)
        rival_mean = get_mean(self.rival, self.column)
        return mean / rival_mean - 1 if mean is not None and rival_mean else None


def get_mean(row: Row, column: Column) -> float | None:
    return row.samples[column].mean if column in row.samples else None


def _find_model_rows(tables: Sequence[Table], model: str) -> dict[Table, Row]:
    """Return the row of each table that has the label `model` or, if no table has that label, is of that model."""
    all_rows = [(table, row) for table in tables for row in table.rows]
    matches = [(table, row) for table, row in all_rows if model in (row.label, row.display_name)]
    if not matches:
        matches = [(table, row) for table, row in all_rows if row.run.model == model]
    if not matches:
        labels = dict.fromkeys(repr(row.label) for _, row in all_rows)
        raise InputError(f"no row has the label or model {model!r}. Give one of {', '.join(labels)}.")
    for table in tables:
        matching_labels = [repr(row.label) for row_table, row in matches if row_table is table]
        if len(matching_labels) > 1:
            raise InputError(
                f"model {model!r} has {len(matching_labels)} rows in the table '{table.title}'. "
                f"Give one of {', '.join(matching_labels)}."
            )
    return dict(matches)


def _compare_with_table(table: Table, row: Row) -> Iterator[RivalComparison]:
    rivals = [rival for rival in table.rows if rival is not row]
    for column in table.columns_by_priority:
        for rival in rivals:
            has_values = column in row.samples and column in rival.samples
            test = table.compare_rows(column, row, rival) if has_values else None
            yield RivalComparison(table, column, row, rival, test)


def compare_with_rivals(tables: Sequence[Table], model: str) -> list[RivalComparison]:
    """Compare `model` with every other row, in each column of each table that has it.

    Raises:
        InputError: `model` names no row, several rows of one table, or only rows that are alone in their tables.
    """
    comparisons: list[RivalComparison] = []
    for table, row in _find_model_rows(tables, model).items():
        comparisons += _compare_with_table(table, row)
    if not comparisons:
        raise InputError(f"no other row has the same data and splits as {model!r}. Add the runs of another model.")
    return comparisons


def _collect_numbers(comparison: RivalComparison) -> dict[str, float | None]:
    numbers = {
        "mean": get_mean(comparison.row, comparison.column),
        "rival_mean": get_mean(comparison.rival, comparison.column),
        "gain": comparison.gain,
    }
    if comparison.test is None:
        return numbers
    contrast, corrected_p = comparison.test
    numbers |= {"difference": contrast.difference, "p": contrast.p, "corrected_p": corrected_p}
    if contrast.gain is not None and contrast.gain_margin is not None:
        numbers |= {"gain_low": contrast.gain - contrast.gain_margin, "gain_high": contrast.gain + contrast.gain_margin}
    return numbers


def build_comparison_frame(comparisons: Sequence[RivalComparison]) -> pd.DataFrame:
    """Return one row for each of `comparisons`. An undefined number is NaN."""
    frame_rows = []
    for comparison in comparisons:
        row = comparison.row
        data_key = (comparison.table.title, row.run.dataset, row.run.protocol, row.target)
        key = (*data_key, *comparison.column, row.label, comparison.rival.label)
        numbers = map(_collect_numbers(comparison).get, _NUMERIC_COLUMNS)
        frame_rows.append((*key, *numbers, comparison.outcome, comparison.reason))
    frame = pd.DataFrame(frame_rows, columns=[*_KEY_COLUMNS, *_NUMERIC_COLUMNS, "outcome", "reason"])
    return frame.astype(dict.fromkeys(_NUMERIC_COLUMNS, float))
