import tomllib
from pathlib import Path

import pandas as pd
import pytest
import tomli_w
from recbole.model.general_recommender import BPR

import hyperbole
from helpers.datasets import make_interaction_log, write_study
from hyperbole import InputError
from hyperbole.core.settings import read_toml
from hyperbole.protocols.random_streams import derive_stream_seed
from hyperbole.store.run_store import RunStore
from hyperbole.studies.schema import compute_study_checksum, load_study

MODELS = {"Popularity": {}, "RP3beta": {}, "BPR": {"epochs": 12, "stopping_step": 3}}


@pytest.fixture
def study():
    log = make_interaction_log()
    log[log.index % 8 > 0].to_csv("train.csv", index=False)
    log[log.index % 8 == 0].to_csv("test.csv", index=False)
    return write_study(datasets=[{"train": "train.csv", "test": "test.csv"}], models=MODELS, seeds=2)


def test_each_model_gets_the_same_trials_and_the_written_study_runs_as_tuned(study):
    tuning = hyperbole.tune(study, "out", trials=12)
    trials = tuning.frame
    assert trials["model"].value_counts().to_dict() == {"RP3beta": 12, "BPR": 12}
    assert trials["pruned"].any()
    bpr_trials = trials[trials["model"] == "BPR"]
    (best_trial,) = bpr_trials[bpr_trials["chosen"]].itertuples()
    assert best_trial.confirmed > bpr_trials["confirmed"].iloc[0]
    assert bpr_trials["confirmed"].count() == 4
    assert f"{best_trial.confirmed:.4f} ± {best_trial.standard_error:.4f}" in tuning.markdown()
    assert Path("out/trials.csv").read_text().startswith("dataset,model,trial,validation,pruned,error,")
    tuned_config = tomllib.loads(tuning.study.read_text())
    tuned_settings = load_study(tuning.study).models["BPR"].get_base_settings("train")
    assert tuned_settings["learning_rate"] == best_trial.learning_rate
    assert tuned_settings["train_batch_size"] == best_trial.train_batch_size
    assert (tuned_settings["epochs"], tuned_settings["stopping_step"]) == (best_trial.best_epoch, 0)
    assert tuned_config["select_on"] == "all"
    assert tuned_config["split_seed"] == 0
    assert set(hyperbole.run(tuning.study).frame["track"]) == {"tuned"}
    tuning.study.write_text(tuning.study.read_text().replace("epochs = 12", "epochs = 1"))
    assert set(hyperbole.run(tuning.study).frame["track"]) == {"custom"}


def read_query_values(directory):
    """Return the per-query values of every stored fit, on every fold."""
    store = RunStore(Path(directory))
    stored_runs = [store.load_record(path.stem) for path in Path(directory, "runs").iterdir()]
    return sorted([values.tolist() for values, _ in per_query] for _, per_query in stored_runs)


def test_changing_test_rows_changes_no_trial(study):
    before = hyperbole.tune(study, "before", trials=7)
    log = make_interaction_log()
    log[log.index % 8 == 0].assign(item="i0").to_csv("test.csv", index=False)
    after = hyperbole.tune(study, "after", trials=7)
    assert after.frame.equals(before.frame)
    assert after.study.read_text() == before.study.read_text()
    assert read_query_values("after") == read_query_values("before")
    assert after.frame["confirmed"].count() == 8


def test_a_resumed_search_reuses_its_records_and_equals_an_uninterrupted_one(study):
    hyperbole.tune(study, "resumed", trials=6)
    modification_times = {path: path.stat().st_mtime_ns for path in Path("resumed/runs").iterdir()}
    assert len(modification_times) == 2 * (6 + 4 * 4)
    resumed = hyperbole.tune(study, "resumed", trials=8)
    uninterrupted = hyperbole.tune(study, "uninterrupted", trials=8, jobs=2)
    assert resumed.frame.equals(uninterrupted.frame)
    assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times


def test_a_search_table_replaces_the_builtin_space_and_an_edge_value_is_reported(cli, log_file):
    models = {"BPR": {"epochs": 10, "learning_rate": 1e-9, "search": {"learning_rate": [1e-8, 1e-7, 0.05]}}}
    models["BPR"]["embedding_size"] = 16
    status, output, _ = cli("tune", write_study(models=models), "--trials", 7)
    assert status == 0
    assert "the best learning_rate, 0.05, is on the edge" in output
    assert "embedding_size" not in output


def test_the_incumbents_are_the_study_the_defaults_and_the_distinct_starts(log_file):
    schedule = {"learning_rate": 0.05, "lr_milestones": [2], "epochs": 6, "stopping_step": 2}
    bpr = {"epochs": 3, "embedding_size": 8, "search": {"embedding_size": [1]}, "starts": [{"eval_step": 2}, schedule]}
    training = {"learning_rate": 1e-9, "train_batch_size": 64, "stopping_step": 5}
    tuning = hyperbole.tune(write_study(models={"BPR": bpr}, training=training), "out", trials=1)
    assert list(tuning.frame["incumbent"]) == ["study", "defaults", "start 2"]
    defaults = tuning.frame.loc[1, ["learning_rate", "train_batch_size", "embedding_size"]]
    assert list(defaults) == [0.001, 2048, 64]
    expected = schedule | {"epochs": tuning.frame["best_epoch"][2], "stopping_step": 0}
    assert load_study(tuning.study).models["BPR"].on["log"] == expected


