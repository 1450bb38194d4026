"""The files exchanged with other systems, which use the original ids: exported splits, TREC runs and scores."""

__lazy_modules__ = ["scipy.sparse"]

import re
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np
import pandas as pd
import scipy.sparse as sp

from hyperbole.core.errors import InputError
from hyperbole.core.typing import Array
from hyperbole.data.interactions import Ids, Rows
from hyperbole.data.readers.rankings import read_ranking
from hyperbole.protocols.candidates import check_ranked_candidates, list_candidates
from hyperbole.protocols.queries import Queries, Split

ANSWER_FILES = ("test.csv", "test.qrels", "split/split.test.inter")
SPLIT_FILES = (
    *(f"{name}.csv" for name in ("train", "valid", "queries", "candidates", "items", "members")),
    *(f"split/split.{name}.inter" for name in ("train", "valid")),
    *ANSWER_FILES,
)


def get_query_ids(ids: Ids, queries: Queries) -> Array:
    """Return the id of each query, as ``[TARGET:]USER[:NUMBER]``.

    The prefix is present if `ids` has several targets, and the one-based suffix if any user has several queries.
    """
    users = queries.query_rows.user
    query_ids = ids.users[users]
    if len(ids.targets) > 1:
        query_ids = f"{queries.target.name}:" + query_ids
    positions_within_user = np.arange(len(users)) - np.searchsorted(users, users)
    if positions_within_user.any():
        query_ids = query_ids + ":" + (positions_within_user + 1).astype(str).astype(object)
    return query_ids


def _encode_tokens(texts: Array) -> Array:
    """Percent-encode white space, double quotes and %, since TREC files and atomic files have no quoting."""
    return np.array([re.sub(r'[\s%"]', lambda match: quote(match[0]), text) for text in texts], dtype=object)


def _build_rows_frame(ids: Ids, rows: Rows) -> pd.DataFrame:
    """Return `rows` with the columns ``user`` and ``item`` and, where they apply, ``time`` and ``target``."""
    frame = pd.DataFrame({"user": ids.users[rows.user], "item": ids.items[rows.item]})
    if rows.time is not None:
        has_integer_times = (rows.time % 1 == 0).all()
        frame["time"] = rows.time.astype(np.int64) if has_integer_times else rows.time
    if len(ids.targets) > 1:
        row_masks = [target.get_row_mask(rows) for target in ids.targets]
        frame["target"] = np.select(row_masks, [target.name for target in ids.targets], "")
    return frame


def _format_atomic_file(frame: pd.DataFrame, task: str) -> str:
    """Format `frame` as a RecBole atomic file.

    RecBole has one id space for users and one for items, so ids that could collide get their target as a prefix.
    """
    id_columns = {"user_id:token": frame["user"], "item_id:token": frame["item"]}
    if task != "general":
        prefixed_field = "user_id:token" if task == "groups" else "item_id:token"
        id_columns[prefixed_field] = frame["target"] + ":" + id_columns[prefixed_field]
    columns = {}
    for field, values in id_columns.items():
        codes, unique_values = pd.factorize(values)
        columns[field] = _encode_tokens(np.asarray(unique_values))[codes]
    if "time" in frame:
        columns["timestamp:float"] = frame["time"].to_numpy()
    return str(pd.DataFrame(columns).to_csv(sep="\t", index=False, lineterminator="\n"))


def _format_qrels(answers: pd.DataFrame) -> str:
    query_tokens = _encode_tokens(answers["query"].to_numpy())
    item_tokens = _encode_tokens(answers["item"].to_numpy())
    return "".join(f"{query} 0 {item} 1\n" for query, item in zip(query_tokens, item_tokens, strict=True))


def _build_items_frame(ids: Ids, is_exported: Array) -> pd.DataFrame:
    """Return the items in the mask `is_exported`, with a ``target`` column for cross-domain data."""
    frames = [
        pd.DataFrame({"item": ids.items[target.items][is_exported[target.items]], "target": target.name})
        for target in ids.targets
    ]
    return pd.concat(frames) if ids.task == "domains" else frames[0][["item"]]


