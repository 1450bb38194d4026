from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pytrec_eval
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import TruncatedSVD

import hyperbole
from helpers.datasets import make_interaction_log, make_test_split, write_groups, write_study
from hyperbole import InputError
from hyperbole.data.readers.rankings import read_ranking
from hyperbole.engine.external import evaluate_external_scores
from hyperbole.protocols.metric_spec import Metric

EXTERNAL_MODELS = {"External": {"scores": "scores.csv"}}


def compute_trec_metrics(qrels_path, run_path):
    """Return the mean NDCG@10 and recall@10 that trec_eval computes."""
    with Path(qrels_path).open() as qrels_file, Path(run_path).open() as run_file:
        qrels = pytrec_eval.parse_qrel(qrels_file)
        run = pytrec_eval.parse_run(run_file)
    evaluator = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10", "recall.10"})
    means = pd.DataFrame(evaluator.evaluate(run)).mean(axis=1)
    return means[["ndcg_cut_10", "recall_10"]].tolist()


def test_a_round_trip_through_scikit_learn_agrees_with_trec_eval():
    study = write_study(
        datasets=["ml-100k"], metrics=["ndcg@10", "recall@10"], models={"SVD": {"scores": "{dataset}-{seed}.trec"}}
    )
    (directory,) = hyperbole.split(study, "splits")
    train = pd.read_csv(directory / "train.csv")
    matrix = sp.csr_array((np.ones(len(train)), (train["user"], train["item"])))
    model = TruncatedSVD(16, random_state=0)
    scores = np.where(matrix.toarray() > 0, -np.inf, model.inverse_transform(model.fit_transform(matrix)))
    with Path("ml-100k-0.trec").open("w") as file:
        for user in pd.read_csv(directory / "queries.csv")["user"]:
            file.writelines(f"{user} Q0 {item} 0 {scores[user, item]} svd\n" for item in np.argsort(-scores[user])[:10])
    results = hyperbole.run(study)
    assert results.frame["value"].tolist() == pytest.approx(
        compute_trec_metrics(directory / "test.qrels", "ml-100k-0.trec")
    )
    assert results.frame["value"][0] > 0.3
    assert "SVD [external]" in results.markdown()


def test_exported_rankings_with_escaped_ids_match_trec_eval_and_can_be_imported():
    log = make_interaction_log()
    log.assign(user="=" + log["user"] + " %20", item=log["item"] + ' "x"').to_csv("log.csv", index=False)
    study_fields = {"metrics": ["ndcg@10", "recall@10"], "models": {"BPR": {"epochs": 3}}}
    expected = hyperbole.run(write_study(**study_fields), out="out", top=10).frame["value"].tolist()
    (directory,) = hyperbole.split("study.toml", "splits")
    (run_path,) = Path("out/rankings").iterdir()
    assert compute_trec_metrics(directory / "test.qrels", run_path) == pytest.approx(expected)
    study_fields["models"] = {"Again": {"scores": str(run_path)}}
    assert hyperbole.run(write_study(**study_fields)).frame["value"].tolist() == pytest.approx(expected)
    answers = pd.read_csv(directory / "test.csv")
    assert answers["query"].str.startswith("'=").all()
    answers.assign(score=1).to_csv("scores.csv", index=False)
    assert hyperbole.run(write_study(models=EXTERNAL_MODELS)).frame["value"].tolist() == pytest.approx([1])


def test_query_ids_have_a_target_prefix_and_unlisted_items_are_not_retrieved():
    study = write_study(datasets=[write_groups()], metrics=["hit@1"], models=EXTERNAL_MODELS)
    (directory,) = hyperbole.split(study, "splits")
    assert pd.read_csv(directory / "queries.csv")["query"].tolist() == ["group:g1", "group:g3", "user:b"]
    Path("scores.csv").write_text("query;item;rank\ngroup:g1;z;1\ngroup:g3;y;1\ngroup:g3;x;2\nuser:b;z;1\n")
    frame = hyperbole.run(study).frame
    assert frame[frame["candidates"] == "sampled"]["value"].tolist() == pytest.approx([1 / 2, 0])


