import pandas as pd
import pytest
import torch

from helpers.builders import compute_metrics, make_trainer
from helpers.datasets import make_interaction_log, make_test_split
from hyperbole.data.interactions import Rows
from hyperbole.recbole_adapter.config import ITEM, ITEM_LIST, LABEL, LENGTH, NEGATIVE, USER


@pytest.fixture(scope="module")
def split():
    return make_test_split(make_interaction_log())


def list_epoch_batches(trainer):
    batches, _ = trainer.build_passes()[0]
    return list(batches.iterate_epoch(torch.Generator().manual_seed(0)))


def get_pair_set(users, items):
    return set(Rows(users, items).pairs.tolist())


@pytest.mark.parametrize(
    ("model", "negative_count", "positive_count"), [("BPR", 1, 100), ("BPR", 4, 25), ("NeuMF", 1, 50), ("NeuMF", 4, 20)]
)
def test_a_batch_has_as_many_positives_as_in_recbole(split, model, negative_count, positive_count):
    batch = list_epoch_batches(make_trainer(model, split, train_batch_size=100, train_negatives=negative_count))[0]
    if model == "BPR":
        positives = get_pair_set(batch[USER], batch[ITEM])
        negatives = get_pair_set(batch[USER], batch[NEGATIVE])
    else:
        is_positive = batch[LABEL] == 1
        positives = get_pair_set(batch[USER][is_positive], batch[ITEM][is_positive])
        negatives = get_pair_set(batch[USER][~is_positive], batch[ITEM][~is_positive])
    training_pairs = set(split.test.train.pairs)
    assert len(batch) == 100
    assert len(positives) == positive_count
    assert positives <= training_pairs
    assert negatives.isdisjoint(training_pairs)


def test_each_history_prefix_is_one_example(split):
    train = split.test.train
    (batch,) = list_epoch_batches(make_trainer("SASRec", split, MAX_ITEM_LIST_LENGTH=3))
    columns = [batch[field].tolist() for field in (USER, ITEM, ITEM_LIST, LENGTH)]
    expected = []
    for user in set(train.user):
        items = train.item[train.user == user].tolist()
        for index in range(1, len(items)):
            history = items[:index][-3:]
            padding = [0] * (3 - len(history))
            expected.append((user, items[index], history + padding, len(history)))
    assert sorted(zip(*columns, strict=True)) == sorted(expected)


def test_a_user_without_possible_negatives_is_excluded_from_batches():
    train = pd.DataFrame({"user": list("aaaabb"), "item": list("wxyzwx")})
    test = pd.DataFrame({"user": ["b"], "item": ["y"]})
    split = make_test_split({"train": train, "test": test}, "published")
    assert list_epoch_batches(make_trainer("BPR", split))[0][USER].tolist() == [2, 2]
    assert compute_metrics("BPR", split, ["hit@1000", "precision@1000"], epochs=1)["user", "all"] == [1, 0.001]
