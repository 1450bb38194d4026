from pathlib import Path

import pytest

from helpers.datasets import write_study
from hyperbole.studies.schema import load_study
from hyperbole.studies.selection import make_selection
from hyperbole.tuning.study_writer import build_tuned_study


def build_from_content(**content):
    return build_tuned_study(make_selection(load_study(write_study(**content))), Path("out").resolve())


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"scores": "scores.csv", "score_column": "rank"}, {"scores": "../scores.csv", "score_column": "rank"}),
        ({"class": "user_model:Model", "size": 3}, {"class": "../user_model.py:Model", "size": 3}),
        ({"class": "installed:Model"}, {"class": "installed:Model"}),
        ({"sweep": {"size": [1, 2]}, "variants": {"small": {}}, "search": {}}, {"search": {}}),
    ],
)
def test_a_model_table_has_rebased_paths_and_no_variants(table, expected):
    Path("user_model.py").touch()
    assert build_from_content(models={"Model": table}).models["Model"].to_config() == expected


def test_dataset_paths_are_rebased_and_catalogue_names_are_not():
    tuned_study = build_from_content(datasets=[{"name": "pair", "domains": ["ml-100k", {"path": "log.csv"}]}])
    assert tuned_study.datasets == {"pair": {"name": "pair", "domains": ["ml-100k", {"path": "../log.csv"}]}}
