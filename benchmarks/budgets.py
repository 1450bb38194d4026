"""Workloads with a time and memory budget. Each imports only what it uses, since imports add to peak memory."""

from pathlib import Path
from time import perf_counter

import hyperbole
from benchmarks.measurement import Measurement

_VARIANT_COUNT = 20


def time_large_experiment(scale: int = 100) -> Measurement:
    import torch

    from benchmarks.scaling import METRIC, make_scaled_interactions
    from hyperbole.engine.experiment import run_experiment
    from hyperbole.planning.model_specs import make_model_spec
    from hyperbole.protocols.definitions import LeaveOneOut
    from hyperbole.protocols.splitting import make_split
    from hyperbole.recbole_adapter.model_traits import get_model_class

    spec = make_model_spec(get_model_class("DHCF"), {"epochs": 1, "train_batch_size": 2**19}, {}, "DHCF")
    split = make_split(make_scaled_interactions("general", scale), LeaveOneOut(), 0)
    start = perf_counter()
    result = run_experiment(spec, split, [METRIC], 0, torch.device("cpu"))
    seconds = perf_counter() - start
    description = (
        f"DHCF on {scale * 100_000:,} rows: one epoch in batches of 524,288, "
        f"and a full ranking ({result.test_seconds:.0f} s)"
    )
    return Measurement(seconds=seconds, description=description)


def time_expansion(node_count: int = 100_000) -> Measurement:
    import torch

    from hyperbole.models.recdr.expansion import compute_similarity_quantile, find_similar_pairs

    embeddings = torch.randn(node_count, 64, generator=torch.Generator().manual_seed(0))
    start = perf_counter()
    find_similar_pairs(embeddings, compute_similarity_quantile(embeddings, 0.99), 10)
    return Measurement(seconds=perf_counter() - start, description=f"ReCDR's expansion on {node_count:,} nodes")


def write_log(path: str, row_count: int) -> Measurement:
    """Write a CSV log with about 100 rows for each user, and long-tailed item popularity."""
    import duckdb

    id_count = row_count // 100
    duckdb.execute(
        f"COPY (SELECT 'u' || hash(i) % {id_count} AS user_id, "
        f"'i' || floor({id_count} * pow(hash(i + {row_count}) % 1000003 / 1000003, 2))::INT AS item_id, "
        f"1 + hash(i * 3) % 5 AS rating, 1500000000 + hash(i * 7) % 100000000 AS timestamp "
        f"FROM range({row_count}) AS t(i)) TO ?",
        [path],
    )
    return Measurement()


def time_reading(path: str) -> Measurement:
    from hyperbole.data.sources import Source
    from hyperbole.protocols.definitions import LeaveOneOut
    from hyperbole.protocols.splitting import make_split

    start = perf_counter()
    interactions = Source.from_config(path).load_interactions(Path())
    make_split(interactions, LeaveOneOut(), 0)
    seconds = perf_counter() - start
    description = f"{len(interactions.rows):,} CSV rows, read and split by leave-one-out"
    return Measurement(seconds=seconds, description=description)


def write_runs(output_directory: str, table_count: int = 10, seed_count: int = 5, epochs: int = 10) -> Measurement:
    """Write `table_count` tables of 20 variants, as perturbed copies of one real run for each seed."""
    import numpy as np

    from hyperbole.store.records import Index
    from hyperbole.store.run_store import RunStore

    models = {"BPR": {"epochs": epochs, "stopping_step": epochs}}
    study = {"datasets": ["ml-100k"], "protocol": "leave-one-out", "seeds": seed_count, "models": models}
    store = RunStore(Path(output_directory))
    rng = np.random.default_rng(0)
    runs = []
    for result in hyperbole.run(study, jobs=1).results:
        for index in range(table_count * _VARIANT_COUNT):
            table_index, setting = divmod(index, _VARIANT_COUNT)
            key = f"{len(runs):x}"
            fields = {"dataset": f"set {table_index}", "variant": f"setting={setting}", "swept": {"setting": setting}}
            runs.append(result.run.model_copy(update={"key": key, **fields}))
            summaries = []
            for summary in result.record.summaries:
                means = summary.means * rng.uniform(0.9, 1.1, len(summary.means))
                summaries.append(summary.model_copy(update={"means": means.tolist()}))
            store.save_record(result.record.model_copy(update={"key": key, "summaries": summaries}), result.per_query)
    store.write_index(Index(study="many", runs=runs))
    return Measurement()


def time_report(output_directory: str) -> Measurement:
    start = perf_counter()
    results = hyperbole.report(output_directory)
    results.write(output_directory)
    seconds = perf_counter() - start
    return Measurement(seconds=seconds, description=f"a report over {len(results.results):,} runs, with its plots")
