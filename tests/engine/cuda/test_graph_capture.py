"""CUDA graph capture. The meta device has shapes but no values, so step tracing is tested without a GPU."""

import itertools
import random
import subprocess
import sys
from contextlib import ExitStack, nullcontext

import numpy as np
import pytest
import torch
from recbole.model.general_recommender import BPR, NGCF

from helpers.builders import CPU, build_planted_trainer, list_verified_models
from hyperbole.engine.cuda.graph_capture import CudaGraphRunner
from hyperbole.engine.cuda.stream_scheduler import acquire_run_slot
from hyperbole.engine.training.loop import TrainingOptions
from hyperbole.recbole_adapter.config import USER

MODEL_SETTINGS = {"NGCF": {"node_dropout": 0.1}, "ReCDR": {"expansion": "none"}}
CAPTURABLE_CASES = [(name, MODEL_SETTINGS.get(name, {})) for name in list_verified_models("cuda_graphs")]
CAPTURABLE_CASES.append(("HyperRec", {"loss_type": "BPR"}))
CAPTURABLE_CASES.append(("HCR", {"layer_aggregation": "sum", "fusion": "add"}))
CAPTURABLE_CASES.append(("ReCDR", {"expansion": "none", "output_matrix": "identity", "edge_aggregation": "propagated"}))
NO_DROPOUT_SETTINGS = {
    "NeuMF": {"dropout_prob": 0.0},
    "NGCF": {"message_dropout": 0.0, "node_dropout": 0.0},
    "SASRec": {"hidden_dropout_prob": 0.0, "attn_dropout_prob": 0.0},
    "HyperRec": {"dropout": 0.0, "graph_dropout": 0.0},
}
META = torch.device("meta")
GPU = torch.device("cuda", 0)


def build_test_trainer(model, device, **settings):
    return build_planted_trainer(model, device, **{"train_batch_size": 4096} | settings)


def build_meta_loop(model, **settings):
    """Return a training loop on the meta device that traces steps as on a GPU, and whose replays do nothing."""
    loop = build_test_trainer(model, META, learner="sgd", **settings).build_loop()
    loop.graph_runner.is_enabled = loop.options.allows_capture
    loop.graph_runner.capture_graph = lambda _: lambda: None
    return loop


def train_new_epoch(loop):
    loop.step_count = 0
    loop.train_epoch()


def get_execution_mode(model, **settings):
    """Return `CudaGraphRunner.execution` after four epochs on the meta device."""
    loop = build_meta_loop(model, **settings)
    for _ in range(4):
        train_new_epoch(loop)
    return loop.graph_runner.execution


@pytest.mark.parametrize(("model", "settings"), CAPTURABLE_CASES)
def test_a_verified_step_has_static_shapes_and_no_host_dependency(model, settings):
    assert get_execution_mode(model, **settings) == "captured"


def make_scaled_loss_class(compute_factor):
    class ScaledLossModel(BPR):
        supports_cuda_graphs = True
        count = 0

        def calculate_loss(self, interaction):
            return super().calculate_loss(interaction) * compute_factor(self)

    return ScaledLossModel


def increment_attribute(model):
    model.count += 1
    return 1.0


def assign_tensor_attribute(model):
    model.mean = model.item_embedding.weight.detach().mean()
    return 1.0


GLOBAL_COUNTER = itertools.count(1)
GLOBAL_GENERATOR = np.random.default_rng(0)
UNCAPTURABLE_FACTORS = {
    "random CPU tensor": (lambda model: torch.rand(()).to(model.device), "rand takes a tensor from the host"),
    "constant CPU tensor": (lambda model: torch.ones(()).to(model.device), "ones takes a tensor from the host"),
    "Python generator": (lambda _: float(random.random() < 2), "the model draws random numbers on the host"),
    "numpy generator": (lambda _: float(np.random.rand() < 2), "the model draws random numbers on the host"),  # noqa: NPY002
    "counter attribute": (increment_attribute, "count changes between steps"),
    "tensor attribute": (assign_tensor_attribute, "mean changes between steps"),
    "global counter": (lambda _: next(GLOBAL_COUNTER), "the operations change between steps"),
    "global generator": (lambda _: GLOBAL_GENERATOR.random(), "the operations change between steps"),
}


def test_supports_cuda_graphs_is_not_inherited():
    parent_class = make_scaled_loss_class(lambda _: 1.0)
    assert get_execution_mode(parent_class) == "captured"
    assert get_execution_mode(type("Child", (parent_class,), {})) == "eager"


@pytest.mark.parametrize("case", UNCAPTURABLE_FACTORS)
def test_a_step_that_depends_on_host_state_runs_eagerly(case):
    compute_factor, reason = UNCAPTURABLE_FACTORS[case]
    assert get_execution_mode(make_scaled_loss_class(compute_factor)) == f"eager: {reason}"


def test_a_model_whose_attribute_changes_between_epochs_runs_eagerly():
    class ResamplingModel(BPR):
        supports_cuda_graphs = True

        def train(self, mode=True):
            self.view = torch.rand(3, device=self.device)
            return super().train(mode)

    assert get_execution_mode(ResamplingModel) == "eager: view changes between epochs"


