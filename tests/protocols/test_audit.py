import pandas as pd
import pytest

from helpers.datasets import make_test_split, write_groups
from hyperbole.protocols.audit import audit_split


@pytest.mark.parametrize(
    ("name", "target", "description", "expected_count"),
    [
        ("camra2011", "group", "test rows are also training rows", 571),
        ("camra2011", "user", "one of the user's groups", 2120),
        ("camra2011", "group", "own positive", 24),
        ("camra2011", "user", "own positive", 42),
        ("mafengwo", "group", "own positive", 33),
        ("mafengwo", "user", "own positive", 333),
        ("mafengwo", "group", "repeat a negative", 355),
        ("mafengwo", "user", "repeat a negative", 589),
        ("mafengwo", "group", "negatives are items", pytest.approx(0.615 * 99_500, abs=50)),
        ("citeulike-a-dhcf", "user", "an item that no user", pytest.approx(161_612 / 3, rel=0.03)),
    ],
)
def test_audit_counts_the_known_defects_of_published_splits(
    load_public_dataset, name, target, description, expected_count
):
    findings = audit_split(make_test_split(load_public_dataset(name), "published"))
    counts = [finding.count for finding in findings if finding.target == target and description in finding.description]
    assert counts == [expected_count]


def test_leakage_note_includes_rows_dropped_by_the_rating_filter(load_public_dataset):
    assert "576 group test rows are in the training file" in load_public_dataset("camra2011").notes[0]


def make_frame(pairs):
    return pd.DataFrame([tuple(pair) for pair in pairs.split()], columns=["user", "item"])


def list_serious_findings(split):
    return [str(finding) for finding in audit_split(split, thorough=False) if finding.serious]


def test_validation_rows_that_are_training_rows_are_serious():
    parts = {"train": "aw ax bx by cz", "valid": "aw bw", "test": "ay bz"}
    split = make_test_split({name: make_frame(pairs) for name, pairs in parts.items()}, "published")
    assert "1 of 2 validation rows are also training rows" in list_serious_findings(split)


@pytest.mark.parametrize("protocol", ["ratio", "leave-one-out"])
def test_queries_without_a_negative_are_serious(protocol):
    split = make_test_split(make_frame("aw ax ay az bw bx by"), protocol)
    assert "1 of 2 test queries have no negative" in list_serious_findings(split)


def test_candidate_list_with_only_the_positive_has_no_negative():
    split = make_test_split(write_groups(groupRatingNegative="(g3,x) x x\n(g1,z) w w\n"), "published")
    assert "1 of 2 test queries have no negative" in list_serious_findings(split)
