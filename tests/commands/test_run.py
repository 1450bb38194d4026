import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch

import hyperbole
from helpers.datasets import make_interaction_log, write_groups, write_study
from hyperbole.execution import local
from hyperbole.planning import planner
from hyperbole.planning.planner import Planner
from hyperbole.studies import run_keys
from hyperbole.studies.schema import list_builtin_studies, load_study
from hyperbole.studies.selection import make_selection

TWO_MODELS = {"Popularity": {}, "BPR": {"epochs": 2}}


@pytest.fixture
def executed_labels(monkeypatch):
    """The label of each run in this process."""
    labels = []
    execute_attempt = local.execute_attempt

    def record_attempt(attempt, send_message):
        labels.append(attempt.job.run.label)
        return execute_attempt(attempt, send_message)

    monkeypatch.setattr(local, "execute_attempt", record_attempt)
    return labels


def test_the_command_writes_the_documented_columns_and_nothing_outside_its_directory(cli, log_file):
    models = {"DHCF": {"epochs": 1, "sweep": {"n_layers": [1, 2]}, "variants": {"no jump": {"convolution": "hgnn"}}}}
    protocol = {"name": "leave-one-out", "negatives": 9}
    status, output, errors = cli("run", write_study(models=models, metrics=["NDCG@5"], protocol=protocol))
    frame = pd.read_csv("results/study/results.csv")
    assert (status, output, "Device: cpu" in errors) == (0, Path("results/study/tables.md").read_text("utf-8"), True)
    assert ",".join(frame) == "dataset,protocol,track,target,candidates,model,variant,seed,metric,value"
    assert frame.iloc[0, :-1].tolist() == [
        "log",
        "leave-one-out(negatives=9)",
        "custom",
        "user",
        "sampled",
        "DHCF",
        "n_layers=1",
        0,
        "NDCG@5",
    ]
    assert list(frame["variant"].unique()) == ["n_layers=1", "n_layers=2", "no jump"]
    assert sorted(path.name for path in Path().iterdir()) == ["log.csv", "results", "study.toml"]


def test_only_missing_runs_execute_and_a_cell_never_mixes_configurations(log_file, executed_labels):
    hyperbole.run(write_study(models=TWO_MODELS, seeds=2), out="out")
    make_interaction_log().iloc[::-1].to_csv(log_file, index=False, sep=";")
    hyperbole.run("study.toml", out="out", seeds=3)
    assert executed_labels == ["Popularity", "BPR"] * 3
    hyperbole.run(write_study(models=TWO_MODELS | {"BPR": {"epochs": 3}}), out="out")
    assert executed_labels[6:] == ["BPR"]
    assert hyperbole.report("out").frame.groupby("model")["seed"].count().to_dict() == {"BPR": 1, "Popularity": 3}
    make_interaction_log(seed=1).to_csv(log_file, index=False)
    hyperbole.run("study.toml", out="out", models=["Popularity"])
    assert (executed_labels[7:], hyperbole.report("out").frame["model"].tolist()) == (["Popularity"], ["Popularity"])


def test_a_dry_run_lists_what_is_missing_and_trains_nothing(cli, log_file, executed_labels):
    hyperbole.run(write_study(models=TWO_MODELS), out="out", models="Popularity")
    status, output, _ = cli("run", "study.toml", "--out", "out", "--dry-run")
    assert (status, executed_labels, "0 (1 not run)" in output) == (0, ["Popularity"], True)
    assert [row.status for row in hyperbole.run("study.toml", dry_run=True).tables[0].rows] == ["0 (1 not run)"] * 2


def test_partial_runs_accumulate_and_directories_merge(cli, log_file):
    write_study(models=TWO_MODELS)
    for name in TWO_MODELS:
        hyperbole.run("study.toml", out="parts", models=[name])
    hyperbole.run("study.toml", out="more", models=["RP3beta", "Popularity"])
    assert cli("report", "parts", "more")[0] == 0
    assert pd.read_csv("parts/results.csv")["model"].tolist() == ["Popularity", "BPR"]
    assert pd.read_csv("parts/leaderboard/results.csv")["model"].tolist() == ["Popularity", "BPR", "RP3beta"]


def test_partial_runs_in_any_order_give_the_tables_of_a_complete_run(log_file):
    datasets = ["log.csv", {"path": "log.csv", "protocol": "leave-one-out"}, {"path": "log.csv", "name": "again"}]
    write_study(datasets=datasets, models={"Popularity": {}, "RP3beta": {"sweep": {"beta": [0.0, 0.5]}}})
    for dataset in ("again", "log:leave-one-out", "log"):
        for model in ("RP3beta:beta=0.5", "Popularity", "RP3beta:beta=0.0"):
            hyperbole.run("study.toml", out="parts", datasets=[dataset], models=[model])
    hyperbole.run("study.toml", out="whole")
    assert Path("parts/results.csv").read_text("utf-8") == Path("whole/results.csv").read_text("utf-8")


