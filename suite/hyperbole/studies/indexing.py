"""Merge a command's runs into the index of an output directory, keeping every finished run that is still current."""

from collections import defaultdict
from collections.abc import Sequence

from hyperbole.store.queries import Result
from hyperbole.store.records import Index, Run
from hyperbole.studies.schema import Study
from hyperbole.studies.selection import Selection
from hyperbole.studies.staleness import is_current

RowKey = tuple[object, ...]


def _get_row_key(run: Run) -> RowKey:
    """Return the fields that the runs of one table row share."""
    return run.study, *run.cell, run.config_hash


def _find_outdated_rows(indexed: Sequence[Result], planned: Sequence[Result], study: Study) -> set[RowKey]:
    """Return the rows of `indexed` that `study` no longer declares, or that the `planned` runs replace."""
    planned_data_hashes = {result.run.dataset: result.run.data_hash for result in planned}
    planned_row_keys = {result.run.cell: _get_row_key(result.run) for result in planned}
    planned_run_keys = {(_get_row_key(result.run), result.run.seed): result.run.key for result in planned}
    finished_seeds: dict[RowKey, set[int]] = defaultdict(set)
    for result in (*indexed, *planned):
        if result.finished:
            finished_seeds[_get_row_key(result.run)].add(result.run.seed)

    outdated_rows = set()
    for result in indexed:
        run = result.run
        row_key = _get_row_key(run)
        if run.study != study.name or row_key in outdated_rows:
            continue
        has_changed_data = planned_data_hashes.get(run.dataset, run.data_hash) != run.data_hash
        has_changed_split = planned_run_keys.get((row_key, run.seed), run.key) != run.key
        # A row of another engine or device stays until the planned row has all of its seeds.
        new_row_key = planned_row_keys.get(run.cell, row_key)
        is_replaced = new_row_key != row_key and finished_seeds[row_key] <= finished_seeds[new_row_key]
        if has_changed_data or has_changed_split or is_replaced or not is_current(result, study):
            outdated_rows.add(row_key)
    return outdated_rows


def merge_index(
    indexed: Sequence[Result], superseded: Sequence[Run], planned: Sequence[Result], selection: Selection
) -> Index:
    """Return the index of the `planned` runs and of each `indexed` run that is still current.

    Args:
        indexed: The runs of the existing index. Those of other studies are always retained.
        superseded: The superseded runs of the existing index. A finished run that is outdated joins them.
        planned: The runs of this command.
        selection: The selection that `planned` comes from.
    """
    study_name = selection.study.name
    planned_identities = {result.run.identity for result in planned}
    planned_cells = {(result.run.study, result.run.cell) for result in planned}
    outdated_rows = _find_outdated_rows(indexed, planned, selection.study)
    retained_runs = []
    superseded_runs = list(superseded)
    for result in indexed:
        run = result.run
        is_abandoned = not result.finished and (run.study, run.cell) in planned_cells
        if run.identity in planned_identities or is_abandoned:
            continue
        if _get_row_key(run) not in outdated_rows:
            retained_runs.append(run)
        elif result.finished:
            superseded_runs.append(run)

    runs = [result.run for result in planned] + retained_runs
    study_runs = [run for run in runs if run.study == study_name]
    other_study_runs = [run for run in runs if run.study != study_name]
    if retained_runs:
        study_runs.sort(key=selection.get_sort_key)
    superseded_by_identity = {run.identity: run for run in superseded_runs if run.identity not in planned_identities}
    return Index(study=study_name, runs=other_study_runs + study_runs, superseded=list(superseded_by_identity.values()))
