"""Formatting of a comparison table as a `DisplayTable`."""

from hyperbole.reports.comparison import Column, Row, Table
from hyperbole.reports.rendering.notes import build_notes
from hyperbole.reports.rendering.table import Cell, DisplayTable

LEGEND = (
    "A cell is the mean over the seeds with its 95% interval. The best is bold, and the runner-up is in italics. "
    "* beats every other row, and † is beaten by the best (p < 0.05 in a test over seeds and queries, with the "
    "Benjamini-Hochberg correction within each column). A percentage is the gain over the best baseline, with its "
    "uncorrected 95% interval if both rows can be tested. Time is for one run."
)
_MAX_EMPHASIZED_RANK = 2
_EMPTY_CELL = Cell("–")


def build_display_table(table: Table) -> DisplayTable:
    """Return the header, the formatted cells and the notes of `table`."""
    cells_by_column = [_build_metric_cells(table, column) for column in table.columns]
    rows = []
    for row in table.rows:
        placeholder = _build_placeholder_cell(row)
        metric_cells = [cells.get(row, placeholder) for cells in cells_by_column]
        status_cell = Cell(row.status, sort_value=len(row.records))
        rows.append([Cell(row.display_name), *metric_cells, *_build_cost_cells(row), status_cell])
    header = ["model", *map(table.format_heading, table.columns), "time (s)", "parameters", "seeds"]
    return DisplayTable(table.title, header, rows, build_notes(table), numeric_columns=range(1, len(header)))


def _build_metric_cells(table: Table, column: Column) -> dict[Row, Cell]:
    """Return the cell of each row that has a value in `column`."""
    ranked_rows = table.rank_rows(column)
    distinct_means = sorted({row.samples[column].mean for row in ranked_rows}, reverse=True)
    best_baseline = next((row for row in ranked_rows if row.run.baseline), None)
    cells = {}
    for row in ranked_rows:
        sample = row.samples[column]
        rank = distinct_means.index(sample.mean) + 1
        is_emphasized = len(ranked_rows) > 1 and rank <= _MAX_EMPHASIZED_RANK
        cells[row] = Cell(
            text=str(sample),
            rank=rank if is_emphasized else 0,
            significance_mark=_get_significance_mark(table, column, row, ranked_rows),
            annotation=_format_gain(table, column, row, best_baseline),
            sort_value=sample.mean,
        )
    return cells


def _format_gain(table: Table, column: Column, row: Row, baseline: Row | None) -> str:
    if row.run.baseline or baseline is None or baseline.samples[column].mean == 0:
        return ""
    comparison = table.compare_rows(column, row, baseline)
    if comparison is None:
        return f"({row.samples[column].mean / baseline.samples[column].mean - 1:+.1%})"
    return f"({comparison.contrast.format_gain()})"


def _get_significance_mark(table: Table, column: Column, row: Row, ranked_rows: list[Row]) -> str:
    other_rows = [other for other in ranked_rows if other is not row]
    if other_rows and all(table.is_significant_win(column, row, other) for other in other_rows):
        return "*"
    return "†" if table.is_significant_win(column, ranked_rows[0], row) else ""


def _build_placeholder_cell(row: Row) -> Cell:
    """Return the cell for a column in which `row` has no value."""
    if row.records:
        return _EMPTY_CELL
    has_failed = any(result.record is not None for result in row.results)
    return Cell("failed" if has_failed else "not run")


def _build_cost_cells(row: Row) -> list[Cell]:
    """Return the cells for the time and the parameter count."""
    seconds = row.mean_seconds
    if seconds is None:
        return [_EMPTY_CELL, _EMPTY_CELL]
    parameter_count = row.records[0].parameters
    return [Cell(f"{seconds:,.1f}", sort_value=seconds), Cell(f"{parameter_count:,}", sort_value=parameter_count)]
