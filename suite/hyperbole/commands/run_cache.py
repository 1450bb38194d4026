"""Detection of a finished study without planning it, which would import torch.

The stamp file maps a hash of every input of the plan to the runs that the plan produced.
"""

import glob
import json
import logging
import os
import platform
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, Self

from hyperbole.core.hashing import compute_fingerprint, hash_settings
from hyperbole.core.manifest import find_changed_files
from hyperbole.core.typing import Array
from hyperbole.core.user_code import UserCode
from hyperbole.data.interactions import Interactions
from hyperbole.execution.options import ExecutionOptions
from hyperbole.execution.versions import get_software_versions
from hyperbole.reports.results import LEADERBOARD_FILE, Results
from hyperbole.store.queries import Result, read_results
from hyperbole.store.records import Index, Run
from hyperbole.store.run_store import RunStore
from hyperbole.studies.datasets import load_datasets
from hyperbole.studies.schema import ModelEntry
from hyperbole.studies.selection import Selection

logger = logging.getLogger(__name__)
STAMP_FILE = ".receipt"


class _StampContent(NamedTuple):
    """The JSON array in the stamp file."""

    request_hash: str
    index_hash: str
    data_hash: str
    run_positions: list[int]
    """The position of each planned run in the index."""


def _read_stamp(output_directory: Path) -> _StampContent | None:
    """Return the content of the stamp file, or None if it is missing or corrupt."""
    try:
        return _StampContent(*json.loads((output_directory / STAMP_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _hash_index(index: Index) -> str:
    return compute_fingerprint(index.model_dump_json())


def _hash_score_files(entry: ModelEntry, base_directory: Path) -> str:
    """Hash every file that matches `entry.scores`, for any values of its placeholders."""
    placeholder = "\0"  # No path contains it, and `glob.escape` leaves it unchanged.
    template = base_directory / entry.get_scores_path(placeholder, placeholder, placeholder)
    pattern = glob.escape(str(template)).replace(placeholder, "*")
    paths = sorted(map(Path, glob.glob(pattern)))  # noqa: PTH207
    return compute_fingerprint(*(f"{path.name}{path.read_bytes()!r}" for path in paths if path.is_file()))


def _hash_interactions(datasets: Iterable[Interactions]) -> str:
    """Unlike `Interactions.fingerprint`, this hash covers the row order and the listed negatives."""
    components: list[Array | str | None] = []
    for data in datasets:
        components += [data.ids.users, data.ids.items, repr((data.ids.targets, data.notes)), data.part]
        components += [data.negatives, data.partial_times, repr(data.separated_users)]
        for rows in (data.rows, data.ids.members):
            if rows:
                components += vars(rows).values()
    return compute_fingerprint(*components)


def _describe_selection(selection: Selection) -> str:
    study = selection.study
    datasets = [(entry.raw_config, entry.in_study) for entry in selection.datasets]
    return repr(
        [study.name, dict(study.content), study.track, study.custom, selection.seeds, datasets, selection.models]
    )


def _describe_machine() -> str:
    """Return the values that determine what the device ``auto`` resolves to."""
    gpu_device_files = sorted(map(str, Path("/dev").glob("nvidia[0-9]*")))
    return repr([platform.node(), os.environ.get("CUDA_VISIBLE_DEVICES"), gpu_device_files])


def _has_changed_inputs(results: Iterable[Result], base_directory: Path) -> bool:
    """Return whether a file in the manifest of any of `results` has changed."""
    manifests = {repr(result.record.manifest): result.record.manifest for result in results if result.record}
    return any(find_changed_files(manifest, base_directory) for manifest in manifests.values())


@dataclass(frozen=True)
class RunCacheStamp:
    selection: Selection
    request_hash: str
    """The hash of every input but the data. It is empty if a model is a class object, whose runs are never reused."""

    @classmethod
    def from_selection(cls, selection: Selection, options: ExecutionOptions) -> Self:
        base_directory = selection.study.base_directory
        file_hashes = []
        for entry in selection.models.values():
            if isinstance(entry.class_, str):
                file_hashes.append(UserCode.from_reference(entry.class_, base_directory).fingerprint)
            elif entry.class_ is not None:
                return cls(selection, "")
            if entry.scores is not None:
                file_hashes.append(_hash_score_files(entry, base_directory))
        request = {
            "selection": _describe_selection(selection),
            "files": file_hashes,
            "machine": _describe_machine(),
            "software": get_software_versions() | {"numpy": version("numpy")},
            "options": astuple(options),
        }
        return cls(selection, hash_settings(request))

    def write_stamp(self, store: RunStore, index: Index, runs: Sequence[Run], datasets: Iterable[Interactions]) -> None:
        """Record that this request, on `datasets`, planned `runs`, all of which are in `index`."""
        positions = {run.identity: position for position, run in enumerate(index.runs)}
        run_positions = [positions[run.identity] for run in runs]
        content = _StampContent(self.request_hash, _hash_index(index), _hash_interactions(datasets), run_positions)
        store.write_files({STAMP_FILE: json.dumps(content)})

    def load_cached_results(self, output_directory: Path) -> Results | None:
        """Rewrite the tables and return the results, if the directory's last plan was this one and is finished."""
        content = _read_stamp(output_directory)
        if not self.request_hash or content is None or content.request_hash != self.request_hash:
            return None
        store = RunStore(output_directory)
        with store.acquire_lock():
            index = store.read_index()
            if index is None or _hash_index(index) != content.index_hash:
                return None
            stored_results = read_results(store, index.runs)
            planned_results = [stored_results[position] for position in content.run_positions]
            if not all(result.finished for result in planned_results):
                return None
            if _has_changed_inputs(stored_results, self.selection.study.base_directory):
                return None
            if _hash_interactions(dataset.data for dataset in load_datasets(self.selection)) != content.data_hash:
                return None
            all_results = Results(index.study, stored_results)
            _write_results(store, all_results)
        logger.info("All %d runs are already in %s, with the tables and results.csv.", len(planned_results), store.path)
        # `all_results` has cached its tables, which are slow to build.
        return all_results if planned_results == stored_results else Results(index.study, planned_results)


def _write_results(store: RunStore, results: Results) -> None:
    """Write the tables, and the leaderboard page if hyperbole wrote one to `store` before."""
    results.write(store, page=LEADERBOARD_FILE in store.list_owned_files())


def write_tables(store: RunStore, index: Index) -> list[Result]:
    """Write the tables of all runs in `index`, and return the results of those runs."""
    results = read_results(store, index.runs)
    _write_results(store, Results(index.study, results))
    return results