@pytest.mark.parametrize(
    ("read_values", "reason"),
    [
        # On a GPU, `tolist` is a copy to another device.
        (lambda values: values.to(META), "_to_copy takes a tensor from the host"),
        (torch.Tensor.nonzero, "the host waits for a value in nonzero"),
        (lambda values: values.sum().item(), "the host waits for a value in _local_scalar_dense"),
        (lambda values: values[values > 0], "the host waits for a value in index"),
    ],
)
def test_a_step_that_synchronizes_with_the_host_runs_eagerly(read_values, reason):
    runner = CudaGraphRunner(torch.nn.Identity(), torch.Generator(), CPU, enabled=True)
    values = torch.ones(3)
    for _ in range(5):
        runner.run_step("step", lambda: read_values(values))
    assert runner.fallback_reason == reason


def test_a_replayed_epoch_clears_the_evaluation_cache():
    loop = build_meta_loop("LightGCN")
    for _ in range(6):
        train_new_epoch(loop)
        assert loop.model.restore_user_e is None
        loop.model.eval().full_sort_predict({USER: torch.zeros(1, dtype=torch.long, device=META)})
        assert loop.model.restore_user_e is not None
    assert loop.graph_runner.execution == "captured"


@pytest.mark.cuda
@pytest.mark.parametrize(("model", "settings"), CAPTURABLE_CASES)
def test_a_captured_step_equals_an_eager_one(model, settings):
    settings = settings | NO_DROPOUT_SETTINGS.get(model, {}) | {"train_batch_size": 256, "lr_milestones": [6]}
    curves = []
    for allows_capture in (False, True):
        trainer = build_test_trainer(model, GPU, **settings)
        curves.append(trainer.fit_model(12, options=TrainingOptions(allows_capture=allows_capture)))
    assert [curve.execution for curve in curves] == ["eager", "captured"]
    assert curves[1].loss == pytest.approx(curves[0].loss, rel=0.01)


@pytest.mark.cuda
def test_replays_draw_new_negatives_and_new_dropout_masks():
    dropout_mask = torch.zeros(100, device=GPU)
    unique_masks = set()
    unique_negatives = set()

    class MaskRecordingModel(BPR):
        supports_cuda_graphs = True

        def calculate_loss(self, interaction):
            dropout_mask.copy_(torch.nn.functional.dropout(torch.ones_like(dropout_mask)))
            return super().calculate_loss(interaction)

    def record_draws(*_):
        batches, _ = loop.passes[0]
        unique_masks.add(str(dropout_mask.tolist()))
        unique_negatives.add(str(batches.negatives.tolist()))

    loop = build_test_trainer(MaskRecordingModel, GPU).build_loop(options=TrainingOptions(on_epoch=record_draws))
    assert loop.run_training(8, None, ()).execution == "captured"
    assert len(unique_masks) == len(unique_negatives) == 8


@pytest.mark.cuda
def test_the_node_dropout_of_recboles_ngcf_runs_eagerly():
    class CapturableNGCF(NGCF):
        supports_cuda_graphs = True

    assert build_test_trainer(CapturableNGCF, GPU, node_dropout=0.1).fit_model(5).execution.startswith("eager: ")


GPU_LOAD_SCRIPT = """
import torch
matrix = torch.rand(4096, 4096, device="cuda")
print("started", flush=True)
while True:
    (matrix @ matrix).sum().item()
"""


@pytest.fixture
def gpu_load():
    """Keep the GPU busy from two other processes."""
    command = [sys.executable, "-c", GPU_LOAD_SCRIPT]
    with ExitStack() as stack:
        processes = [stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)) for _ in range(2)]
        for process in processes:
            stack.callback(process.kill)
        assert [process.stdout.readline().strip() for process in processes] == [b"started"] * 2
        yield
        assert [process.poll() for process in processes] == [None, None]


@pytest.mark.cuda
@pytest.mark.parametrize("stream", ["default", "run"])
def test_captured_steps_equal_eager_ones_while_other_processes_use_the_gpu(gpu_load, stream):
    def compute_losses(capture):
        with acquire_run_slot(GPU) if stream == "run" else nullcontext():
            trainer = build_test_trainer("NeuMF", GPU, train_batch_size=512, lr_milestones=[5], dropout_prob=0.2)
            curve = trainer.fit_model(10, options=TrainingOptions(allows_capture=capture))
        assert curve.execution == ("captured" if capture else "eager")
        return curve.loss

    expected = compute_losses(capture=False)
    for _ in range(6):
        assert compute_losses(capture=True) == pytest.approx(expected, rel=1e-4)


@pytest.mark.cuda
def test_reserved_gpu_memory_does_not_grow_with_finished_runs():
    reserved_bytes = []
    for _ in range(6):
        with acquire_run_slot(GPU):
            assert build_test_trainer("NGCF", GPU, train_batch_size=256).fit_model(5).execution == "captured"
        reserved_bytes.append(torch.cuda.memory_reserved(GPU))
    assert max(reserved_bytes[2:]) <= reserved_bytes[1]
