import numpy as np
import pytest
import torch

import hyperbole
from helpers.builders import CPU, compute_metrics, make_spec
from helpers.datasets import make_interaction_log, make_test_split
from hyperbole.commands.check_model import make_synthetic_interactions
from hyperbole.engine.experiment import run_experiment
from hyperbole.engine.training.loop import TrainingOptions
from hyperbole.protocols.metric_spec import Metric

HIT = Metric("hit", 5)


def test_a_refit_equals_a_new_fit_with_the_best_epoch_count():
    split = make_test_split(make_interaction_log(), "ratio")
    early_stopping_spec = make_spec("DHCF", epochs=30, stopping_step=3, learning_rate=0.02)
    result = run_experiment(early_stopping_spec, split, [HIT], 0, CPU)
    fixed_epoch_spec = make_spec("DHCF", epochs=result.curves["fit"].best_epoch, learning_rate=0.02)
    expected = run_experiment(fixed_epoch_spec, split, [HIT], 0, CPU)
    assert result.curves["refit"].loss == expected.curves["fit"].loss
    assert np.array_equal(result.evaluations[0].values[HIT], expected.evaluations[0].values[HIT])


def test_mf_epochs_initialises_the_model_with_trained_embeddings():
    split = make_test_split(make_synthetic_interactions("general"))
    (untrained_hit_rate,) = compute_metrics("NGCF", split, epochs=1, mf_epochs=0)["user", "all"]
    (pretrained_hit_rate,) = compute_metrics("NGCF", split, epochs=1, mf_epochs=200)["user", "all"]
    assert pretrained_hit_rate > 0.95 > untrained_hit_rate


def test_separate_domains_equal_single_domain_runs():
    logs = {"A": make_interaction_log(), "B": make_interaction_log(items=40, seed=1)}
    split = make_test_split({"domains": [{"path": log, "name": name} for name, log in logs.items()]})
    separate = compute_metrics("BPR", split, ["ndcg@9"], epochs=3, domains="separate")
    pooled = compute_metrics("BPR", split, ["ndcg@9"], epochs=3, domains="pooled")
    for name, log in logs.items():
        expected = compute_metrics("BPR", make_test_split(log), ["ndcg@9"], epochs=3)["user", "all"]
        assert separate[name, "all"] == expected != pooled[name, "all"]


@pytest.mark.cuda
def test_gpu_results_match_cpu_results():
    def compute_means(device):
        results = hyperbole.run("quickstart", device=device, models=["Popularity", "BPR", "NGCF", "DHCF"], seeds=3)
        return results.summary["mean"].tolist()

    cpu_means = compute_means("cpu")
    gpu_means = compute_means("cuda")
    assert gpu_means[:2] == pytest.approx(cpu_means[:2], abs=1e-12)
    assert gpu_means == pytest.approx(cpu_means, rel=0.1)


def count_subnormal_products():
    products = torch.full((2**20,), 1e-30) * 1e-10
    return int(products.view(torch.int32).count_nonzero())


def test_subnormals_are_flushed_on_every_thread_only_during_a_run():
    split = make_test_split(make_interaction_log())
    counts_during_run = []
    options = TrainingOptions(on_epoch=lambda *_: counts_during_run.append(count_subnormal_products()))
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert count_subnormal_products() == 2**20  # This also starts OpenMP's threads.
        run_experiment(make_spec("BPR", epochs=1), split, [HIT], 0, CPU, options)
        assert counts_during_run == [0]
        assert count_subnormal_products() == 2**20
    finally:
        torch.set_num_threads(thread_count)
