"""`Verification`, the return type of `hyperbole.verify`."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from hyperbole.reports.claims.conclusions import format_verdict_counts, list_conclusions
from hyperbole.reports.claims.evidence import ClaimStudy
from hyperbole.reports.claims.findings import Finding, describe_readings, format_by_reading
from hyperbole.reports.claims.rules import Verdict
from hyperbole.reports.claims.schema import Paper, Reading
from hyperbole.reports.claims.verdicts import evaluate_claims
from hyperbole.reports.rendering.report import Report
from hyperbole.reports.rendering.table import Cell, DisplayTable
from hyperbole.store.queries import Result
from hyperbole.store.records import parse_model_label

_HEADER = ("claim", "on", "published", "ours", "verdict", "reason", "tuned")


def get_study_directory(output_directory: Path, study: str, reading: Reading | None = None) -> Path:
    """Return the subdirectory of `output_directory` in which `verify` stores the runs of `study` under `reading`."""
    name = Path(study).stem
    return output_directory / (name if reading is None else reading.format_study_name(name))


@dataclass(frozen=True)
class MissingRuns:
    """The runs of one study on one data set that some claims require."""

    study: str
    dataset: str
    models: tuple[str, ...]
    """Values of `--models`: `MODEL` or `MODEL:variant`."""
    reading: Reading | None = None
    reading_reference: str = ""
    """The value of `--reading`, or empty for the study's own rows."""

    def format_command(self, output_directory: Path) -> str:
        """Return the shell command that stores these runs below `output_directory`."""
        study_directory = get_study_directory(output_directory, self.study, self.reading)
        options = ["--datasets", self.dataset, "--models", ",".join(self.models), "--out", str(study_directory)]
        reading_options = ["--reading", self.reading_reference] if self.reading else []
        return shlex.join(["hyperbole", "run", self.study, *reading_options, *options])


class PaperFindings(NamedTuple):
    """The findings for one paper. The two lists have the same statements in the same order."""

    paper: Paper
    findings: list[Finding]
    tuned_findings: list[Finding]
    """Evaluated on the tuned track. They never affect `Verification.all_reproduced`."""


