"""The `compare` command: one model against every other row of its tables."""

from itertools import groupby

from hyperbole.reports.comparison import Column, Row
from hyperbole.reports.model_comparison import RivalComparison, compare_with_rivals
from hyperbole.reports.rendering.report import Report
from hyperbole.reports.rendering.table import Cell, DisplayTable
from hyperbole.reports.results import Results

_LEGEND = (
    "A gain is relative to the rival's mean, with its 95% interval. The interval and p are for one comparison that "
    "was chosen beforehand. The outcome uses the corrected p, as the leaderboard does "
    "(Benjamini-Hochberg over all pairs of rows in the column)."
)
_HEADER = ["metric", "rival", "mean", "rival's mean", "gain", "p", "corrected p", "outcome"]
_NO_VALUE = "–"


def _format_mean(row: Row, column: Column) -> str:
    return str(row.samples.get(column, _NO_VALUE))


def _build_cells(comparison: RivalComparison) -> list[Cell]:
    if comparison.test is None:
        gain = _NO_VALUE if comparison.gain is None else f"{comparison.gain:+.1%}"
        test_texts = [gain, _NO_VALUE, _NO_VALUE, f"{comparison.outcome}: {comparison.reason}"]
    else:
        contrast, corrected_p = comparison.test
        test_texts = [contrast.format_gain(), f"{contrast.p:.2g}", f"{corrected_p:.2g}", comparison.outcome]
    heading = comparison.table.format_heading(comparison.column)
    means = [_format_mean(row, comparison.column) for row in (comparison.row, comparison.rival)]
    return [Cell(text) for text in (heading, comparison.rival.display_name, *means, *test_texts)]


class ComparisonReport(Report):
    """The output of `hyperbole compare`. `Results.compare_models` returns the same figures as a DataFrame.

    Raises:
        InputError: `model` names no row of `results`, several rows of one table, or a row without a rival.
    """

    def __init__(self, results: Results, model: str) -> None:
        self.comparisons = compare_with_rivals(results.tables, model)

    @property
    def display_tables(self) -> list[DisplayTable]:
        display_tables = []
        for (table, row), comparisons in groupby(self.comparisons, lambda item: (item.table, item.row)):
            rows = [_build_cells(comparison) for comparison in comparisons]
            title = f"{row.display_name} on {table.title}"
            display_tables.append(DisplayTable(title, _HEADER, rows, numeric_columns=range(2, 7)))
        return display_tables

    @property
    def footer(self) -> list[str]:
        return [_LEGEND]
