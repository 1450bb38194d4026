"""Reading planned runs together with their stored records."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from hyperbole.core.errors import InputError
from hyperbole.store.added_settings import describe_migrated_settings
from hyperbole.store.records import Record, Run
from hyperbole.store.run_store import INDEX_FILE, PerQueryArrays, RunStore


@dataclass(frozen=True, eq=False)
class Result:
    """A planned run with its record."""

    run: Run
    record: Record | None = None
    """None if the run has not been executed."""
    per_query: list[PerQueryArrays] = field(default_factory=list)
    """One entry for each of `record.summaries`."""
    study: str = ""
    """The name of the study that planned the run. The default is `run.study`."""
    trec_run: str = ""
    """The top-K lists in TREC format, if this process executed the run with `top` set."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "study", self.study or self.run.study)

    @property
    def finished(self) -> bool:
        """Whether the run completed without an error."""
        return self.record is not None and self.record.error is None


def _add_setting_notes(run: Run, record: Record | None) -> Run:
    """Return `run` with notes on the settings that its label does not show."""
    if run.reading:
        notes = [f"{run.model} in {run.study} follows the reading {run.reading}."]
    else:
        notes = [] if record is None else describe_migrated_settings(record)
    new_notes = [note for note in notes if note not in run.notes]
    return run.model_copy(update={"notes": [*run.notes, *new_notes]}) if new_notes else run


def read_results(run_store: RunStore, runs: Iterable[Run]) -> list[Result]:
    """Return a result for each of `runs`. Its `record` is None if `run_store` has no valid record for it."""
    results = []
    for run in runs:
        record, per_query = run_store.load_record(run.key) or (None, [])
        results.append(Result(_add_setting_notes(run, record), record, per_query))
    return results


def _read_directory(directory: Path) -> list[Result]:
    run_store = RunStore(directory)
    index = run_store.read_index()
    if index is None:
        raise InputError(f"{directory} cannot be read until its study is run again.")
    return read_results(run_store, index.runs)


def read_directories(paths: Iterable[Path], allow_empty: bool = False) -> list[Result]:
    """Read the results in several output directories.

    Args:
        paths: Output directories, or parents of output directories.
        allow_empty: Whether to accept a path that contains no ``runs.json``.

    Returns:
        One result for each distinct run. Among duplicates, it is the first finished one.

    Raises:
        InputError: A path has no ``runs.json`` and `allow_empty` is False, or a ``runs.json`` is unreadable.
    """
    results: dict[tuple[object, ...], Result] = {}
    for path in paths:
        index_paths = [*path.glob(INDEX_FILE), *sorted(path.glob(f"*/{INDEX_FILE}"))]
        if not index_paths and not allow_empty:
            raise InputError(f"{path} holds no runs. Give a directory that `hyperbole run` wrote.")
        for index_path in index_paths:
            for result in _read_directory(index_path.parent):
                previous_result = results.get(result.run.identity)
                if previous_result is None or not previous_result.finished:
                    results[result.run.identity] = result
    return list(results.values())
