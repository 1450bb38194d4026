from pathlib import Path

from helpers.builders import make_trainer
from helpers.datasets import make_test_split
from hyperbole.recbole_adapter.config import TIME


def test_dataset_has_only_the_training_rows_with_exact_timestamps(load_public_dataset):
    split = make_test_split(load_public_dataset("ml-100k"))
    trainer = make_trainer("BPR", split)
    assert trainer.scorer.dataset.inter_feat[TIME].tolist() == split.test.train.time.tolist()
    assert not Path(trainer.config["data_path"]).exists()
