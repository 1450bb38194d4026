"""The growth of time and memory with the size of the data, for each model in `MODELS`."""

import argparse
import pickle
import tempfile
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from benchmarks.measurement import Measurement, print_table, run_workload
from hyperbole.core.typing import Array
from hyperbole.data.interactions import Ids, Interactions, Rows, Target, prepend_padding_id
from hyperbole.models import MODELS
from hyperbole.protocols.definitions import LeaveOneOut
from hyperbole.protocols.metric_spec import Metric
from hyperbole.protocols.splitting import make_split

if TYPE_CHECKING:
    from hyperbole.engine.training.loop import TrainingLoop

BASE_USER_COUNT = 943
BASE_ITEM_COUNT = 1682
BASE_ROW_COUNT = 100_000
SCALES = (1, 10, 100)
GROUP_SIZE = 3
STEP_COUNT = 3
QUERY_COUNT = 100
METRIC = Metric("ndcg", 10)
_CELL_FORMATS = {"build_seconds": ".2f", "step_seconds": ".3f", "evaluation_seconds": ".2f", "peak_megabytes": ",.0f"}


def _make_id_strings(count: int) -> Array:
    return prepend_padding_id(np.arange(count).astype(str).astype(object))


def make_scaled_interactions(task: str, scale: int) -> Interactions:
    """Return long-tailed data with `scale` times ML-100K's counts. For `groups`, a tenth of the users are groups."""
    rng = np.random.default_rng(0)
    user_count = BASE_USER_COUNT * scale
    item_count = BASE_ITEM_COUNT * scale
    row_count = BASE_ROW_COUNT * scale
    draw_count = int(row_count * 1.5)
    user_ranks = (user_count * rng.random(draw_count) ** 2).astype(np.int64)
    item_ranks = (item_count * rng.random(draw_count) ** 2).astype(np.int64)
    user_ids = 1 + rng.permutation(user_count)[user_ranks]
    item_ids = 1 + rng.permutation(item_count)[item_ranks]
    rows = Rows(user_ids, item_ids, rng.random(draw_count) * 1e8).drop_duplicates()

    users = range(1, user_count + 1)
    items = range(1, item_count + 1)
    targets = (Target("user", users, items),)
    members = None
    if task == "groups":
        individuals = users[: -user_count // 10]
        groups = users[-user_count // 10 :]
        targets = (Target("group", groups, items), Target("user", individuals, items))
        member_ids = rng.permutation(individuals)[: GROUP_SIZE * len(groups)]
        members = Rows(np.repeat(groups, GROUP_SIZE), member_ids).drop_duplicates()
    elif task == "domains":
        targets = (Target("a", users, items[: item_count // 2]), Target("b", users, items[item_count // 2 :]))
    ids = Ids(_make_id_strings(user_count), _make_id_strings(item_count), targets, members)
    return Interactions(ids, rows[rng.permutation(len(rows))[:row_count]])


def get_model_task(model: str) -> Measurement:
    from hyperbole.recbole_adapter.model_traits import get_model_class, get_model_traits

    return Measurement(task=get_model_traits(get_model_class(model)).tasks[0])


def write_split(path: str, task: str, scale: int) -> Measurement:
    split = make_split(make_scaled_interactions(task, scale), LeaveOneOut(), 0)
    Path(path).write_bytes(pickle.dumps(split))
    return Measurement()


def _time_fastest_step(loop: "TrainingLoop") -> float:
    batches, loss_function = loop.passes[-1]
    batches.shuffle_rows(loop.generator)
    durations = []
    for batch_size in batches.sizes[:STEP_COUNT]:
        start = perf_counter()
        loop.train_step(batches, loss_function, batch_size)
        durations.append(perf_counter() - start)
    return min(durations)


def time_model(split_path: str, model: str) -> Measurement:
    """Build `model` with its defaults, run `STEP_COUNT` steps of its last pass, and rank `QUERY_COUNT` queries."""
    import torch
    import torch._dynamo  # The optimiser imports it, which must not count as build time.

    from hyperbole.engine.devices import configure_malloc
    from hyperbole.engine.evaluation.evaluator import Evaluator
    from hyperbole.engine.experiment import build_trainer
    from hyperbole.planning.model_specs import make_model_spec
    from hyperbole.recbole_adapter.model_traits import get_model_class, requires_training

    configure_malloc()
    split = pickle.loads(Path(split_path).read_bytes())
    spec = make_model_spec(get_model_class(model), {}, {}, model)
    start = perf_counter()
    trainer, scorer = build_trainer(spec, split.ids, split.test, 0, torch.device("cpu"))
    loop = trainer.build_loop() if requires_training(spec.model) else None
    build_seconds = perf_counter() - start
    step_seconds = _time_fastest_step(loop) if loop else None

    trainer.model.eval()
    queries = split.test.queries[0]
    start = perf_counter()
    relevant_rows = queries.relevant[np.arange(min(QUERY_COUNT, len(queries)))]
    Evaluator(replace(queries, relevant=relevant_rows, negatives=None), scorer).compute_metrics([METRIC], ["all"])
    evaluation_seconds = perf_counter() - start
    return Measurement(build_seconds=build_seconds, step_seconds=step_seconds, evaluation_seconds=evaluation_seconds)


def _format_cell(measurements: list[Measurement], key: str) -> str:
    return " / ".join(format(measurement[key], _CELL_FORMATS[key]) for measurement in measurements if measurement[key])


def measure_scaling(options: argparse.Namespace) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for model in options.models or MODELS:
            task = run_workload("scaling.get_model_task", model)["task"]
            measurements = []
            for scale in SCALES:
                path = Path(directory, f"{task}-{scale}")
                if not path.exists():
                    run_workload("scaling.write_split", str(path), task, scale)
                measurements.append(run_workload("scaling.time_model", str(path), model, thread_count=options.threads))
            rows.append([model, *(_format_cell(measurements, key) for key in _CELL_FORMATS)])
    print("Each cell is 1× / 10× / 100× ML-100K's users, items and rows.\n")
    print_table(rows, ["model", "building (s)", "one step (s)", f"ranking {QUERY_COUNT} queries (s)", "peak (MB)"])
