import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hyperbole
from helpers.datasets import make_interaction_log, write_groups, write_study
from hyperbole import InputError
from hyperbole.reports.rendering.text import make_slug
from hyperbole.store.output_directory import FILE_INDEX
from hyperbole.studies.split_secrets import create_secret, get_secret_path

LEAVE_ONE_OUT = {"name": "leave-one-out", "negatives": 9}


@pytest.fixture(autouse=True)
def _set_secrets_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HYPERBOLE_SECRETS", str(tmp_path / "secrets"))


@pytest.fixture
def secret_id(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("secrets.token_hex", lambda size: "5e" * size)
        return create_secret()


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def test_a_blind_export_requires_a_secret_and_creates_one(log_file):
    with pytest.raises(InputError, match="split_secret_id") as error:
        hyperbole.split(write_study(), "splits", blind=True)
    assert not Path("splits").exists()
    secret_id = re.search(r'split_secret_id = "(\w+)"', str(error.value))[1]
    assert get_secret_path(secret_id).stat().st_mode & 0o077 == 0
    assert get_secret_path(secret_id).read_text().strip() not in str(error.value)
    assert create_secret() != secret_id
    assert hyperbole.split(write_study(split_secret_id=secret_id), "splits", blind=True)


@pytest.mark.parametrize("protocol", ["ratio", LEAVE_ONE_OUT])
def test_run_reproduces_a_blind_split_only_with_its_secret(log_file, secret_id, protocol, monkeypatch):
    models = {"External": {"scores": "scores.csv"}}
    study = write_study(protocol=protocol, split_secret_id=secret_id, seeds=2, models=models)
    directory = hyperbole.split(study, "splits", blind=True)[0]
    known_rows = pd.concat(pd.read_csv(path) for path in directory.glob("*.csv") if path.stem in ("train", "valid"))
    all_rows = make_interaction_log()[["user", "item"]]
    answers = all_rows.merge(known_rows, how="left", indicator=True).query("_merge == 'left_only'")
    answers[["user", "item"]].assign(score=1).to_csv("scores.csv", index=False)
    secret = get_secret_path(secret_id).read_bytes().strip()

    shutil.move("secrets", "other-machine")
    with pytest.raises(InputError, match="Copy that file"):
        hyperbole.run(study)
    monkeypatch.setenv("HYPERBOLE_SECRETS", "other-machine")
    results = hyperbole.run(study, out="out")
    assert results.frame["value"].to_numpy() == pytest.approx(1)
    assert not any(secret in content for content in (read_files("splits") | read_files("out")).values())
    assert secret.decode() not in results.results[0].record.model_dump_json()
    get_secret_path(secret_id).write_text("another secret")
    with pytest.raises(InputError, match="does not hold the secret"):
        hyperbole.run(study, out="out")


def test_a_blind_export_has_no_answer_file_time_or_order(log_file, secret_id):
    study = write_study(protocol=LEAVE_ONE_OUT, split_secret_id=secret_id)
    (directory,) = hyperbole.split(study, "splits")
    hyperbole.split(study, "splits", blind=True)
    assert not list(directory.rglob("*test*"))
    assert list(pd.read_csv(directory / "queries.csv")) == ["user", "query"]
    assert pd.read_csv(directory / "candidates.csv").groupby("query")["item"].is_monotonic_increasing.all()


def test_a_blind_export_omits_items_that_occur_only_in_test_rows(secret_id):
    Path("train.csv").write_text("user,item\na,x\na,y\nb,x\n")
    Path("test.csv").write_text("user,item\na,z\nb,y\n")
    study = write_study(datasets=[{"train": "train.csv", "test": "test.csv"}], split_secret_id=secret_id)
    (directory,) = hyperbole.split(study, "splits", blind=True)
    assert pd.read_csv(directory / "items.csv")["item"].tolist() == ["x", "y"]


def test_listed_negatives_do_not_reveal_the_answer(secret_id):
    groups = write_groups(groupRatingNegative="(g3,x) x z\n(g1,z) w w\n")
    (directory,) = hyperbole.split(write_study(datasets=[groups], split_secret_id=secret_id), "splits", blind=True)
    assert not pd.read_csv(directory / "candidates.csv").duplicated().any()
    groups = write_groups("twice", userRatingTest="c x\nc y\n", userRatingNegative="(c,x) z\n(c,y) z\n")
    with pytest.raises(InputError, match="several candidate lists for 'c'"):
        hyperbole.split(write_study(datasets=[groups], split_secret_id=secret_id), "more", blind=True)


def test_a_blind_export_refuses_an_answer_that_is_unique_to_its_candidate_list(secret_id):
    rows = [("a", item) for item in "wxyz"] + [("b", item) for item in "wx"]
    pd.DataFrame(rows, columns=["user", "item"]).assign(time=range(6)).to_csv("log.csv", index=False)
    with pytest.raises(InputError, match="1 answers would be revealed"):
        hyperbole.split(write_study(protocol=LEAVE_ONE_OUT, split_secret_id=secret_id), "splits", blind=True)


@pytest.mark.parametrize(
    "datasets",
    [
        ["log.csv", {"path": "log.csv", "protocol": LEAVE_ONE_OUT}],
        ["log.csv", {"path": "log.csv", "name": "copy", "protocol": LEAVE_ONE_OUT}],
        ["log.csv", {"path": "log.csv", "name": "copy", "min_rating": 3, "time": False}],
        ["log.csv", {"domains": ["other.csv", "log.csv"]}],
        [{"domains": ["log.csv", {"path": "log.csv", "name": "copy"}], "overlap": 0}],
    ],
)
def test_a_blind_export_refuses_two_splits_of_the_same_rows(log_file, secret_id, datasets):
    make_interaction_log(items=200, seed=1).to_csv("other.csv", index=False)
    with pytest.raises(InputError, match="different splits of the same rows"):
        hyperbole.split(write_study(datasets=datasets, split_secret_id=secret_id), "splits", blind=True)
    assert not Path("splits").exists()


def test_unrelated_logs_with_equal_ids_are_exported_blind(secret_id):
    for seed in (0, 1):
        make_interaction_log(items=200, seed=seed).to_csv(f"{seed}.csv", index=False)
    study = write_study(datasets=["0.csv", "1.csv"], split_secret_id=secret_id)
    assert len(hyperbole.split(study, "splits", blind=True)) == 2


@pytest.mark.parametrize("name", ["log-0/test.csv", "log-0/valid.csv", "log-0/.test.csv.1.partial", "old/test.qrels"])
def test_a_blind_export_refuses_answers_that_it_cannot_remove(log_file, secret_id, name):
    study = write_study(split_secret_id=secret_id)
    hyperbole.split(study, "splits")
    Path("splits", name).parent.mkdir(exist_ok=True)
    Path("splits", name).write_text("the user's content")
    expected_files = read_files("splits")
    with pytest.raises(InputError, match="may reveal the answers"):
        hyperbole.split(study, "splits", blind=True)
    assert read_files("splits") == expected_files


def test_every_name_is_checked_before_any_is_written(log_file):
    Path("splits/log-1").mkdir(parents=True)
    Path("splits/log-1/train.csv").write_text("the user's content")
    with pytest.raises(InputError, match="was not written by hyperbole"):
        hyperbole.split(write_study(seeds=2), "splits")
    assert not Path("splits/log-0").exists()
    Path("splits/log-1/train.csv").rename("splits/log-1/members.csv")
    hyperbole.split("study.toml", "splits")
    assert Path("splits/log-1/members.csv").read_text() == "the user's content"


def test_an_export_without_a_file_index_is_still_replaced(log_file, secret_id):
    (directory,) = hyperbole.split(write_study(protocol=LEAVE_ONE_OUT), "splits")
    Path("splits", FILE_INDEX).unlink()
    hyperbole.split(write_study(split_secret_id=secret_id), "splits", blind=True)
    assert sorted(path.name for path in directory.glob("*.*")) == ["items.csv", "queries.csv", "train.csv"]


def test_long_chinese_names_fit_in_file_names(log_file):
    study = write_study(datasets=[{"path": log_file, "name": "数" * 99 + suffix} for suffix in "甲乙"])
    assert len(set(hyperbole.split(study, "splits"))) == 2
    hyperbole.run(study, out="out", top=5)
    assert len(list(Path("out/rankings").iterdir())) == 2


@given(st.text("a数𠀀", min_size=1, max_size=120), st.integers(1, 4))
def test_slugs_are_short_and_distinct(name, repeat_count):
    long_name = name * repeat_count
    # A difference at the end must survive the truncation too.
    slugs = {make_slug(prefix + long_name + suffix, "0") for prefix, suffix in ("xx", "yx", "xy")}
    assert len(slugs) == 3
    assert max(len(slug.encode()) for slug in slugs) <= 180
    assert make_slug("a" * len(name)) == "a" * len(name)
