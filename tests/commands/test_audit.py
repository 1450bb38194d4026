from pathlib import Path

import pandas as pd
import pytest

import hyperbole
from helpers.datasets import write_study


def test_findings_appear_in_the_audit_and_in_the_notes_of_run(cli):
    pd.DataFrame({"user": list("aab"), "item": list("xyx"), "time": [1, 1, 5]}).to_csv("train.csv", index=False)
    pd.DataFrame({"user": list("abc"), "item": list("xzy"), "time": [2, 6, 7]}).to_csv("test.csv", index=False)
    study = write_study(datasets=[{"train": "train.csv", "test": "test.csv"}])
    counts = hyperbole.audit(study).frame.set_index("what")["count"]
    assert counts[counts > 0].to_dict() == {
        "test rows are also training rows": 1,
        "test rows have an item that no user has in training": 1,
        "test rows have a user with no training row": 1,
        "test rows are older than the newest training row": 1,
        "rows share their time with another row of the same user": 2,
    }
    status, output, _ = cli("audit", study, "--strict")
    assert status == 1
    assert "Popularity alone" in output
    assert "Audit: 1 of 3 test rows are also training rows." in cli("run", study)[1]


@pytest.mark.parametrize(("test_item", "leaked_count"), [("y", 0), ("x", 1)])
def test_frame_has_the_documented_columns_and_serious_summarises_it(test_item, leaked_count):
    Path("train.csv").write_text("user,item\na,x\na,v\nb,y\nb,w\nb,z\n")
    Path("test.csv").write_text(f"user,item\na,{test_item}\nb,x\n")
    report = hyperbole.audit(write_study(datasets=[{"name": "toy", "train": "train.csv", "test": "test.csv"}]))
    assert list(report.frame.iloc[0].items()) == [
        ("dataset", "toy"),
        ("protocol", "published"),
        ("target", "user"),
        ("what", "test rows are also training rows"),
        ("count", leaked_count),
        ("total", 2),
        ("serious", bool(leaked_count)),
    ]
    assert report.serious is bool(leaked_count)