def _build_training_files(split: Split, known_rows: Rows) -> dict[str, pd.DataFrame | str]:
    """Return the files of the training and validation rows, which together are `known_rows`."""
    ids = split.ids
    is_validation = ~np.isin(known_rows.pairs, split.validation.train.pairs)
    in_test_stage = np.isin(known_rows.pairs, split.test.train.pairs)
    train_frame = _build_rows_frame(ids, known_rows[~is_validation])
    valid_frame = _build_rows_frame(ids, known_rows[is_validation])
    test_stage_frame = train_frame
    if split.refit:
        test_stage_frame = _build_rows_frame(ids, known_rows).assign(valid=is_validation.astype(int))[in_test_stage]
    return {
        "train.csv": test_stage_frame,
        "valid.csv": _build_rows_frame(ids, known_rows[~in_test_stage]),
        "split/split.train.inter": _format_atomic_file(train_frame, ids.task),
        "split/split.valid.inter": _format_atomic_file(valid_frame, ids.task),
    }


def list_split_files(split: Split, blind: bool) -> list[str]:
    """Return the names of the files that `build_split_files` returns, without building them."""
    omitted_names = set(ANSWER_FILES) if blind else set()
    known_row_count = sum(len(queries.history) for queries in split.test.queries)
    if split.refit and len(split.test.train) == known_row_count:
        omitted_names.add("valid.csv")
    if all(queries.negatives is None for queries in split.test.queries):
        omitted_names.add("candidates.csv")
    if split.ids.members is None:
        omitted_names.add("members.csv")
    return [name for name in SPLIT_FILES if name not in omitted_names]


def build_split_files(split: Split, blind: bool = False) -> dict[str, pd.DataFrame | str]:
    """Build the files that `hyperbole split` writes for one split.

    Args:
        split: The split to export.
        blind: Whether to omit the test rows, their timestamps, and the items that occur only in them.

    Returns:
        The content of each file by relative name: a DataFrame for a CSV file, and text for any other.
    """
    ids = split.ids
    known_rows = Rows.concatenate_rows([queries.history for queries in split.test.queries]).sort_by_user()
    is_item_exported = np.full(len(ids.items), not blind)
    is_item_exported[known_rows.item] = True
    query_frames = []
    answer_frames = []
    candidate_frames = []
    for queries in split.test.queries:
        query_ids = get_query_ids(ids, queries)
        query_frame = _build_rows_frame(ids, queries.query_rows).drop(columns="item").assign(query=query_ids)
        if blind or queries.negatives is None:
            query_frame = query_frame.drop(columns="time", errors="ignore")
        query_frames.append(query_frame)
        answer_query_ids = np.repeat(query_ids, np.diff(queries.starts))
        answer_frames.append(_build_rows_frame(ids, queries.relevant).assign(query=answer_query_ids))
        if queries.negatives is not None:
            candidates = list_candidates(queries)
            is_item_exported[candidates.item] = True
            candidate_columns = {"query": query_ids[candidates.user], "item": ids.items[candidates.item]}
            candidate_frames.append(pd.DataFrame(candidate_columns))

    answers = pd.concat(answer_frames)
    files = _build_training_files(split, known_rows)
    files["queries.csv"] = pd.concat(query_frames)
    files["items.csv"] = _build_items_frame(ids, is_item_exported)
    files["test.csv"] = answers
    files["test.qrels"] = _format_qrels(answers)
    files["split/split.test.inter"] = _format_atomic_file(answers, ids.task)
    if candidate_frames:
        files["candidates.csv"] = pd.concat(candidate_frames)
    if ids.members is not None:
        files["members.csv"] = pd.DataFrame({"group": ids.users[ids.members.user], "user": ids.users[ids.members.item]})
    return {name: files[name] for name in list_split_files(split, blind)}


def format_trec_run(ids: Ids, query_ids: Array, items: Array, scores: Array) -> str:
    """Format top-K lists as a TREC run.

    Args:
        ids: The original ids of the split.
        query_ids: The result of `get_query_ids`.
        items: Item indices in rank order, of shape [query_count, K].
        scores: The scores of `items`. An item whose score is not finite is omitted.
    """
    query_tokens = _encode_tokens(query_ids)
    item_tokens = _encode_tokens(ids.items)
    query_indices, ranks = np.isfinite(scores).nonzero()
    return "".join(
        f"{query_tokens[index]} Q0 {item_tokens[items[index, rank]]} {rank + 1} {scores[index, rank]} hyperbole\n"
        for index, rank in zip(query_indices, ranks, strict=True)
    )


