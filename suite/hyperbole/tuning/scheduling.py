"""Execute the jobs of several searches concurrently, and reuse the stored ones."""

from collections import deque
from collections.abc import Mapping

from hyperbole.execution.runner import JobRunner
from hyperbole.planning.job import Job
from hyperbole.store.queries import Result
from hyperbole.store.run_store import RunStore
from hyperbole.tuning.search import Search


class _Scheduler:
    """Resumes each search once its whole batch has results, so the order of completion affects no search."""

    def __init__(self, trial_counts: Mapping[Search, int], store: RunStore) -> None:
        self.job_queue: deque[Job] = deque()
        self.remaining_job_counts = {search: search.estimate_job_count(count) for search, count in trial_counts.items()}
        self._store = store
        self._generators = {search: search.iterate_batches(count) for search, count in trial_counts.items()}
        self._pending_batches: dict[Search, list[Job]] = {}
        self._results: dict[str, Result] = {}
        self._requested_keys: set[str] = set()
        for search, generator in self._generators.items():
            self._request_batch(search, next(generator))
            self._advance_search(search)

    def _request_batch(self, search: Search, jobs: list[Job]) -> None:
        """Load the stored result of each job, and enqueue those that are missing or failed."""
        self._pending_batches[search] = jobs
        for job in jobs:
            if job.run.key in self._requested_keys:
                continue
            self._requested_keys.add(job.run.key)
            stored_run = self._store.load_reusable_record(job.run.key, job.study_directory)
            if stored_run is None or stored_run[0].error is not None:
                self.job_queue.append(job)
            else:
                self._results[job.run.key] = Result(job.run, *stored_run)
                self.remaining_job_counts[search] -= 1

    def _advance_search(self, search: Search) -> None:
        """Resume `search` until it finishes, or waits for a job."""
        while all(job.run.key in self._results for job in self._pending_batches[search]):
            results = [self._results[job.run.key] for job in self._pending_batches.pop(search)]
            try:
                jobs = self._generators[search].send(results)
            except StopIteration:
                self.remaining_job_counts[search] = 0
                return
            self._request_batch(search, jobs)

    def add_result(self, result: Result) -> None:
        self._results[result.run.key] = result
        for search in list(self._pending_batches):
            self._advance_search(search)


def run_searches(trial_counts: Mapping[Search, int], store: RunStore, runner: JobRunner) -> None:
    """Run each search until it has a decision, or all of its trials have failed.

    Args:
        trial_counts: The total number of trials for each search.
        store: Provides finished fits, and stores new ones.
        runner: Executes the jobs.
    """
    scheduler = _Scheduler(trial_counts, store)
    job_count = sum(scheduler.remaining_job_counts.values())
    for result in runner.run_jobs(scheduler.job_queue, job_count, store):
        scheduler.add_result(result)
