"""Grouping of results into the rows of comparison tables, with unique labels and titles."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from hyperbole.reports.comparison import Row, Table
from hyperbole.store.queries import Result
from hyperbole.store.records import Run

_CONFIGURATION_KEYS = ("code", "settings", "training")
_ENVIRONMENT_KEYS = ("device", "engine", "model code", "torch", "recbole")

type _RowResults = list[Result]
"""The results of one configuration, in ascending order of seed."""


def build_tables(results: Iterable[Result]) -> list[Table]:
    """Return one table for each target of each set of splits. Results on different splits never share a table."""
    titles = []
    table_rows = []
    for group in _group_by_splits(_group_by_configuration(results)):
        first_run = group[0][0].run
        track_counts = Counter(row_results[0].run.track for row_results in group)
        main_track, _ = track_counts.most_common(1)[0]
        labels = _build_row_labels(group, main_track)
        for target in first_run.targets:
            titles.append(_format_title(first_run, target, main_track))
            table_rows.append([Row(label, target, members) for label, members in zip(labels, group, strict=True)])
    return [Table(title, rows) for title, rows in zip(_number_duplicates(titles), table_rows, strict=True)]


def _group_by_configuration(results: Iterable[Result]) -> list[_RowResults]:
    """Group the seeds of each configuration. A repeated seed, as from another score file, starts another group."""
    groups: dict[tuple[object, ...], dict[int, Result]] = defaultdict(dict)
    for result in results:
        run = result.run
        configuration = (*run.cell, run.config_hash, run.split_seed)
        repetition = 0
        while run.seed in groups[configuration, repetition]:
            repetition += 1
        groups[configuration, repetition][run.seed] = result
    return [sorted(group.values(), key=lambda result: result.run.seed) for group in groups.values()]


def _group_by_splits(rows: Iterable[_RowResults]) -> list[list[_RowResults]]:
    groups_by_data: dict[tuple[str, ...], list[list[_RowResults]]] = defaultdict(list)
    for row_results in rows:
        run = row_results[0].run
        groups = groups_by_data[run.dataset, run.protocol, run.data_hash]
        for group in groups:
            if _has_same_splits(group, row_results):
                group.append(row_results)
                break
        else:
            groups.append([row_results])
    return [group for groups in groups_by_data.values() for group in groups]


def _has_same_splits(group: Sequence[_RowResults], row_results: _RowResults) -> bool:
    """Compare the split hashes of the common seeds or, if no seed is common, `split_seed`."""
    split_hashes = {result.run.seed: result.run.split_hash for members in group for result in members}
    common_runs = [result.run for result in row_results if result.run.seed in split_hashes]
    if not common_runs:
        return group[0][0].run.split_seed == row_results[0].run.split_seed
    return all(run.split_hash == split_hashes[run.seed] for run in common_runs)


def _format_title(run: Run, target: str, track: str) -> str:
    targets = [target] if len(run.targets) > 1 else []
    return ", ".join([run.dataset, run.protocol, *targets, f"{track} track"])


def _build_row_labels(group: Sequence[_RowResults], main_track: str) -> list[str]:
    """Disambiguate equal labels by study, then by device or version if the settings are equal, then by number."""
    labels = [_format_base_label(row_results[0].run, main_track) for row_results in group]
    studies = [row_results[0].study for row_results in group]
    labels = _append_differing_suffixes(labels, [None] * len(group), studies)
    row_inputs = [_get_key_inputs(row_results) for row_results in group]
    configurations = [list(map(key_inputs.get, _CONFIGURATION_KEYS)) for key_inputs in row_inputs]
    for key in _ENVIRONMENT_KEYS:
        suffixes = [f"{key} {key_inputs[key]}" if key in key_inputs else "" for key_inputs in row_inputs]
        labels = _append_differing_suffixes(labels, configurations, suffixes)
    return _number_duplicates(labels)


def _format_base_label(run: Run, main_track: str) -> str:
    if run.external:
        return f"{run.label} [external]"
    return run.label if run.track == main_track else f"{run.label} [{run.track}]"


def _get_key_inputs(row_results: _RowResults) -> dict[str, object]:
    """Return the key inputs and the engine hash of the first stored record, or an empty dict if there is none."""
    for result in row_results:
        if result.record is not None:
            key_inputs = {**result.record.key_inputs, "engine": result.record.engine}
            if "model_source" in key_inputs:
                key_inputs["model code"] = str(key_inputs["model_source"])[:7]
            return key_inputs
    return {}


def _append_differing_suffixes(labels: list[str], peer_keys: Sequence[object], suffixes: list[str]) -> list[str]:
    """Append a row's suffix to its label if a row with the same label and peer key has a different suffix."""
    identities = list(zip(labels, peer_keys, strict=True))
    extended_labels = []
    for label, identity, suffix in zip(labels, identities, suffixes, strict=True):
        peer_suffixes = {suffixes[index] for index, other in enumerate(identities) if other == identity}
        extended_labels.append(f"{label} [{suffix}]" if suffix and len(peer_suffixes) > 1 else label)
    return extended_labels


def _number_duplicates(names: list[str]) -> list[str]:
    """Append `#1`, `#2` and so on to the names that occur more than once."""
    total_counts = Counter(names)
    seen_counts = Counter[str]()
    unique_names = []
    for name in names:
        seen_counts[name] += 1
        unique_names.append(f"{name} #{seen_counts[name]}" if total_counts[name] > 1 else name)
    return unique_names
