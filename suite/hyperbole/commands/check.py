"""The `check` command: run a study without stored results, and compare it with a baseline file."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hyperbole.core.errors import InputError
from hyperbole.reports.regression.baseline import BaselineKey, build_baseline_entries, read_baseline, write_baseline
from hyperbole.reports.regression.comparison import CheckReport, IncompleteCheck, compare_with_baseline
from hyperbole.reports.rendering.csv import escape_csv_formula
from hyperbole.store.output_directory import OutputDirectory
from hyperbole.studies.dataset_entry import DatasetEntry
from hyperbole.studies.selection import Selection

if TYPE_CHECKING:
    from hyperbole.execution.runner import JobRunner

logger = logging.getLogger(__name__)


def _get_dataset_protocols(entries: Sequence[DatasetEntry]) -> set[tuple[str, str]]:
    """Return the (data set, protocol) of each entry that sets a protocol, as a baseline file stores them."""
    return {(escape_csv_formula(entry.name), entry.protocol.label) for entry in entries if entry.protocol}


def _make_key_filter(selection: Selection) -> Callable[[BaselineKey], bool]:
    """Return a predicate that is false for the baseline keys that a flag excludes.

    It is true for a key that the study file no longer lists, so that the check reports the key as missing.
    """
    dataset_names = {escape_csv_formula(entry.name) for entry in selection.datasets}
    variants_by_model = {escape_csv_formula(name): entry.selected_variants for name, entry in selection.models.items()}
    seeds = {str(seed) for seed in selection.seeds}
    excluded_protocols = _get_dataset_protocols(selection.study.datasets) - _get_dataset_protocols(selection.datasets)

    def is_selected(key: BaselineKey) -> bool:
        if selection.has_dataset_filter and key.dataset not in dataset_names:
            return False
        if selection.has_model_filter and key.model not in variants_by_model:
            return False
        if selection.has_seed_filter and key.seed not in seeds:
            return False
        variants = variants_by_model.get(key.model)
        if variants is not None and key.variant not in map(escape_csv_formula, variants):
            return False
        return (key.dataset, key.protocol) not in excluded_protocols

    return is_selected


def _render_reports(report: CheckReport | IncompleteCheck) -> dict[str, str | bytes]:
    return {"check.xml": report.render_junit(), "check.md": report.markdown()}


def _write_incomplete_reports(directory: OutputDirectory, report: IncompleteCheck) -> None:
    """Replace each report file separately, so that a conflict on one does not leave "passed" in the other."""
    files = _render_reports(report)
    with directory.acquire_lock():
        for name, content in files.items():
            with suppress(InputError):
                directory.write_files({name: content})
        directory.require_writable(files)


@contextmanager
def report_errors(study: object, output_directory: Path | None) -> Iterator[None]:
    """Wrap a whole check, so that the report files never show the outcome of an earlier check.

    Args:
        study: The unparsed `study` argument, which names the report.
        output_directory: The directory of `check.xml` and `check.md`, or None to write nothing.

    Raises:
        InputError: The directory is locked, or has a file with a report's name that hyperbole does not own.
    """
    if output_directory is None:
        yield
        return
    directory = OutputDirectory(output_directory)
    study_name = Path(study).stem if isinstance(study, str | Path) else "study"
    _write_incomplete_reports(directory, IncompleteCheck(study_name, "The check is running, or was interrupted."))
    try:
        yield
    except Exception as error:
        with suppress(InputError, OSError):  # A failed write must not mask `error`.
            _write_incomplete_reports(directory, IncompleteCheck(study_name, f"Error: {error}"))
        raise


def check_study(
    selection: Selection,
    baseline_path: Path,
    accept: bool,
    tolerance: float | None,
    allow_gains: bool,
    output_directory: Path | None,
    runner: "JobRunner",
) -> CheckReport:
    """Execute every run of `selection`, and compare the metric values with a baseline file.

    Args:
        selection: The runs to check. Baseline entries that its flags exclude are neither compared nor replaced.
        baseline_path: The CSV file of accepted values.
        accept: Whether to write the new values to `baseline_path` first. Nothing is written if a run fails.
        tolerance: The change that always passes, as a fraction of the accepted value. None selects the default.
        allow_gains: Whether an increase beyond the tolerance passes.
        output_directory: The directory of `check.xml` and `check.md`, or None to write nothing.
        runner: Executes the jobs.

    Raises:
        InputError: `tolerance` is out of range, or `baseline_path` is not a baseline file.
    """
    # This imports torch, which takes seconds. `report_errors` must have replaced the old reports by then.
    from hyperbole.commands.run import run_study

    if tolerance is not None and not 0 <= tolerance < 1:
        raise InputError(f"--tolerance is {tolerance}, but must be a fraction from 0 to below 1, such as 0.02.")
    # With `accept` too, so that a file that is not a baseline is never overwritten.
    baseline = {} if accept and not baseline_path.exists() else read_baseline(baseline_path)
    is_selected = _make_key_filter(selection)
    directory = None if output_directory is None else OutputDirectory(output_directory)
    with nullcontext() if directory is None else directory.acquire_lock():
        results = run_study(selection, None, runner)
        if accept and not results.failures:
            retained_entries = {key: entry for key, entry in baseline.items() if not is_selected(key)}
            baseline = retained_entries | build_baseline_entries(results.results)
            write_baseline(baseline_path, baseline)
            logger.info("Accepted %d values in %s.", len(baseline) - len(retained_entries), baseline_path)
        comparisons = compare_with_baseline(baseline, results.results, is_selected, tolerance, allow_gains)
        report = CheckReport(selection.study.name, comparisons)
        if directory is not None:
            directory.write_files(_render_reports(report))
    return report
