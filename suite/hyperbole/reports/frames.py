"""Results as DataFrames: the content of `results.csv` and `tables.csv`, and the values for each query.

All gain trailing identity columns only if the standard columns do not identify a row.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hyperbole.reports.comparison import Row, Table
from hyperbole.store.queries import Result

RESULT_COLUMNS = ["dataset", "protocol", "track", "target", "candidates", "model", "variant", "seed", "metric", "value"]
SUMMARY_COLUMNS = [
    *("dataset", "protocol", "track", "model", "variant", "target", "candidates", "metric"),
    *("mean", "margin", "seeds", "seconds", "parameters"),
]
_IDENTITY_COLUMNS = ["study", "table", "label"]


def _select_identity_columns(tables: Sequence[Table]) -> list[str]:
    """Return `study` if there are several studies, and `table` and `label` if two rows of a study have equal keys."""
    rows = [row for table in tables for row in table.rows]
    studies = {study for row in rows for study in row.studies}
    columns = ["study"] if len(studies) > 1 else []
    finished_rows = [row for row in rows if row.records]
    row_keys = [(*row.run.cell, row.target, study) for row in finished_rows for study in row.studies]
    if len(set(row_keys)) < len(row_keys):
        columns += ["table", "label"]
    return columns


def build_results_frame(results: Sequence[Result], tables: Sequence[Table]) -> pd.DataFrame:
    """Return one row for each metric value of `results`, in their order. `tables` must be built from `results`."""
    locations: dict[tuple[Result, str], tuple[Table, Row]] = {}
    for table in tables:
        for row in table.rows:
            for result in row.results:
                locations[result, row.target] = (table, row)

    frame_rows = []
    for result in results:
        if result.record is None:
            continue
        run = result.run
        for summary in result.record.summaries:
            table, row = locations[result, summary.target]
            key = (run.dataset, run.protocol, run.track, summary.target, summary.candidates, run.model, run.variant)
            for metric, value in zip(run.metrics, summary.means, strict=True):
                frame_rows.append((*key, run.seed, metric, value, result.study, table.title, row.label))
    frame = pd.DataFrame(frame_rows, columns=[*RESULT_COLUMNS, *_IDENTITY_COLUMNS])
    return frame[[*RESULT_COLUMNS, *_select_identity_columns(tables)]].copy()


def build_query_frame(tables: Sequence[Table]) -> pd.DataFrame:
    """Return one row for each query of each metric value. Its text columns are categorical, to save memory."""
    keys = []
    measurements = []
    for table in tables:
        for row in table.rows:
            studies_by_seed = {result.run.seed: result.study for result in row.results}
            for column, column_measurements in row.measurements.items():
                for measurement in column_measurements:
                    run = measurement.run
                    key = (run.dataset, run.protocol, run.track, row.target, column.candidates, run.model, run.variant)
                    keys.append((*key, run.seed, column.metric, studies_by_seed[run.seed], table.title, row.label))
                    measurements.append(measurement)

    key_columns = RESULT_COLUMNS[:-1]
    columns = [*key_columns, "query_index", "history_length", "value", *_select_identity_columns(tables)]
    if not measurements:
        return pd.DataFrame(columns=columns)
    key_frame = pd.DataFrame(keys, columns=[*key_columns, *_IDENTITY_COLUMNS])
    key_frame = key_frame.astype({name: "category" for name in key_frame if name != "seed"})
    query_counts = [len(measurement.query_values) for measurement in measurements]
    frame = key_frame.take(np.repeat(np.arange(len(keys)), query_counts)).reset_index(drop=True)
    frame["query_index"] = np.concatenate([np.arange(count) for count in query_counts])
    frame["history_length"] = np.concatenate([measurement.history_lengths for measurement in measurements])
    frame["value"] = np.concatenate([measurement.query_values for measurement in measurements], dtype=float)
    return frame[columns].copy()


def build_summary_frame(tables: Sequence[Table]) -> pd.DataFrame:
    """Return one row for each cell of `tables`. It has the column `mode` if any row has a mode."""
    frame_rows = []
    for table in tables:
        for row in table.rows:
            identity = (", ".join(row.studies), table.title, row.label)
            for column, sample in row.samples.items():
                statistics = (sample.mean, sample.margin, sample.seed_count)
                costs = (row.mean_seconds, row.records[0].parameters)
                frame_rows.append((*row.run.cell, row.target, *column, *statistics, *costs, row.mode, *identity))
    frame = pd.DataFrame(frame_rows, columns=[*SUMMARY_COLUMNS, "mode", *_IDENTITY_COLUMNS])
    mode_columns = ["mode"] if frame["mode"].ne("").any() else []
    return frame[[*SUMMARY_COLUMNS, *mode_columns, *_select_identity_columns(tables)]].copy()
