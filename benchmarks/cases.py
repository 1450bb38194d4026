"""The data, model and training settings that RecBole and hyperbole share in a comparison."""

from dataclasses import dataclass, replace
from pathlib import Path

from hyperbole.data.sources import Source
from hyperbole.protocols.definitions import parse_protocol
from hyperbole.protocols.metric_spec import Metric
from hyperbole.protocols.queries import Split
from hyperbole.studies.datasets import Dataset

_DOUBAN_ENTRY = {"name": "douban", "domains": ["douban-book", "douban-music"], "min_rating": 4}


class DatasetWithoutRefit(Dataset):
    """Trains the tested model on the rows of the validation stage, as RecBole does."""

    def get_split(self, seed: int) -> Split:
        split = super().get_split(seed)
        test_stage = replace(split.test, train=split.validation.train)
        return replace(split, test=test_stage, refit=False)


@dataclass(frozen=True)
class Case:
    dataset: str
    protocol: str
    model: str
    epochs: int
    device: str = "cpu"
    validates: bool = True
    """Whether to validate after every epoch."""
    batch_size: int | None = None
    recbole_ranks_all: bool = False
    """With 99 negatives, RecBole encodes a history once for each of them, so its full ranking is much faster."""

    @property
    def label_cells(self) -> list[str | int]:
        model_label = f"{self.model} (full)" if self.recbole_ranks_all else self.model
        return [f"{self.dataset}, {self.protocol}", model_label, self.epochs]

    @property
    def uses_full_ranking(self) -> bool:
        return self.protocol == "sparse" or self.dataset == "gowalla"

    @property
    def metric(self) -> Metric:
        return Metric("recall", 20) if self.uses_full_ranking else Metric("ndcg", 10)

    @property
    def training_settings(self) -> dict[str, int]:
        settings = {"epochs": self.epochs, "stopping_step": self.epochs if self.validates else 0, "mf_epochs": 0}
        if self.batch_size:
            settings["train_batch_size"] = self.batch_size
        return settings

    def load_dataset(self) -> Dataset:
        entry = _DOUBAN_ENTRY if self.dataset == "douban" else self.dataset
        interactions = Source.from_config(entry).load_interactions(Path())
        return DatasetWithoutRefit(self.dataset, interactions, parse_protocol(self.protocol), 0, True)


GENERAL_MODELS = ("BPR", "NGCF", "NeuMF")
GENERAL_CASES = [
    *(Case("ml-100k", "sparse", model, epochs=20) for model in GENERAL_MODELS),
    *(Case("ml-100k", "leave-one-out", model, epochs=5) for model in GENERAL_MODELS),
]
SEQUENTIAL_CASES = [
    Case("amazon-music", "leave-one-out", "SASRec", epochs=1, recbole_ranks_all=True),
    Case("amazon-music", "leave-one-out", "GRU4Rec", epochs=1, recbole_ranks_all=True),
]
FEATURED_CASES = [
    Case("ml-100k", "leave-one-out", "DHCF", epochs=5),
    Case("mafengwo", "published", "HCR", epochs=3),
    Case("amazon-music", "leave-one-out", "HyperRec", epochs=2),
    Case("amazon-music", "leave-one-out", "HyperRec", epochs=2, recbole_ranks_all=True),
    Case("douban", "leave-one-out", "ReCDR", epochs=5),
]
LARGE_CASES = [Case("gowalla", "published", "NGCF", epochs=3, batch_size=1024)]
