"""Comparison of new runs with a baseline, and `CheckReport`, the return type of `hyperbole.check`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hyperbole.reports.regression.baseline import (
    BaselineEntries,
    BaselineKey,
    build_baseline_entries,
    format_key_fields,
)
from hyperbole.reports.regression.junit import JUnitCase, render_junit_suite
from hyperbole.reports.regression.outcomes import Comparison, EntryPair, Outcome, compare_seeds, get_allowance
from hyperbole.reports.rendering.report import Report
from hyperbole.reports.rendering.table import Cell, DisplayTable
from hyperbole.store.queries import Result
from hyperbole.store.records import format_model_label

_NO_COMMON_ENTRIES_MESSAGE = "The baseline has none of these figures."


class _ComparisonText(NamedTuple):
    data: str
    name: str
    accepted_value: str
    current_value: str
    change: str
    outcome: str


def _find_random_figures(results: Iterable[Result]) -> set[BaselineKey]:
    """Return the keys, with an empty seed, of the models whose scores depend on the seed."""
    random_results = [result for result in results if result.record is not None and result.record.random]
    return {key._replace(seed="") for key in build_baseline_entries(random_results)}


def _collect_errors(results: Iterable[Result]) -> dict[tuple[str, ...], str]:
    """Return the error of each failed run, by data set, protocol, model, variant and seed."""
    errors = {}
    for result in results:
        run = result.run
        if result.record is not None and result.record.error is not None:
            errors[format_key_fields(run.dataset, run.protocol, run.model, run.variant, run.seed)] = result.record.error
    return errors


def compare_with_baseline(
    accepted_entries: BaselineEntries,
    results: Sequence[Result],
    is_selected: Callable[[BaselineKey], bool],
    tolerance: float | None,
    allow_gains: bool,
) -> Iterator[Comparison]:
    """Yield one comparison for each failed run, and for each accepted or new metric value of each seed.

    Args:
        accepted_entries: The content of the baseline file.
        results: The new runs.
        is_selected: Whether the command selects an entry. A selected entry without a new value fails.
        tolerance: The largest relative change that always passes. None selects `compute_allowance`.
        allow_gains: Whether an increase beyond the tolerance passes.
    """
    errors = _collect_errors(results)
    for (dataset, protocol, model, variant, seed), error in errors.items():
        key = BaselineKey(dataset, protocol, "all targets", "all", model, variant, "all metrics", seed)
        yield Comparison(key, Outcome.FAILED, passed=False, detail=error)

    current_entries = build_baseline_entries(results)
    dataset_protocols = {format_key_fields(result.run.dataset, result.run.protocol) for result in results}
    pairs_by_figure = defaultdict(list)
    for key, accepted in accepted_entries.items():
        if key in current_entries:
            pair = EntryPair(key, accepted, current_entries[key], get_allowance(key, accepted, tolerance))
            pairs_by_figure[key._replace(seed="")].append(pair)
            continue
        has_failed = (key.dataset, key.protocol, key.model, key.variant, key.seed) in errors
        if has_failed or not is_selected(key):
            continue
        protocols = sorted(protocol for dataset, protocol in dataset_protocols if dataset == key.dataset)
        if protocols and key.protocol not in protocols:
            detail = f"it is now {', '.join(protocols)}"
            yield Comparison(key, Outcome.PROTOCOL_CHANGED, passed=False, accepted_value=accepted.value, detail=detail)
        else:
            yield Comparison(key, Outcome.MISSING, passed=False, accepted_value=accepted.value)

    random_figures = _find_random_figures(results)
    for figure, pairs in pairs_by_figure.items():
        yield from compare_seeds(pairs, figure in random_figures, allow_gains)

    for key in current_entries.keys() - accepted_entries.keys():
        detail = "it is guarded once it is accepted"
        yield Comparison(key, Outcome.NEW, passed=True, current_value=current_entries[key].value, detail=detail)


def _format_comparison(comparison: Comparison) -> _ComparisonText:
    accepted = comparison.accepted_value
    current = comparison.current_value
    return _ComparisonText(
        data=f"{comparison.key.dataset}, {comparison.key.protocol}",
        name=str(comparison.key),
        accepted_value="" if accepted is None else f"{accepted:.4f}",
        current_value="" if current is None else f"{current:.4f}",
        change=f"{current / accepted - 1:+.1%}" if accepted and current is not None else "",
        outcome=": ".join(filter(None, [comparison.outcome, comparison.detail])),
    )


def _build_junit_case(comparison: Comparison) -> JUnitCase:
    text = _format_comparison(comparison)
    if comparison.passed:
        return JUnitCase(text.data, text.name)
    message = f"{text.outcome} (accepted {text.accepted_value or 'none'}, now {text.current_value or 'none'})"
    return JUnitCase(text.data, text.name, status="failure", message=message, failure_type=comparison.outcome.value)


def _describe_detectable_changes(comparisons: Iterable[Comparison]) -> Iterator[str]:
    """Yield one note for each data set, with the range of each model's detectable changes over its figures."""
    sizes: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for comparison in sorted(comparisons, key=lambda comparison: comparison.key):
        key = comparison.key
        if comparison.detectable_change is not None:
            label = format_model_label(key.model, key.variant)
            sizes[f"{key.dataset}, {key.protocol}"][label].append(comparison.detectable_change)
    for data, sizes_by_label in sizes.items():
        ranges = []
        for label, model_sizes in sizes_by_label.items():
            bounds = dict.fromkeys([f"{min(model_sizes):.1%}", f"{max(model_sizes):.1%}"])
            ranges.append(f"{label} {' to '.join(bounds)}")
        yield f"On {data}, this check detects a drop of about: {'; '.join(ranges)}."


