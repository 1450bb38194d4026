"""Support for tests that kill or observe processes."""

import os
import time
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_pre_hook

import hyperbole

_TIMEOUT_SECONDS = 180


def read_computed_values(output_directory):
    """Return the title, metric summaries and learning curves of each run, without timings."""
    values = []
    for result in hyperbole.report(output_directory).results:
        curves = [(fit.loss, fit.validation) for fit in result.record.fits.values()]
        values.append((result.run.title, result.record.summaries, curves))
    return values


def wait_until(condition):
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"condition is still false after {_TIMEOUT_SECONDS} s"
        time.sleep(0.05)


def write_crashing_model(is_builtin, step_seconds=0):
    """Return a study entry for the built-in BPR or a subclass, whose module hooks the optimisers of worker processes.

    Each step appends a byte to `steps`. The first fit to finish 49 steps deletes `crash_flag` and kills its process.
    """
    Path("crashing.py").write_text(
        f"""
import os, time, torch
from contextlib import suppress
from torch.optim.optimizer import register_optimizer_step_pre_hook
from hyperbole.recbole_adapter.model_overrides.bpr import BPR

class Subclass(BPR):
    pass

def record_step(optimizer, *_):
    time.sleep({step_seconds})
    if any(state["step"] == 49 for state in optimizer.state.values()):
        with suppress(FileNotFoundError):
            os.unlink({str(Path("crash_flag").resolve())!r})
            os.kill(os.getpid(), 9)
    with open({str(Path("steps").resolve())!r}, "a") as file:
        file.write(".")

if os.getpid() != {os.getpid()} and not hasattr(torch, "crash_hook"):
    torch.crash_hook = register_optimizer_step_pre_hook(record_step)
"""
    )
    class_name = "BPR" if is_builtin else "Subclass"
    return {"class": f"crashing.py:{class_name}", "epochs": 10, "train_batch_size": 50}


def run_and_count_steps(study, output_directory):
    """Run `study` in this process, and return its number of optimiser steps."""
    steps = []
    with register_optimizer_step_pre_hook(lambda *_: steps.append(None)):
        assert hyperbole.run(study, out=output_directory, jobs=1, device="cpu").failures == []
    return len(steps)
