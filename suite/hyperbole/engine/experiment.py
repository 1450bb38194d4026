"""One run: select the epoch on the validation rows, train, and then evaluate on the test rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np
import torch

from hyperbole.data.interactions import Ids
from hyperbole.engine.config import ModelSpec
from hyperbole.engine.devices import configure_malloc, flush_subnormals
from hyperbole.engine.evaluation.evaluator import EvaluationResult, Evaluator
from hyperbole.engine.evaluation.scorers import MemberScorer, Scorer
from hyperbole.engine.training.batches import BatchLayout
from hyperbole.engine.training.loop import LearningCurve, TrainingOptions
from hyperbole.engine.training.trainer import Trainer
from hyperbole.protocols.exchange import format_trec_run, get_query_ids
from hyperbole.protocols.metric_spec import Metric
from hyperbole.protocols.queries import Split, Stage
from hyperbole.recbole_adapter.model_traits import get_model_traits


@dataclass
class ExperimentResult:
    """The metric values, learning curves and costs of one run."""

    evaluations: list[EvaluationResult] = field(default_factory=list)
    curves: dict[str, LearningCurve] = field(default_factory=dict)
    """By fit name: `fit` or `refit`, prefixed with the domain's name if domains are trained separately."""
    parameters: int = 0
    """The number of trained parameters."""
    test_seconds: float = 0.0
    trec_run: str = ""
    optimizations: list[str] = field(default_factory=list)
    """Which of `operator_overrides`, `cuda_graphs` and `checkpoints` the model's class was eligible for."""


@flush_subnormals()
def run_experiment(
    spec: ModelSpec,
    split: Split,
    metrics: Sequence[Metric],
    seed: int,
    device: torch.device,
    options: TrainingOptions | None = None,
    select_on: str = "sampled",
    top_length: int = 0,
) -> ExperimentResult:
    """Train a model and evaluate it on the test queries.

    Args:
        spec: The model's class and settings.
        split: The training rows and queries of the validation and test stages.
        metrics: The metrics to compute. The first is the objective of early stopping.
        seed: The seed of the weights and the batches.
        device: The device for training and scoring.
        options: Progress reporting, checkpoints and CUDA graph capture.
        select_on: The candidate set that early stopping ranks, if the queries have it.
        top_length: The number of items per query in `trec_run`. With 0, `trec_run` is empty.

    Raises:
        FloatingPointError: If a loss or a score is not finite.
        ValueError: If the split lacks the training or validation rows that `spec` requires.
    """
    configure_malloc()
    traits = get_model_traits(spec.model)
    result = ExperimentResult(optimizations=[optimization.value for optimization in traits.optimizations])
    uses_early_stopping = spec.training.stopping_step > 0 and traits.requires_training
    query_ids = {queries.target.name: get_query_ids(split.ids, queries) for queries in split.test.queries if top_length}
    for prefix, subsplit in separate_domains(spec, split).items():
        fit_name = f"{prefix}fit"
        stage = subsplit.validation if uses_early_stopping else subsplit.test
        trainer, scorer = build_trainer(spec, subsplit.ids, stage, seed, device)
        validate = ValidationObjective(stage, scorer, metrics[0], select_on) if uses_early_stopping else None
        curve = trainer.fit_model(spec.training.epochs, validate, fit_name=fit_name, options=options)
        result.curves[fit_name] = curve
        if uses_early_stopping and subsplit.refit:
            del trainer, scorer, validate  # Free the first model before the second is allocated.
            refit_name = f"{prefix}refit"
            trainer, scorer = build_trainer(spec, subsplit.ids, subsplit.test, seed, device)
            result.curves[refit_name] = trainer.fit_model(curve.best_epoch, fit_name=refit_name, options=options)

        start_time = perf_counter()
        for queries in subsplit.test.queries:
            evaluator = Evaluator(queries, scorer)
            result.evaluations += evaluator.compute_metrics(metrics, queries.candidates)
            if top_length:
                items, scores = evaluator.get_top_items(top_length)
                result.trec_run += format_trec_run(subsplit.ids, query_ids[queries.target.name], items, scores)
        result.test_seconds += perf_counter() - start_time
        if traits.requires_training:
            result.parameters += sum(parameter.numel() for parameter in trainer.model.parameters())
    return result


def run_smoke_test(spec: ModelSpec, split: Split) -> BatchLayout:
    """Build the model, compute each loss on one batch and score one query. Return the layout of its batches."""
    trainer, scorer = build_trainer(spec, split.ids, split.validation, 0, torch.device("cpu"))
    trainer.model.train()
    if trainer.traits.requires_training:
        for batches, compute_loss in trainer.build_passes():
            compute_loss(next(batches.iterate_epoch(torch.Generator())))
    trainer.model.eval()
    with torch.no_grad():
        evaluator = Evaluator(split.validation.queries[0], scorer)
        _, query_fields = next(evaluator.iterate_chunks())
        scorer.score_all_items({name: values[:1] for name, values in query_fields.items()})
    return trainer.layout


def build_trainer(spec: ModelSpec, ids: Ids, stage: Stage, seed: int, device: torch.device) -> tuple[Trainer, Scorer]:
    """Build an untrained model on `stage.train`.

    Returns:
        The model's trainer, and the scorer to evaluate. For a general model on group data, that scorer aggregates
        the members' scores unless `groups` is `users`.
    """
    if _requires_adaptation(spec, ids, "groups") and spec.training.groups != "users":
        assert ids.members is not None
        is_group_row = np.isin(stage.train.user, ids.members.user)
        trainer = Trainer(spec, ids, stage.train[~is_group_row], seed, device)
        return trainer, MemberScorer(trainer.scorer, ids.members, spec.training.groups)
    trainer = Trainer(spec, ids, stage.train, seed, device)
    return trainer, trainer.scorer


def _requires_adaptation(spec: ModelSpec, ids: Ids, task: str) -> bool:
    """Return whether the data is for `task` and the model does not support `task` natively."""
    return ids.task == task and task not in get_model_traits(spec.model).tasks


def separate_domains(spec: ModelSpec, split: Split) -> dict[str, Split]:
    """Return the splits that each get a model, by the prefix of their fit names."""
    if _requires_adaptation(spec, split.ids, "domains") and spec.training.domains == "separate":
        return {f"{target.name} ": split.select_domain(index) for index, target in enumerate(split.ids.targets)}
    return {"": split}


class ValidationObjective:
    """The objective of early stopping and searches: the mean of `metric` over the targets that have queries."""

    def __init__(self, stage: Stage, scorer: Scorer, metric: Metric, select_on: str) -> None:
        self.metric = metric
        self.select_on = select_on
        self.evaluators = [Evaluator(queries, scorer) for queries in stage.queries if len(queries)]
        if not self.evaluators:
            raise ValueError("stopping_step > 0 requires validation rows, but the split has 0. Remove stopping_step")

    def evaluate_targets(self) -> list[EvaluationResult]:
        """Return the metric values of each target's queries."""
        evaluations = []
        for evaluator in self.evaluators:
            candidates = evaluator.queries.resolve_candidates(self.select_on)
            evaluations += evaluator.compute_metrics([self.metric], [candidates])
        return evaluations

    def average_targets(self, evaluations: Sequence[EvaluationResult]) -> float:
        """Return the objective for the result of `evaluate_targets`."""
        return float(np.mean([evaluation.values[self.metric].mean() for evaluation in evaluations]))

    def __call__(self) -> float:
        return self.average_targets(self.evaluate_targets())
