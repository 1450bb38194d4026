"""The entry point of this package: execute jobs, display their progress, and store their records."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from hyperbole.core.disk_cache import open_disk_cache
from hyperbole.core.errors import InputError
from hyperbole.execution.dask_executor import ClusterExecutor
from hyperbole.execution.executor import Executor
from hyperbole.execution.local import LocalExecutor
from hyperbole.execution.messages import ProgressMessage, StatusMessage
from hyperbole.execution.progress import StudyProgress
from hyperbole.planning.job import Job
from hyperbole.store.queries import Result
from hyperbole.store.records import Run
from hyperbole.store.run_store import RunStore

logger = logging.getLogger(__name__)


@dataclass
class _RunObserver:
    """Updates `progress`, and saves checkpoints in `store` or, if that is None, in memory."""

    progress: StudyProgress
    store: RunStore | None
    runs: dict[str, Run] = field(default_factory=dict)
    memory_checkpoints: dict[str, bytes] = field(default_factory=dict)

    def get_checkpoint(self, job: Job) -> bytes:
        key = job.run.key
        self.runs[key] = job.run
        checkpoint = self.memory_checkpoints.get(key, b"") if self.store is None else self.store.read_checkpoint(key)
        if checkpoint:
            logger.info("%s resumes from its checkpoint.", job.run.title)
        return checkpoint

    def handle_message(self, message: StatusMessage) -> None:
        if isinstance(message, ProgressMessage):
            self.progress.update_epoch(self.runs[message.key], message.finished_epochs, message.max_epochs)
        elif self.store is None:
            self.memory_checkpoints[message.key] = message.checkpoint
        else:
            self.store.save_checkpoint(message.key, message.checkpoint)


@dataclass(frozen=True)
class JobRunner:
    executor: Executor
    show_progress: bool

    @classmethod
    @contextmanager
    def open_executor(
        cls, device: str, concurrency: int | None, scheduler_address: str | None, show_progress: bool
    ) -> Iterator["JobRunner"]:
        """Yield a runner with an executor and a disk cache, and close both on exit.

        The first three arguments are the fields of `ExecutionOptions`.

        Raises:
            InputError: The options are invalid, or the device or the cluster is unavailable.
        """
        if concurrency is not None and concurrency < 1:
            raise InputError(f"--jobs must be 1 or more, not {concurrency}.")
        if concurrency is not None and scheduler_address is not None:
            raise InputError("--jobs cannot be combined with --scheduler, whose workers determine the concurrency.")
        executor: Executor
        if scheduler_address is None:
            executor = LocalExecutor.from_device(device, concurrency)
        else:
            executor = ClusterExecutor(scheduler_address, device)
        with open_disk_cache(), closing(executor):
            yield cls(executor, show_progress)

    def run_jobs(self, pending_jobs: deque[Job], run_count: int, store: RunStore | None) -> Iterator[Result]:
        """Execute jobs, and yield their results in the order of completion.

        Args:
            pending_jobs: The queue of jobs. The caller may append to it between results.
            run_count: The expected number of jobs, including those that will be appended.
            store: Receives the checkpoints, and each record before it is yielded. With None, nothing is written.
        """
        if not pending_jobs:
            return
        logger.info("%s. %d run(s) to execute.", self.executor.describe_workers(len(pending_jobs)), run_count)
        with StudyProgress(run_count, self.show_progress) as progress:
            observer = _RunObserver(progress, store)
            for result in self.executor.run_jobs(pending_jobs, observer):
                assert result.record is not None
                observer.memory_checkpoints.pop(result.run.key, None)
                if store is not None:
                    store.save_record(result.record, result.per_query)
                yield result
                progress.mark_finished(result)
