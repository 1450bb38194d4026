"""Selection of the runs that count as evidence for a claim."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from hyperbole.reports.claims.schema import Claim, EvaluationContext, Paper, Reading
from hyperbole.reports.comparison import Row
from hyperbole.reports.grouping import build_tables
from hyperbole.store.queries import Result

_ENVIRONMENT_KEYS = ("source", "model_source", "torch", "recbole", "device")
_CONFIGURATION_KEYS = ("data", "code", "settings", "training")


class ClaimStudy(Protocol):
    """The current state of a study that a claim names."""

    def is_current(self, result: Result, /) -> bool:
        """Return whether `result` matches the study's settings, data and user code."""

    def find_mismatch(self, context: EvaluationContext, label: str, /) -> str | None:
        """Return the reason that the study cannot produce the row `label` in `context`, or None if it can."""

    def get_reading_state(self, reading: Reading, /) -> "ClaimStudy":
        """Return the state of the study that runs the model of `reading` with its settings."""

    def depends_on_reading(self, label: str, reading: Reading, /) -> bool:
        """Return whether the study that `get_reading_state` describes has the row `label`."""

    def matches_reading(self, result: Result, reading: Reading, /) -> bool:
        """Return whether the record of `result` has the settings of `reading`."""


@dataclass(frozen=True)
class MissingRows:
    reason: str = ""
    is_runnable: bool = True
    """Whether running the claim's study can produce the rows."""
    plain_labels: Sequence[str] = ()
    """The rows to run in the claim's study."""
    reading_labels: Sequence[str] = ()
    """The rows to run under the reading that was evaluated."""


def _deduplicate_results(results: Iterable[Result]) -> list[Result]:
    """Keep one result, a finished one if possible, for a run that several directories or studies list."""
    results_by_identity: dict[tuple[object, ...], Result] = {}
    for result in results:
        previous = results_by_identity.get(result.run.identity)
        if previous is None or not previous.finished:
            results_by_identity[result.run.identity] = result
    return list(results_by_identity.values())


def _differ_only_in_environment(rows: Sequence[Row]) -> bool:
    """Return whether `rows` are one configuration of one study, each from a different engine or device."""
    environments = set()
    configurations = set()
    for row in rows:
        key_inputs = row.records[0].key_inputs
        environment = [key_inputs.get(key) for key in _ENVIRONMENT_KEYS]
        configuration = [key_inputs.get(key) for key in _CONFIGURATION_KEYS]
        environments.add(repr(environment))
        configurations.add((row.results[0].study, repr(configuration)))
    return len(configurations) == 1 and len(environments) == len(rows)


def _count_finished_seeds(row: Row) -> int:
    return len(row.records)


