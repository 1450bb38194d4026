"""Load the data sets of a selection, and compute their splits."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from uuid import uuid4

from hyperbole.core.disk_cache import get_or_compute
from hyperbole.core.errors import InputError
from hyperbole.data.interactions import Interactions
from hyperbole.protocols.definitions import Protocol
from hyperbole.protocols.folds import FOLD_COUNT, supports_folds
from hyperbole.protocols.queries import Split
from hyperbole.protocols.random_streams import SecretSeed, derive_stream_seed
from hyperbole.protocols.splitting import make_split
from hyperbole.studies.dataset_entry import DatasetEntry
from hyperbole.studies.schema import Study
from hyperbole.studies.selection import Selection
from hyperbole.studies.split_secrets import read_secret

_split_cache: dict[tuple[str, str, int, int | None], Split] = {}
"""The most recent split. Jobs are ordered by split, so one entry serves most lookups."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """A loaded data set, with its protocol."""

    name: str
    data: Interactions
    protocol: Protocol
    split_seed: int | None
    """The seed of the split that all runs share, or None if each run's seed draws its split."""
    in_study: bool
    cache_id: str = field(default_factory=lambda: uuid4().hex)
    """Identifies `data` in the split caches, also in a worker that received a copy."""
    secret: bytes | None = field(default=None, repr=False)
    """The key of the split's random draws, if the study has a `split_secret_id`."""
    fold: int | None = None
    """The fold that replaces the protocol's validation rows in a search."""

    def get_split(self, seed: int) -> Split:
        """Return the split of the runs with `seed`.

        Raises:
            InputError: `protocol` cannot split `data`.
        """
        split_seed = self._resolve_split_seed(seed)
        cache_key = (self.cache_id, self.protocol.label, int(split_seed), self.fold)
        if cache_key not in _split_cache:
            _split_cache.clear()
            _split_cache[cache_key] = get_or_compute(cache_key, lambda: self._compute_split(split_seed))
        return _split_cache[cache_key]

    def list_validation_folds(self, seed: int) -> list["Dataset"]:
        """Return a copy without test queries for each fold, or one copy if the split of `seed` has no folds."""
        protocol = self.protocol.model_copy(update={"holdout": "validation"})
        if not supports_folds(self.data, protocol, self._resolve_split_seed(seed)):
            return [replace(self, protocol=protocol)]
        return [replace(self, protocol=protocol, fold=fold) for fold in range(FOLD_COUNT)]

    def _resolve_split_seed(self, seed: int) -> int:
        split_seed = seed if self.split_seed is None else self.split_seed
        return split_seed if self.secret is None else SecretSeed.from_secret(split_seed, self.secret)

    def _compute_split(self, split_seed: int) -> Split:
        try:
            return make_split(self.data, self.protocol, split_seed, self.fold)
        except InputError as error:
            raise InputError(f"{self.name} under {self.protocol.name}: {error}") from None


def load_dataset(entry: DatasetEntry, study: Study) -> Dataset:
    """Read the data of `entry`, and attach the split seed and the secret of `study`."""
    split_seed = study.content.split_seed
    secret_id = study.content.split_secret_id
    secret = None
    if secret_id is not None:
        secret = read_secret(secret_id)
        # Records store this public seed, so that reports distinguish the splits of different secrets and seeds.
        split_seed = derive_stream_seed(split_seed or 0, secret_id)
    data = entry.source.load_interactions(entry.base_directory)
    return Dataset(entry.name, data, entry.resolve_protocol(data), split_seed, entry.in_study, secret=secret)


def load_datasets(selection: Selection) -> Iterator[Dataset]:
    """Load each data set of `selection`, one at a time.

    Raises:
        InputError: Two entries have the same name, and either different rows or the same protocol.
    """
    fingerprints: dict[str, str] = {}
    loaded_keys: set[tuple[str, str]] = set()
    for entry in selection.datasets:
        dataset = load_dataset(entry, selection.study)
        expected_fingerprint = fingerprints.setdefault(dataset.name, dataset.data.fingerprint)
        key = (dataset.name, dataset.protocol.label)
        if dataset.data.fingerprint != expected_fingerprint or key in loaded_keys:
            raise InputError(f"two data sets are called {dataset.name!r}. Give one a `name`, or remove it.")
        loaded_keys.add(key)
        yield dataset