def test_an_invalid_start_is_rejected_with_its_index(log_file):
    with pytest.raises(InputError, match=r"models\.BPR\.starts\[1\]: epochs = 0"):
        hyperbole.tune(write_study(models={"BPR": {"starts": [{}, {"epochs": 0}]}}), "out")


def test_a_repeated_sample_is_fitted_once(log_file):
    tuning = hyperbole.tune(write_study(models={"RP3beta": {"search": {"alpha": [0.123]}}}), "out", trials=8)
    assert (len(tuning.frame), len(list(Path("out/runs").iterdir()))) == (8, 2 * 5)


@pytest.mark.parametrize(("keys", "candidates"), [({}, "all"), ({"select_on": "sampled"}, "sampled")])
def test_a_chronological_search_has_one_fold_and_reads_the_ranking_of_select_on(log_file, keys, candidates):
    protocol = {"name": "leave-one-out", "negatives": 9}
    models = {"RP3beta": {}}
    tuning = hyperbole.tune(write_study(models=models, protocol=protocol, **keys), "out", trials=1)
    results = hyperbole.run(write_study(models=models, protocol=protocol | {"holdout": "validation"}))
    values = results.frame.set_index("candidates")["value"]
    assert values["sampled"] > values["all"]
    assert list(tuning.frame["confirmed"]) == pytest.approx([values[candidates]])
    assert load_study(tuning.study).content.select_on == candidates


@pytest.mark.parametrize(("keys", "candidates"), [({}, "sampled"), ({"select_on": "all"}, "all")])
def test_early_stopping_reads_the_ranking_of_select_on(log_file, keys, candidates):
    protocol = {"name": "leave-one-out", "negatives": 9, "holdout": "validation"}
    content = {"protocol": protocol, "models": {"BPR": {"epochs": 3, "stopping_step": 2}}}
    hyperbole.run(write_study(**content), out="out")
    results = hyperbole.run(write_study(**content, **keys), out="out")
    store = RunStore(Path("out"))
    (run,) = store.read_index().runs
    record, _ = store.load_record(run.key)
    expected = results.frame.set_index("candidates")["value"][candidates]
    assert max(record.fits["fit"].validation) == pytest.approx(expected)


@pytest.mark.parametrize("is_presplit", [False, True])
def test_the_result_for_a_class_and_a_dataframe_runs_on_the_tuned_track(log_file, is_presplit):
    class UserModel(BPR):
        pass

    log = make_interaction_log(seed=1)
    dataset = {"train": log[log.index % 8 > 0], "test": log[log.index % 8 == 0]} if is_presplit else log
    mine = {"class": UserModel, "epochs": 2, "search": {"learning_rate": [0.05]}}
    study = {"datasets": [dataset, log_file], "seeds": 1, "models": {"Mine": mine, "RP3beta": {}}}
    hyperbole.tune(study, "out", trials=2, models=["Mine"])
    tuning = hyperbole.tune(study, "out", trials=2, models=["RP3beta"])
    results = hyperbole.run(tuning.study)
    assert set(results.frame["track"]) == {"tuned"}
    assert results.frame.groupby("model")["dataset"].nunique().to_dict() == {"Mine": 2, "RP3beta": 2}
    assert {settings["stopping_step"] for settings in tuning.study["models"]["Mine"]["on"].values()} == {0}
    assert load_study(tuning.study | {"split_seed": 1}).track == "custom"


def test_the_files_of_the_previous_procedure_are_retained_and_never_merged(log_file):
    models = {"RP3beta": {"on": {"log": {"alpha": 0.5}}}}
    content = {"datasets": ["../log.csv"], "metrics": ["ndcg@10"], "split_seed": 0, "models": models}
    header = {"description": "study, tuned with 2 trials for each model", "tuned": compute_study_checksum(content)}
    trials_text = (
        "dataset,model,trial,validation,pruned,error,alpha\nlog,RP3beta,1,0.1,False,,\nlog,RP3beta,2,0.2,False,,0.5\n"
    )
    Path("out").mkdir()
    Path("out/tuned.toml").write_text(tomli_w.dumps(header | content))
    Path("out/trials.csv").write_text(trials_text)
    study = write_study(models={"RP3beta": {}, "EASE": {}})
    with pytest.raises(InputError, match="the tuning procedure has changed"):
        hyperbole.tune(study, "out", trials=1, models=["EASE"])
    for _ in range(2):
        tuning = hyperbole.tune(study, "out", trials=1)
        assert tuning.frame["model"].value_counts().to_dict() == {"RP3beta": 2, "EASE": 1}
        assert Path("out/trials.previous.csv").read_text() == trials_text
        assert read_toml(Path("out/tuned.previous.toml")) == header | content