@dataclass(frozen=True, eq=False)
class Evidence:
    """The runs that the claims of `paper` are evaluated on."""

    paper: Paper
    results: Sequence[Result]
    studies: Mapping[str, ClaimStudy]
    """The state of each study, by the value of `Paper.get_study_reference`."""
    use_tuned_track: bool
    """Whether to select the tuned track, in place of the study and tracks that a claim allows."""
    reading: Reading | None = None
    """If set, a row of its model must have its settings."""

    def find_rows(self, claim: Claim, context: EvaluationContext, labels: Sequence[str]) -> list[Row] | MissingRows:
        """Return one row for each of `labels`, all from one table, preferring those with the most finished seeds."""
        current_results, stale_results = self._select_results(claim, context.dataset, labels)
        matches_by_table = []
        other_protocols = set()
        for table in build_tables(current_results):
            rows = [row for row in table.rows if row.target == context.target and context.column in row.samples]
            matches = [_filter_by_label(rows, label) for label in labels]
            if not all(matches):
                continue
            if table.run.protocol == context.protocol:
                matches_by_table.append(matches)
            else:
                other_protocols.add(table.run.protocol)
        if not matches_by_table:
            missing_rows = self._explain_missing_rows(claim, context, labels, stale_results, other_protocols)
            return self._add_labels_to_run(missing_rows, claim, context, labels, current_results)

        is_unambiguous = len(matches_by_table) == 1 and all(map(_differ_only_in_environment, matches_by_table[0]))
        is_study_named = claim.study is not None and not self.use_tuned_track
        if not is_study_named and not is_unambiguous:
            return MissingRows(
                "the directories hold several different runs of it, so name its `study`", is_runnable=False
            )
        selections = []
        for matches in matches_by_table:
            selections.append([max(rows, key=_count_finished_seeds) for rows in matches])
        return max(selections, key=lambda rows: min(map(_count_finished_seeds, rows)))

    def _get_study(self, claim: Claim) -> ClaimStudy | None:
        return self.studies.get(self.paper.get_study_reference(claim) or "")

    def _is_reading_study(self, claim: Claim, result: Result) -> bool:
        """Return whether `result` is of the study that runs the claim's study under `reading`."""
        if self.reading is None or claim.study is None or result.run.model != self.reading.model:
            return False
        return result.study == self.reading.format_study_name(Path(claim.study).stem)

    def _is_admissible(self, claim: Claim, result: Result) -> bool:
        """Return whether the study and the track of `result` allow it as evidence for `claim`."""
        track = result.run.track
        if self.use_tuned_track:
            return track == "tuned"
        is_other_study = claim.study is not None and result.study != Path(claim.study).stem
        if is_other_study and not self._is_reading_study(claim, result):
            return False
        if self.paper.directory is None:
            return track == "paper"
        return claim.study is not None or track != "tuned"

    def _is_stale(self, claim: Claim, result: Result) -> bool:
        study = self._get_study(claim)
        if study is None:
            return False
        if self.reading is not None and self._is_reading_study(claim, result):
            return not study.get_reading_state(self.reading).is_current(result)
        return result.study == Path(claim.study or "").stem and not study.is_current(result)

    def _filter_by_reading(self, claim: Claim, results: list[Result]) -> list[Result]:
        """Drop the rows of the reading's model that have other settings. A seed without a record follows its row."""
        reading = self.reading
        if reading is None:
            return results
        study = self._get_study(claim)
        matching_rows = set()
        for result in results:
            if study is not None:
                is_match = study.matches_reading(result, reading)
            else:
                is_match = reading.matches_record(result.record, result.run.swept)
            if is_match or result.run.model != reading.model:
                matching_rows.add((result.run.cell, result.run.config_hash))
        return [result for result in results if (result.run.cell, result.run.config_hash) in matching_rows]

    def _select_results(self, claim: Claim, dataset: str, labels: Sequence[str]) -> tuple[list[Result], list[Result]]:
        """Return the current and the stale admissible results of `labels` on `dataset`."""
        current_results = []
        stale_results = []
        for result in self.results:
            if result.run.dataset != dataset or result.run.label not in labels:
                continue
            if not self._is_admissible(claim, result):
                continue
            if self._is_stale(claim, result):
                stale_results.append(result)
            else:
                current_results.append(result)
        stale_reading_results = [result for result in stale_results if self._is_reading_study(claim, result)]
        current_results = _deduplicate_results(self._filter_by_reading(claim, current_results))
        return current_results, [*self._filter_by_reading(claim, stale_results), *stale_reading_results]

    def _needs_reading_run(self, claim: Claim, context: EvaluationContext, label: str) -> bool:
        """Return whether the missing row `label` comes from the reading's study, and not from the claim's own."""
        reading = self.reading
        study = self._get_study(claim)
        if reading is None or not reading.covers_label(label):
            return False
        if study is not None and not study.depends_on_reading(label, reading):
            return False
        if reading is not self.paper.list_readings([label])[0]:
            return True
        # Until the plain row has run, its settings are unknown, and it is expected to serve the first reading.
        plain_results, _ = replace(self, reading=None)._select_results(claim, context.dataset, [label])
        return label in _list_finished_labels(plain_results, context)

    def _add_labels_to_run(
        self,
        missing_rows: MissingRows,
        claim: Claim,
        context: EvaluationContext,
        labels: Sequence[str],
        current_results: Sequence[Result],
    ) -> MissingRows:
        finished_labels = _list_finished_labels(current_results, context)
        missing_labels = [label for label in labels if label not in finished_labels] or labels
        reading_labels = [label for label in missing_labels if self._needs_reading_run(claim, context, label)]
        plain_labels = [label for label in missing_labels if label not in reading_labels]
        return replace(missing_rows, plain_labels=plain_labels, reading_labels=reading_labels)

    def _explain_missing_rows(
        self,
        claim: Claim,
        context: EvaluationContext,
        labels: Sequence[str],
        stale_results: Sequence[Result],
        other_protocols: set[str],
    ) -> MissingRows:
        study = self._get_study(claim)
        if study is not None and not self.use_tuned_track:
            for label in labels:
                mismatch = study.find_mismatch(context, label)
                if mismatch:
                    return MissingRows(mismatch, is_runnable=False)
        if any(result.finished and result.run.protocol == context.protocol for result in stale_results):
            return MissingRows("the study's settings, data or code have changed since it ran")
        if other_protocols:
            return MissingRows(f"runs under {', '.join(sorted(other_protocols))} do not count")
        return MissingRows()


def _list_finished_labels(results: Iterable[Result], context: EvaluationContext) -> set[str]:
    return {result.run.label for result in results if result.finished and result.run.protocol == context.protocol}


def _filter_by_label(rows: Iterable[Row], label: str) -> list[Row]:
    return [row for row in rows if row.run.label == label]
