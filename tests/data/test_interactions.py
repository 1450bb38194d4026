import pandas as pd
import pytest

from helpers.datasets import load_interactions


def parse_pairs(text):
    return pd.DataFrame([tuple(pair) for pair in text.split()], columns=["user", "item"])


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"path": parse_pairs("ax ay bx cz")}, "37732ae8391d842fb77a"),
        ({"path": parse_pairs("cz bx ay ax ax")}, "37732ae8391d842fb77a"),
        ({"path": parse_pairs("ax ay bx cz").assign(time=[1, 2, 3, 4])}, "ae22dc6d774968d1eea9"),
        ({"path": parse_pairs("ax ax ay bx cz").assign(time=[9, 1, 2, 3, 4])}, "ae22dc6d774968d1eea9"),
        ({"train": parse_pairs("ax ay bx"), "test": parse_pairs("by cz")}, "fb31be4e79aa363224ac"),
        ({"path": parse_pairs("ax ay bx by cz"), "k_core": 2}, "fffa52f7a73855cf1a52"),
        (
            {"domains": [{"path": parse_pairs("ax bx"), "name": "it's"}, {"path": parse_pairs("bx cy"), "name": "B"}]},
            "80e632f1b878df6d39c9",
        ),
    ],
)
def test_the_fingerprint_equals_the_one_in_released_records_and_baselines(config, expected):
    assert load_interactions(config).fingerprint == expected
