from collections import Counter

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.datasets import list_id_pairs, load_interactions, make_interaction_log
from hyperbole.protocols.definitions import Published, Ratio, parse_protocol
from hyperbole.protocols.folds import supports_folds
from hyperbole.protocols.splitting import make_split


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(row_counts=st.lists(st.integers(1, 20), min_size=1, max_size=8), seed=st.integers(0, 2**32))
def test_the_folds_divide_each_users_training_rows_evenly_and_leave_the_test_rows_alone(row_counts, seed):
    rows = [(f"u{user}", f"i{item}") for user, count in enumerate([20, *row_counts]) for item in range(count)]
    data = load_interactions(pd.DataFrame(rows, columns=["user", "item"]))
    split = make_split(data, Ratio(), seed)
    train_pairs = list_id_pairs(split, split.test.train)
    train_counts = Counter(user for user, _ in train_pairs)
    validation_pairs = []
    for fold in range(5):
        fold_split = make_split(data, Ratio(), seed, fold)
        fold_pairs = list_id_pairs(split, fold_split.validation.queries[0].relevant)
        assert sorted(fold_pairs + list_id_pairs(split, fold_split.validation.train)) == sorted(train_pairs)
        assert fold_split.test.fingerprint == split.test.fingerprint
        fold_counts = Counter(user for user, _ in fold_pairs)
        assert all(abs(fold_counts[user] - count / 5) < 1 for user, count in train_counts.items())
        validation_pairs += fold_pairs
    assert sorted(validation_pairs) == sorted(pair for pair in train_pairs if train_counts[pair[0]] > 1)


def test_users_with_two_rows_are_spread_over_all_folds():
    data = load_interactions(make_interaction_log(users=500, items_per_user=3))
    query_counts = [len(make_split(data, Ratio(), 0, fold).validation.queries[0]) for fold in range(5)]
    assert query_counts == pytest.approx([200] * 5, abs=40)


@pytest.mark.parametrize(("protocol", "expected"), [("ratio", True), ("leave-one-out", False), ("time-cut", False)])
def test_a_chronological_protocol_has_no_folds(protocol, expected):
    assert supports_folds(load_interactions(make_interaction_log()), parse_protocol(protocol), 0) == expected


def test_a_valid_file_or_an_empty_fold_disables_folds():
    log = make_interaction_log()
    files = {"train": log[log.index % 8 > 1], "test": log[log.index % 8 == 0]}
    assert supports_folds(load_interactions(files), Published(), 0)
    assert not supports_folds(load_interactions(files | {"valid": log[log.index % 8 == 1]}), Published(), 0)
    assert not supports_folds(load_interactions(log[:5]), Ratio(), 0)
