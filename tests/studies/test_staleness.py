import pytest

from hyperbole.studies.schema import Variant, load_study
from hyperbole.studies.staleness import declare_run


@pytest.mark.parametrize(
    ("content", "is_listed", "expected"),
    [
        ({"datasets": ["log.csv"]}, True, "3fb359d4c08b36b66645"),
        ({"datasets": [{"path": "log.csv", "k_core": 2, "protocol": "sparse"}]}, True, "b9f4c41a8aaefef6ddd9"),
        ({"datasets": ["log.csv"], "split_secret_id": "0" * 20}, True, "97dccc9ed046cdab797a"),
        ({"datasets": ["log.csv"]}, False, "7904579c52b5ac9386b4"),
    ],
)
def test_the_dataset_hash_equals_the_one_in_stored_indexes(content, is_listed, expected):
    assert declare_run(load_study(content), "log", is_listed, "BPR", Variant("", {})).dataset_hash == expected