def test_an_unknown_setting_in_a_search_table_is_rejected(log_file):
    with pytest.raises(InputError, match="nearest valid name is 'learning_rate'"):
        hyperbole.tune(write_study(models={"BPR": {"search": {"learning_rat": [0.1]}}}), "out")


GRID = {
    "datasets": ["log.csv", "other.csv"],
    "models": {
        "RP3beta": {},
        "EASE": {"search": {"reg_weight": [1.0, 10.0, 100.0]}},
        "ItemKNN": {"search": {}, "on": {"log": {"k": 1}, "other": {"k": 2}}},
    },
}


@pytest.fixture
def grid_study(log_file):
    make_interaction_log(seed=1).to_csv("other.csv", index=False)
    return write_study(**GRID)


def read_outputs(directory):
    study = read_toml(Path(directory, "tuned.toml"))
    trials = pd.read_csv(Path(directory, "trials.csv")).set_index(["dataset", "model", "trial"])
    return study, trials.sort_index().sort_index(axis=1).to_csv()


def test_a_model_without_a_search_space_keeps_its_settings_for_each_data_set(grid_study):
    tuning = hyperbole.tune(grid_study, "out", trials=1, models=["ItemKNN"], datasets=["log"])
    tuned = hyperbole.run(tuning.study).frame
    expected = hyperbole.run(grid_study, models=["ItemKNN"], datasets=["log"]).frame
    assert (list(tuned["value"]), set(tuned["track"])) == (list(expected["value"]), {"tuned"})


def test_tuning_with_filters_adds_up_to_tuning_the_whole_study(grid_study):
    hyperbole.tune(grid_study, "whole", trials=3)
    hyperbole.tune(grid_study, "parts", trials=3, models=["RP3beta", "ItemKNN"], datasets=["log"])
    tuning = hyperbole.tune(grid_study, "parts", trials=3, models=["EASE"])
    assert (load_study(tuning.study).track, "RP3beta on other" in tuning.markdown()) == ("custom", True)
    hyperbole.tune(grid_study, "parts", trials=3, models=["RP3beta"], datasets=["other"])
    assert (read_outputs("parts"), load_study(tuning.study).track) == (read_outputs("whole"), "tuned")


@pytest.mark.parametrize("flags", [{}, {"models": ["EASE"]}, {"datasets": ["other"]}])
def test_a_second_command_with_fewer_trials_erases_nothing(grid_study, flags):
    hyperbole.tune(grid_study, "out", trials=3)
    expected = read_outputs("out")
    hyperbole.tune(grid_study, "out", trials=1, **flags)
    assert read_outputs("out") == expected


def test_merging_searches_of_another_split_seed_is_rejected_and_changes_no_file(grid_study):
    hyperbole.tune(grid_study, "out", trials=2)
    expected = read_outputs("out")
    with pytest.raises(InputError, match="RP3beta on log, and split_seed has changed"):
        hyperbole.tune(write_study(**GRID, split_seed=5), "out", trials=2, models=["EASE"])
    assert read_outputs("out") == expected


class FailingOnLaterFolds(BPR):
    def __init__(self, config, dataset):
        if config["seed"] != derive_stream_seed(0, "weights") % 2**31:
            raise ValueError("another seed")
        super().__init__(config, dataset)


def test_a_search_whose_finalists_all_fail_in_confirmation_has_no_winner(log_file):
    study = {"datasets": [log_file], "models": {"Mine": {"class": FailingOnLaterFolds, "epochs": 1}}}
    tuning = hyperbole.tune(study, "out", trials=5)
    assert list(tuning.frame["error"].dropna()) == ["fold 1: ValueError: another seed"] * 4
    assert (tuning.failed, load_study(tuning.study).track) == (True, "custom")


def make_models(embedding_size):
    return {"RP3beta": {}, "BPR": {"epochs": 1, "embedding_size": embedding_size, "search": {"learning_rate": [0.1]}}}


def test_a_failed_search_retains_the_earlier_best_settings(log_file):
    invalid_models = make_models(embedding_size=-1)
    valid_models = make_models(embedding_size=4)
    tuning = hyperbole.tune(write_study(models=invalid_models), "out", trials=2)
    assert (tuning.failed, load_study(tuning.study).track) == (True, "custom")
    hyperbole.tune(write_study(models=valid_models), "out", trials=2, models=["BPR"])
    expected = read_outputs("out")
    assert (set(expected[0]["models"]), load_study(tuning.study).track) == ({"RP3beta", "BPR"}, "tuned")
    assert hyperbole.tune(write_study(models=invalid_models), "out", trials=2).failed
    assert read_outputs("out") == expected


@pytest.mark.parametrize("name", ["tuned.toml", "trials.csv"])
def test_a_users_file_is_rejected_before_any_trial(grid_study, name):
    Path(name).write_text("user content")
    with pytest.raises(InputError, match="was not written by hyperbole"):
        hyperbole.tune(grid_study, ".", trials=1)
    assert (Path(name).read_text(), Path("runs").exists()) == ("user content", False)
