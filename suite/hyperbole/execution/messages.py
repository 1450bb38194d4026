"""The messages between a command and its workers. Each `key` is the key of a run."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from hyperbole.planning.job import Job
from hyperbole.store.queries import Result


@dataclass(frozen=True)
class Attempt:
    """A job, with the resources and the checkpoint for one execution of it."""

    job: Job
    device: torch.device
    thread_count: int
    checkpoint: bytes
    """The checkpoint to resume from, or empty."""
    checkpoint_interval_seconds: float
    is_interleaved: bool = False
    """Whether the run yields to other runs in its process after each epoch."""
    allows_capture: bool = True
    """Whether training steps may be captured as CUDA graphs."""


@dataclass(frozen=True)
class ProgressMessage:
    key: str
    finished_epochs: int
    max_epochs: int


@dataclass(frozen=True)
class CheckpointMessage:
    key: str
    checkpoint: bytes


@dataclass(frozen=True)
class RetryableFailure:
    """A failure of the process or the device, after which another attempt may succeed."""

    key: str
    reason: str
    is_fatal: bool = False
    """Whether the worker process must be replaced."""


StatusMessage = ProgressMessage | CheckpointMessage
"""Sent while an attempt is running."""
FinalMessage = Result | RetryableFailure
"""Sent once, when an attempt ends."""
Message = StatusMessage | FinalMessage
MessageCallback = Callable[[StatusMessage], None]


class JobCancelled(BaseException):
    """Raised by a `MessageCallback` to stop a run without a result."""
