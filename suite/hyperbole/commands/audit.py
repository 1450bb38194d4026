"""The `audit` command: defects in a study's splits, and the metrics of the Popularity baseline on them."""

from collections.abc import Iterator
from functools import cached_property

import pandas as pd
import torch

from hyperbole.engine.config import ModelSpec, TrainingConfig
from hyperbole.engine.evaluation.evaluator import EvaluationResult
from hyperbole.engine.experiment import run_experiment
from hyperbole.protocols.audit import AuditFinding, audit_split
from hyperbole.recbole_adapter.model_traits import get_model_class
from hyperbole.reports.rendering.report import Report
from hyperbole.reports.rendering.table import Cell, DisplayTable
from hyperbole.studies.datasets import Dataset, load_datasets
from hyperbole.studies.selection import Selection

_FRAME_COLUMNS = ("dataset", "protocol", "target", "what", "count", "total", "serious")
_TABLE_HEADER = ("count", "of", "share", "check", "severity")
_NUMERIC_COLUMNS = range(3)


def _build_table_row(finding: AuditFinding) -> list[Cell]:
    share = finding.count / max(finding.total, 1)
    severity = "serious" if finding.serious else ""
    texts = [f"{finding.count:,}", f"{finding.total:,}", f"{share:.1%}", finding.description, severity]
    return [Cell(text) for text in texts]


def _format_popularity_note(evaluation: EvaluationResult) -> str:
    means = ", ".join(f"{metric} {values.mean():.4f}" for metric, values in evaluation.values.items())
    return f"Popularity alone, against {evaluation.candidates} candidates: {means}"


class AuditReport(Report):
    """The result of `hyperbole.audit`: the checks of each data set's split for the study's first seed.

    `frame` has every check's counts, and `serious` summarises them. `show()`, `markdown()` and `str()` give one table
    for each data set and target, with the metrics of Popularity below it.

    Example:
        >>> report = hyperbole.audit("study.toml")
        >>> if report.serious:
        ...     print(report.frame.query("serious"))
    """

    def __init__(self, selection: Selection) -> None:
        self._metrics = selection.metrics
        self._seed = selection.seeds[0]
        self._findings: dict[Dataset, list[AuditFinding]] = {}
        for dataset in load_datasets(selection):
            self._findings[dataset] = list(audit_split(dataset.get_split(self._seed)))

    @property
    def frame(self) -> pd.DataFrame:
        """A DataFrame with one row for each data set, target and check, including checks with a count of 0.

        Columns:
            dataset: The data set's name.
            protocol: The protocol's name, with its non-default options.
            target: ``user``, ``group`` or a domain's name.
            what: The check's description, such as "test rows are also training rows".
            count: The number of affected rows, queries or negatives.
            total: The number of those that were checked.
            serious: Whether ``count / total`` exceeds the check's threshold.
        """
        rows = []
        for dataset, findings in self._findings.items():
            for finding in findings:
                finding_values = (finding.target, finding.description, finding.count, finding.total, finding.serious)
                rows.append((dataset.name, dataset.protocol.label, *finding_values))
        return pd.DataFrame(rows, columns=_FRAME_COLUMNS)

    @property
    def serious(self) -> bool:
        """Whether any row of `frame` is serious, in which case `hyperbole audit --strict` exits with status 1."""
        return bool(self.frame["serious"].any())

    @cached_property
    def display_tables(self) -> list[DisplayTable]:
        tables: list[DisplayTable] = []
        for dataset in self._findings:
            tables += self._build_tables(dataset)
        return tables

    def _build_tables(self, dataset: Dataset) -> Iterator[DisplayTable]:
        """Evaluate Popularity on `dataset`, and yield one table for each target."""
        split = dataset.get_split(self._seed)
        model_spec = ModelSpec(get_model_class("Popularity"), {}, TrainingConfig())
        evaluations = run_experiment(model_spec, split, self._metrics, self._seed, torch.device("cpu")).evaluations
        for target in split.ids.targets:
            title = f"{dataset.name}, {dataset.protocol.label}, {target.name}, seed {self._seed}"
            rows = [_build_table_row(finding) for finding in self._findings[dataset] if finding.target == target.name]
            notes = [_format_popularity_note(result) for result in evaluations if result.target == target.name]
            yield DisplayTable(title, list(_TABLE_HEADER), rows, [*notes, *split.notes], _NUMERIC_COLUMNS)
