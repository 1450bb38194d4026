"""The `report` command: combine the runs of one or more output directories."""

from collections.abc import Sequence
from pathlib import Path

from hyperbole.reports.results import Results
from hyperbole.store.queries import read_directories
from hyperbole.store.run_store import INDEX_FILE


def load_results(directories: Sequence[Path]) -> Results:
    """Return the runs in `directories` and their immediate subdirectories, titled with the directory names."""
    title = ", ".join(directory.resolve().name for directory in directories)
    return Results(title, read_directories(directories))


def get_default_report_directory(directories: Sequence[Path]) -> Path:
    """Return the only output directory, or else ``leaderboard/`` in the first, which keeps each study's tables."""
    first_directory = directories[0]
    is_single_study = len(directories) == 1 and not any(first_directory.glob(f"*/{INDEX_FILE}"))
    return first_directory if is_single_study else first_directory / "leaderboard"
