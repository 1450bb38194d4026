"""One fit of a search: train without early stopping, and keep each query's value at each validation epoch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch

from hyperbole.engine.config import ModelSpec
from hyperbole.engine.devices import configure_malloc, flush_subnormals
from hyperbole.engine.evaluation.evaluator import EvaluationResult
from hyperbole.engine.experiment import ExperimentResult, ValidationObjective, build_trainer, separate_domains
from hyperbole.engine.training.checkpoints import EvaluationState
from hyperbole.engine.training.loop import TrainingOptions
from hyperbole.protocols.metric_spec import Metric
from hyperbole.protocols.queries import Split
from hyperbole.recbole_adapter.model_traits import get_model_traits


def _record_validation(objective: ValidationObjective, states: list[EvaluationState]) -> float:
    """Append each target's evaluation to `states`, and return the mean over the targets."""
    evaluations = objective.evaluate_targets()
    for evaluation in evaluations:
        state = EvaluationState(
            target=evaluation.target,
            candidates=evaluation.candidates,
            values=torch.tensor(evaluation.values[objective.metric]),
            ties_won=evaluation.ties_won[objective.metric],
            tied_query_count=evaluation.tied_query_count,
            history_lengths=torch.tensor(evaluation.history_lengths),
        )
        states.append(state)
    return objective.average_targets(evaluations)


def _restore_evaluation(state: EvaluationState, metric: Metric) -> EvaluationResult:
    return EvaluationResult(
        target=state["target"],
        candidates=state["candidates"],
        values={metric: state["values"].numpy()},
        ties_won={metric: state["ties_won"]},
        tied_query_count=state["tied_query_count"],
        history_lengths=state["history_lengths"].numpy(),
    )


@flush_subnormals()
def run_trial(
    spec: ModelSpec,
    split: Split,
    metric: Metric,
    seed: int,
    device: torch.device,
    options: TrainingOptions,
    pruning_thresholds: Mapping[str, Sequence[float]],
    select_on: str,
) -> ExperimentResult:
    """Train a model on the validation stage of `split`, and evaluate it on that stage's queries.

    Args:
        spec: The model's class and settings, with `stopping_step = 0`.
        split: The split, whose test stage is not read.
        metric: The metric to compute.
        seed: The seed of the weights and the batches.
        device: The device for training and scoring.
        options: Progress reporting, checkpoints and CUDA graph capture.
        pruning_thresholds: By fit name, the minimum validation value at each epoch.
        select_on: The candidate set to rank.

    Returns:
        A result whose n-th evaluation of each target belongs to the n-th epoch of `list_trial_epochs`. A model
        without training has one evaluation for each target.

    Raises:
        FloatingPointError: If a loss or a score is not finite.
    """
    configure_malloc()
    traits = get_model_traits(spec.model)
    result = ExperimentResult(optimizations=[optimization.value for optimization in traits.optimizations])
    states = options.checkpoints.evaluations
    epochs = spec.training.epochs
    for prefix, subsplit in separate_domains(spec, replace(split, test=split.validation)).items():
        fit_name = f"{prefix}fit"
        trainer, scorer = build_trainer(spec, subsplit.ids, subsplit.validation, seed, device)
        objective = ValidationObjective(subsplit.validation, scorer, metric, select_on)
        validate = partial(_record_validation, objective, states)
        curve = trainer.fit_model(epochs, validate, pruning_thresholds.get(fit_name, ()), fit_name, options)
        result.curves[fit_name] = curve
        if not traits.requires_training:
            validate()
        if curve.pruned:
            epochs = len(curve.loss)  # A later epoch has no value for this domain, so it cannot be selected.
    result.evaluations = [_restore_evaluation(state, metric) for state in states]
    return result
