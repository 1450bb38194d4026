import hashlib
import io
import os

import numpy as np
import pytest
import torch
from recbole.model.general_recommender import BPR

from helpers.builders import CPU, get_small_settings, list_verified_models, make_planted_split, make_spec, make_trainer
from helpers.datasets import make_interaction_log, make_test_split
from hyperbole.commands.check_model import make_synthetic_interactions
from hyperbole.engine.experiment import run_experiment
from hyperbole.engine.training.checkpoints import Checkpoints
from hyperbole.engine.training.loop import TrainingLoop, TrainingOptions
from hyperbole.protocols.metric_spec import Metric

NDCG = Metric("ndcg", 5)
EARLY_STOPPING = {"epochs": 4, "stopping_step": 2, "lr_milestones": [2]}
RESUME_CASES = {
    "dropout, pre-training and a refit": ("NGCF", "ratio", EARLY_STOPPING | {"mf_epochs": 2, "train_batch_size": 400}),
    "a counter attribute": ("MultiVAE", "ratio", EARLY_STOPPING | {"train_batch_size": 25, "total_anneal_steps": 60}),
    "two passes": ("HCR", "groups", EARLY_STOPPING | {"train_batch_size": 2000}),
    "separate domains": ("NeuMF", "domains", EARLY_STOPPING | {"learner": "rmsprop"}),
    "sampled neighbours": ("ReCDR", "domains", {"epochs": 3, "expansion": "none", "train_batch_size": 1000}),
    "histories": ("HyperRec", "general", {"epochs": 2, "mf_epochs": 1, "n_slices": 2, "train_batch_size": 400}),
}


def run_with_checkpoints(model, split, checkpoint=b"", device=CPU, **settings):
    """Resume from `checkpoint` and save after every step. Return the results and the saved checkpoints."""
    saved_checkpoints = []
    checkpoints = Checkpoints(checkpoint, saved_checkpoints.append, interval_seconds=0)
    return compute_results(model, split, checkpoints, device, **settings), saved_checkpoints


def compute_results(model, split, checkpoints, device=CPU, **settings):
    options = TrainingOptions(checkpoints=checkpoints)
    result = run_experiment(make_spec(model, **settings), split, [NDCG], 0, device, options)
    return {
        "losses": {name: curve.loss for name, curve in result.curves.items()},
        "validations": {name: (curve.validation, curve.best_epoch) for name, curve in result.curves.items()},
        "metric_values": [evaluation.values[NDCG].tolist() for evaluation in result.evaluations],
    }


@pytest.mark.parametrize("case", RESUME_CASES)
def test_resuming_from_any_checkpoint_gives_identical_results(case):
    model, data_kind, settings = RESUME_CASES[case]
    if data_kind == "ratio":
        split = make_test_split(make_interaction_log(), "ratio")
    else:
        split = make_test_split(make_synthetic_interactions(data_kind))
    expected = compute_results(model, split, Checkpoints(), **settings)
    results, checkpoints = run_with_checkpoints(model, split, **settings)
    assert results == expected
    for index in np.linspace(0, len(checkpoints) - 1, 6).astype(int):
        results, later_checkpoints = run_with_checkpoints(model, split, checkpoints[index], **settings)
        assert results == expected
        assert len(later_checkpoints) <= len(checkpoints) - index + 1, "completed steps were repeated"


@pytest.mark.parametrize("name", list_verified_models("checkpoints"))
def test_a_verified_class_resumes_with_identical_results(name):
    split = make_planted_split(name)
    settings = get_small_settings(name) | {"epochs": 2, "mf_epochs": 0, "stopping_step": 2}
    settings["train_batch_size"] = 50 if name == "MultiVAE" else 1000
    expected, checkpoints = run_with_checkpoints(name, split, **settings)
    results, later_checkpoints = run_with_checkpoints(name, split, checkpoints[-3], **settings)
    assert results == expected
    assert len(later_checkpoints) < len(checkpoints)


class PrivateGeneratorModel(BPR):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.rng = np.random.default_rng(0)

    def calculate_loss(self, interaction):
        return super().calculate_loss(interaction) * self.rng.random()


@pytest.mark.parametrize(("model", "is_saved"), [(BPR, True), (PrivateGeneratorModel, False)])
def test_a_checkpoint_is_saved_only_if_the_changed_attributes_are_serializable(model, is_saved):
    trainer = make_trainer(model, make_test_split(make_interaction_log()))
    checkpoints = []
    options = TrainingOptions(checkpoints=Checkpoints(b"", checkpoints.append, interval_seconds=0))
    # `Trainer.build_loop` would disable checkpoints for both classes, because they are not verified.
    loop = TrainingLoop(trainer.model, trainer.build_passes(), trainer.spec.training, 0, "fit", options)
    loop.run_training(2, None, ())
    assert bool(checkpoints) == is_saved


def test_a_corrupt_checkpoint_is_ignored():
    _, (checkpoint, *_) = run_with_checkpoints("BPR", make_test_split(make_interaction_log()), epochs=1)
    bit_flipped = bytearray(checkpoint)
    bit_flipped[len(bit_flipped) // 2] ^= 1
    assert list(Checkpoints(checkpoint).fits) == ["fit"]
    assert Checkpoints(bytes(bit_flipped)).fits == {}
    assert Checkpoints(checkpoint[:-9]).fits == {}


def test_loading_a_checkpoint_executes_no_code(tmp_path):
    marker_directory = tmp_path / "marker"

    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(marker_directory),)

    buffer = io.BytesIO()
    torch.save({"fits": {"fit": DirectoryCreator()}, "elapsed_seconds": 0}, buffer)
    payload = buffer.getvalue()
    assert Checkpoints(hashlib.sha256(payload).digest() + payload).fits == {}
    assert not marker_directory.exists()


@pytest.mark.cuda
def test_a_captured_run_resumes_from_a_checkpoint():
    split = make_test_split(make_interaction_log())
    device = torch.device("cuda", 0)
    expected, checkpoints = run_with_checkpoints("NeuMF", split, device=device, epochs=12)
    results = compute_results("NeuMF", split, Checkpoints(checkpoints[len(checkpoints) // 2]), device, epochs=12)
    assert results["losses"]["fit"] == pytest.approx(expected["losses"]["fit"], rel=1e-3)
