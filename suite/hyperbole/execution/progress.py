"""Progress on standard error: progress bars in a terminal, and otherwise one log line for each run."""

import logging
from time import monotonic
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

from hyperbole.store.queries import Result
from hyperbole.store.records import Run

logger = logging.getLogger(__name__)
_SPEED_ESTIMATE_SECONDS = 86_400


class StudyProgress:
    """A context manager that displays the progress of `run_count` runs, and of each running run's epochs."""

    def __init__(self, run_count: int, show_bars: bool) -> None:
        console = Console(stderr=True)
        self._display = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            speed_estimate_period=_SPEED_ESTIMATE_SECONDS,
            refresh_per_second=4,
            disable=not (show_bars and console.is_terminal),
        )
        self._run_count = run_count
        self._start_time = monotonic()
        self._finished_keys: set[str] = set()
        self._study_task = self._display.add_task(f"{run_count} runs", total=run_count)
        self._run_tasks: dict[str, TaskID] = {}

    def __enter__(self) -> Self:
        self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._display.disable:
            self._display.stop()

    def update_epoch(self, run: Run, finished_epochs: int, max_epochs: int) -> None:
        if run.key in self._finished_keys:
            return
        if run.key not in self._run_tasks:
            self._run_tasks[run.key] = self._display.add_task(run.title, total=max_epochs)
        task_id = self._run_tasks[run.key]
        if finished_epochs == 1:
            self._display.reset(task_id, total=max_epochs)
        self._display.update(task_id, completed=finished_epochs)
        self._update_study_task()

    def _update_study_task(self) -> None:
        """Count each running run by its fraction of epochs, which stabilises the estimate of the remaining time."""
        fractions = [min(task.percentage, 99) / 100 for task in self._display.tasks if task.id != self._study_task]
        self._display.update(self._study_task, completed=len(self._finished_keys) + sum(fractions))

    def mark_finished(self, result: Result) -> None:
        run = result.run
        record = result.record
        assert record is not None
        if run.key in self._run_tasks:
            self._display.remove_task(self._run_tasks.pop(run.key))
        self._finished_keys.add(run.key)
        self._update_study_task()
        prefix = f"[{len(self._finished_keys)}/{self._run_count}] {run.title}"
        if record.error is not None:
            logger.error("%s failed: %s", prefix, record.error)
        elif self._display.disable:
            minutes, seconds = divmod(self._estimate_remaining_seconds(), 60)
            logger.info("%s: %.1f s, about %d:%02d left", prefix, record.seconds, minutes, seconds)

    def _estimate_remaining_seconds(self) -> int:
        finished_count = len(self._finished_keys)
        seconds_per_run = (monotonic() - self._start_time) / finished_count
        return round(seconds_per_run * (self._run_count - finished_count))
