"""Cooperative scheduling of several runs in one process, of which only one executes Python at a time.

A run launches an epoch on its CUDA stream and then yields control, so the GPU executes all runs concurrently.
The global generators are swapped at each switch, so a run draws the same random numbers as it would alone.
"""

import gc
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from hyperbole.engine.rng_state import preserve_rng_state

MAX_STREAMS = 32
"""torch assigns this many streams per device round-robin, so additional runs would share a stream."""
_wait_queue: deque[threading.Event] = deque()
"""One event for each run. The run at index 0 is the active one."""
_queue_lock = threading.Lock()
_thread_state = threading.local()


def _enqueue_and_wait(event: threading.Event) -> None:
    with _queue_lock:
        _wait_queue.append(event)
        _wait_queue[0].set()
    event.wait()


def _dequeue_and_notify(event: threading.Event) -> None:
    with _queue_lock:
        _wait_queue.remove(event)
        event.clear()
        if _wait_queue:
            _wait_queue[0].set()


@contextmanager
def _use_cuda_stream(device: torch.device) -> Iterator[tuple[Callable[[], object], Callable[[], bool]]]:
    """Activate this thread's CUDA stream and a new generator state.

    Yields:
        A function that reactivates the generator state, and one that returns whether the stream is idle.
    """
    if device.type != "cuda":
        yield lambda: None, lambda: True
        return
    with torch.cuda.device(device):
        torch.cuda.init()
        streams = vars(_thread_state).setdefault("streams", {})
        if device not in streams:
            streams[device] = torch.cuda.Stream(device)
        # A graph references the state object that it was captured with, so the object is swapped, not overwritten.
        default_generator = torch.cuda.default_generators[device.index]
        run_state = torch.Generator(device)
        previous_state = default_generator.graphsafe_get_state()
        default_generator.graphsafe_set_state(run_state)
        try:
            with torch.cuda.stream(streams[device]):
                yield lambda: default_generator.graphsafe_set_state(run_state), streams[device].query
        finally:
            default_generator.graphsafe_set_state(previous_state)
            # After a device-side assertion this raises AcceleratorError, whichever error the run itself raised.
            streams[device].synchronize()
            # The allocator caches blocks for each stream and each graph pool, and no other run can reuse them.
            gc.collect()
            torch.cuda.empty_cache()


@contextmanager
def acquire_run_slot(device: torch.device) -> Iterator[Callable[[], None]]:
    """Block until this run is the active one.

    Yields:
        A function that yields control to the other runs until this run's stream on `device` is idle.
    """
    event = threading.Event()

    def yield_control() -> None:
        while len(_wait_queue) > 1:
            with preserve_rng_state():
                _dequeue_and_notify(event)
                _enqueue_and_wait(event)
            restore_generator()
            if is_stream_idle():
                return

    try:
        _enqueue_and_wait(event)
        with preserve_rng_state(), _use_cuda_stream(device) as (restore_generator, is_stream_idle):
            yield yield_control
    finally:
        _dequeue_and_notify(event)
