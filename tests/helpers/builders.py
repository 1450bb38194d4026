"""Builders of model specs, trainers and fake run results."""

import numpy as np
import torch

from helpers.datasets import make_test_split
from hyperbole.commands.check_model import make_synthetic_interactions
from hyperbole.engine.experiment import run_experiment
from hyperbole.engine.training.trainer import Trainer
from hyperbole.models import MODELS
from hyperbole.planning.model_specs import make_model_spec
from hyperbole.protocols.metric_spec import Metric
from hyperbole.recbole_adapter.model_traits import get_model_class, get_model_traits
from hyperbole.recbole_adapter.registry import VERIFIED_OPTIMIZATIONS
from hyperbole.store.queries import Result
from hyperbole.store.records import Fit, MetricSummary, Record, Run

CPU = torch.device("cpu")
_SMALL_SETTINGS = {"ReCDR": {"n_walks": 1, "walk_length": 10}, "HyperRec": {"n_slices": 2}}


def make_spec(model, **settings):
    """Return the ModelSpec of `model`, which is a name or a class."""
    model_class = get_model_class(model) if isinstance(model, str) else model
    return make_model_spec(model_class, {}, settings, "test")


def make_trainer(model, split, device=CPU, **settings):
    return Trainer(make_spec(model, **settings), split.ids, split.test.train, 0, device)


def list_verified_models(optimization):
    """Return the name of each built-in class to which the engine applies `optimization`."""
    names = dict.fromkeys([*VERIFIED_OPTIMIZATIONS, *MODELS])
    return [name for name in names if optimization in get_model_traits(get_model_class(name)).optimizations]


def get_small_settings(model):
    """Return settings that make `model` fast to build on synthetic data."""
    return dict(_SMALL_SETTINGS.get(model, {}))


def make_planted_split(model):
    """Return a split of synthetic data with planted clusters, for the first task of `model`."""
    task = get_model_traits(make_spec(model).model).tasks[0]
    return make_test_split(make_synthetic_interactions(task))


def build_planted_trainer(model, device=CPU, **settings):
    settings = {"mf_epochs": 0} | get_small_settings(model) | settings
    return make_trainer(model, make_planted_split(model), device, **settings)


def compute_metrics(model, split, metrics=("hit@10",), seed=0, device=CPU, **settings):
    """Run one experiment, and return the mean of each metric by (target, candidates)."""
    parsed_metrics = [Metric.from_text(text) for text in metrics]
    result = run_experiment(make_spec(model, **settings), split, parsed_metrics, seed, device)
    means = {}
    for evaluation in result.evaluations:
        means[evaluation.target, evaluation.candidates] = [values.mean() for values in evaluation.values.values()]
    return means


def _make_fake_run(model, seed, candidates, fields):
    fields_suffix = repr((model, seed, sorted(fields.items()))).encode().hex()[-40:]
    defaults = {
        "dataset": "d",
        "protocol": "sparse",
        "track": "paper",
        "variant": "",
        "seed": seed,
        "split_seed": None,
        "config_hash": model,
        "data_hash": "rows",
        "split_hash": f"split {seed}",
        "baseline": model != "DHCF",
        "external": False,
        "task": "general",
        "targets": ["user"],
        "candidates": candidates,
        "metrics": ["recall@20"],
    }
    # `fields` may use a stored key, such as `recipe`, in place of the attribute's name.
    names_by_alias = {field.alias: name for name, field in Run.model_fields.items()}
    overrides = {names_by_alias.get(key, key): value for key, value in fields.items()}
    return Run(model=model, key=f"{fields_suffix}{model.encode().hex()}{seed:x}", **(defaults | overrides))


def _make_fake_record(run, summaries, is_random, error):
    fit = Fit(
        loss=[0.7, 0.5], validation=[0.1, 0.2], best_epoch=2, pruned=False, training_seconds=1, validation_seconds=0
    )
    return Record(
        key=run.key,
        key_inputs={"source": "abc", "torch": "2", "recbole": "1", "device": "cpu"},
        version="0",
        hardware="a processor",
        threads=1,
        seconds=1.0 + len(run.model),
        error=error,
        random=is_random,
        fits={"fit": fit},
        summaries=summaries,
    )


def make_fake_results(model, values, *, by_query=None, random=True, error=None, ties_won=None, **fields):
    """Return one Result of `model` for each seed.

    Args:
        model: The model's name.
        values: For each seed, the mean over all candidates, or a (sampled, all) pair of means.
        by_query: Per-query values, which are scaled to each mean. The default is 8 equal values.
        random: Whether the scores depend on the seed.
        error: The error of a failed run, which has no summaries.
        ties_won: The mean if every tie is won. The default is the mean.
        **fields: Overrides of the fields of Run.
    """
    query_values = np.ones(8) if by_query is None else by_query
    relative_values = (query_values / query_values.mean())[None]
    query_count = len(query_values)
    results = []
    for seed, value in enumerate(values):
        means = dict(zip(("sampled", "all"), value, strict=True)) if isinstance(value, tuple) else {"all": value}
        run = _make_fake_run(model, seed, list(means), fields)
        summaries = [
            MetricSummary(
                target="user", candidates=kind, means=[mean], ties_won=[ties_won or mean], queries=query_count, tied=3
            )
            for kind, mean in means.items()
            if error is None
        ]
        per_query = [(relative_values * summary.means[0], np.arange(query_count) + 1) for summary in summaries]
        results.append(Result(run, _make_fake_record(run, summaries, random, error), per_query))
    return results
