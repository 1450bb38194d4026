"""Read and hash the score file of an external model."""

from dataclasses import dataclass
from pathlib import Path

import scipy.sparse as sp

from hyperbole.core.hashing import compute_fingerprint
from hyperbole.protocols.exchange import read_scores
from hyperbole.studies.datasets import Dataset
from hyperbole.studies.schema import ModelEntry, Study


@dataclass(frozen=True, eq=False)
class ExternalScores:
    """The scores that another system computed for one split."""

    matrices: list[sp.coo_array]
    """One matrix of shape [queries, items] for each target."""
    notes: list[str]

    @property
    def fingerprint(self) -> str:
        """The value of `scores` in a run's key inputs."""
        arrays = []
        for matrix in self.matrices:
            arrays += [*matrix.coords, matrix.data]
        return compute_fingerprint(*arrays)


def resolve_scores_path(study: Study, entry: ModelEntry, dataset: Dataset, seed: int) -> Path:
    """Return the score file of `entry` for one data set and seed."""
    return study.base_directory / entry.get_scores_path(dataset.name, dataset.protocol.name, seed)


def load_external_scores(study: Study, entry: ModelEntry, dataset: Dataset, seed: int) -> ExternalScores:
    """Read the score file of `entry`.

    Raises:
        InputError: The file is missing, or does not match the split of `seed`.
    """
    path = resolve_scores_path(study, entry, dataset, seed)
    matrices, notes = read_scores(path, dataset.get_split(seed), entry.score_column)
    return ExternalScores(matrices, notes)
