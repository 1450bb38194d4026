"""The `split` command, which exports a study's splits for other systems."""

import logging
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from hyperbole.core.errors import InputError
from hyperbole.protocols.blind import require_no_leak
from hyperbole.protocols.exchange import ANSWER_FILES, SPLIT_FILES, build_split_files, list_split_files
from hyperbole.protocols.queries import Split
from hyperbole.reports.rendering.csv import render_csv
from hyperbole.reports.rendering.text import make_slug
from hyperbole.store.output_directory import OutputDirectory
from hyperbole.studies.datasets import Dataset, load_datasets
from hyperbole.studies.selection import Selection
from hyperbole.studies.split_secrets import create_secret, get_secret_path

logger = logging.getLogger(__name__)


def _assign_directory_names(datasets: list[Dataset], seeds: list[int]) -> dict[str, tuple[Dataset, int]]:
    """Return the data set and seed of each subdirectory, by name."""
    name_counts = Counter(dataset.name for dataset in datasets)
    directories: dict[str, tuple[Dataset, int]] = {}
    for dataset in datasets:
        protocol_label = dataset.protocol.label if name_counts[dataset.name] > 1 else ""
        for seed in seeds:
            directories[make_slug(dataset.name, protocol_label, str(seed))] = (dataset, seed)
    case_insensitive_names = {name.casefold() for name in directories}
    if len(case_insensitive_names) < len(datasets) * len(seeds):
        raise InputError("two data sets would be written to one directory. Give them names that differ more.")
    return directories


def _require_secret(selection: Selection) -> None:
    """Require `split_secret_id` in the study, since `run` must reproduce the split from the study file alone."""
    if selection.study.content.split_secret_id is None:
        secret_id = create_secret()
        raise InputError(
            f"a blind split is drawn from a secret. A new one is in {get_secret_path(secret_id)}: keep it private, "
            f'and back it up. Add split_secret_id = "{secret_id}" at the top of the study, and repeat this command.'
        )


def _require_no_answers(output_directory: OutputDirectory, directories: Collection[str]) -> None:
    """Raise `InputError` if test rows, or another split's files, would remain after an export to `directories`."""
    root = output_directory.path
    patterns = [*ANSWER_FILES, *(f"*/{name}" for name in (*ANSWER_FILES, "queries.csv"))]
    for directory in directories:
        patterns += [f"{directory}/{name}" for name in (*SPLIT_FILES, "**/.*.partial")]
    existing_names: set[str] = set()
    for pattern in patterns:
        existing_names.update(path.relative_to(root).as_posix() for path in root.glob(pattern))
    replaced_names = {name for name in output_directory.list_owned_files() if name.partition("/")[0] in directories}
    remaining_names = existing_names - replaced_names
    if remaining_names:
        raise InputError(
            f"{root / min(remaining_names)} may reveal the answers, and this export cannot replace it: it is yours, "
            "was edited, or belongs to another split. Move it, or give another --out."
        )


def _write_split(output_directory: OutputDirectory, directory: str, split: Split, blind: bool) -> None:
    """Write the files of `split` to the subdirectory `directory`, and remove those of an earlier export."""
    files = {}
    for name, content in build_split_files(split, blind).items():
        files[f"{directory}/{name}"] = content if isinstance(content, str) else render_csv(content)
    output_directory.write_files(files, remove=[f"{directory}/{name}" for name in SPLIT_FILES])


def write_splits(selection: Selection, output_path: Path, blind: bool) -> list[Path]:
    """Export the split of each selected data set and seed to its own subdirectory.

    Args:
        selection: The study, with the data sets and seeds to export.
        output_path: The parent of the subdirectories.
        blind: Whether to omit the test rows. It requires `split_secret_id` in the study.

    Returns:
        The paths of the subdirectories.

    Raises:
        InputError: A user's file would be overwritten, or a `blind` export would reveal answers. No file is
            modified in that case.
    """
    datasets = list(load_datasets(selection))
    directories = _assign_directory_names(datasets, selection.seeds)
    if blind:
        _require_secret(selection)
        require_no_leak([(dataset.name, dataset.get_split(selection.seeds[0])) for dataset in datasets])
    file_names: list[str] = []
    for directory, (dataset, seed) in directories.items():
        file_names += [f"{directory}/{name}" for name in list_split_files(dataset.get_split(seed), blind)]
    output_directory = OutputDirectory(output_path)
    with output_directory.acquire_lock():
        output_directory.require_writable(file_names)
        if blind:
            _require_no_answers(output_directory, directories)
        for directory, (dataset, seed) in directories.items():
            split = dataset.get_split(seed)
            _write_split(output_directory, directory, split, blind)
            if seed == selection.seeds[-1]:
                for note in split.notes:
                    logger.info("%s: %s", dataset.name, note)
    return [output_path / directory for directory in directories]
