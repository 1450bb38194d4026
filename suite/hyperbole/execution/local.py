"""The executor for this machine, with one worker process for each share of the cores or for each GPU."""

from collections import deque
from collections.abc import Generator, Iterator
from multiprocessing.connection import wait
from typing import Self

import torch
from loky import cpu_count

from hyperbole.core.memory import get_memory_limit
from hyperbole.engine.cuda.stream_scheduler import MAX_STREAMS
from hyperbole.engine.devices import choose_devices, describe_device
from hyperbole.execution.executor import Executor, Observer, Worker, make_attempt
from hyperbole.execution.messages import Attempt, JobCancelled, Message, RetryableFailure, StatusMessage
from hyperbole.execution.results import make_failed_result
from hyperbole.execution.worker import execute_attempt
from hyperbole.execution.worker_process import WorkerProcess
from hyperbole.planning.job import Job
from hyperbole.store.queries import Result

_MAX_DEFAULT_PROCESSES = 8
_MAX_DEFAULT_SLOTS = 16
_BYTES_PER_JOB = 4 * 2**30
_POLL_SECONDS = 1


def get_default_slot_count(gpu: torch.device) -> int:
    """Return the number of concurrent runs that the memory of `gpu` allows."""
    memory_bound = torch.cuda.get_device_properties(gpu).total_memory // _BYTES_PER_JOB
    return max(min(memory_bound, _MAX_DEFAULT_SLOTS), 1)


def _make_cpu_workers(concurrency: int | None) -> list[Worker]:
    core_count = min(torch.get_num_threads(), cpu_count())
    if concurrency is None:
        memory_bound = get_memory_limit() // _BYTES_PER_JOB
        concurrency = max(min(core_count, _MAX_DEFAULT_PROCESSES, memory_bound), 1)
    thread_count = max(core_count // concurrency, 1)
    return [Worker(f"cpu-{index}", torch.device("cpu"), thread_count) for index in range(concurrency)]


def _make_gpu_workers(gpus: list[torch.device], concurrency: int | None) -> list[Worker]:
    workers = []
    for index, gpu in enumerate(gpus):
        if concurrency is None:
            slot_count = get_default_slot_count(gpu)
        else:
            round_robin_share = len(range(index, concurrency, len(gpus)))
            slot_count = min(round_robin_share, MAX_STREAMS)
        if slot_count:
            workers.append(Worker(str(gpu), gpu, thread_count=1, slot_count=slot_count))
    return workers


class LocalExecutor(Executor):
    """Starts each worker's process when the worker receives its first attempt."""

    def __init__(self, workers: list[Worker]) -> None:
        self.device_type = workers[0].device.type
        self._workers = workers
        self._processes: dict[Worker, WorkerProcess] = {}

    @classmethod
    def from_device(cls, device: str, concurrency: int | None) -> Self:
        """Divide the cores or the GPUs of `device` among `concurrency` runs.

        The division is independent of the study, because the thread count can change metric values.
        """
        devices = choose_devices(device)
        if devices[0].type == "cpu":
            return cls(_make_cpu_workers(concurrency))
        return cls(_make_gpu_workers(devices, concurrency))

    def describe_workers(self, pending_count: int) -> str:
        devices = dict.fromkeys(worker.device for worker in self._workers)
        device_names = ", ".join(f"{device} ({describe_device(device)})" for device in devices)
        slot_count = sum(worker.slot_count for worker in self._workers)
        concurrency = min(slot_count, pending_count)
        return f"Device: {device_names}. {concurrency} at a time, with {self._workers[0].thread_count} thread(s) each"

    def list_workers(self) -> list[Worker]:
        return self._workers

    def submit_attempt(self, worker: Worker, attempt: Attempt) -> None:
        if worker not in self._processes:
            self._processes[worker] = WorkerProcess(worker)
        self._processes[worker].send_attempt(attempt)

    def receive_messages(self) -> Iterator[Message]:
        connections = [process.connection for process in self._processes.values()]
        ready_connections = wait(connections, timeout=_POLL_SECONDS)
        for worker, process in list(self._processes.items()):
            if process.connection not in ready_connections:
                continue
            message = process.receive_message()
            if message is None:
                yield from self._remove_process(worker, "its process died, perhaps for lack of memory")
                continue
            yield message
            if isinstance(message, RetryableFailure) and message.is_fatal:
                yield from self._remove_process(worker, "another run in its process caused a CUDA error")

    def _remove_process(self, worker: Worker, reason: str) -> list[RetryableFailure]:
        """Kill the process of `worker`, and return a failure for each run that it was executing."""
        process = self._processes.pop(worker)
        process.close()
        return [RetryableFailure(key, reason) for key in process.running_keys]

    def close(self) -> None:
        while self._processes:
            _, process = self._processes.popitem()
            process.close()

    def run_jobs(self, pending_jobs: deque[Job], observer: Observer) -> Generator[Result, None, None]:
        """Execute `pending_jobs` as `Executor.run_jobs` does, but in this process if CPU runs cannot overlap."""
        concurrency = min(len(self._workers), len(pending_jobs))
        if self.device_type != "cpu" or concurrency > 1:
            yield from super().run_jobs(pending_jobs, observer)
        while pending_jobs:
            attempt = make_attempt(pending_jobs.popleft(), self._workers[0], observer)
            yield _execute_in_process(attempt, observer)


def _execute_in_process(attempt: Attempt, observer: Observer) -> Result:
    """Execute `attempt` without retries. An exception of `observer` propagates, and is not recorded as the model's."""

    def forward_message(message: StatusMessage) -> None:
        try:
            observer.handle_message(message)
        except Exception as error:
            raise JobCancelled from error

    try:
        final_message = execute_attempt(attempt, forward_message)
    except JobCancelled as cancellation:
        raise cancellation.__cause__ or cancellation from None
    if isinstance(final_message, RetryableFailure):
        return make_failed_result(attempt, final_message.reason)
    return final_message
