from dataclasses import replace

import pytest

from helpers.builders import CPU, make_spec
from helpers.datasets import make_interaction_log, make_test_split
from hyperbole.commands.check_model import make_synthetic_interactions
from hyperbole.engine.experiment import run_experiment
from hyperbole.engine.training.checkpoints import Checkpoints
from hyperbole.engine.training.loop import TrainingOptions
from hyperbole.engine.trial import run_trial
from hyperbole.protocols.metric_spec import Metric

NDCG = Metric("ndcg", 5)


def list_values(evaluations):
    return [(evaluation.target, evaluation.values[NDCG].tolist()) for evaluation in evaluations]


@pytest.mark.parametrize("select_on", ["all", "sampled"])
def test_each_validation_equals_a_run_with_that_epoch_count(select_on):
    split = make_test_split(make_interaction_log(), {"name": "leave-one-out", "negatives": 9})
    settings = {"learning_rate": 0.02, "lr_milestones": [3], "message_dropout": 0.3}
    trial = run_trial(make_spec("NGCF", epochs=5, **settings), split, NDCG, 0, CPU, TrainingOptions(), {}, select_on)
    expected = []
    for epochs in (1, 2, 4, 5):
        spec = make_spec("NGCF", epochs=epochs, **settings)
        result = run_experiment(spec, replace(split, test=split.validation), [NDCG], 0, CPU)
        expected += [evaluation for evaluation in result.evaluations if evaluation.candidates == select_on]
    assert list_values(trial.evaluations) == list_values(expected)


def test_a_resumed_trial_retains_the_validations_before_its_checkpoint():
    split = make_test_split(make_synthetic_interactions("domains"))
    spec = make_spec("BPR", epochs=3)

    def run_from(checkpoints):
        options = TrainingOptions(checkpoints=checkpoints)
        return list_values(run_trial(spec, split, NDCG, 0, CPU, options, {}, "all").evaluations)

    saved_checkpoints = []
    expected = run_from(Checkpoints(b"", saved_checkpoints.append, interval_seconds=0))
    assert len(expected) == 2 * 3
    for checkpoint in saved_checkpoints:
        assert run_from(Checkpoints(checkpoint)) == expected
