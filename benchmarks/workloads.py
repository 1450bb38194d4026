"""Runs a Case with stock RecBole, with hyperbole's engine, or with hyperbole's workers."""

import warnings
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import pandas as pd
import torch

import hyperbole
from benchmarks.cases import Case
from benchmarks.measurement import Measurement
from hyperbole.engine.config import ModelSpec
from hyperbole.models import MODELS
from hyperbole.planning.model_specs import make_model_spec
from hyperbole.protocols.exchange import build_split_files
from hyperbole.protocols.queries import Split
from hyperbole.recbole_adapter.model_traits import get_model_class, get_model_traits

_SPLIT_DIRECTORY = Path("split")
_SPLIT_PARTS = ("train", "valid", "test")
_RECBOLE_METRIC_NAMES = {"recall": "Recall", "ndcg": "NDCG"}


@dataclass(frozen=True)
class _SeedResult:
    training_seconds: float
    evaluation_seconds: float
    metric_value: float


def _summarize_seeds(results: list[_SeedResult]) -> Measurement:
    training_seconds = sum(result.training_seconds for result in results)
    evaluation_seconds = sum(result.evaluation_seconds for result in results)
    return Measurement(
        seconds=training_seconds + evaluation_seconds,
        training_seconds=training_seconds,
        evaluation_seconds=evaluation_seconds,
        metric_values=[result.metric_value for result in results],
        thread_count=torch.get_num_threads(),
    )


def _make_spec(case: Case) -> ModelSpec:
    return make_model_spec(get_model_class(case.model), case.training_settings, {}, case.model)


def _warm_up_device(device: str) -> None:
    """Load CUDA and its libraries, so that their first use counts as start-up."""
    if device == "cuda":
        layer = torch.nn.Linear(8, 8, device=device)
        torch.sparse.mm(torch.eye(8, device=device).to_sparse(), layer(layer.weight)).sum().backward()
        torch.cuda.synchronize()


def run_engine(case_fields: Mapping[str, object], seed_count: int = 1) -> Measurement:
    import torch._dynamo  # The optimiser imports it. That counts as start-up, as it does for RecBole.

    from hyperbole.engine.experiment import run_experiment

    case = Case(**case_fields)
    _warm_up_device(case.device)
    spec = _make_spec(case)
    split = case.load_dataset().get_split(0)
    device = torch.device("cuda", 0) if case.device == "cuda" else torch.device("cpu")
    results = []
    for seed in range(seed_count):
        experiment = run_experiment(spec, split, [case.metric], seed, device)
        curve = experiment.curves["fit"]
        evaluation_seconds = curve.validation_seconds + experiment.test_seconds
        metric_value = float(experiment.evaluations[0].values[case.metric].mean())
        results.append(_SeedResult(curve.training_seconds, evaluation_seconds, metric_value))
    return _summarize_seeds(results) | {"execution": curve.execution}


def run_study(case_fields: Mapping[str, object], seed_count: int) -> Measurement:
    """Run the seeds on the workers that `hyperbole run` would use, after a warm-up study has started them."""
    from hyperbole.execution.runner import JobRunner
    from hyperbole.planning.planner import Planner
    from hyperbole.studies.schema import Variant, load_study
    from hyperbole.studies.selection import make_selection

    case = Case(**case_fields)
    study = {"datasets": [case.dataset], "metrics": [str(case.metric)], "models": {case.model: {}}}
    planner = Planner(make_selection(load_study(study)), case.device)
    dataset = case.load_dataset()

    def time_jobs(runner: JobRunner, settings: dict[str, int], job_count: int) -> float:
        start = perf_counter()
        jobs = deque(planner.plan_job(dataset, seed, case.model, Variant("", settings)) for seed in range(job_count))
        results = list(runner.run_jobs(jobs, job_count, None))
        assert all(result.finished for result in results), [result.record.error for result in results]
        return perf_counter() - start

    with JobRunner.open_executor(case.device, None, None, False) as runner:
        time_jobs(runner, {"epochs": 1, "train_batch_size": 2**20}, len(runner.executor.list_workers()) + 1)
        return Measurement(seconds=time_jobs(runner, case.training_settings, seed_count))


