import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.builders import compute_metrics
from helpers.datasets import list_id_pairs, make_interaction_log, make_test_split
from hyperbole import InputError
from hyperbole.data.interactions import encode_log

SEEDS = st.integers(0, 2**32)
PROTOCOLS = st.sampled_from(
    ["ratio", {"name": "sparse", "min_rows": 5}, {"name": "leave-one-out", "negatives": 7}, "time-cut"]
)


def make_irregular_log(seed):
    """Return a log with duplicate pairs, equal timestamps and users with one row."""
    rng = np.random.default_rng(seed)
    columns = {"user": rng.geometric(0.08, 500), "item": rng.integers(0, 40, 500)}
    return pd.DataFrame(columns).astype(str).assign(time=rng.integers(0, 50, 500))


@given(PROTOCOLS, SEEDS)
def test_parts_are_disjoint_and_independent_of_the_row_order(protocol, seed):
    log = make_irregular_log(seed)
    split, shuffled = (
        make_test_split(encode_log(frame), protocol, seed) for frame in (log, log.sample(frac=1, random_state=0))
    )
    for stage, other in ((split.validation, shuffled.validation), (split.test, shuffled.test)):
        assert stage.fingerprint == other.fingerprint
        assert not set(stage.train.pairs) & set(stage.queries[0].relevant.pairs)
        assert set(stage.queries[0].relevant.user) <= set(stage.train.user)
        assert len(set(stage.train.pairs)) == len(stage.train)
    assert not set(split.validation.queries[0].relevant.pairs) & set(split.test.queries[0].relevant.pairs)


@given(st.sampled_from(["leave-one-out", "time-cut"]), SEEDS)
def test_negatives_are_distinct_and_unseen_and_histories_precede_queries(name, seed):
    data = encode_log(make_irregular_log(seed))
    queries = make_test_split(data, {"name": name, "negatives": 20}, seed).test.queries[0]
    for user, time, padded in zip(queries.query_rows.user, queries.query_rows.time, queries.negatives, strict=True):
        seen_items = set(data.rows.item[data.rows.user == user])
        negatives = padded[padded > 0]
        expected_count = min(20, len(data.ids.items) - 1 - len(seen_items))
        assert len(set(negatives) - seen_items) == len(negatives) == expected_count
        times = queries.history.time[queries.history.user == user]
        assert (np.diff([*times, time]) >= 0).all()


@pytest.mark.parametrize(
    ("share", "row_count", "train_count"), [(0.1, 29, 2), (0.29, 100, 29), (0.1, 5, 1), (0.8, 5, 4)]
)
def test_the_training_share_is_rounded_down(share, row_count, train_count):
    split = make_test_split(
        pd.DataFrame({"user": "a", "item": range(row_count)}), {"name": "ratio", "train_share": share}
    )
    assert (len(split.test.train), len(split.test.queries[0].relevant)) == (train_count, row_count - train_count)


def test_ratio_validates_on_ten_percent_and_refits_on_all_training_rows():
    split = make_test_split(make_interaction_log(items_per_user=10), "ratio")
    validation_rows = split.validation.queries[0].relevant
    assert (len(validation_rows), len(split.test.train), split.refit) == (48, 480, True)
    assert {*split.validation.train.pairs, *validation_rows.pairs} == set(split.test.train.pairs)


def test_leave_one_out_holds_out_the_last_two_distinct_rows():
    log = pd.DataFrame({"user": list("aaaaabb"), "item": list("vzyxvxy"), "time": [9, 5, 5, 2, 1, 1, 2]})
    split = make_test_split(log, {"name": "leave-one-out", "equal_times": "file"})
    assert list_id_pairs(split, split.test.train) == [("a", "v"), ("a", "x"), ("b", "x"), ("b", "y")]
    assert [list_id_pairs(split, stage.queries[0].relevant) for stage in (split.validation, split.test)] == [
        [("a", "z")],
        [("a", "y")],
    ]
    assert "1 of 2 users could not be evaluated, and only train." in split.notes
    data = encode_log(log)
    assert {make_test_split(data, seed=seed).test.queries[0].relevant.item[0] for seed in range(12)} == {3, 4}


