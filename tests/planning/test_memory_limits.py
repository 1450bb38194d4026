from types import SimpleNamespace

import pandas as pd
import pytest
from recbole.model.general_recommender import EASE

import hyperbole
from helpers.datasets import load_interactions, make_interaction_log
from hyperbole import InputError
from hyperbole.data.readers import tabular


def make_log(user_count, item_count):
    """Return a log in which every user and every item occurs."""
    indices = range(max(2 * user_count, item_count))
    users = [index // 2 % user_count for index in indices]
    return pd.DataFrame({"user": users, "item": [index % item_count for index in indices]})


class UserEASE(EASE):
    """RecBole's implementation inverts the item Gram matrix."""


@pytest.mark.parametrize(
    ("log", "model", "settings", "message"),
    [
        (make_log(70_000, 70_000), "EASE", {}, "a dense matrix of 70,001 × 70,001"),
        (make_log(10, 70_000), "UserEASE", {"class": UserEASE}, "a dense matrix of 70,001 × 70,001"),
        (make_log(70_000, 70_000), "NNCF", {}, "a dense matrix of 70,001 × 70,001"),
        (make_log(10, 70_000), "ADMMSLIM", {}, "a dense matrix of 70,001 × 70,001"),
        (make_log(10, 10), "BPR", {"embedding_size": 10**9}, "embedding tables of 22 × 1,000,000,000"),
    ],
)
def test_an_allocation_over_the_entry_limit_is_rejected_during_planning(log, model, settings, message):
    with pytest.raises(InputError, match=f"{message} entries, and the limit is 4,000,000,000"):
        hyperbole.run({"datasets": [log], "seeds": 1, "models": {model: settings}})


def test_ease_needs_a_matrix_for_the_smaller_side_only():
    assert hyperbole.run({"datasets": [make_log(10, 70_000)], "seeds": 1}, models="EASE").failures == []


def test_a_run_over_the_memory_limit_fails_without_affecting_other_runs(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=10**9))
    study = {
        "datasets": [make_interaction_log()],
        "seeds": 1,
        "models": {"BPR": {"embedding_size": 10**7}, "Popularity": {}},
    }
    (failure,) = hyperbole.run(study, jobs=1).failures
    assert "it needs 18 GB for embedding tables of 110 × 10,000,000 entries, and the memory limit is 1 GB" in failure


@pytest.mark.parametrize("name", ["log.csv", "log.txt", "log.csv.gz", "log.jsonl", "frame"])
def test_too_many_rows_are_rejected_before_they_are_loaded(monkeypatch, name):
    monkeypatch.setattr(tabular, "MAX_ROWS", 100)
    log = make_interaction_log()
    log.to_csv(name, index=False, sep=" " if name == "log.txt" else ",")
    log.to_json("log.jsonl", orient="records", lines=True)
    with pytest.raises(InputError, match="more than 100 rows, which is the limit"):
        load_interactions(log if name == "frame" else name)