@pytest.mark.parametrize(
    ("corrupt_frame", "message"),
    [
        (lambda frame: frame[1:], "lacks 1 of the 60 queries, such as 'u0'"),
        (lambda frame: frame.assign(item="nothing"), "unknown item, such as 'nothing'"),
        (lambda frame: pd.concat([frame, frame[:1]]), "twice for 'u0'"),
        (lambda frame: pd.concat([frame, frame[:1].assign(query="nobody")]), "unknown queries, such as 'nobody'"),
        (lambda frame: frame.assign(score="nan"), "not a number"),
    ],
)
def test_missing_unknown_and_duplicate_score_rows_are_rejected(log_file, corrupt_frame, message):
    valid_scores = pd.DataFrame({"query": [f"u{index}" for index in range(60)], "item": "i0", "score": 1})
    corrupt_frame(valid_scores).to_csv("scores.csv", index=False)
    with pytest.raises(InputError, match=message):
        hyperbole.run(write_study(models=EXTERNAL_MODELS))


def compute_mrr(text, **entry):
    """Score the file `text` on a split in which user a has the answer x and user b the answer y."""
    Path("train.csv").write_text("user,item\na,v\nb,v\nc,z\nc,w\n")
    Path("test.csv").write_text("user,item\na,x\nb,y\n")
    Path("scores.csv").write_text(text)
    models = {"External": {"scores": "scores.csv", **entry}}
    study = write_study(datasets=[{"train": "train.csv", "test": "test.csv"}], metrics=["mrr@10"], models=models)
    return hyperbole.run(study).frame["value"].item()


TRUTH_AND_PREDICTION = "a,z,0,4.5\na,x,5,3.5\nb,z,0,2.5\nb,y,4,1.5\n"


@pytest.mark.parametrize(
    ("text", "entry"),
    [
        ("user,item,rating,predicted_rating\n" + TRUTH_AND_PREDICTION, {}),
        ("user,item,rating,score\n" + TRUTH_AND_PREDICTION, {}),
        ("user,item,score,svd\n" + TRUTH_AND_PREDICTION, {"score_column": "svd"}),
        (TRUTH_AND_PREDICTION, {"score_column": 4}),
        ("user,item,rating,rank\na,z,0,1\na,x,5,2\nb,z,0,1\nb,y,4,2\n", {}),
        ("user,item,score,rank\na,z,0,1\na,x,5,2\nb,z,0,1\nb,y,4,2\n", {"score_column": "rank"}),
        ("a,z,1\na,x,2\na,w,3\na,y,4\nb,z,1\nb,y,2\n", {}),
        ("a z 0\nb z 0\na x 1\nb y 1\n", {}),
        ("a,z,90\na,x,7\nb,z,31\nb,y,2\n", {}),
        ("a,x,0.1\na,z,0.9\nb,y,0.2\nb,z,0.3\n", {}),
    ],
)
def test_the_column_and_direction_of_the_prediction_are_used(text, entry):
    assert compute_mrr(text, **entry) == pytest.approx(1 / 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item,rating,svd\n" + TRUTH_AND_PREDICTION, "score_column"),
        ("user,item,score,svd\n" + TRUTH_AND_PREDICTION, "score_column"),
        ("user,item,score,prediction\n" + TRUTH_AND_PREDICTION, "score_column"),
        (TRUTH_AND_PREDICTION, "score_column"),
        ("user,item,rating\na,x,5\nb,y,4\n", "score_column"),
        ("user,item,score,rank\na,z,0,1\na,x,5,2\nb,y,4,1\n", "disagree for 'a'"),
        ("a,x,2\na,z,1\nb,y,2\nb,z,1\n", "ranks or scores"),
        ("a,z,2\na,x,5\nb,z,1\nb,y,3\n", "ranks or scores"),
        ("a Q0 x 1 0.5 run\nb Q0 y 1 nan run\n", "finite score"),
        ("a Q0 x 1 0.5 run\nb Q0 y z 1 0.5 run\n", "line 2"),
    ],
)
def test_ambiguous_or_invalid_score_file_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        compute_mrr(text)