def test_time_cut_has_no_training_row_after_a_target():
    split = make_test_split(encode_log(make_irregular_log(0)), "time-cut")
    valid, test = (stage.queries[0].relevant.time for stage in (split.validation, split.test))
    assert split.test.train.time.max() < valid.min() <= valid.max() < test.min()


def test_validation_stage_does_not_depend_on_the_test_rows():
    log = make_interaction_log()
    is_last = log.groupby("user")["time"].transform("max") == log["time"]
    next_item_numbers = (log["item"].str[1:].astype(int) + 1) % 48
    other = log.assign(item=log["item"].mask(is_last, "i" + next_item_numbers.astype(str)))
    first, second = (make_test_split(frame, {"name": "leave-one-out", "negatives": 9}) for frame in (log, other))
    assert first.validation.fingerprint == second.validation.fingerprint
    assert first.test.fingerprint != second.test.fingerprint


@pytest.mark.parametrize(
    ("protocol", "message"), [("time-cut", "no times"), ("published", "no split"), ("sparse", "20 rows")]
)
def test_protocol_rejects_unsupported_data(protocol, message):
    with pytest.raises(InputError, match=message):
        make_test_split(make_interaction_log()[["user", "item"]], protocol)


METRICS_AT_20 = ["precision@20", "recall@20", "ndcg@20", "hit@20"]
GROUP_METRICS = ["hit@5", "hit@10", "ndcg@5", "ndcg@10"]


@pytest.mark.parametrize(
    ("name", "ranking", "metrics", "expected"),
    [
        ("citeulike-a-dhcf", ("user", "all"), METRICS_AT_20, [0.042281, 0.023717, 0.047184, 0.508941]),
        ("gowalla", ("user", "all"), METRICS_AT_20, [0.013881, 0.041631, 0.031690, 0.203831]),
        ("mafengwo", ("group", "sampled"), GROUP_METRICS, [0.485511, 0.618374, 0.355112, 0.397884]),
        ("mafengwo", ("user", "sampled"), GROUP_METRICS, [0.635880, 0.743349, 0.457666, 0.492642]),
        ("camra2011", ("group", "sampled"), GROUP_METRICS, [0.588276, 0.779425, 0.400866, 0.462907]),
        ("camra2011", ("user", "sampled"), GROUP_METRICS, [0.622979, 0.789590, 0.419997, 0.474247]),
    ],
)
def test_popularity_equals_a_separate_implementation(load_public_dataset, name, ranking, metrics, expected):
    means = compute_metrics("Popularity", make_test_split(load_public_dataset(name), "published"), metrics)
    assert means[ranking] == pytest.approx(expected, abs=5e-7)


@pytest.mark.parametrize(
    ("name", "order", "expected"),
    [
        ("ml-100k", "random", [0.406, 0.225]),
        ("amazon-music", "random", [0.325, 0.172]),
        ("amazon-toys", "random", [0.274, 0.151]),
        ("amazon-toys", "file", [0.241, 0.128]),
    ],
)
def test_popularity_under_leave_one_out_is_near_a_separate_implementation(load_public_dataset, name, order, expected):
    split = make_test_split(load_public_dataset(name), {"name": "leave-one-out", "equal_times": order})
    means = compute_metrics("Popularity", split, ["hit@10", "ndcg@10"])
    assert means["user", "sampled"] == pytest.approx(expected, rel=0.03)


def test_sparse_drops_users_below_min_rows_and_their_items(load_public_dataset):
    split = make_test_split(load_public_dataset("citeulike-a"), "sparse")
    row_count = len(split.test.train) + len(split.test.queries[0].relevant)
    assert (len(split.ids.users) - 1, len(split.ids.items) - 1, row_count) == (3097, 16_792, 171_391)
