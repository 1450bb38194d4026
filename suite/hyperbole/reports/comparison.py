"""A comparison table: its rows, its columns, and the significant differences between rows."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hyperbole.core.typing import Array
from hyperbole.protocols.metric_spec import Metric
from hyperbole.reports.statistics import SIGNIFICANCE_LEVEL, Contrast, Sample, compare_all_pairs, compare_samples
from hyperbole.store.queries import Result
from hyperbole.store.records import MetricSummary, Record, Run

ACTIVITY_GROUP_COUNT = 4
_FORMAT1_MODELS_WITHOUT_MODE = {
    "groups": ("Popularity", "AGREE", "HCR"),
    "domains": ("Popularity", "CMF", "CoNet", "ReCDR"),
}
"""The models that supported each task natively when format 1 was written."""
_SEED_INDEPENDENT_PROTOCOLS = ("published", "published(refit=True)")


class Column(NamedTuple):
    candidates: str
    metric: str
    """The canonical spelling, such as `ndcg@10`."""


class Measurement(NamedTuple):
    """The values of one run for one column."""

    run: Run
    summary: MetricSummary
    mean: float
    mean_with_ties_won: float
    query_values: Array
    history_lengths: Array


class RowComparison(NamedTuple):
    contrast: Contrast
    corrected_p: float
    """The p-value after the correction over all pairs of rows in the column."""


class ActivityGroup(NamedTuple):
    """The queries whose history lengths fall in one range."""

    max_history_length: int
    sample: Sample


@dataclass(frozen=True, eq=False)
class Row:
    """The results of one model variant on one target, with one result for each seed."""

    label: str
    target: str
    results: list[Result]

    @property
    def run(self) -> Run:
        """The run of the first seed."""
        return self.results[0].run

    @cached_property
    def records(self) -> list[Record]:
        """The records of the seeds that finished."""
        return [result.record for result in self.results if result.record is not None and result.finished]

    @property
    def studies(self) -> list[str]:
        return list(dict.fromkeys(result.study for result in self.results))

    @cached_property
    def mode(self) -> str:
        """The effective `groups` or `domains` setting, as `domains=separate`. It is empty where neither applies."""
        if self.run.mode is not None:
            return self.run.mode
        return _infer_format1_mode(self.run, self.records[0]) if self.records else ""

    @property
    def display_name(self) -> str:
        """The label with the mode, as tables and plots show it."""
        return f"{self.label} [{self.mode}]" if self.mode else self.label

    @cached_property
    def measurements(self) -> dict[Column, list[Measurement]]:
        """For each column, one measurement for each finished seed."""
        measurements = defaultdict(list)
        for result in self.results:
            summaries = [] if result.record is None else result.record.summaries
            for summary, (values, history_lengths) in zip(summaries, result.per_query, strict=True):
                if summary.target != self.target:
                    continue
                for index, metric in enumerate(result.run.metrics):
                    column = Column(summary.candidates, _normalize_metric_name(metric))
                    measurement = Measurement(
                        run=result.run,
                        summary=summary,
                        mean=summary.means[index],
                        mean_with_ties_won=summary.ties_won[index],
                        query_values=values[index],
                        history_lengths=history_lengths,
                    )
                    measurements[column].append(measurement)
        return dict(measurements)

    @cached_property
    def samples(self) -> dict[Column, Sample]:
        return {column: self._build_sample(measurements) for column, measurements in self.measurements.items()}

    def _build_sample(self, measurements: list[Measurement]) -> Sample:
        split_hashes = frozenset(measurement.run.split_hash for measurement in measurements)
        # Records hold no query ids. Equal history lengths identify the same queries in the same order.
        hashes = {_hash_lengths(measurement.history_lengths) for measurement in measurements}
        query_values = None
        if len(hashes) == 1:
            query_values = np.array([measurement.query_values for measurement in measurements], dtype=float)
        is_split_seeded = len(split_hashes) > 1 or self.run.protocol not in _SEED_INDEPENDENT_PROTOCOLS
        return Sample(
            values_by_seed={measurement.run.seed: measurement.mean for measurement in measurements},
            split_hashes=split_hashes,
            has_random_model=any(record.random for record in self.records),
            has_random_split=self.run.split_seed is None and is_split_seeded,
            query_values=query_values,
            queries_hash=min(hashes),
            model=self.run.model,
        )

    def group_by_activity(self, column: Column) -> list[ActivityGroup]:
        """Partition the queries by history length into groups with equal interaction counts, as the NGCF paper does.

        Returns:
            At most `ACTIVITY_GROUP_COUNT` groups, from the shortest histories to the longest.
        """
        measurements = self.measurements[column]
        upper_bounds = _compute_activity_bounds(measurements[0].history_lengths)
        groups = []
        for group_index, upper_bound in enumerate(upper_bounds):
            values_by_seed = {}
            for measurement in measurements:
                mask = np.searchsorted(upper_bounds[:-1], measurement.history_lengths) == group_index
                if mask.any():
                    values_by_seed[measurement.run.seed] = float(measurement.query_values[mask].mean())
            sample = replace(self.samples[column], values_by_seed=values_by_seed, query_values=None)
            groups.append(ActivityGroup(int(upper_bound), sample))
        return groups

    @property
    def mean_seconds(self) -> float | None:
        """The mean duration of a run. None if no run finished, or if the scores are external."""
        if not self.records or self.run.external:
            return None
        return float(np.mean([record.seconds for record in self.records]))

    @property
    def status(self) -> str:
        """The number of finished seeds, followed by the numbers of failed and missing ones: `2 (1 failed)`."""
        finished_count = len(self.records)
        missing_count = sum(result.record is None for result in self.results)
        failed_count = len(self.results) - finished_count - missing_count
        counts = {"failed": failed_count, "not run": missing_count}
        details = [f"{count} {state}" for state, count in counts.items() if count]
        return f"{finished_count} ({', '.join(details)})" if details else str(finished_count)


@dataclass(frozen=True, eq=False)
class Table:
    """Rows that were all evaluated on the same splits and candidates."""

    title: str
    rows: list[Row]

    @property
    def run(self) -> Run:
        """The first run of the first row."""
        return self.rows[0].run

    @cached_property
    def columns(self) -> list[Column]:
        metrics = dict.fromkeys(_normalize_metric_name(metric) for row in self.rows for metric in row.run.metrics)
        return [Column(candidates, metric) for candidates in self.run.candidates for metric in metrics]

    @property
    def columns_by_priority(self) -> list[Column]:
        """`columns` with the full ranking first. Sampled candidates can change the order of the rows."""
        return sorted(self.columns, key=lambda column: column.candidates != "all")

    @property
    def main_column(self) -> Column:
        """The column that the plots and the notes describe: the first metric, in the full ranking."""
        return self.columns_by_priority[0]

    def format_heading(self, column: Column) -> str:
        return f"{column.metric} ({column.candidates})" if len(self.run.candidates) > 1 else column.metric

    def rank_rows(self, column: Column) -> list[Row]:
        """Return the rows that have a value in `column`, in descending order of their means."""
        rows = [row for row in self.rows if column in row.samples]
        return sorted(rows, key=lambda row: -row.samples[column].mean)

    @cached_property
    def _corrected_p_values(self) -> dict[tuple[Column, Row, Row], float]:
        """The p-value of each testable `(column, higher, lower)`, corrected over the pairs of its column."""
        corrected_p_values = {}
        for column in self.columns:
            rows = self.rank_rows(column)
            p_values = compare_all_pairs([row.samples[column] for row in rows])
            for (higher, lower), p_value in p_values.items():
                corrected_p_values[column, rows[higher], rows[lower]] = p_value
        return corrected_p_values

    @cached_property
    def significant_wins(self) -> set[tuple[Column, Row, Row]]:
        """Each significant `(column, winner, loser)`, after the Benjamini-Hochberg correction within each column."""
        return {pair for pair, p_value in self._corrected_p_values.items() if p_value < SIGNIFICANCE_LEVEL}

    def is_significant_win(self, column: Column, winner: Row, loser: Row) -> bool:
        return (column, winner, loser) in self.significant_wins

    def compare_rows(self, column: Column, row: Row, reference: Row) -> RowComparison | None:
        """Return the test of `row` against `reference`, or None if one of them has too few seeds."""
        contrast = compare_samples(row.samples[column], reference.samples[column])
        if contrast is None:
            return None
        pair = (column, row, reference)
        if pair not in self._corrected_p_values:
            pair = (column, reference, row)
        return RowComparison(contrast, self._corrected_p_values[pair])


def _normalize_metric_name(metric: str) -> str:
    return str(Metric.from_text(metric))


def _hash_lengths(history_lengths: Array) -> str:
    return hashlib.sha256(history_lengths.astype(np.int32).tobytes()).hexdigest()


def _compute_activity_bounds(history_lengths: Array) -> Array:
    """Return the distinct inclusive upper bounds that divide the sum of `history_lengths` into equal parts."""
    sorted_lengths = np.sort(history_lengths)
    fractions = np.arange(1, ACTIVITY_GROUP_COUNT) / ACTIVITY_GROUP_COUNT
    boundary_indices = np.searchsorted(sorted_lengths.cumsum(), fractions * sorted_lengths.sum())
    return np.unique([*sorted_lengths[boundary_indices], sorted_lengths[-1]])


def _infer_format1_mode(run: Run, record: Record) -> str:
    """Return the mode of a format 1 run, which stored the setting but not whether the model's class ignores it."""
    task = run.task
    if run.external or task not in _FORMAT1_MODELS_WITHOUT_MODE or run.model in _FORMAT1_MODELS_WITHOUT_MODE[task]:
        return ""
    training = record.key_inputs.get("training")
    value = training.get(task) if isinstance(training, dict) else None
    if value == "separate":
        return "" if "fit" in record.fits else "domains=separate"  # The key of a separate fit starts with its domain.
    return f"{task}={value}" if value and run.baseline else f"{task} mode not recorded"