@given(st.integers(0, 10**6), st.sampled_from(["ratio", "leave-one-out"]))
def test_lists_shorter_than_k_agree_with_trec_eval(seed, protocol):
    rng = np.random.default_rng(seed)
    split = make_small_split(protocol)
    (queries,) = split.test.queries
    shape = (len(queries), len(split.ids.items))
    scores = rng.normal(size=shape) * (rng.random(shape) < 0.3)
    scores[:, 0] = 0
    qrels = {}
    for row, user in enumerate(queries.query_rows.user):
        scores[row, queries.history.item[queries.history.user == user]] = 0
        qrels[str(row)] = {str(item): 1 for item in queries.relevant.item[queries.relevant.user == user]}
    trec_names = {
        "precision": "P_10",
        "recall": "recall_10",
        "ndcg": "ndcg_cut_10",
        "hit": "success_10",
        "map": "map_cut_10",
    }
    evaluator = pytrec_eval.RelevanceEvaluator(qrels, set(trec_names.values()))
    metrics = [Metric(kind, 10) for kind in trec_names]
    evaluations = evaluate_external_scores([sp.coo_array(scores)], split, metrics).evaluations
    assert tuple(evaluation.candidates for evaluation in evaluations) == queries.candidates
    for evaluation in evaluations:
        run = {}
        for row in range(len(queries)):
            items = np.flatnonzero(scores[row])
            if evaluation.candidates == "sampled":
                items = np.intersect1d(items, [queries.relevant.item[row], *queries.negatives[row]])
            run[str(row)] = {"placeholder": -99.0} | {str(item): scores[row, item] for item in items}
        expected = evaluator.evaluate(run)
        for metric, values in evaluation.values.items():
            assert values.tolist() == pytest.approx([expected[query][trec_names[metric.kind]] for query in qrels])
        assert evaluation.tied_query_count == 0


@cache
def make_small_split(protocol):
    options = {"negatives": 5} if protocol == "leave-one-out" else {}
    return make_test_split(make_interaction_log(users=8, items=24, items_per_user=6), {"name": protocol, **options})


def test_ids_with_separators_survive_the_trec_round_trip():
    log = make_interaction_log()
    items = log["item"].replace({"i0": "a b", "i1": "a%20b", "i2": "NA", "i3": "#::"}).str.replace("i", "i,;|")
    log = log.assign(user=log["user"] + "|;,", item=items)
    study = {"datasets": [log], "metrics": ["ndcg@10", "recall@10"], "seeds": 1, "models": {"BPR": {"epochs": 1}}}
    expected = hyperbole.run(study, out="out", top=10).frame["value"].tolist()
    (directory,) = hyperbole.split(study, "splits")
    (run_path,) = Path("out/rankings").iterdir()
    assert compute_trec_metrics(directory / "test.qrels", run_path) == pytest.approx(expected)
    study["models"] = {"Again": {"scores": str(run_path)}}
    assert hyperbole.run(study).frame["value"].tolist() == pytest.approx(expected)


def test_scores_of_only_the_sampled_candidates_are_not_reported_as_a_full_ranking(log_file):
    study = write_study(protocol={"name": "leave-one-out", "negatives": 9}, models=EXTERNAL_MODELS)
    (directory,) = hyperbole.split(study, "splits")
    pd.read_csv(directory / "candidates.csv").assign(score=1).to_csv("scores.csv", index=False)
    with pytest.raises(InputError, match="only sampled candidates"):
        hyperbole.run(study)


def test_one_score_file_is_never_scored_against_several_splits(log_file):
    hyperbole.run(write_study(), out="out", top=10)
    (run_path,) = Path("out/rankings").iterdir()
    models = {"External": {"scores": str(run_path)}}
    assert hyperbole.run(write_study(seeds=2, split_seed=0, models=models)).failures == []
    with pytest.raises(InputError, match="would be scored against several splits"):
        hyperbole.run(write_study(seeds=2, models=models))


def test_score_file_with_a_pandas_index_is_read_and_a_corrupt_archive_is_rejected():
    rows = [["u1", "i1", 0.5], ["u1", "i2", 0.25]]
    pd.DataFrame(rows).to_csv("scores.csv")
    assert read_ranking(Path("scores.csv")).rows.values.tolist() == rows
    Path("scores.xz").write_text("not compressed")
    with pytest.raises(InputError, match=r"scores\.xz"):
        read_ranking(Path("scores.xz"))


def test_only_the_validation_rows_that_models_train_on_are_exported_as_training_rows():
    log = make_interaction_log()
    position = log.groupby("user").cumcount()
    train = log[position > 1]
    valid = log[position == 1]
    test = log[position == 0]
    domains = [{"name": "A", "train": train, "valid": valid, "test": test}, {"name": "B", "train": train, "test": test}]
    (directory,) = hyperbole.split({"datasets": [{"domains": domains}], "seeds": 1}, "splits")
    counts = [pd.read_csv(directory / name)["target"].value_counts().to_dict() for name in ("train.csv", "valid.csv")]
    assert counts == [{"A": len(train), "B": len(train)}, {"A": len(valid)}]