def test_a_partial_run_after_an_upgrade_keeps_the_other_rows_and_the_table_names_their_engine(log_file, monkeypatch):
    before = hyperbole.run(write_study(models=TWO_MODELS | {"RP3beta": {}}, seeds=2), out="out")
    assert "origin" not in before.markdown()
    upgraded_environment = run_keys.get_environment() | {"source": "0123456789"}
    monkeypatch.setattr(planner, "get_environment", lambda: upgraded_environment)
    hyperbole.run("study.toml", out="out", models="BPR", seeds=1)
    after = hyperbole.report("out")
    assert [row.status for row in after.tables[0].rows] == ["2", "1", "2", "2"]
    assert re.search(r"BPR .* by engine 0123456 on ", after.markdown())


def test_a_run_is_independent_of_other_runs_and_of_its_process_and_preserves_the_rng_state():
    study = {"datasets": [make_interaction_log()], "seeds": 2, "training": {"epochs": 3}}
    rng_state = torch.get_rng_state()
    isolated_frame = hyperbole.run(study, models=["NGCF"]).frame
    assert torch.equal(rng_state, torch.get_rng_state())
    combined_frame = hyperbole.run(study, models=["NeuMF", "NGCF"], jobs=2).frame
    assert isolated_frame["value"].tolist() == combined_frame[combined_frame["model"] == "NGCF"]["value"].tolist()
    assert isolated_frame["value"].nunique() == 4


def test_split_seed_gives_all_seeds_one_split(log_file):
    assert hyperbole.run(write_study(seeds=3)).frame["value"].nunique() == 3
    assert hyperbole.run(write_study(seeds=3, split_seed=4)).frame["value"].nunique() == 1


def test_on_changes_one_data_set_and_a_model_overrides_training(log_file):
    models = {"BPR": {"epochs": 2, "on": {"second": {"epochs": 3}}}, "NeuMF": {}}
    study = write_study(
        datasets=[log_file, {"path": log_file, "name": "second"}], training={"epochs": 1}, models=models
    )
    assert [len(result.record.fits["fit"].loss) for result in hyperbole.run(study).results] == [2, 1, 3, 1]


def test_only_what_a_built_in_study_lists_is_on_the_paper_track(log_file):
    frame = hyperbole.run("quickstart", seeds=1, models=["Popularity", "RP3beta"]).frame
    assert dict(zip(frame["model"], frame["track"], strict=True)) == {"Popularity": "paper", "RP3beta": "custom"}
    assert set(hyperbole.run("leave-one-out", seeds=1, models=["Popularity"], datasets=[log_file]).frame["track"]) == {
        "custom"
    }


def test_flags_select_one_protocol_and_one_variant():
    selection = make_selection(load_study("sequential"), ["ml-100k:time-cut"], ["SASRec:loss_type=CE"], 1)
    assert [job.run.cell for job in Planner(selection, "cpu").plan_jobs()] == [
        ("ml-100k", "time-cut", "custom", "SASRec", "loss_type=CE")
    ]


@pytest.mark.parametrize(
    ("study", "name", "protocol"),
    [
        ("sparsity", "ml-100k:sparse", "sparse"),
        ("sparsity", "ml-100k:sparse(train_share=0.8)", "sparse(train_share=0.8)"),
        ("hyperrec", "amazon-toys:leave-one-out", "leave-one-out(negatives=100)"),
    ],
)
def test_a_flag_distinguishes_protocols_by_their_options(study, name, protocol):
    assert [entry.protocol.label for entry in make_selection(load_study(study), [name]).datasets] == [protocol]


def test_a_bare_colon_selects_the_model_without_variants():
    selection = make_selection(load_study("cross-domain-ablation"), models=["ReCDR:", "ReCDR:local only"])
    assert [variant.name for variant in selection.models["ReCDR"].expand_variants("douban")] == ["", "local only"]


def test_a_flag_can_name_a_variant_that_has_commas(cli):
    variant = "user_orders=[1,2], item_orders=[1]"
    cli("run", "connectivity", "--datasets", "ml-100k", "--models", f"DHCF:{variant},Popularity", "--dry-run")
    assert [row.label for row in hyperbole.report("results").tables[0].rows] == [f"DHCF ({variant})", "Popularity"]


