"""The functions that a Dask worker executes. The scheduler imports this module too, so heavy imports are deferred."""

import os
import pickle
from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    from hyperbole.execution.messages import FinalMessage, StatusMessage

_message_queues: dict[str, deque["StatusMessage"]] = {}
"""The messages that the client has not collected yet, by task name."""


class WorkerInfo(TypedDict):
    """A plain dictionary, so that a client with another version of hyperbole can unpickle it."""

    versions: dict[str, str]
    gpu_count: int


def get_worker_info() -> WorkerInfo:
    import torch

    from hyperbole.execution.versions import get_software_versions

    return WorkerInfo(versions=get_software_versions(), gpu_count=torch.cuda.device_count())


def execute_task(task_name: str, payload: bytes) -> "FinalMessage | None":
    """Execute the pickled `Attempt` in `payload`. Return None if the task is cancelled."""
    from distributed import get_worker

    from hyperbole.core import disk_cache
    from hyperbole.execution.messages import JobCancelled
    from hyperbole.execution.worker import execute_attempt

    worker = get_worker()
    attempt = pickle.loads(payload)
    queue: deque[StatusMessage] = deque()
    _message_queues[task_name] = queue

    def enqueue_message(message: "StatusMessage") -> None:
        # Dask cannot stop a thread. It only changes the task's state, also when the client disconnects.
        task = worker.state.tasks.get(task_name)
        if task is None or task.state != "executing":
            raise JobCancelled
        queue.append(message)

    cache_directory = Path(worker.local_directory, f"hyperbole-{attempt.device.type}-{attempt.thread_count}")
    cache_directory.mkdir(mode=0o700, exist_ok=True)
    disk_cache.cache_directory.set(cache_directory)
    try:
        return execute_attempt(attempt, enqueue_message)
    except JobCancelled:
        return None
    finally:
        del _message_queues[task_name]


def collect_messages(task_names: list[str]) -> list["StatusMessage"]:
    """Remove and return the queued messages of those of `task_names` that run on this worker."""
    messages = []
    for task_name in task_names:
        queue = _message_queues.get(task_name, deque())
        messages += [queue.popleft() for _ in range(len(queue))]
    return messages


def exit_process() -> None:
    """Exit without a graceful shutdown, after which a nanny would not start another worker."""
    os._exit(1)
