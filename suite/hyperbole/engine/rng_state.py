"""The state of the global random number generators."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor


class RngState(TypedDict):
    """Generator states, in types that `torch.load(weights_only=True)` accepts."""

    python: tuple[object, ...]
    numpy: tuple[Any, ...]
    torch_cpu: Tensor
    torch_cuda: NotRequired[Tensor]


def seed_generators(seed: int) -> None:
    """Seed the global generators of Python, numpy and torch. RecBole's models use all three."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.manual_seed(seed)


def get_rng_state(device: torch.device | None = None) -> RngState:
    """Return the state of the host's generators, and of the generator of `device` if it is a GPU."""
    algorithm, key, *remaining_fields = np.random.get_state()  # noqa: NPY002
    numpy_state = (algorithm, np.asarray(key).tolist(), *remaining_fields)
    state = RngState(python=random.getstate(), numpy=numpy_state, torch_cpu=torch.get_rng_state())
    if device and device.type == "cuda":
        state["torch_cuda"] = torch.cuda.get_rng_state(device)
    return state


def set_rng_state(state: RngState, device: torch.device | None = None) -> None:
    """Restore a state that `get_rng_state` returned for the same type of device."""
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])  # noqa: NPY002
    torch.set_rng_state(state["torch_cpu"])
    if device and device.type == "cuda":
        torch.cuda.set_rng_state(state["torch_cuda"], device)


@contextmanager
def preserve_rng_state(device: torch.device | None = None) -> Iterator[None]:
    """Restore the host's generators on exit, and the generator of `device` if it is a GPU."""
    state = get_rng_state(device)
    try:
        yield
    finally:
        set_rng_state(state, device)
