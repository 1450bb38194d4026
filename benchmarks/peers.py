"""Compares hyperbole's engine with LensKit and implicit on the same rows.

The peers run in a separate environment without hyperbole, so each workload imports its own dependencies.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from benchmarks.measurement import ROOT, Measurement, print_table, run_workload

if TYPE_CHECKING:
    from hyperbole.engine.training.trainer import Trainer
    from hyperbole.protocols.queries import Split

REQUIREMENTS = ["lenskit==2026.4.0", "implicit==0.7.3", "tabulate"]
PEER_PYTHON = "3.14"
"""implicit has no build for 3.15."""
EPOCH_COUNT = 7
RANKING_COUNT = 3
BATCH_SIZE = 2048
EMBEDDING_SIZE = 64
LAYER_COUNT = 2
TOP_K = 20


@dataclass(frozen=True)
class PeerCase:
    description: str
    model: str
    peer: str
    engine_workload: str
    peer_workload: str


_EPOCH_WORKLOADS = ("peers.time_engine_epoch", "peers.time_lenskit_epoch")
_RANKING_WORKLOADS = ("peers.time_engine_ranking", "peers.time_implicit_ranking")
CASES = [
    PeerCase("an epoch of BPR on ML-100K", "BPR", "LensKit's FlexMF", *_EPOCH_WORKLOADS),
    PeerCase("an epoch of LightGCN on ML-100K", "LightGCN", "LensKit's FlexMF", *_EPOCH_WORKLOADS),
    PeerCase("the full ranking of Gowalla", "BPR", "implicit", *_RANKING_WORKLOADS),
]


def _measure_median(function: Callable[[], object], repeat_count: int) -> Measurement:
    durations = []
    for _ in range(repeat_count):
        start = perf_counter()
        function()
        durations.append(perf_counter() - start)
    return Measurement(seconds=statistics.median(durations))


def _build_trainer(dataset: str, protocol: str, model: str, rows_path: str) -> tuple["Split", "Trainer"]:
    """Build hyperbole's model, and write the peer's input rows to `rows_path`."""
    import torch

    from benchmarks.cases import Case
    from hyperbole.engine.devices import configure_malloc
    from hyperbole.engine.experiment import build_trainer
    from hyperbole.planning.model_specs import make_model_spec
    from hyperbole.recbole_adapter.model_traits import get_model_class

    configure_malloc()
    split = Case(dataset, protocol, model, epochs=1).load_dataset().get_split(0)
    settings = {"embedding_size": EMBEDDING_SIZE}
    if model == "LightGCN":
        settings["n_layers"] = LAYER_COUNT
    spec = make_model_spec(get_model_class(model), {"train_batch_size": BATCH_SIZE}, settings, model)
    rows = split.test.queries[0].history if dataset == "gowalla" else split.test.train
    np.savez(rows_path, user=rows.user, item=rows.item)
    trainer, _ = build_trainer(spec, split.ids, split.test, 0, torch.device("cpu"))
    return split, trainer


def time_engine_epoch(model: str, rows_path: str) -> Measurement:
    _, trainer = _build_trainer("ml-100k", "leave-one-out", model, rows_path)
    loop = trainer.build_loop()

    def train_epoch() -> None:
        loop.step_count = 0
        loop.train_epoch()

    return _measure_median(train_epoch, EPOCH_COUNT)


def time_lenskit_epoch(model: str, rows_path: str) -> Measurement:
    import pandas as pd
    from lenskit.data import from_interactions_df
    from lenskit.flexmf import FlexMFImplicitScorer
    from lenskit.training import TrainingOptions

    frame = pd.DataFrame(dict(np.load(rows_path))).add_suffix("_id")
    # LensKit's other LightGCN, on PyTorch Geometric, is slower than FlexMF's.
    scorer = FlexMFImplicitScorer(
        loss="pairwise",
        embedding_size=EMBEDDING_SIZE,
        batch_size=BATCH_SIZE,
        learning_rate=0.001,
        user_bias=False,
        item_bias=False,
        convolution_layers=LAYER_COUNT if model == "LightGCN" else 0,
    )
    trainer = scorer.create_trainer(from_interactions_df(frame), TrainingOptions(rng=0, device="cpu"))
    return _measure_median(trainer.train_epoch, EPOCH_COUNT)


def time_engine_ranking(model: str, rows_path: str) -> Measurement:
    from hyperbole.engine.evaluation.evaluator import Evaluator
    from hyperbole.protocols.metric_spec import Metric

    split, trainer = _build_trainer("gowalla", "published", model, rows_path)
    trainer.fit_model(1)

    def rank_items() -> None:
        Evaluator(split.test.queries[0], trainer.scorer).compute_metrics([Metric("ndcg", TOP_K)], ["all"])

    return _measure_median(rank_items, RANKING_COUNT)


def time_implicit_ranking(_: str, rows_path: str) -> Measurement:
    import scipy.sparse as sp
    from implicit.bpr import BayesianPersonalizedRanking

    rows = np.load(rows_path)
    history = sp.csr_matrix((np.ones(len(rows["user"]), np.float32), (rows["user"], rows["item"])))
    # implicit adds a bias column to `factors`.
    model = BayesianPersonalizedRanking(factors=EMBEDDING_SIZE - 1, iterations=1, random_state=0)
    model.fit(history, show_progress=False)
    return _measure_median(lambda: model.recommend(np.arange(1, history.shape[0]), history[1:], N=TOP_K), RANKING_COUNT)


def _install_peers() -> str:
    """Install the peers with this environment's version of torch, and return the path of their interpreter."""
    from uv import find_uv_bin

    directory = ROOT / ".nox" / "peers"
    python = str(directory / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python"))
    uv = [find_uv_bin(), "--quiet", "--no-config"]
    subprocess.run([*uv, "venv", "--no-project", "--allow-existing", "--python", PEER_PYTHON, directory], check=True)
    requirements = [f"torch=={version('torch')}", *REQUIREMENTS]
    subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", python, *requirements], check=True)
    return python


def _compare_case(case: PeerCase, peer_python: str, options: argparse.Namespace) -> list[str]:
    engine_runs = []
    peer_runs = []
    with tempfile.TemporaryDirectory() as directory:
        arguments = (case.model, str(Path(directory, "rows.npz")))
        for _ in range(options.repeats):
            engine_runs.append(run_workload(case.engine_workload, *arguments, thread_count=options.threads))
            peer_runs.append(
                run_workload(case.peer_workload, *arguments, thread_count=options.threads, python=peer_python)
            )
    engine_seconds = statistics.median(run["seconds"] for run in engine_runs)
    peer_seconds = statistics.median(run["seconds"] for run in peer_runs)
    speedup = peer_seconds / engine_seconds
    return [case.description, case.peer, f"{peer_seconds:.3f}", f"{engine_seconds:.3f}", f"{speedup:.1f}×"]


def compare_peers(options: argparse.Namespace) -> None:
    peer_python = _install_peers()
    rows = [_compare_case(case, peer_python, options) for case in CASES]
    print_table(rows, ["work", "peer", "its seconds", "ours", "speed-up"])
