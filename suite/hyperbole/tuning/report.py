"""The result of `hyperbole.tune`."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from hyperbole.reports.rendering.report import Report
from hyperbole.reports.rendering.table import Cell, DisplayTable
from hyperbole.studies.schema import Table
from hyperbole.tuning.decision import Estimate
from hyperbole.tuning.history import DECISION_COLUMNS, TRIAL_COLUMNS
from hyperbole.tuning.search import Search
from hyperbole.tuning.search_space import is_on_edge
from hyperbole.tuning.trials import Trial

_HEADER = ["data", "model", "trials", "folds", "incumbent", "chosen", "source", "settings"]
_LEGEND = (
    "Each figure is a mean ± its standard error. The incumbent is the best of the study's settings, the model's "
    "defaults and `starts`. It is kept unless a trial leads it by one standard error of their difference."
)


def _format_estimate(estimate: Estimate | None) -> str:
    return "failed" if estimate is None else f"{estimate.mean:.4f} ± {estimate.standard_error:.4f}"


def _build_row(search: Search) -> list[Cell]:
    texts = [search.dataset.name, search.model_name, str(len(search.trials)), str(len(search.folds))]
    decision = search.decision
    if decision is None:
        texts += ["failed", "failed", "", ""]
    else:
        trial = search.trials[decision.chosen.trial_index]
        texts += [
            _format_estimate(decision.incumbent),
            _format_estimate(decision.chosen),
            trial.incumbent_name or f"trial {trial.index + 1}",
            ", ".join(f"{name}={value}" for name, value in search.chosen_settings.items()) or "the study's own",
        ]
    return [Cell(text) for text in texts]


def _list_edge_settings(search: Search) -> Table:
    """Return the chosen settings that were sampled at an end of their distribution."""
    if search.decision is None:
        return {}
    trial = search.trials[search.decision.chosen.trial_index]
    if trial.incumbent_name:
        return {}
    return {name: value for name, value in trial.settings.items() if is_on_edge(value, search.space[name])}


def _list_warnings(search: Search) -> list[str]:
    search_name = f"{search.model_name} on {search.dataset.name}"
    warnings = [
        f"Warning: for {search_name}, the best {name}, {value}, is on the edge of its range."
        for name, value in _list_edge_settings(search).items()
    ]
    errors = [trial.error for trial in search.trials if trial.error is not None]
    if errors:
        warnings.append(f"{len(errors)} trials of {search_name} failed: {errors[0]}")
    return warnings


class TuningReport(Report):
    """The searches of one `tune` command. `markdown()`, `show()` and `str()` give one row for each search.

    Attributes:
        study: The study with the chosen settings, for `hyperbole.run`. It is the path of `tuned.toml`, or a
            dictionary if the study has a DataFrame or a class object.
        frame: A DataFrame with one row for each trial.
        failed: Whether all trials of some search failed.

    Example:
        >>> tuning = hyperbole.tune("study.toml", "tuning", trials=20)
        >>> tuning.frame.query("chosen")
        >>> results = hyperbole.run(tuning.study)
    """

    def __init__(self, study: Path | Table, searches: Sequence[Search], metric: str, study_note: str = "") -> None:
        self.study = study
        self._searches = searches
        self._metric = metric
        self._study_note = study_note

    @property
    def failed(self) -> bool:
        """Whether all trials of some search failed. The command then exits with status 1."""
        return any(search.failed for search in self._searches)

    @property
    def frame(self) -> pd.DataFrame:
        """One row for each trial of this command's searches.

        The columns are `dataset`, `model`, `trial` (from 1), `validation` (the study's first metric on the first
        fold at its best epoch, or 0 if that fit failed), `pruned`, `error`, one for each setting in which a trial
        overrides the study, and `incumbent` (`study`, `defaults`, `start N` or empty). A finalist also has
        `best_epoch`, `confirmed` and `standard_error`, over all folds. `chosen` marks one trial of each search.
        """
        return build_trial_frame(self._searches)

    @property
    def display_tables(self) -> list[DisplayTable]:
        rows = [_build_row(search) for search in self._searches]
        notes = [_LEGEND]
        for search in self._searches:
            notes += _list_warnings(search)
        command = f"hyperbole run {self.study}" if isinstance(self.study, Path) else "hyperbole.run(tuning.study)"
        notes.append(self._study_note or f"To test these settings: {command}")
        return [DisplayTable(f"Validation {self._metric}", _HEADER, rows, notes, range(2, 6))]


def _build_trial_row(search: Search, trial: Trial) -> Table:
    row: Table = {
        "dataset": search.dataset.name,
        "model": search.model_name,
        "trial": trial.index + 1,
        "validation": trial.objective,
        "pruned": trial.pruned,
        "error": trial.error,
        **trial.settings,
        "incumbent": trial.incumbent_name,
        "chosen": search.decision is not None and search.decision.chosen.trial_index == trial.index,
    }
    if trial.confirmed is not None:
        row["best_epoch"] = trial.confirmed.epoch or None
        row["confirmed"] = trial.confirmed.mean
        row["standard_error"] = trial.confirmed.standard_error
    return row


def build_trial_frame(searches: Sequence[Search]) -> pd.DataFrame:
    """Return one row for each trial of `searches`, with the columns of `trials.csv`."""
    rows = [_build_trial_row(search, trial) for search in searches for trial in search.trials]
    setting_names = [name for search in searches for trial in search.trials for name in trial.settings]
    columns = dict.fromkeys([*TRIAL_COLUMNS, *setting_names, *DECISION_COLUMNS])
    return pd.DataFrame(rows, columns=list(columns)).astype({"best_epoch": "Int64"})
