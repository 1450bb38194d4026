"""The `run` command: execute a study's missing runs, and write its tables."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hyperbole.commands.run_cache import STAMP_FILE, RunCacheStamp, write_tables
from hyperbole.core.errors import InputError
from hyperbole.core.manifest import find_changed_files
from hyperbole.execution.runner import JobRunner
from hyperbole.planning.job import Job
from hyperbole.planning.planner import Planner
from hyperbole.reports.rendering.text import make_slug
from hyperbole.reports.results import TABLE_FILES, Results
from hyperbole.store.queries import Result, read_results
from hyperbole.store.records import Index, Run
from hyperbole.store.run_store import INDEX_FILE, RunStore
from hyperbole.studies.indexing import merge_index
from hyperbole.studies.selection import Selection

logger = logging.getLogger(__name__)


def _run_distinct_jobs(jobs: Sequence[Job], runner: JobRunner, store: RunStore | None) -> Iterator[Result]:
    """Execute one job for each key. Variants with equal settings share a key, as do a deterministic run's seeds."""
    jobs_by_key = {job.run.key: job for job in jobs}
    return runner.run_jobs(deque(jobs_by_key.values()), len(jobs_by_key), store)


def _get_ranking_name(job: Job) -> str:
    run = job.run
    return f"rankings/{make_slug(run.dataset, run.model, str(run.seed))}-{run.key[:8]}-top{job.top_length}.trec"


def _update_index(store: RunStore, runs: Sequence[Run], selection: Selection) -> Index:
    """Merge `runs` into the index of `store`, and return the new index."""
    old_index = store.read_index() or Index(study=selection.study.name, runs=[])
    old_results = read_results(store, old_index.runs)
    index = merge_index(old_results, old_index.superseded, read_results(store, runs), selection)
    store.write_index(index)
    return index


def _preview_results(runs: Sequence[Run], store: RunStore | None, selection: Selection) -> list[Result]:
    """Return the results of a dry run. Write an index and tables only if `store` has no index yet."""
    if store is None:
        return [Result(run) for run in runs]
    if not (store.path / INDEX_FILE).exists():
        with store.acquire_lock():
            store.require_writable(TABLE_FILES)
            write_tables(store, _update_index(store, runs, selection))
    results = []
    for result in read_results(store, runs):
        is_stale = result.record and find_changed_files(result.record.manifest, selection.study.base_directory)
        results.append(Result(result.run) if is_stale else result)
    return results


def _run_in_memory(jobs: Sequence[Job], runner: JobRunner) -> list[Result]:
    results_by_key = {result.run.key: result for result in _run_distinct_jobs(jobs, runner, None)}
    results = []
    for job in jobs:
        shared_result = results_by_key[job.run.key]
        results.append(Result(job.run, shared_result.record, shared_result.per_query))
    return results


def _find_finished_keys(runs: Sequence[Run], store: RunStore, base_directory: Path) -> set[str]:
    """Return the keys of the `runs` that have a reusable record without an error."""
    finished_keys = set()
    for key in {run.key for run in runs}:
        stored = store.load_reusable_record(key, base_directory)
        if stored is not None and stored[0].error is None:
            finished_keys.add(key)
    return finished_keys


def _run_missing_jobs(jobs: Sequence[Job], store: RunStore, runner: JobRunner, finished_keys: set[str]) -> None:
    """Execute the jobs that lack a record or a requested ranking file."""
    missing_jobs = []
    for job in jobs:
        lacks_ranking = job.top_length and not (store.path / _get_ranking_name(job)).exists()
        if job.run.key not in finished_keys or lacks_ranking:
            missing_jobs.append(job)
    stored_count = len(jobs) - len(missing_jobs)
    if stored_count:
        device_type = runner.executor.device_type
        logger.info("%d of %d runs on %s are already in %s.", stored_count, len(jobs), device_type, store.path)
    for result in _run_distinct_jobs(missing_jobs, runner, store):
        if result.trec_run:
            ranking_names = [_get_ranking_name(job) for job in missing_jobs if job.run.key == result.run.key]
            store.write_files(dict.fromkeys(ranking_names, result.trec_run))


def _run_with_store(
    jobs: Sequence[Job], store: RunStore, runner: JobRunner, selection: Selection, stamp: RunCacheStamp | None
) -> list[Result]:
    runs = [job.run for job in jobs]
    with store.acquire_lock():
        ranking_names = [_get_ranking_name(job) for job in jobs if job.top_length]
        store.require_writable([INDEX_FILE, STAMP_FILE, *TABLE_FILES, *ranking_names])
        finished_keys = _find_finished_keys(runs, store, selection.study.base_directory)
        store.remove_checkpoints(finished_keys)  # A command may have been killed just after it saved a record.
        _update_index(store, runs, selection)
        try:
            _run_missing_jobs(jobs, store, runner, finished_keys)
        finally:
            # This also runs after Ctrl-C, so that the tables always match the index.
            index = _update_index(store, runs, selection)
            results = write_tables(store, index)
        if stamp is not None:
            datasets = dict.fromkeys(job.dataset for job in jobs)
            stamp.write_stamp(store, index, runs, [dataset.data for dataset in datasets])
    logger.info("The tables and results.csv are in %s.", store.path)
    results_by_identity = {result.run.identity: result for result in results}
    return [results_by_identity[run.identity] for run in runs]


def run_study(
    selection: Selection,
    output_directory: Path | None,
    runner: JobRunner,
    top_length: int = 0,
    stamp: RunCacheStamp | None = None,
    dry_run: bool = False,
) -> Results:
    """Plan the runs of `selection`, and execute those that are missing.

    Args:
        selection: The data sets, models and seeds to run.
        output_directory: Where records are reused from and stored. With None, no file is read or written.
        runner: Executes the jobs.
        top_length: The length of the top lists to write as TREC runs, or 0 for none.
        stamp: Written to `output_directory` at the end, so that the next identical command skips planning.
        dry_run: Whether to return after planning, without training.

    Returns:
        One result for each planned run, in the order of the plan.

    Raises:
        InputError: The study or `top_length` is invalid, or `output_directory` is locked or not writable.
    """
    if top_length < 0:
        raise InputError(f"top must be 0 or more, not {top_length}.")
    if top_length and output_directory is None:
        raise InputError(f"top={top_length} requires `out`, the directory for the top lists.")
    planner = Planner(selection, runner.executor.device_type)
    jobs = []
    for job in planner.plan_jobs():
        run = job.run.model_copy(update={"reading": selection.reading_name})
        jobs.append(replace(job, run=run, top_length=0 if run.external else top_length))
    store = None if output_directory is None else RunStore(output_directory)
    if dry_run:
        results = _preview_results([job.run for job in jobs], store, selection)
    elif store is None:
        results = _run_in_memory(jobs, runner)
    else:
        results = _run_with_store(jobs, store, runner, selection, stamp)
    return Results(selection.study.name, results)