class Verification(Report):
    """The verdicts on the claims of one or more papers.

    `markdown()` and `str()` return each paper's conclusions and verdict table as Markdown, and `show()` prints them.

    Attributes:
        findings: For each paper, a `PaperFindings` with one `Finding` for each row of its verdict table.
        output_directory: The directory that the suggested `hyperbole run` commands write to.

    Example:
        >>> verification = hyperbole.verify("results", papers=["dhcf"])
        >>> paper, findings, tuned_findings = verification.findings[0]
        >>> refuted = [finding.statement for finding in findings if finding.verdict == "not reproduced"]
        >>> verification.all_reproduced
        False
    """

    def __init__(
        self,
        papers: Sequence[Paper],
        results: Sequence[Result],
        output_directory: Path,
        studies: Mapping[str, ClaimStudy] | None = None,
    ) -> None:
        self.output_directory = output_directory
        self.findings: list[PaperFindings] = []
        for paper in papers:
            findings = evaluate_claims(paper, results, studies=studies)
            tuned_findings = evaluate_claims(paper, results, use_tuned_track=True, studies=studies)
            self.findings.append(PaperFindings(paper, findings, tuned_findings))

    @property
    def all_reproduced(self) -> bool:
        """Whether every checkable claim is reproduced under every reading. Any other verdict makes it False."""
        all_findings = [finding for _, findings, _ in self.findings for finding in findings]
        verdicts = {component.verdict for finding in all_findings for component in finding.component_findings}
        return verdicts <= {Verdict.REPRODUCED, Verdict.NOT_CHECKABLE}

    @property
    def missing_runs(self) -> list[MissingRuns]:
        """The runs that the claims lack under any reading, merged by study, reading and data set."""
        groups = defaultdict(list)
        for paper, findings, _ in self.findings:
            for finding in findings:
                for runs in _iterate_missing_runs(paper, finding):
                    groups[runs.study, runs.reading_reference, runs.dataset].append(runs)
        merged_runs = []
        for group in groups.values():
            models = dict.fromkeys(model for runs in group for model in runs.models)
            merged_runs.append(replace(group[0], models=tuple(models)))
        return merged_runs

    @property
    def display_tables(self) -> list[DisplayTable]:
        """For each paper, a table without rows for its conclusions and counts, and then its verdict table."""
        tables = []
        for paper, findings, tuned_findings in self.findings:
            summary = [*list_conclusions(findings), format_verdict_counts(findings)]
            pairs = zip(findings, tuned_findings, strict=True)
            rows = [self._build_row(paper, finding, tuned_finding) for finding, tuned_finding in pairs]
            tables.append(DisplayTable(paper.title, [], [], summary))
            tables.append(DisplayTable(f"All claims of {paper.name}", list(_HEADER), rows, _list_notes(paper)))
        return tables

    def _build_row(self, paper: Paper, finding: Finding, tuned_finding: Finding) -> list[Cell]:
        commands = [runs.format_command(self.output_directory) for runs in _iterate_missing_runs(paper, finding)]
        likely_cause = f"Likely cause: {finding.likely_cause}" if finding.likely_cause else ""
        reason = ". ".join(filter(None, [finding.reason, likely_cause, " && ".join(dict.fromkeys(commands))]))
        missing_readings = format_by_reading(dict.fromkeys(finding.missing_readings, Verdict.NOT_RUN))
        readings = "; ".join(filter(None, [describe_readings(finding), missing_readings]))
        verdict = f"{finding.verdict_text} [{readings}]" if readings else finding.verdict_text
        values = [finding.statement, finding.context or "", finding.published, finding.measured, verdict, reason]
        return [Cell(str(value)) for value in (*values, _format_tuned_verdict(tuned_finding))]


def _format_tuned_verdict(finding: Finding) -> str:
    """Return the verdict under each reading that has tuned runs, or an empty string if there are none."""
    # Tuning changes the models' sizes, so the tuned track is no evidence for `parameter_share`.
    if not finding.measured or finding.claim.parameter_share is not None:
        return ""
    components = finding.reading_findings.items()
    verdict_texts = {name: component.verdict_text for name, component in components if component.measured}
    return format_by_reading(verdict_texts) or finding.verdict_text


def _list_notes(paper: Paper) -> list[str]:
    notes = list(paper.notes)
    for reading in paper.readings:
        settings = ", ".join(f"{name} = {json.dumps(value)}" for name, value in reading.settings.items())
        notes.append(f"Reading {reading.name} of {reading.model} ({settings}): {reading.source}")
    notes += [f"Diagnostic {entry.flaw} of {entry.model}: {entry.source}" for entry in paper.diagnostics]
    return notes


def _iterate_missing_runs(paper: Paper, finding: Finding) -> Iterator[MissingRuns]:
    """Yield the runs that `finding` lacks under each reading, if its study can produce them."""
    study = paper.get_study_reference(finding.claim)
    if study is None or finding.context is None:
        return
    dataset = finding.context.dataset
    readings: Sequence[Reading | None] = paper.list_readings(finding.labels) or [None]
    for reading, component in zip(readings, finding.component_findings, strict=True):
        missing_rows = component.missing_rows
        if missing_rows is None or not missing_rows.is_runnable:
            continue
        if missing_rows.plain_labels:
            yield MissingRuns(study, dataset, tuple(map(_format_model_option, missing_rows.plain_labels)))
        if reading is not None and missing_rows.reading_labels:
            models = tuple(map(_format_model_option, missing_rows.reading_labels))
            yield MissingRuns(study, dataset, models, reading, paper.get_reading_reference(reading))


def _format_model_option(label: str) -> str:
    model, variant = parse_model_label(label)
    return f"{model}:{variant}" if variant else model
