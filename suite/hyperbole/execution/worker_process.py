"""A local worker process: its main loop, and the parent's handle to it."""

import gc
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

import cloudpickle
import psutil
from loky.backend import get_context

from hyperbole.core import disk_cache
from hyperbole.execution.executor import Worker
from hyperbole.execution.messages import Attempt, Message, RetryableFailure
from hyperbole.execution.worker import execute_attempt
from hyperbole.store.queries import Result

_PARENT_POLL_SECONDS = 0.5


def _exit_with_parent(parent_pid: int) -> None:
    """Exit when the process `parent_pid` ends. A parent that receives SIGKILL cannot terminate its workers."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


def _serve_attempts(connection: Connection, slot_count: int, parent_pid: int, cache_directory: Path | None) -> None:
    """Receive attempts from `connection`, and execute them on `slot_count` threads."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and terminates the workers.
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    sys.stdout = sys.stderr
    send_lock = threading.Lock()
    thread_pool = ThreadPoolExecutor(slot_count)
    if slot_count > 1:
        import_module("torch._dynamo")  # Every optimiser imports it.
        gc.freeze()  # A garbage collection follows each CUDA run, and need not scan the imported modules.

    def send_message(message: Message) -> None:
        with send_lock:
            connection.send(message)

    def execute_payload(payload: bytes) -> None:
        try:
            disk_cache.cache_directory.set(cache_directory)
            attempt = pickle.loads(payload)
            send_message(execute_attempt(attempt, send_message))
        except BaseException:
            if os.getppid() == parent_pid:
                traceback.print_exc()
            os._exit(1)

    with suppress(EOFError, OSError):
        while True:
            if slot_count > 1:
                thread_pool.submit(execute_payload, connection.recv_bytes())
            else:
                # The allocator reuses the main thread's memory faster than that of other threads.
                execute_payload(connection.recv_bytes())
    os._exit(0)


class WorkerProcess:
    """Starts the process of `worker`, with a private pipe, so that a crash affects only its own runs."""

    def __init__(self, worker: Worker) -> None:
        self.connection, child_connection = Pipe()
        self.running_keys: set[str] = set()
        # A send blocks when the pipe's buffer is full, and the parent must continue to read meanwhile.
        self._sender = ThreadPoolExecutor(1)
        # Unlike multiprocessing, loky does not execute the caller's main script again.
        self._process = get_context("loky").Process(
            target=_serve_attempts,
            args=(child_connection, worker.slot_count, os.getpid(), disk_cache.cache_directory.get()),
            env={"OMP_NUM_THREADS": str(worker.thread_count)},
        )
        self._process.start()
        child_connection.close()

    def send_attempt(self, attempt: Attempt) -> None:
        self.running_keys.add(attempt.job.run.key)
        self._sender.submit(self.connection.send_bytes, cloudpickle.dumps(attempt))

    def receive_message(self) -> Message | None:
        """Return the next message, or None if the process has died."""
        try:
            message: Message = self.connection.recv()
        except (EOFError, OSError):
            return None
        if isinstance(message, Result):
            self.running_keys.remove(message.run.key)
        elif isinstance(message, RetryableFailure):
            self.running_keys.remove(message.key)
        return message

    def close(self) -> None:
        """Kill the process, and release its pipe."""
        with suppress(psutil.NoSuchProcess):
            psutil.Process(self._process.pid).kill()
        self._process.join()
        self._sender.shutdown(cancel_futures=True)
        self.connection.close()
