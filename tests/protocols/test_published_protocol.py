"""Pre-split files: held-out rows are never trained on, and never affect which training rows are retained."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.builders import compute_metrics
from helpers.datasets import list_id_pairs, load_interactions, make_interaction_log, make_test_split, write_groups
from hyperbole import InputError
from hyperbole.protocols.definitions import parse_protocol


def make_log(text):
    return pd.DataFrame([tuple(pair) for pair in text.split()], columns=["user", "item"])


def list_pairs(log):
    return sorted(zip(log["user"], log["item"], strict=True))


def make_files(seed=0, names=("test", "valid")):
    log = make_interaction_log(seed=seed)
    position = log.groupby("user").cumcount()
    return {"train": log[position >= len(names)]} | {name: log[position == index] for index, name in enumerate(names)}


def test_k_core_counts_only_training_rows():
    # c and z would reach 2 partners through held-out rows.
    files = {"train": make_log("ax ay bx by cx az"), "valid": make_log("bz"), "test": make_log("cy ax")}
    data = load_interactions(files | {"k_core": 2})
    assert sorted(list_id_pairs(data, data.rows[data.part == 0])) == list_pairs(make_log("ax ay bx by"))


@settings(max_examples=10)
@given(st.integers(0, 2**32))
def test_filtered_training_rows_do_not_depend_on_test_rows(seed):
    rng = np.random.default_rng(seed)
    training_pairs = []
    for _ in range(2):
        test = make_interaction_log(users=70, seed=int(rng.integers(2**32)))
        data = load_interactions(
            {"train": make_interaction_log(), "test": test, "k_core": 3, "min_rating": 2, "sample_users": 0.8}
        )
        training_pairs.append(list_id_pairs(data, data.rows[data.part == 0]))
    assert training_pairs[0]
    assert training_pairs[0] == training_pairs[1]


def test_items_dropped_by_k_core_are_removed_from_listed_negatives():
    source = write_groups(
        groupRatingTrain="g1 x\ng1 y\ng2 x\ng2 y\n",
        groupRatingTest="g1 z\n",
        groupRatingNegative="(g1,z) w v\n",
        userRatingTrain="a z\na v\nb z\nb v\nc w\n",
        userRatingNegative="(b,y) x w\n",
    )
    data = load_interactions(source | {"k_core": 2})
    assert [data.ids.items[row[row > 0]].tolist() for row in data.negatives] == [["v"], ["x"]]
    assert "w" not in data.ids.items


def test_min_rating_accepts_a_test_file_without_ratings():
    data = load_interactions(
        {"train": make_log("ax ay").assign(rating=[5, 1]), "test": make_log("az"), "min_rating": 4}
    )
    assert list_id_pairs(data, data.rows) == [("a", "x"), ("a", "z")]


@pytest.mark.parametrize(("options", "expected_hit"), [({}, 0), ({"refit": False}, 0), ({"refit": True}, 1)])
def test_a_users_valid_file_is_trained_on_only_with_refit(options, expected_hit):
    # a's best unseen item is y in the training rows, and z with the validation rows. v is masked in both cases.
    files = {"train": make_log("ax by bv cv dv"), "valid": make_log("av cz dz"), "test": make_log("az")}
    split = make_test_split(files, {"name": "published"} | options)
    assert (len(split.test.train), split.refit) == (5 + 3 * expected_hit, bool(expected_hit))
    assert compute_metrics("Popularity", split, ["hit@1"])["user", "all"] == [expected_hit]


def test_without_a_valid_file_every_training_row_is_trained_on():
    files = make_files(names=["test"])
    split = make_test_split(files, "published")
    assert sorted(list_id_pairs(split, split.test.train)) == list_pairs(files["train"])


@pytest.mark.parametrize("name", ["ratio", "leave-one-out", "time-cut"])
def test_refit_changes_only_the_tested_models_training_rows(name):
    unrefitted, refitted = (
        make_test_split(make_interaction_log(), {"name": name, "refit": refit}) for refit in (False, True)
    )
    assert unrefitted.validation.fingerprint == refitted.validation.fingerprint
    assert list_id_pairs(unrefitted, unrefitted.test.train) == list_id_pairs(unrefitted, unrefitted.validation.train)
    assert list_id_pairs(unrefitted, refitted.test.train) == list_id_pairs(
        unrefitted, unrefitted.test.queries[0].history
    )
    assert len(refitted.test.train) > len(unrefitted.test.train)
    if name != "ratio":
        train = refitted.test.train
        assert (np.diff(train.time)[np.diff(train.user) == 0] > 0).all()
    assert parse_protocol(name).label == name


def test_presplit_domains_keep_their_splits():
    first = make_files(seed=0)
    second = make_files(seed=1, names=["test"])
    split = make_test_split({"domains": [first | {"name": "A"}, second | {"name": "B"}]}, "published")
    for index, files in enumerate([first, second]):
        domain = split.select_domain(index)
        assert sorted(list_id_pairs(domain, domain.test.train)) == list_pairs(files["train"])
        assert list_id_pairs(domain, domain.test.queries[0].relevant) == list_pairs(files["test"])
        assert domain.refit == ("valid" not in files)


def test_ratio_splits_the_only_domain_without_a_split():
    files = make_files()
    split = make_test_split(
        {"domains": [{"path": make_interaction_log(items_per_user=10), "name": "A"}, files | {"name": "B"}]},
        "published",
    )
    assert [len(queries.relevant) for queries in split.test.queries] == [2 * 60, 60]
    assert list_id_pairs(split, split.test.queries[1].relevant) == list_pairs(files["test"])
    assert "A has no split of its own, so ratio splits it." in split.notes


def test_pooling_files_is_rejected_if_one_lacks_times():
    files = make_files()
    files["test"] = files["test"].drop(columns="time")
    with pytest.raises(InputError, match=r"60 of the 480 rows .* without times"):
        make_test_split(files, "leave-one-out")
    assert "pools the files" in " ".join(make_test_split(files | {"time": False}, "leave-one-out").notes)
