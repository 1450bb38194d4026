"""Results are grouped by split and configuration, and rows with one name get distinct labels in every format."""

import io
from dataclasses import replace

import pandas as pd
import pytest

from helpers.builders import make_fake_results
from hyperbole.reports.grouping import build_tables
from hyperbole.reports.rendering.csv import render_csv
from hyperbole.reports.results import Results

COLUMNS = ["dataset", "protocol", "track", "target", "candidates", "model", "variant", "seed", "metric", "value"]


def make_result(value, study="study", key_inputs=None, **fields):
    (result,) = make_fake_results("A", [value], recipe=str(value), **fields)
    record = result.record.model_copy(update={"key_inputs": result.record.key_inputs | (key_inputs or {})})
    return replace(result, study=study, record=record)


@pytest.mark.parametrize(
    "fields", [{"queries": "other"}, {"data": "other"}, {"protocol": "ratio"}, {"seed": 7, "split_seed": 1}]
)
def test_runs_on_different_splits_never_share_a_table(fields):
    same_split = make_fake_results("A", [0.1]) + make_fake_results("B", [0.1])
    tables = build_tables(same_split + make_fake_results("C", [0.2], **fields))
    assert [[row.label for row in table.rows] for table in tables] == [["A", "B"], ["C"]]
    assert len({table.title for table in tables}) == 2


def test_another_seed_joins_a_row_and_another_configuration_starts_one():
    results = [
        *make_fake_results("A", [0.1]),
        *make_fake_results("A", [0.3], seed=1, queries="split 1"),
        *make_fake_results("A", [0.2], recipe="edited"),
    ]
    assert [(row.label, row.status) for row in build_tables(results)[0].rows] == [("A #1", "2"), ("A #2", "1")]


def test_a_repeated_seed_of_one_configuration_starts_another_row():
    old = replace(make_fake_results("A", [0.1])[0], study="old")
    new = replace(make_fake_results("A", [0.2])[0], study="new")
    assert [row.label for row in build_tables([old, new])[0].rows] == ["A [old]", "A [new]"]


def test_csv_files_of_several_studies_have_a_study_column():
    results = Results("", [make_result(0.1, "old"), make_result(0.2, "=new")])
    for frame, column in ((results.frame, "value"), (results.summary, "mean")):
        parsed = pd.read_csv(io.StringIO(render_csv(frame)))
        assert parsed[["model", "study", column]].to_numpy().tolist() == [["A", "old", 0.1], ["A", "'=new", 0.2]]
    assert list(results.frame) == [*COLUMNS, "study"]


@pytest.mark.parametrize(
    ("key_inputs", "expected"),
    [
        ({"device": "cuda"}, ["A [device cpu]", "A [device cuda]"]),
        ({"source": "def"}, ["A [engine abc]", "A [engine def]"]),
        ({"source": "def", "settings": {"k": 2}}, ["A #1", "A #2"]),
    ],
)
def test_rows_of_one_study_are_labelled_by_the_differing_key_input(key_inputs, expected):
    results = Results("", [make_result(0.1), make_result(0.2, key_inputs=key_inputs)])
    assert [row.label for row in results.tables[0].rows] == expected
    assert results.frame["label"].tolist() == results.summary["label"].tolist() == expected


def test_rows_with_one_name_on_different_data_have_a_table_column():
    frame = Results("", [make_result(0.1), make_result(0.2, data="other")]).frame
    assert frame["table"].tolist() == ["d, sparse, paper track #1", "d, sparse, paper track #2"]