def _find_id_indices(file_ids: pd.Series, known_ids: Array, is_percent_encoded: bool) -> Array:
    """Return the index in `known_ids` of each of the categorical `file_ids`, or -1 for an unknown id.

    An id may also be escaped as in the exported files: percent-encoded, or with a CSV formula's apostrophe.
    """
    known_index = pd.Index(known_ids, dtype=object)
    categories = file_ids.cat.categories
    indices = known_index.get_indexer(categories.map(unquote) if is_percent_encoded else categories)
    for code in np.flatnonzero(indices < 0):
        text = categories[code]
        indices[code] = known_index.get_indexer([text, unquote(text), text.removeprefix("'")]).max()
    return np.asarray(indices[file_ids.cat.codes])


def _validate_ranked_rows(file_name: str, frame: pd.DataFrame, indexed_rows: Rows, query_ids: Array) -> None:
    """Reject missing queries, unknown items and duplicates in one target's rows of a score file.

    `indexed_rows` has the query index and the item index of each row of `frame`, with -1 for an unknown item.
    """
    missing_indices = np.setdiff1d(np.arange(len(query_ids)), indexed_rows.user)
    if missing_indices.size:
        raise InputError(
            f"{file_name} lacks {len(missing_indices):,} of the {len(query_ids):,} queries, such as "
            f"{query_ids[missing_indices[0]]!r}. List at least one item for each query that `hyperbole split` wrote."
        )
    unknown_items = frame["item"][indexed_rows.item < 0]
    if unknown_items.size:
        raise InputError(
            f"{file_name} has {len(unknown_items):,} rows with an unknown item, such as {unknown_items.iloc[0]!r}."
        )
    duplicates = frame[pd.Index(indexed_rows.pairs).duplicated()]
    if duplicates.size:
        raise InputError(f"{file_name} lists {duplicates['item'].iloc[0]!r} twice for {duplicates['query'].iloc[0]!r}.")


def read_scores(path: Path, split: Split, score_column: str | int | None) -> tuple[list[sp.coo_array], list[str]]:
    """Read another system's scores for the test queries of `split`.

    Args:
        path: A table or a TREC run.
        split: The split that the system was given.
        score_column: The name or one-based number of the score column, or None to detect it.

    Returns:
        A matrix of shape [query_count, item_count] for each target, and notes on the file.

    Raises:
        InputError: The file is invalid, lacks a query, has an unknown or duplicate id, or ranks only the sampled
            candidates.
    """
    ranking = read_ranking(path, score_column)
    frame = ranking.rows
    notes = list(ranking.notes)
    ids = split.ids
    is_matched = np.zeros(len(frame), dtype=bool)
    matrices = []
    for queries in split.test.queries:
        query_ids = get_query_ids(ids, queries)
        items = queries.target.items
        query_indices = _find_id_indices(frame["query"], query_ids, ranking.is_trec_run)
        item_offsets = _find_id_indices(frame["item"], ids.items[items], ranking.is_trec_run)
        in_target = query_indices >= 0
        target_frame = frame[in_target]
        offset_rows = Rows(query_indices[in_target], item_offsets[in_target])
        _validate_ranked_rows(path.name, target_frame, offset_rows, query_ids)
        ranked_rows = Rows(offset_rows.user, offset_rows.item + items.start)
        if queries.negatives is not None:
            notes += check_ranked_candidates(path.name, queries, ranked_rows)
        scores = target_frame["score"].to_numpy()
        shape = (len(query_ids), len(ids.items))
        matrices.append(sp.coo_array((scores, (ranked_rows.user, ranked_rows.item)), shape=shape))
        is_matched |= in_target

    unmatched_ids = frame["query"][~is_matched]
    unknown_ids = unmatched_ids[_find_id_indices(unmatched_ids, ids.users, ranking.is_trec_run) < 0]
    if unknown_ids.size:
        raise InputError(f"{path.name} has {unknown_ids.nunique():,} unknown queries, such as {unknown_ids.iloc[0]!r}.")
    if unmatched_ids.size:
        notes.append(f"{path.name} also ranks for {unmatched_ids.nunique():,} users who have no query.")
    return matrices, notes
