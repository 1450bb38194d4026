"""Assignment of jobs to workers, with retries after a worker fails."""

import logging
import os
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Protocol

import torch

from hyperbole.core.errors import InputError
from hyperbole.engine.training import checkpoints
from hyperbole.execution.messages import Attempt, Message, RetryableFailure, StatusMessage
from hyperbole.execution.results import make_failed_result
from hyperbole.planning.job import Job
from hyperbole.store.queries import Result

logger = logging.getLogger(__name__)
_MAX_ATTEMPTS = 3


@dataclass(frozen=True)
class Worker:
    name: str
    """Unique within its executor. For a Dask worker, it is the address."""
    device: torch.device
    thread_count: int
    """The number of CPU threads for each run."""
    slot_count: int = 1
    """The maximum number of concurrent runs."""


class Observer(Protocol):
    """Receives the progress of runs, and stores their checkpoints."""

    def handle_message(self, message: StatusMessage) -> None: ...

    def get_checkpoint(self, job: Job) -> bytes: ...


def _get_checkpoint_interval() -> float:
    value = os.environ.get("HYPERBOLE_CHECKPOINT_SECONDS")
    try:
        return float(value or checkpoints.DEFAULT_INTERVAL_SECONDS)
    except ValueError:
        raise InputError(f"HYPERBOLE_CHECKPOINT_SECONDS must be a number, not {value!r}.") from None


def make_attempt(job: Job, worker: Worker, observer: Observer) -> Attempt:
    """Return an attempt of `job` on `worker`, which resumes from the checkpoint that `observer` holds."""
    return Attempt(
        job=job,
        device=worker.device,
        thread_count=worker.thread_count,
        checkpoint_interval_seconds=_get_checkpoint_interval(),
        checkpoint=observer.get_checkpoint(job),
        is_interleaved=worker.slot_count > 1,
        allows_capture=not os.environ.get("HYPERBOLE_EAGER"),
    )


class Executor(ABC):
    """Schedules jobs. A subclass provides the workers and the transport of messages."""

    device_type: str

    @abstractmethod
    def describe_workers(self, pending_count: int) -> str:
        """Return a log line about the workers that will execute `pending_count` jobs."""

    @abstractmethod
    def list_workers(self) -> list[Worker]:
        """Return the workers that are usable now."""

    @abstractmethod
    def submit_attempt(self, worker: Worker, attempt: Attempt) -> None:
        """Start `attempt` on `worker`, without waiting for it."""

    @abstractmethod
    def receive_messages(self) -> Iterable[Message]:
        """Poll for messages, with a short timeout. Every attempt ends with a `FinalMessage`."""

    @abstractmethod
    def close(self) -> None:
        """Stop all running attempts, and release the workers."""

    def _list_free_slots(self, busy_workers: Iterable[Worker]) -> list[Worker]:
        """Return each worker once for each of its free slots, in the order that balances the load."""
        load = Counter(busy_workers)
        slots: list[tuple[int, Worker]] = []
        for worker in self.list_workers():
            slots += [(slot_index, worker) for slot_index in range(load[worker], worker.slot_count)]
        slots.sort(key=lambda slot: slot[0])
        return [worker for _, worker in slots]

    def run_jobs(self, pending_jobs: deque[Job], observer: Observer) -> Generator[Result, None, None]:
        """Execute `pending_jobs`, and yield each result when it is ready. The caller may append jobs meanwhile.

        After a `RetryableFailure`, a job resumes from its checkpoint. Its last attempt starts only when no other
        job is running, so that all memory is available to it.
        """
        running: dict[str, tuple[Worker, Attempt]] = {}
        failure_counts: Counter[str] = Counter()
        exclusive_jobs: deque[Job] = deque()
        while pending_jobs or exclusive_jobs or running:
            for worker in self._list_free_slots(worker for worker, _ in running.values()):
                if pending_jobs:
                    job = pending_jobs.popleft()
                elif exclusive_jobs and not running:
                    job = exclusive_jobs.popleft()
                else:
                    break
                attempt = make_attempt(job, worker, observer)
                running[job.run.key] = worker, attempt
                self.submit_attempt(worker, attempt)
            for message in self.receive_messages():
                if isinstance(message, Result):
                    del running[message.run.key]
                    yield message
                elif isinstance(message, RetryableFailure):
                    _, attempt = running.pop(message.key)
                    failure_counts[message.key] += 1
                    remaining_attempts = _MAX_ATTEMPTS - failure_counts[message.key]
                    if remaining_attempts == 0:
                        yield make_failed_result(attempt, f"{message.reason}, in {_MAX_ATTEMPTS} attempts")
                        continue
                    logger.warning("%s will be retried: %s.", attempt.job.run.title, message.reason)
                    queue = exclusive_jobs if remaining_attempts == 1 else pending_jobs
                    queue.append(attempt.job)
                else:
                    observer.handle_message(message)