@pytest.mark.parametrize("name", list_builtin_studies())
def test_every_built_in_study_has_valid_settings(name):
    selection = make_selection(load_study(name))
    assert set(Planner(selection, "cpu").model_loaders) == set(selection.models)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ({"seed": 3}, [], "nearest valid name is 'seeds'"),
        ({"track": "paper"}, [], "unknown setting 'track'"),
        ({"models": {"dhcf": {}}}, [], "nearest valid name is 'DHCF'"),
        ({"models": {"BPR": {"embeding_size": 8}}}, [], "nearest valid name is 'embedding_size'"),
        ({"models": {"BPR": {"embedding_size": "8"}}}, [], "must be a whole number"),
        ({"models": {"NGCF": {"n_layers": 2}}}, [], "hidden_size_list"),
        ({"models": {"DHCF": {"sweep": {"n_layers": [1, 0]}}}}, [], "n_layers = 0"),
        ({"models": {"DHCF": {"on": {"lgo": {}}}}}, [], "nearest valid name is 'log'"),
        ({"models": {"HCR": {}}}, [], "HCR needs group data"),
        ({"models": {"SASRec": {}}}, [], "needs leave-one-out or time-cut"),
        ({"models": {"HyperRec": {}}, "datasets": [{"path": "log.csv", "time": False}]}, [], "log has no times"),
        (
            {"models": {"SASRec": {"domains": "pooled"}}, "datasets": [{"domains": ["log.csv", "ml-100k"]}]},
            [],
            "cannot be pooled",
        ),
        ({"training": {"n_layers": 1}, "models": {"DHCF": {}}}, [], "Put it under [models.DHCF]"),
        ({"training": {"epoch": 1}}, [], "nearest valid name is 'epochs'"),
        ({"metrics": ["ndgc@10"]}, [], "nearest valid name is 'ndcg@10'"),
        ({"metrics": ["ndcg@0"]}, [], "cut-off"),
        ({"protocol": "leave_one_out"}, [], "nearest valid name is 'leave-one-out'"),
        ({"seeds": [1, 1]}, [], "repeated seed"),
        ({"seeds": 10**9}, [], "from 1 to"),
        ({"datasets": ["log.csv", "log.csv"]}, [], "two data sets are called"),
        ({}, ["--datasets", "ml100k"], "nearest valid name is 'ml-100k'"),
        ({}, ["--datasets", "gone.csv"], "there is no file"),
        ({}, ["--device", "cuda:99"], "is not available"),
        ({}, ["--jobs", "0"], "--jobs"),
        ({}, ["--out", "log.csv"], "cannot write"),
    ],
)
def test_bad_input_stops_before_any_work(cli, log_file, content, flags, message):
    status, output, errors = cli("run", write_study(**content), *flags)
    assert (status, output, errors.count("\n"), Path("results").exists()) == (2, "", 1, False)
    assert message in errors


@pytest.mark.parametrize(
    ("arguments", "message"), [({"top": -1, "out": "out"}, "not -1"), ({"top": 5}, "requires `out`")]
)
def test_top_must_be_positive_and_requires_an_output_directory(log_file, arguments, message):
    with pytest.raises(hyperbole.InputError, match=message):
        hyperbole.run(write_study(), **arguments)


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill"])
def test_a_stopped_study_keeps_its_finished_runs_and_leaves_no_process(log_file, stop_signal):
    study = write_study(models={"Popularity": {}, "BPR": {"epochs": 10**7}})
    command = [sys.executable, "-m", "hyperbole", "run", study, "--jobs", "2", "--out", "out"]
    # A shell's background jobs inherit an ignored SIGINT.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint) as process:
        next(line for line in process.stderr if "Popularity" in line)
        process.send_signal(stop_signal)
        # The workers hold this pipe too, so it closes only when they have ended.
        errors = process.communicate(timeout=60)[1]
    if stop_signal == signal.SIGINT:
        assert (process.returncode, errors.startswith("Interrupted")) == (130, True)
    assert [row.status for row in hyperbole.report("out").tables[0].rows] == ["1", "0 (1 not run)"]


def test_a_sweep_that_ran_in_parts_is_plotted_in_order(log_file):
    write_study(models={"RP3beta": {"sweep": {"alpha": [12, 13, 11]}}})
    for alpha in (13, 11, 12):
        hyperbole.run("study.toml", out="out", models=f"RP3beta:alpha={alpha}")
    hyperbole.report("out").write("out")
    (plot,) = Path("out/plots").glob("*-ablation.svg")
    assert re.findall(r">(1[123])</text>", plot.read_text("utf-8")) == ["11", "12", "13"]


def test_a_sequential_model_cannot_aggregate_members():
    with pytest.raises(hyperbole.InputError, match='requires groups = "users"'):
        hyperbole.run({"datasets": [write_groups()], "models": {"SASRec": {"groups": "average"}}})
