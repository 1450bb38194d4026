"""The executor for a Dask cluster. Data, code and checkpoints are sent as messages, so no file system is shared."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING
from uuid import uuid4

import cloudpickle
import torch

from hyperbole.core.errors import InputError
from hyperbole.engine.cuda.stream_scheduler import MAX_STREAMS
from hyperbole.execution import dask_worker
from hyperbole.execution.executor import Executor, Worker
from hyperbole.execution.messages import Attempt, FinalMessage, Message, RetryableFailure
from hyperbole.execution.versions import get_software_versions

if TYPE_CHECKING:
    from distributed import Client, Future

logger = logging.getLogger(__name__)
_CONNECT_TIMEOUT_SECONDS = 10
_RESULT_TIMEOUT_SECONDS = 60
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class _Task:
    worker_address: str
    run_key: str


def _connect_client(address: str) -> "Client":
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler requires Dask. Install hyperbole with its `cluster` extra.") from None
    try:
        return Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot connect to a Dask scheduler at {address}: {error}") from None


class ClusterExecutor(Executor):
    """A CPU worker executes one run on all of its threads. A GPU worker executes one run on each thread."""

    def __init__(self, address: str, device: str) -> None:
        """Connect to the scheduler at `address`, and wait until it has a usable worker."""
        if device not in ("auto", "cpu", "cuda"):
            raise InputError(
                f"with --scheduler, the device must be auto, cpu or cuda, not {device!r}. "
                "Each worker uses its first visible GPU."
            )
        self.device_type = device
        self._address = address
        self._client = _connect_client(address)
        self._accepted_workers: dict[str, Worker] = {}
        self._rejection_reasons: dict[str, str] = {}
        self._stopped_addresses: set[str] = set()
        self._tasks: dict[Future, _Task] = {}
        self._logged_warnings: set[str] = set()
        try:
            while not self.list_workers():
                time.sleep(_POLL_SECONDS)
        except BaseException:
            self.close()
            raise

    def describe_workers(self, pending_count: int) -> str:
        return f"Cluster: {self._address}, with {len(self.list_workers())} worker(s) on {self.device_type}"

    def _get_thread_counts(self) -> dict[str, int]:
        """Return the thread count of each connected worker, by address."""
        try:
            thread_counts = self._client.nthreads()
        except Exception as error:
            raise ConnectionError(
                f"lost the connection to the scheduler at {self._address}. Repeat the command to resume."
            ) from error
        return {address: count for address, count in thread_counts.items() if address not in self._stopped_addresses}

    def _call_workers[T](
        self, addresses: list[str], function: Callable[..., T], *arguments: object
    ) -> dict[str, T | BaseException]:
        """Call `function` on each worker. The response of a worker that has just died is an OSError."""
        if not addresses:
            return {}
        try:
            return self._client.run(function, *arguments, workers=addresses, on_error="return")
        except Exception:
            self._get_thread_counts()  # This raises a clearer error if the scheduler is the cause.
            raise

    def _find_rejection_reason(self, info: dask_worker.WorkerInfo) -> str | None:
        for package, expected_version in get_software_versions().items():
            worker_version = info["versions"].get(package)
            if worker_version != expected_version:
                return f"has another version of {package} ({worker_version}) than this command ({expected_version})"
        if self.device_type == "cuda" and not info["gpu_count"]:
            return "has no GPU"
        return None

    def _register_worker(self, address: str, thread_count: int, info: dask_worker.WorkerInfo | BaseException) -> None:
        """Accept or reject a new worker. The first accepted worker resolves the device ``auto``."""
        if isinstance(info, BaseException):
            self._rejection_reasons[address] = f"The worker at {address} cannot load hyperbole: {info!r}."
            return
        reason = self._find_rejection_reason(info)
        if reason is not None:
            self._rejection_reasons[address] = f"The worker at {address} {reason}."
            return
        if self.device_type == "auto":
            self.device_type = "cuda" if info["gpu_count"] else "cpu"
        if self.device_type == "cpu":
            worker = Worker(address, torch.device("cpu"), thread_count)
        else:
            slot_count = min(thread_count, MAX_STREAMS)
            worker = Worker(address, torch.device("cuda", 0), thread_count=1, slot_count=slot_count)
        self._accepted_workers[address] = worker

    def list_workers(self) -> list[Worker]:
        thread_counts = self._get_thread_counts()
        known_addresses = self._accepted_workers.keys() | self._rejection_reasons.keys()
        new_addresses = [address for address in thread_counts if address not in known_addresses]
        for address, info in self._call_workers(new_addresses, dask_worker.get_worker_info).items():
            if not isinstance(info, OSError):
                self._register_worker(address, thread_counts[address], info)

        workers = [worker for address, worker in self._accepted_workers.items() if address in thread_counts]
        reasons = [reason for address, reason in self._rejection_reasons.items() if address in thread_counts]
        if reasons and not self._accepted_workers:
            raise InputError(f"no worker can be used. {reasons[0]}")
        current_warnings = {f"{reason} It is excluded." for reason in reasons}
        if not workers:
            current_warnings.add(f"Waiting for a worker to join {self._address}.")
        for warning in sorted(current_warnings - self._logged_warnings):
            logger.warning("%s", warning)
        self._logged_warnings = current_warnings
        return workers

    def submit_attempt(self, worker: Worker, attempt: Attempt) -> None:
        task_name = f"hyperbole-{uuid4().hex}"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            future = self._client.submit(
                dask_worker.execute_task, task_name, cloudpickle.dumps(attempt), key=task_name, workers=[worker.name]
            )
        self._tasks[future] = _Task(worker.name, attempt.job.run.key)

    def receive_messages(self) -> Iterator[Message]:
        from distributed import wait

        if not self._tasks:
            time.sleep(_POLL_SECONDS)
            return
        with suppress(TimeoutError, CancelledError), self._client.as_current():
            wait(list(self._tasks), _POLL_SECONDS, "FIRST_COMPLETED")
        connected_addresses = set(self._get_thread_counts())
        busy_addresses = connected_addresses & {task.worker_address for task in self._tasks.values()}
        task_names = [future.key for future in self._tasks]
        for response in self._call_workers(list(busy_addresses), dask_worker.collect_messages, task_names).values():
            if isinstance(response, list):
                yield from response

        for future, task in list(self._tasks.items()):
            is_connected = task.worker_address in connected_addresses
            if is_connected and not future.done():
                continue
            message = _fetch_final_message(future, task) if is_connected else None
            if message is None:
                message = RetryableFailure(task.run_key, f"the worker at {task.worker_address} was lost")
            del self._tasks[future]
            future.release()
            if isinstance(message, RetryableFailure) and message.is_fatal:
                self._stop_worker(task.worker_address)
            yield message

    def _stop_worker(self, address: str) -> None:
        """Terminate a worker whose CUDA context is corrupt. Its nanny replaces it, and its other runs are retried."""
        self._stopped_addresses.add(address)
        self._call_workers([address], dask_worker.exit_process)

    def close(self) -> None:
        self._client.close()


def _fetch_final_message(future: "Future", task: _Task) -> FinalMessage | None:
    """Return the value of a completed `future`, which is None if the task was cancelled."""
    try:
        return future.result(_RESULT_TIMEOUT_SECONDS)
    except Exception as error:
        return RetryableFailure(task.run_key, f"the worker at {task.worker_address} failed: {error!r}")
