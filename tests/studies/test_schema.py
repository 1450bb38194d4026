import pytest

from hyperbole import InputError
from hyperbole.studies.schema import list_builtin_studies, load_study


def test_load_study_parses_datasets_models_and_metrics():
    study = load_study(
        {
            "protocol": "sparse",
            "datasets": ["first.csv", {"path": "second.csv", "protocol": "time-cut"}],
            "metrics": ["NDCG@5"],
            "models": {"BPR": {"epochs": 2, "on": {"second": {"epochs": 3}}}},
        }
    )
    assert [(entry.name, entry.protocol.name) for entry in study.datasets] == [
        ("first", "sparse"),
        ("second", "time-cut"),
    ]
    assert [str(metric) for metric in study.metrics] == ["ndcg@5"]
    assert study.models["BPR"].get_base_settings("second") == {"epochs": 3}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"metrics": ["ndcg@5", "NDCG@5"]}, "lists a metric twice"),
        ({"models": {"BPR": 3}}, "models.BPR must be a table"),
        ({"models": {"BPR": {"sweep": {"epochs": [1, 1]}}}}, "sweep.epochs repeats a value"),
        ({"models": {"External": {"scores": "scores.csv", "epochs": 1}}}, "takes only `score_column`"),
        ({"models": {"External": {"score_column": 1}}}, "requires `scores`"),
    ],
)
def test_load_study_rejects_an_invalid_nested_value(content, message):
    with pytest.raises(InputError, match=message):
        load_study(content)


def test_the_checksums_of_the_builtin_tuned_studies_are_valid():
    assert {load_study(name).track for name in list_builtin_studies() if name.startswith("tuned-")} == {"tuned"}
