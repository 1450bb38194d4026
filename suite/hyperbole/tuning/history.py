"""Read the files of earlier `tune` commands, and merge the searches of a new command into them."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from hyperbole.core.errors import InputError
from hyperbole.reports.rendering.csv import escape_csv_formula
from hyperbole.studies.schema import ModelEntry, Table
from hyperbole.tuning.study_writer import TunedStudy, read_tuned_study

STUDY_FILE = "tuned.toml"
TRIALS_FILE = "trials.csv"
TRIAL_COLUMNS = ["dataset", "model", "trial", "validation", "pruned", "error"]
DECISION_COLUMNS = ["incumbent", "best_epoch", "confirmed", "standard_error", "chosen"]
"""The last columns of `trials.csv`, after those of the settings."""
BACKUP_FILES = {STUDY_FILE: "tuned.previous.toml", TRIALS_FILE: "trials.previous.csv"}
"""The names under which the files of the previous tuning procedure are retained."""


def parse_trials(content: str) -> pd.DataFrame:
    """Parse `trials.csv` with every cell as a string, so that a row is written back unchanged."""
    return pd.read_csv(io.StringIO(content), dtype=str, keep_default_na=False)


def select_trials(trials: pd.DataFrame, dataset_name: str, model_name: str) -> pd.DataFrame:
    """Return the rows of one search from the result of `parse_trials`."""
    matches_dataset = trials["dataset"] == escape_csv_formula(dataset_name)
    matches_model = trials["model"] == escape_csv_formula(model_name)
    return trials[matches_dataset & matches_model]


def has_chosen_trial(trials: pd.DataFrame, dataset_name: str, model_name: str) -> bool:
    """Return whether one search in the result of `parse_trials` has a winner."""
    rows = select_trials(trials, dataset_name, model_name)
    if "chosen" not in rows:  # The previous procedure chose a winner whenever a trial had no error.
        return bool((rows["error"] == "").any())
    return bool((rows["chosen"] == "True").any())


def _get_fixed_settings(entry: ModelEntry) -> Table:
    return {key: value for key, value in entry.to_config().items() if key not in ("on", "search", "starts")}


@dataclass(frozen=True, eq=False)
class TuningHistory:
    """The content of `tuned.toml` and `trials.csv` before a command."""

    study_path: Path
    study: TunedStudy
    trials: pd.DataFrame

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Read both files. A missing file counts as empty."""
        study_path = directory / STUDY_FILE
        study = read_tuned_study(study_path) if study_path.is_file() else TunedStudy({}, {}, {})
        trials_path = directory / TRIALS_FILE
        trials_text = trials_path.read_text("utf-8") if trials_path.is_file() else ",".join(TRIAL_COLUMNS)
        return cls(study_path, study, parse_trials(trials_text))

    @property
    def uses_previous_procedure(self) -> bool:
        """Whether the searches used early stopping and no folds. Such a `tuned.toml` has no `select_on`."""
        return bool(self.study.models) and "select_on" not in self.study.shared_settings

    def read_backups(self) -> dict[str, str]:
        """Return the content of the files of the previous procedure, by their names in `BACKUP_FILES`."""
        if not self.uses_previous_procedure:
            return {}
        paths = {backup_name: self.study_path.with_name(name) for name, backup_name in BACKUP_FILES.items()}
        return {backup_name: path.read_text("utf-8") for backup_name, path in paths.items() if path.is_file()}

    def _find_changed_key(self, new_study: TunedStudy, dataset_name: str, model_name: str) -> str | None:
        """Return the key that `new_study` has changed since the earlier search of one model on one data set."""
        old_study = self.study
        for key in sorted(old_study.shared_settings.keys() | new_study.shared_settings.keys()):
            if old_study.shared_settings.get(key) != new_study.shared_settings.get(key):
                return key
        new_dataset = new_study.datasets.get(dataset_name)
        if new_dataset is not None and new_dataset != old_study.datasets.get(dataset_name):
            return f"the data set {dataset_name}"
        new_entry = new_study.models.get(model_name)
        old_entry = old_study.models[model_name]
        if new_entry is not None and _get_fixed_settings(new_entry) != _get_fixed_settings(old_entry):
            return f"models.{model_name}"
        return None

    def merge_study(self, new_study: TunedStudy, source_models: Mapping[str, ModelEntry]) -> TunedStudy:
        """Add to `new_study` the earlier data sets, models and best settings that it does not cover.

        Args:
            new_study: The models and data sets that the flags selected.
            source_models: The entries of the untuned study, whose `on` settings apply where there is no search.

        Raises:
            InputError: An earlier search used other settings. Its validation rows may now be test rows.
        """
        models = self.study.models | new_study.models
        for model_name, old_entry in self.study.models.items():
            overrides = dict(source_models[model_name].on) if model_name in source_models else {}
            for dataset_name, settings in old_entry.on.items():
                if model_name in new_study.models and dataset_name in new_study.datasets:
                    continue
                changed_key = self._find_changed_key(new_study, dataset_name, model_name)
                if self.uses_previous_procedure:
                    changed_key = "the tuning procedure"
                if changed_key is not None:
                    raise InputError(
                        f"{self.study_path} has settings for {model_name} on {dataset_name}, and {changed_key} has "
                        "changed since. Tune without --models and --datasets, or give another --out."
                    )
                overrides[dataset_name] = settings
            models[model_name] = models[model_name].model_copy(update={"on": overrides})
        return TunedStudy(new_study.shared_settings, self.study.datasets | new_study.datasets, models)

    def merge_trials(self, new_trials: pd.DataFrame, new_study: TunedStudy, merged_study: TunedStudy) -> pd.DataFrame:
        """Return the trials of each search in `merged_study`: the new ones if `new_study` covers it, else the old."""
        frames = [new_trials.iloc[:0]]
        for dataset_name in merged_study.datasets:
            for model_name in merged_study.models:
                is_covered = dataset_name in new_study.datasets and model_name in new_study.models
                rows = select_trials(new_trials if is_covered else self.trials, dataset_name, model_name)
                if not rows.empty:
                    is_column_used = (rows != "").any()
                    frames.append(rows.loc[:, is_column_used])
        trials = pd.concat(frames).fillna("")
        return trials[sorted(trials.columns, key=lambda name: name in DECISION_COLUMNS)]
