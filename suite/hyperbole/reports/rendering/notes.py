"""The notes below a comparison table."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from hyperbole.reports.comparison import Table
from hyperbole.reports.statistics import MIN_SEEDS

_MAX_LISTED_SWAPS = 4
_MIN_TIE_GAIN = 0.02
"""A row gets a note if winning every tie would raise one of its means by more than this fraction."""


def build_notes(table: Table) -> list[str]:
    """Return the notes about the rows of `table`, followed by those about its data and splits."""
    data_notes = dict.fromkeys(note for row in table.rows for note in row.run.notes)
    return [
        *_describe_failures(table),
        *_describe_popularity_comparison(table),
        *_describe_rank_swaps(table),
        *_describe_ties(table),
        *_describe_environments(table),
        *data_notes,
    ]


def _describe_failures(table: Table) -> Iterator[str]:
    for row in table.rows:
        errors = dict.fromkeys(result.record.error for result in row.results if result.record is not None)
        for error in errors:
            if error is not None:
                yield f"{row.label} failed: {error}"


def _describe_popularity_comparison(table: Table) -> Iterator[str]:
    """List the rows that are not significantly better than Popularity in the main column."""
    column = table.main_column
    rows = table.rank_rows(column)
    untested_rows = [row for row in rows if not row.samples[column].has_enough_seeds]
    if untested_rows and len(rows) > 1:
        yield f"A row with fewer than {MIN_SEEDS} seeds gets no verdict."
    popularity = next((row for row in rows if row.run.model == "Popularity"), None)
    if popularity is None:
        return
    lower_labels = []
    higher_labels = []
    for row in rows:
        if row.run.model == "Popularity" or table.is_significant_win(column, row, popularity):
            continue
        if row.samples[column].mean <= popularity.samples[column].mean:
            lower_labels.append(row.label)
        elif row not in untested_rows:
            higher_labels.append(row.label)
    heading = table.format_heading(column)
    if lower_labels:
        yield f"Not above Popularity on {heading}: {', '.join(lower_labels)}."
    if higher_labels:
        yield f"Above Popularity on {heading}, but not shown to beat it: {', '.join(higher_labels)}."


def _describe_rank_swaps(table: Table) -> Iterator[str]:
    """List the pairs of rows whose order with sampled candidates is reversed in the full ranking."""
    metrics_by_swap = defaultdict(list)
    sampled_columns = [column for column in table.columns if column.candidates == "sampled"]
    for sampled_column in sampled_columns:
        full_column = sampled_column._replace(candidates="all")
        for first, second in combinations(table.rank_rows(sampled_column), 2):
            is_higher = first.samples[sampled_column].mean > second.samples[sampled_column].mean
            if is_higher and first.samples[full_column].mean < second.samples[full_column].mean:
                metrics_by_swap[f"{second.label} passes {first.label}"].append(full_column.metric)
    swaps = [f"{swap} on {', '.join(metrics)}" for swap, metrics in metrics_by_swap.items()]
    if len(swaps) > _MAX_LISTED_SWAPS:
        omitted_count = len(swaps) - _MAX_LISTED_SWAPS
        swaps = [*swaps[:_MAX_LISTED_SWAPS], f"and {omitted_count} more"]
    if swaps:
        yield f"The order changes in the full ranking: {'; '.join(swaps)}."


def _describe_ties(table: Table) -> Iterator[str]:
    """List the rows whose means depend on how tied scores are ranked."""
    candidates = table.main_column.candidates
    for row in table.rows:
        columns = [column for column in table.columns if column.candidates == candidates and column in row.samples]
        upper_bounds = {}
        for column in columns:
            upper_bounds[column] = np.mean([measurement.mean_with_ties_won for measurement in row.measurements[column]])
        if not any(upper_bounds[column] > row.samples[column].mean * (1 + _MIN_TIE_GAIN) for column in columns):
            continue
        summaries = [measurement.summary for measurement in row.measurements[columns[0]]]
        tied_count = np.mean([summary.tied for summary in summaries])
        yield f"{row.label} ties on a target in {tied_count:,.0f} of {summaries[0].queries:,} queries."


def _describe_environments(table: Table) -> Iterator[str]:
    """List the rows that ran with another engine or on other hardware than the majority."""
    labels: dict[str, dict[str, None]] = defaultdict(dict)
    for row in table.rows:
        if row.run.external:
            continue
        for record in row.records:
            labels[f"engine {record.engine} on {record.hardware}"][row.label] = None
    if len(labels) > 1:
        *minorities, majority = sorted(labels, key=lambda environment: len(labels[environment]))
        exceptions = "; ".join(f"{', '.join(labels[environment])} by {environment}" for environment in minorities)
        yield f"The runs differ in origin, which affects their times: {exceptions}; the rest by {majority}."
