"""Device selection, and the process settings that speed up training on a CPU."""

import ctypes
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch
from threadpoolctl import ThreadpoolController

from hyperbole.core.errors import InputError

_OMP_PAUSE_SOFT = 1
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def choose_devices(name: str) -> list[torch.device]:
    """Resolve a device name.

    Args:
        name: `auto`, `cpu`, `cuda:N`, or `cuda` for all GPUs.

    Raises:
        InputError: If `name` is invalid, or the GPU does not exist.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return [torch.device("cpu")]
    match = re.fullmatch(r"cuda(?::([0-9]+))?", name)
    if match is None:
        raise InputError(f"unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    first_index = int(match[1] or 0)
    gpu_count = torch.cuda.device_count()
    if first_index >= gpu_count:
        description = f"{gpu_count} GPU(s), indexed from 0" if gpu_count else "no GPU"
        raise InputError(f"the device {name} is not available: torch {torch.__version__} finds {description}.")
    indices = [first_index] if match[1] else range(gpu_count)
    return [torch.device("cuda", index) for index in indices]


@cache
def describe_device(device: torch.device) -> str:
    """Return the model name of the GPU or CPU."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo_path = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.+)", cpuinfo_path.read_text()) if cpuinfo_path.exists() else []
    return names[0] if names else platform.processor() or platform.machine()


@cache
def configure_malloc() -> None:
    """Stop glibc from returning freed tensors to the OS, which causes page faults in every training step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # The upper limit of glibc's dynamic threshold.
        mallopt(_M_TRIM_THRESHOLD, 2**30)


def _set_flush_denormal(enabled: bool) -> None:
    torch.set_flush_denormal(enabled)
    # That affects only the calling thread. Terminate OpenMP's threads, so that new ones inherit the flag.
    for library in ThreadpoolController().select(user_api="openmp").lib_controllers:
        if hasattr(library.dynlib, "omp_pause_resource_all"):  # Added in OpenMP 5.
            library.dynlib.omp_pause_resource_all(_OMP_PAUSE_SOFT)


@contextmanager
def flush_subnormals() -> Iterator[None]:
    """Flush subnormal floats (below 1e-38) to zero, because they are many times slower on Intel processors.

    Embeddings that no batch updates become subnormal under weight decay, and so do their Adam moments.
    """
    was_enabled = sys.float_info.min / 2 == 0
    _set_flush_denormal(True)
    try:
        yield
    finally:
        _set_flush_denormal(was_enabled)
