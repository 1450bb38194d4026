"""The `tune` command: run the searches of a study, and write `tuned.toml` and `trials.csv`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import optuna
import pandas as pd
import tomli_w

from hyperbole.core.errors import InputError
from hyperbole.execution.runner import JobRunner
from hyperbole.planning.planner import Planner
from hyperbole.reports.rendering.csv import escape_csv_formula, render_csv
from hyperbole.store.run_store import RunStore
from hyperbole.studies.schema import MAX_RUNS, Table
from hyperbole.studies.selection import Selection
from hyperbole.tuning.history import (
    STUDY_FILE,
    TRIALS_FILE,
    TuningHistory,
    has_chosen_trial,
    parse_trials,
    select_trials,
)
from hyperbole.tuning.report import TuningReport, build_trial_frame
from hyperbole.tuning.scheduling import run_searches
from hyperbole.tuning.search import Search, make_searches
from hyperbole.tuning.study_writer import (
    TunedStudy,
    build_study_config,
    build_tuned_study,
    has_placeholders,
    restore_objects,
)

logger = logging.getLogger(__name__)


def _apply_search_defaults(selection: Selection) -> Selection:
    """Set `split_seed` and `select_on` where the study does not.

    Without one split for all seeds, one seed's validation rows would be test rows of another.
    """
    content = selection.study.content
    updates = {"split_seed": content.split_seed or 0, "select_on": content.select_on or "all"}
    pinned_content = content.model_copy(update=updates)
    return replace(selection, study=replace(selection.study, content=pinned_content))


def _get_trial_count(search: Search, requested_count: int, history: TuningHistory) -> int:
    """Return at least the earlier trial count of `search`, since fewer trials could drop the best one."""
    earlier_count = len(select_trials(history.trials, search.dataset.name, search.model_name))
    if earlier_count > requested_count:
        logger.info("%s on %s keeps its %d trials.", search.model_name, search.dataset.name, earlier_count)
    return max(requested_count, earlier_count)


def _apply_best_settings(tuned_study: TunedStudy, searches: Sequence[Search]) -> TunedStudy:
    """Put the best settings of each search under `on`, and drop the `on` tables of unlisted data sets."""
    models = {}
    for model_name, entry in tuned_study.models.items():
        overrides = {name: settings for name, settings in entry.on.items() if name in tuned_study.datasets}
        for search in searches:
            if search.model_name != model_name or search.failed:
                continue
            best_settings = search.base_settings | search.chosen_settings
            overrides[search.dataset.name] = {
                name: value for name, value in best_settings.items() if entry.settings.get(name) != value
            }
        models[model_name] = entry.model_copy(update={"on": overrides})
    return replace(tuned_study, models=models)


def _list_missing_searches(tuned_study: TunedStudy, trials: pd.DataFrame) -> list[str]:
    """Return `MODEL on DATASET` for each data set on which a searched model has no winner."""
    searched_models = set(trials["model"])
    missing_searches = []
    for model_name in tuned_study.models:
        if escape_csv_formula(model_name) not in searched_models:
            continue
        for dataset_name in tuned_study.datasets:
            if not has_chosen_trial(trials, dataset_name, model_name):
                missing_searches.append(f"{model_name} on {dataset_name}")
    return missing_searches


def _format_description(study_name: str, trials: pd.DataFrame) -> str:
    counts = sorted(set(trials.groupby(["dataset", "model"]).size())) or [0]
    count_text = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    return f"{study_name}, tuned with {count_text} trials for each model"


def _export_study(
    tuned_study: TunedStudy, trials: pd.DataFrame, selection: Selection, output_directory: Path
) -> Path | Table:
    """Return `TuningReport.study`: the path of `tuned.toml`, or a dictionary if that file has placeholders."""
    if not has_placeholders(tuned_study):
        return output_directory / STUDY_FILE
    restored_study = restore_objects(tuned_study, selection, output_directory.resolve())
    description = _format_description(selection.study.name, trials)
    is_complete = not _list_missing_searches(tuned_study, trials)
    return build_study_config(restored_study, description, selection.seeds, is_complete)


def tune_study(selection: Selection, trial_count: int, output_directory: Path, runner: JobRunner) -> TuningReport:
    """Search the settings of each model on each data set, using validation rows only.

    Args:
        selection: The searches to run. Earlier searches that its flags exclude stay in the output files.
        trial_count: The number of trials for each search.
        output_directory: The directory of `tuned.toml`, `trials.csv` and the trials' records.
        runner: Executes the jobs.

    Raises:
        InputError: `trial_count` or a search space is invalid, or the study has changed since a retained search.
    """
    if not 0 < trial_count * len(selection.models) * len(selection.datasets) <= MAX_RUNS:
        raise InputError(f"--trials must be 1 or more, and make at most {MAX_RUNS:,} runs.")
    selection = _apply_search_defaults(selection)
    new_study = build_tuned_study(selection, output_directory.resolve())
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    searches = make_searches(Planner(selection, runner.executor.device_type))
    study_path = output_directory / STUDY_FILE
    metric = str(selection.metrics[0])

    store = RunStore(output_directory)
    with store.acquire_lock():
        store.require_writable([STUDY_FILE, TRIALS_FILE])
        history = TuningHistory.from_directory(output_directory)
        backups = history.read_backups()
        store.require_writable(list(backups))
        is_partial = selection.has_model_filter or selection.has_dataset_filter
        merged_study = history.merge_study(new_study, selection.study.models) if is_partial else new_study
        if backups:
            logger.info(
                "%s is from the previous tuning procedure, so its searches run again. Its results will be kept in %s.",
                study_path,
                " and ".join(backups),
            )
        trial_counts = {search: _get_trial_count(search, trial_count, history) for search in searches}
        run_searches(trial_counts, store, runner)
        for search in searches:
            if search.failed and has_chosen_trial(history.trials, search.dataset.name, search.model_name):
                note = f"A search failed, so {study_path} and {TRIALS_FILE} keep the earlier best settings."
                earlier_study = _export_study(history.study, history.trials, selection, output_directory)
                return TuningReport(earlier_study, searches, metric, note)

        new_trials = parse_trials(render_csv(build_trial_frame(searches)))
        trials = history.merge_trials(new_trials, new_study, merged_study)
        missing_searches = _list_missing_searches(merged_study, trials)
        tuned_study = _apply_best_settings(merged_study, searches)
        description = _format_description(selection.study.name, trials)
        is_complete = not missing_searches and not has_placeholders(tuned_study)
        file_config = build_study_config(tuned_study, description, selection.seeds, is_complete)
        trials_text = trials.to_csv(index=False, lineterminator="\n")
        store.write_files(backups | {STUDY_FILE: tomli_w.dumps(file_config), TRIALS_FILE: trials_text})

    note = ""
    if missing_searches:
        note = f"Runs of {study_path} are on the custom track until you tune {', '.join(missing_searches)}."
    return TuningReport(_export_study(tuned_study, trials, selection, output_directory), searches, metric, note)