class CheckReport(Report):
    """The outcome of a regression check.

    `markdown()` and `str()` return a table of the values that changed as Markdown, and `show()` prints it.

    Attributes:
        study: The name of the study.
        comparisons: One `Comparison` for each metric value and each failed run, with those that did not pass first.

    Example:
        >>> report = hyperbole.check("study.toml", "baseline.csv")
        >>> report.passed
        True
        >>> [str(comparison.key) for comparison in report.comparisons if not comparison.passed]
        []
    """

    def __init__(self, study: str, comparisons: Iterable[Comparison]) -> None:
        self.study = study
        self.comparisons = sorted(comparisons, key=lambda comparison: (comparison.passed, comparison.key))

    @property
    def _is_all_new(self) -> bool:
        return all(comparison.outcome == Outcome.NEW for comparison in self.comparisons)

    @property
    def passed(self) -> bool:
        """Whether every comparison passed. It is False if the baseline has none of the new values."""
        return not self._is_all_new and all(comparison.passed for comparison in self.comparisons)

    @property
    def display_tables(self) -> list[DisplayTable]:
        """One table, with a row for each comparison whose outcome is not `same`."""
        changes = [comparison for comparison in self.comparisons if comparison.outcome != Outcome.SAME]
        total_count = len(self.comparisons)
        notes = [f"{total_count - len(changes)} of {total_count} figures are within the tolerance."]
        notes += _describe_detectable_changes(self.comparisons)
        if self._is_all_new:
            notes.append(_NO_COMMON_ENTRIES_MESSAGE)
        if not self.passed:
            notes.append("If the change is meant, run the same command with --accept.")
        title = f"Check of {self.study}: {'passed' if self.passed else 'failed'}"
        header = ["data", "figure", "accepted", "now", "change", "outcome"]
        rows = [list(map(Cell, _format_comparison(comparison))) for comparison in changes]
        return [DisplayTable(title, header, rows, notes, numeric_columns=range(2, 5))]

    def render_junit(self) -> bytes:
        """Return the content of `check.xml`: JUnit XML in UTF-8, with one test case for each comparison."""
        cases = [_build_junit_case(comparison) for comparison in self.comparisons]
        if self._is_all_new:
            cases.append(JUnitCase("hyperbole", "check", status="failure", message=_NO_COMMON_ENTRIES_MESSAGE))
        return render_junit_suite(self.study, cases)


@dataclass(frozen=True, repr=False)
class IncompleteCheck(Report):
    """The report of a check that has no outcome, because it is running, was killed or raised an error."""

    study: str
    reason: str

    @property
    def display_tables(self) -> list[DisplayTable]:
        return [DisplayTable(f"Check of {self.study}: did not finish", header=[], rows=[], notes=[self.reason])]

    def render_junit(self) -> bytes:
        """Return JUnit XML with one test case, which has the status `error`."""
        return render_junit_suite(self.study, [JUnitCase("hyperbole", "check", status="error", message=self.reason)])