def _write_atomic_files(split: Split) -> dict[str, object]:
    """Write `split` as RecBole's atomic files, and return the settings that load them."""
    ids = split.ids
    _SPLIT_DIRECTORY.mkdir()
    for name, content in build_split_files(split).items():
        if name.endswith(".inter"):
            Path(name).write_text(content, "utf-8")
    settings: dict[str, object] = {"data_path": "./", "benchmark_filename": list(_SPLIT_PARTS), "load_col": None}
    if ids.members is not None:
        members = pd.Series("user:" + ids.users[ids.members.item]).groupby("group:" + ids.users[ids.members.user])
        member_table = members.agg(" ".join).rename_axis("user_id:token").rename("members:token_seq")
        member_table.to_csv(_SPLIT_DIRECTORY / "split.user", sep="\t")
        settings["alias_of_user_id"] = ["members"]
    if ids.task == "domains":
        rows = [(f"{target.name}:{item}", target.name) for target in ids.targets for item in ids.items[target.items]]
        item_table = pd.DataFrame(rows, columns=["item_id:token", "domain:token"])
        item_table.to_csv(_SPLIT_DIRECTORY / "split.item", sep="\t", index=False)
    return settings


def _prepare_sequential_input(case: Case) -> dict[str, object]:
    """Merge the atomic files, and return the settings with which RecBole builds histories from the merged file.

    RecBole sorts by time, and keeps the file's order for equal timestamps.
    """
    frames = [pd.read_csv(_SPLIT_DIRECTORY / f"split.{part}.inter", sep="\t", dtype=str) for part in _SPLIT_PARTS]
    pd.concat(frames).to_csv(_SPLIT_DIRECTORY / "split.inter", sep="\t", index=False)
    mode = "full" if case.recbole_ranks_all else "uni99"
    return {
        "benchmark_filename": None,
        "train_neg_sample_args": None,
        "eval_args": {"split": {"LS": "valid_and_test"}, "order": "TO", "mode": mode},
        "eval_batch_size": 1024 if case.recbole_ranks_all else 20_000,
    }


def _prepare_recbole_input(case: Case) -> dict[str, object]:
    """Write the data of `case` to the working directory, and return RecBole's settings."""
    spec = _make_spec(case)
    traits = get_model_traits(spec.model)
    settings = _write_atomic_files(case.load_dataset().get_split(0))
    settings |= {
        "gpu_id": "0" if case.device == "cuda" else "",
        **spec.training.model_dump(include={"epochs", "train_batch_size", "learning_rate"}),
        "train_neg_sample_args": {"distribution": "uniform", "sample_num": spec.training.train_negatives},
        "stopping_step": case.epochs,
        "metrics": [_RECBOLE_METRIC_NAMES[case.metric.kind]],
        "topk": [case.metric.k],
        "valid_metric": str(case.metric),
        "eval_args": {"mode": "full" if case.uses_full_ranking else "uni99"},
        "eval_batch_size": 200_000 if traits.scores_pairs else 4_096_000,
    }
    if traits.is_sequential:
        settings |= _prepare_sequential_input(case)
    return settings


def run_recbole(case_fields: Mapping[str, object], seed_count: int = 1) -> Measurement:
    warnings.simplefilter("ignore")
    hyperbole.repair_recbole()
    from recbole.config import Config
    from recbole.data import create_dataset, data_preparation
    from recbole.trainer import Trainer
    from recbole.utils import get_model, init_seed

    class TimedTrainer(Trainer):
        evaluation_seconds = 0.0

        def evaluate(self, *args: object, **kwargs: object) -> dict[str, float]:
            start = perf_counter()
            metrics = super().evaluate(*args, **kwargs)
            self.evaluation_seconds += perf_counter() - start
            return metrics

    case = Case(**case_fields)
    model_class = get_model_class(case.model) if case.model in MODELS else get_model(case.model)
    config = Config(model=model_class, dataset="split", config_dict=_prepare_recbole_input(case))
    _warm_up_device(case.device)
    train_loader, valid_loader, test_loader = data_preparation(config, create_dataset(config))
    results = []
    for seed in range(seed_count):
        init_seed(seed, True)
        trainer = TimedTrainer(config, model_class(config, train_loader._dataset).to(config["device"]))
        start = perf_counter()
        trainer.fit(train_loader, valid_loader if case.validates else None, verbose=False, saved=case.validates)
        metrics = trainer.evaluate(test_loader, load_best_model=case.validates)
        training_seconds = perf_counter() - start - trainer.evaluation_seconds
        results.append(_SeedResult(training_seconds, trainer.evaluation_seconds, float(metrics[str(case.metric)])))
    return _summarize_seeds(results)
